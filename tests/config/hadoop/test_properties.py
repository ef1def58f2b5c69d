import pytest

from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.xml import parse_xml
from treadle.model.errors import InputError
from treadle.model.settings import Origin

INCLUDE = '<xi:include xmlns:xi="http://www.w3.org/2001/XInclude" href="{}">{}</xi:include>'


def prop(name, value, more=""):
    return f"<property><name>{name}</name><value>{value}</value>{more}</property>"


@pytest.fixture
def read(tmp_path):
    def read(*lines, head="", encoding="utf-8"):
        text = head + "\n".join(["<configuration>", *lines, "</configuration>"])
        (tmp_path / "site.xml").write_text(text, encoding)
        properties = Properties()
        properties.add(parse_xml(tmp_path / "site.xml"))
        return properties

    return read


def test_later_wins_unless_empty_or_after_final(read):
    properties = read(
        *(prop("a", 1), prop(" a ", 2)),
        *(prop("b", 1), prop("b", "")),
        *(prop("c", 1), prop("c", " ")),
        *(prop("d", 1, "<final>true</final>"), prop("d", 2)),
        *(prop("e", 1, "<final>TRUE</final>"), '<property name="e" value="2"/>'),
    )
    assert [properties.text(key, None) for key in "abcde"] == ["2", "1", " ", "1", "2"]
    assert properties.origins["a"].line == 3
    assert "line 9: d: has no effect, because an earlier value is final" in properties.clashes["d"]
    assert properties.overridden({"d": "3"}).integer("d", 0) == 3


@pytest.mark.parametrize(
    ("value", "expanded"),
    [
        ("${a}${b}", "11x"),
        ("${a}${missing}${a}", "1${missing}${a}"),
        ("${key}", "${key}"),
        ("${env.FULL} ${env.EMPTY:-d} [${env.EMPTY-d}] ${env.ABSENT-d}", "f d [] d"),
    ],
)
def test_variables(read, monkeypatch, value, expanded):
    monkeypatch.setenv("FULL", "f")
    monkeypatch.setenv("EMPTY", "")
    assert read(prop("a", 1), prop("b", "${a}x"), prop("key", value)).text("key", None) == expanded


def test_a_cycle_of_variables_is_refused(read):
    with pytest.raises(InputError, match="line 2: a: needs 20 substitutions"):
        read(prop("a", "${b}"), prop("b", "${a}")).text("a", None)


def test_numbers_and_flags_are_javas(read):
    properties = read(prop("hex", " 0x10 "), prop("real", "0.1f"), prop("on", "TRUE"), prop("junk", "yes"))
    assert (properties.integer("hex", 0), properties.real("real", 0)) == (16, 0.10000000149011612)
    assert (properties.flag("on", False), properties.flag("junk", False)) == (True, False)
    with pytest.raises(InputError, match="line 5: junk: 'yes' is not a whole number"):
        properties.integer("junk", 0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_encodings(read, encoding):
    head = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>'
    assert read(prop("a", "zo<!-- -->ë"), head=head, encoding=encoding).text("a", None) == "zoë"


def test_includes_are_spliced_in_place(read, tmp_path):
    (tmp_path / "more.xml").write_text(f"<configuration>\n{prop('a', 2)}{prop('b', 2)}</configuration>")
    fallback = INCLUDE.format("absent.xml", f"<xi:fallback>{prop('c', 4)}</xi:fallback>")
    properties = read(prop("a", 1), INCLUDE.format("more.xml", ""), prop("b", 3), fallback)
    assert properties.values == {"a": "2", "b": "3", "c": "4"}
    assert properties.origins["a"] == Origin(str(tmp_path / "more.xml"), 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (INCLUDE.format("http://127.0.0.1:1/a.xml", ""), "is a URL, which is never fetched"),
        (INCLUDE.format("absent.xml", ""), "absent.xml is not a file"),
        (INCLUDE.format("site.xml", ""), "includes itself"),
        ("<a>" * 200 + "</a>" * 200, "nested more than 100 deep"),
        ("<property><name>a</property>", "is not well-formed XML"),
    ],
    ids=["url", "absent", "itself", "deep", "malformed"],
)
def test_refusals(read, line, message):
    with pytest.raises(InputError, match=f"site.xml: line 2: .*{message}"):
        read(line)


def test_entities_are_internal_only(read, tmp_path):
    assert read(prop("a", "&e;"), head='<!DOCTYPE configuration [<!ENTITY e "5">]>').integer("a", 0) == 5
    (tmp_path / "other").write_text("5")
    with pytest.raises(InputError, match="'e' not defined; entities from other files are never read"):
        read(prop("a", "&e;"), head=f'<!DOCTYPE configuration [<!ENTITY e SYSTEM "{tmp_path}/other">]>')
