"""Writes and queries, with the cases that Hadoop's own tests fix, and the faults that its manager has."""

import pytest

from tests.core.scheduler.attributes.helpers import Table
from treadle.model.attributes import (
    ADMIN_PREFIX,
    MAX_PER_HOST,
    NODE_PREFIX,
    Attribute,
    AttributeKey,
    AttributeWrite,
)
from treadle.model.errors import InputError
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.syntax.mappings import parse_attributes


def reporting(host, text):
    return NodeSpec(host, Resources(), attributes=parse_attributes(text, NODE_PREFIX))


def test_the_cluster_has_one_attribute_for_each_key():
    table = Table("h1:A_0=v,A_1=v,A_2=v h2:A_0=v,A_1=v")
    assert [(key.name, key.hosts) for key in table.cluster_keys([ADMIN_PREFIX])] == [("A_0", 2), ("A_1", 2), ("A_2", 1)]
    assert table.cluster_keys(["unused"]) == []


def test_remove_goes_by_key_and_an_absent_one_is_harmless():
    table = Table("h1:a=1,b=2")
    assert table.write("remove", "h1:b(size)=other") == ["h1"]
    assert table.write("remove", "h1:b,unknown stranger:a") == []
    assert table.by_host() == {"h1": (Attribute("a", "1"),)}
    assert table.cluster_keys() == [AttributeKey(ADMIN_PREFIX, "a", "string", 1)]


def test_replace_clears_one_prefix_or_all():
    table = Table("h1:p/a,p/b,p/c,nm.yarn.io/x,nm.yarn.io/y")
    table.write("replace", "h1:z", NODE_PREFIX, clear=NODE_PREFIX)
    assert (len(table.of("h1")), len(table.cluster_keys([NODE_PREFIX]))) == (4, 1)
    table.write("replace", "h1:m,n")
    assert (len(table.of("h1")), len(table.cluster_keys([NODE_PREFIX]))) == (2, 0)


def test_replacing_with_nothing_clears_a_host():
    table = Table("h1:a h2:a")
    table.write("replace", "h1:", clear=ADMIN_PREFIX)
    assert (table.of("h1"), table.select("a")) == ((), "h2")


def test_a_node_can_withdraw_its_last_attribute():
    table = Table("h1:kept")
    assert table.report(reporting("h1", "a"))
    assert not table.report(reporting("h1", "a"))
    assert table.report(reporting("h1", ""))
    assert table.values("h1") == {"kept": ""}


@pytest.mark.parametrize("operation", ["add", "replace"])
def test_every_view_sees_a_new_value(operation):
    table = Table("h1:a=old")
    assert table.select("a = old") == "h1"
    table.write(operation, "h1:a=new")
    assert table.values_by_key() == {"rm.yarn.io/a": {"h1": "new"}}
    assert table.by_host() == {"h1": (Attribute("a", "new"),)}
    assert (table.select("a = new"), table.select("a = old")) == ("h1", "")


def test_filters():
    table = Table("h1:a=1,p/a=2 h2:b=3")
    assert table.values_by_key(["a"]) == {"p/a": {"h1": "2"}, "rm.yarn.io/a": {"h1": "1"}}
    assert table.values_by_key(["p/a", "unknown"]) == {"p/a": {"h1": "2"}}
    assert table.by_host(prefixes=["p"]) == {"h1": (Attribute("a", "2", prefix="p"),), "h2": ()}
    assert table.by_host(hosts=["h2", "unknown"]) == {"h2": (Attribute("b", "3"),)}


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        ({"h2": (Attribute("cuda", "12"),)}, "cuda is a version on h0, so it cannot be a string on h2"),
        ({"h2": (Attribute("os", "1", "number"),)}, "os is a string on h1, so it cannot be a number on h2"),
        ({"h2": (Attribute("n", "many", "number"),)}, "h2: n: 'many' is not a number"),
        ({"h2": (Attribute(" a"),)}, "not a valid attribute name"),
        ({"h2": (Attribute("a", "\x1b[2J"),)}, "cannot be printed"),
        ({"h2": (Attribute("a", "x" * 256),)}, "the limit is 255"),
        ({"h2": (Attribute("a"), Attribute("a"))}, "given twice"),
        ({"h2": (Attribute("a", prefix="treadle"),)}, "built-in"),
        ({"h2": tuple(Attribute(f"a{n}") for n in range(MAX_PER_HOST + 1))}, "the limit is 1,000"),
        ({"h 2": ()}, "not the name of a host"),
    ],
)
def test_a_write_is_applied_whole_or_not_at_all(faulty, cause):
    table = Table("h0:cuda(version)=12.2")
    before = table.by_host()
    with pytest.raises(InputError, match=cause):
        table.apply(AttributeWrite("add", {"h1": (Attribute("os", "debian"),), **faulty}))
    assert table.by_host() == before


def test_one_write_can_change_a_type_everywhere():
    table = Table("h1:n=9 h2:n=10")
    table.write("add", "h1:n(number)=9 h2:n(number)=10")
    assert table.select("n > 9") == "h2"


def test_a_report_loses_only_the_attribute_that_conflicts():
    table = Table()
    table.report(reporting("h1", "n(number)=1"))
    assert table.report(reporting("h2", "n=x,zone=a"))
    assert table.values("h2") == {"zone": "a"}
    assert "n is a number on h1, so it cannot be a string on h2" in table.refused["h2"][0]
    table.report(reporting("h2", "n(number)=2"))
    assert (table.values("h2"), table.refused) == ({"n": "2"}, {})
