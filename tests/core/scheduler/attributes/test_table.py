import pytest

from tests.core.scheduler.attributes.helpers import Table
from treadle.model.attributes import NODE_PREFIX, Attribute
from treadle.model.devices import Device
from treadle.model.errors import InputError
from treadle.model.syntax.expression import parse_expression
from treadle.model.syntax.placement import parse_placement


def gpu(id_, gib, model=""):
    return Device("nvidia.com/gpu", id_, memory_mib=gib * 1024, model=model)


@pytest.fixture
def table():
    table = Table("""
        a:os=debian,cuda(version)=12.2,disk(size)=2T,cores(number)=64,ib(boolean)=true
        b:os=debian,cuda(version)=12.10,disk(size)=512G,cores(number)=8,ib(boolean)=false,spot
        c:os="Rocky Linux",cuda(version)=9
        d:note
    """)
    table.join("a", devices=(gpu("small", 16, "T4"), gpu("large", 80, "A100")), rack="/r1", labels=("fast", "new"))
    table.join("b", devices=(gpu("only", 40, "A100"),))
    return table


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("os = debian and cuda >= 12.2 and gpu.memory >= 40G and not spot", "a"),
        ("os = 'Rocky Linux'", "c"),
        ("os = Debian", ""),
        ("os != debian", "c d"),
        ("os not in (debian, 'Rocky Linux')", "d"),
        ("cuda > 12.9", "b"),
        ("cuda = 9.0.0", "c"),
        ("cuda < 100", "a b c"),
        ("disk > 600G", "a"),
        ("disk = 0.5TiB", "b"),
        ("cores in (8.0, 9)", "b"),
        ("cores <= 9 or note", "b d"),
        ("ib", "a"),
        ("ib = no", "b"),
        ("not ib", "b c d"),
        ("rm.yarn.io/spot", "b"),
        ("node.rack = /r1", "a"),
        ("label = new", "a"),
        ("name in (b, d)", "b d"),
        ("gpu.model != A100", "a c d"),
    ],
)
def test_comparisons_go_by_type(table, text, nodes):
    assert table.select(text) == nodes


def test_a_node_with_mixed_gpus_offers_the_right_one(table):
    assert table.ask("gpu.memory >= 40G").devices == {"a": ("large",), "b": ("only",)}
    assert table.ask("gpu.memory > 40G or spot").devices == {"a": ("large",), "b": ("only",)}


def test_one_device_must_pass_every_clause(table):
    match = table.ask("gpu.model = T4 and gpu.memory >= 40G")
    assert match.nodes == ()
    assert match.ruled_out == (
        ("gpu.model = T4", 3),
        ("gpu.memory >= 40G", 2),
        ("gpu.model = T4 and gpu.memory >= 40G on one device", 1),
    )


def test_each_clause_counts_the_nodes_that_it_rules_out(table):
    resolved = table.resolve(parse_expression("os = debian and cuda >= 13 and cdua"))
    assert str(resolved) == "rm.yarn.io/os = debian and rm.yarn.io/cuda >= 13 and cdua"
    assert table.ruled_out(resolved) == (
        ("os = debian", 2),
        ("cuda >= 13", 4),
        ("cdua (no node has cdua; did you mean cuda?)", 4),
    )


@pytest.mark.parametrize(
    ("name", "meant"), [("OS", "os"), ("nm.yarn.io/os", "rm.yarn.io/os"), ("memory", "gpu.memory"), ("rak", "rack")]
)
def test_an_unknown_name_suggests_the_nearest(table, name, meant):
    assert table.ask(name).hints == (f"no node has {name}; did you mean {meant}?",)


@pytest.mark.parametrize(
    ("text", "hints"),
    [
        ("os = rocky", ("no os is 'rocky'; did you mean 'Rocky Linux'?",)),
        ("os != debain", ("no os is 'debain'; did you mean 'debian'?",)),
        ("gpu.model = a100", ("no gpu.model is 'a100'; did you mean 'A100'?",)),
        ("os = plan9 or os = debian", ()),
    ],
)
def test_a_string_that_nothing_has_suggests_a_close_one(table, text, hints):
    assert table.ask(text).hints == hints


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("os > a", "os is a string, and only a number, size or version can be compared by >"),
        ("cuda = new", "cuda is a version, and 'new' is not a version"),
        ("gpu.memory > lots", "'lots' is not a size"),
    ],
)
def test_an_ill_typed_comparison_is_an_error(table, text, cause):
    with pytest.raises(InputError, match=cause):
        table.ask(text)


def test_a_bare_name_finds_its_prefix_or_lists_the_candidates(table):
    table.write("add", "d:zone=x", NODE_PREFIX)
    assert table.select("zone = x") == "d"
    table.write("add", "not-joined:zone=x")
    with pytest.raises(InputError, match=r"zone is ambiguous; write nm\.yarn\.io/zone or rm\.yarn\.io/zone"):
        table.ask("zone = x")
    assert table.select("nm.yarn.io/zone = x") == "d"


def test_a_name_of_the_sites_own_comes_before_one_that_the_agent_found():
    table = Table("a:nm.yarn.io/node.os=debian b:nm.yarn.io/node.os=ubuntu")
    assert table.select("os = debian") == "a"
    table.write("add", "b:os=debian")
    assert (table.select("os = debian"), table.select("node.os = debian")) == ("b", "a")


def test_attributes_wait_for_their_host_and_outlive_it(table):
    table.write("add", "e:late")
    assert table.select("late") == ""
    node = table.join("e")
    assert table.select("late") == "e"
    table.remove(node)
    assert (table.select("late"), table.of("e")) == ("", (Attribute("late"),))


def test_each_of_hadoops_values_counts(table):
    (group,) = parse_placement(hadoop_spec="cuda=9,12.2")
    assert table.matching(group.placement.where) == ["a", "c"]
