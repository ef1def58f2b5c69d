import pytest

from treadle.model.errors import InputError
from treadle.model.expressions import AffinityRule, Compare, Placement
from treadle.model.syntax.expression import parse_expression
from treadle.model.syntax.placement import PlacedTasks, parse_placement


def only(spec):
    (group,) = parse_placement(hadoop_spec=spec)
    return group.placement


def test_flags():
    (group,) = parse_placement(["a", "b"], ["c"], ["web"], ["Rack"], ["node:db"], 2)
    affinity = (AffinityRule("rack", least=1), AffinityRule("node", "db", "all", 0, 0), AffinityRule("node", most=1))
    assert group == PlacedTasks(None, Placement(parse_expression("a and b"), parse_expression("c"), ("web",), affinity))
    assert parse_placement() == (PlacedTasks(None, None),)


@pytest.mark.parametrize("separator", ":;")
def test_each_entry_is_a_group(separator):
    assert parse_placement(hadoop_spec=f"foo(3),notin,node,foo{separator}bar(2),in,node,foo") == (
        PlacedTasks(3, Placement(tags=("foo",), affinity=(AffinityRule("node", "foo", "self", 0, 0),))),
        PlacedTasks(2, Placement(tags=("bar",), affinity=(AffinityRule("node", "foo", "self", 1, None),))),
    )
    assert only("foo(3)") == Placement(tags=("foo",))


def test_cardinality_bounds_each_target():
    rules = only("a(1),cardinality,RACK,foo,bar,moo,0,1").affinity
    assert rules == tuple(AffinityRule("rack", tag, "self", 0, 1) for tag in ("foo", "bar", "moo"))


def test_namespaces():
    rules = only("foo(2),notin,node,not-self/bar,all/moo,moo,app-id/7/x,app-tag/etl/y").affinity
    assert [(rule.among, rule.owner, rule.tag) for rule in rules] == [
        ("not-self", "", "bar"),
        ("all", "", "moo"),
        ("self", "", "moo"),
        ("app-id", "7", "x"),
        ("app-tag", "etl", "y"),
    ]


@pytest.mark.parametrize(
    ("spec", "where"),
    [
        ("java=1.7,1.8", "java in (1.7, 1.8)"),
        (" rm.yarn.io/foo != true ", "rm.yarn.io/foo != true"),
        ("AND(x=1:y=2)", "x = 1 and y = 2"),
        ("a(1),Or(x=1:And(y=2:z==3))", "x = 1 or (y = 2 and z = 3)"),
    ],
)
def test_tests_of_attributes(spec, where):
    assert only(spec).where == parse_expression(where)


def test_a_partition_is_a_label():
    assert only("yarn_node_partition/=gpu").where == Compare("node.label", "in", ("gpu",))


@pytest.mark.parametrize(
    "spec",
    [
        "a(1),cardinality,NODE,0,1",
        "a(1),cardinality,NODE,x,2,1",
        "a(1),in,NOWHERE,x",
        "rm.yarn.io/foo=true,rm.yarn.io/bar=true",
        "rm.yarn.io/foo=true:xyz(1),notin,node,xyz",
        "foo(2),notin,node,bar/moo",
        "a(1),in",
        "a(1),in,node",
        "a(0)",
        "k=",
        "AND(" * 100 + "a=1" + ")" * 100,
    ],
)
def test_a_faulty_spec_is_pointed_at(spec):
    with pytest.raises(InputError, match=r"--placement: column \d+: "):
        parse_placement(hadoop_spec=spec)
