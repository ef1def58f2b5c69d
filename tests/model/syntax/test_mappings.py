import pytest

from treadle.model.attributes import NODE_PREFIX, Attribute
from treadle.model.errors import InputError
from treadle.model.syntax.mappings import (
    attributes_from,
    format_attribute,
    parse_attributes,
    parse_configured,
    parse_mappings,
    parse_script_output,
)


def mappings(text, **options):
    return parse_mappings(text, warn=pytest.fail, **options)


def test_hadoops_mapping():
    assert mappings("x:key(string)=value,key2=val2 y:key2=val23,key3 z:key4") == {
        "x": (Attribute("key", "value"), Attribute("key2", "val2")),
        "y": (Attribute("key2", "val23"), Attribute("key3")),
        "z": (Attribute("key4"),),
    }


@pytest.mark.parametrize(
    "text",
    [
        "h1:os=debian,cuda(version)=12.2 h2:spot",
        "# the lab\r\n\r\nh1:os=debian,cuda(VERSION)=12.2  # new\r\nh2:spot\r\n",
        "  h1: os = debian, cuda (version) = '12.2'\n\th2: spot=",
        "h1:os=debian,\n   cuda(version)=12.2\nh2:rm.yarn.io/spot",
    ],
)
def test_a_mapping_as_people_type_it(text):
    assert mappings(text) == {
        "h1": (Attribute("os", "debian"), Attribute("cuda", "12.2", "version")),
        "h2": (Attribute("spot"),),
    }


def test_the_last_mention_of_a_host_counts_with_a_warning():
    warnings = []
    assert parse_mappings("x:key2=123,key3=abc x:key4(string)", warn=warnings.append) == {"x": (Attribute("key4"),)}
    assert "x is listed again" in warnings[0]


def test_only_replace_takes_a_bare_host():
    assert mappings("x: y:a", operation="replace") == {"x": (), "y": (Attribute("a"),)}
    with pytest.raises(InputError, match="expected the name of an attribute"):
        mappings("x:")


@pytest.mark.parametrize("value", ["1_8", "1.8", "a-z"])
def test_plain_values(value):
    assert mappings(f"h:a={value}") == {"h": (Attribute("a", value),)}


@pytest.mark.parametrize("value", ["_18", "1/5", ".15", "b=c", "b:c"])
def test_other_values_need_quotes(value):
    with pytest.raises(InputError, match="quotes"):
        mappings(f"h:a={value}")
    (attribute,) = mappings(f'h:a="{value}"')["h"]
    assert (attribute.value, parse_attributes(format_attribute(attribute))) == (value, (attribute,))


@pytest.mark.parametrize(
    "text", ["x(", ":x(string)", "x:()=abc", " ", "x:a:b", "x:a,a=1", "x:a(text)", "x:a(size)=big"]
)
def test_faulty_mappings(text):
    with pytest.raises(InputError):
        mappings(text, operation="replace")


def test_an_error_names_file_line_and_column():
    with pytest.raises(
        InputError, match=r"hosts\.txt: line 2, column 6: 'verison' is not a type; did you mean version"
    ):
        mappings("h1:a\nh2:a,b(verison)=1", file="hosts.txt")


def test_a_table_takes_its_types_from_its_values():
    table = {"os": "debian", "cuda(version)": "12.10", "cores": 64, "ib": False, "spot": None}
    typed = "os=debian,cuda(version)=12.10,cores(number)=64,ib(boolean)=false,spot"
    assert attributes_from(table) == parse_attributes(typed)


@pytest.mark.parametrize(
    "text", ["hostname,STRING,host1234:uptime,STRING,321543", " hostname , string , host1234 : uptime,STRING,321543:"]
)
def test_hadoops_configured_attributes(text):
    assert parse_configured(text) == parse_attributes("hostname=host1234,uptime=321543", NODE_PREFIX)


@pytest.mark.parametrize(
    "text", ["hostname,host1234", "prefix/hostname,STRING,host1234", "hostname,T,host1234", "p/a=1"]
)
def test_faulty_configured_attributes(text):
    with pytest.raises(InputError):
        parse_configured(text)


def test_only_a_scripts_marked_lines_count():
    output = 'a,STRING,x\n NODE_ATTRIBUTE:b,STRING,"1,8" \r\nNODE_ATTRIBUTE:c(size)=1T\nNODE_ATTRIBUTE:d,STRING,'
    assert parse_script_output(output) == parse_attributes('b="1,8",c(size)=1T,d', NODE_PREFIX)


@pytest.mark.parametrize("output", ["NODE_ATTRIBUTE:a,STRING,1,8", "NODE_ATTRIBUTE:a,STRING,x\n" * 2])
def test_a_faulty_line_spoils_a_scripts_output(output):
    with pytest.raises(InputError):
        parse_script_output(output)
