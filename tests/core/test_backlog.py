"""Long lines of jobs that all differ: few are looked at, and none that has a node to itself is missed."""

import random

import pytest

from tests.core.rig import Rig, node, settings_of, tasks
from treadle.core.events import NodeUp
from treadle.core.policies.share.user_line import IN_VIEW
from treadle.model.expressions import Placement
from treadle.model.syntax.expression import parse_expression

DEEP = IN_VIEW + 5


def where(text):
    return Placement(parse_expression(text))


def backlog():
    """One busy node, and a line of jobs that can run nowhere else, each by a constraint of its own."""
    rig = Rig(settings_of({}), node("n0", "8G, 1 cpu"), node("n1", "8G, 1 cpu"))
    for number in range(DEEP):
        placement = where(f"node.name in (n0, gone{number})")
        rig.submit(f"job{number}", tasks(1, "4G, 1 cpu", placement=placement), queue="", rebuild=False)
    return rig


def test_a_job_far_back_starts_on_a_node_that_those_before_it_may_not_use():
    rig = backlog()
    rig.submit("last", tasks(1, "4G, 1 cpu", placement=where("node.name = n1")), queue="")
    assert rig.nodes_of("last") == ["n1"]


def test_a_job_far_back_starts_when_its_node_joins():
    rig = backlog()
    rig.submit("last", tasks(1, "4G, 1 cpu", placement=where("node.name = n2")), queue="")
    rig.submit("elsewhere", tasks(1, "4G, 1 cpu", placement=where("node.name = n1")), queue="")
    assert not rig.starts("last")
    rig.tell(NodeUp(node("n2", "8G, 1 cpu")))
    assert rig.nodes_of("last") == ["n2"]


@pytest.mark.parametrize(("memory", "starts"), [("4G", True), ("5G", False)])
def test_a_job_far_back_waits_only_for_those_of_about_its_size(memory, starts):
    rig = Rig(settings_of({}), node("n0", "13G, 4 cpus"))
    for number in range(DEEP):
        rig.submit(f"job{number}", tasks(1, f"{8192 - number}M, 1 cpu"), queue="", rebuild=False)
    rig.submit("last", tasks(1, f"{memory}, 1 cpu"), queue="")
    assert bool(rig.starts("last")) == starts


def test_a_rebuilt_core_serves_a_long_line_in_the_same_order():
    """The rig compares each step with a twin, which has none of the caches."""
    dice = random.Random(1)
    rig = Rig(settings_of({}), *[node(f"n{number}", "8G, 4 cpus") for number in range(6)])
    for number in range(3 * IN_VIEW):
        placement = where(f"node.name in ({', '.join(f'n{each}' for each in dice.sample(range(6), 2))})")
        size, seconds = f"{dice.randrange(1024, 8192)}M, 1 cpu", dice.randrange(10, 600)
        rig.submit(f"job{number}", tasks(1, size, placement=placement), queue="", rebuild=False, seconds=seconds)
    rig.run(until_s=86_400)
    assert {rig.fact(f"job{number}").state for number in range(3 * IN_VIEW)} == {"finished"}
