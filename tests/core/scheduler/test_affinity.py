import pytest

from tests.core.scheduler.attributes.helpers import Table
from treadle.core.scheduler.affinity import Affinity
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.records import Application, NodeContainer, ResourceAsk
from treadle.model.job import JobSpec
from treadle.model.syntax.placement import parse_placement


class Racks:
    """Nodes a1 and a2 in one rack, b1 and b2 in another."""

    def __init__(self):
        self.table = Table()
        self.nodes = {name: self.table.join(name, rack=f"/{name[0]}") for name in ("a1", "a2", "b1", "b2")}
        self.tags = Affinity(self.table.real)

    def start(self, ask, name):
        container = NodeContainer(ask, self.nodes[name], ResourceSum(), (), 0, 0)
        self.tags.count(container, 1)
        return container

    def open_to(self, ask):
        return " ".join(name for name, node in self.nodes.items() if self.tags.allows(ask, node))


def ask(job, **options):
    made = ResourceAsk(Application(JobSpec(job, ()), "root.default", 0, 0), ResourceSum(), 0, 0, False)
    made.placement = parse_placement(**options)[0].placement
    return made


@pytest.fixture
def racks():
    return Racks()


@pytest.mark.parametrize(
    ("options", "then"),
    [
        ({"together": ["node"]}, "a1"),
        ({"together": ["rack"]}, "a1 a2"),
        ({"apart": ["node"]}, "a2 b1 b2"),
        ({"apart": ["rack"]}, "b1 b2"),
        ({"together": ["rack"], "apart": ["node"]}, "a2"),
        ({"hadoop_spec": "x(2),in,rack,x"}, "a1 a2"),
    ],
)
def test_the_first_task_may_go_anywhere_and_binds_the_next(racks, options, then):
    tasks = ask("1", **options)
    racks.start(ask("2", **options), "b2")
    assert racks.open_to(tasks) == "a1 a2 b1 b2"
    first = racks.start(tasks, "a1")
    assert racks.open_to(tasks) == then
    racks.tags.count(first, -1)
    assert racks.open_to(tasks) == "a1 a2 b1 b2"


def test_a_cap_counts_the_new_task(racks):
    tasks = ask("1", max_per_node=2)
    racks.start(tasks, "a1")
    assert "a1" in racks.open_to(tasks)
    racks.start(tasks, "a1")
    assert racks.open_to(tasks) == "a2 b1 b2"


@pytest.mark.parametrize(
    ("target", "nodes"),
    [("db", "a1"), ("not-self/db", "a2 b1"), ("all/db", "a1 a2 b1"), ("app-id/2/db", "a2"), ("app-tag/etl/db", "b1")],
)
def test_namespaces(racks, target, nodes):
    racks.start(ask("1", tags=["db"]), "a1")
    racks.start(ask("2", tags=["db"]), "a2")
    racks.start(ask("3", tags=["db", "etl"]), "b1")
    assert racks.open_to(ask("1", hadoop_spec=f"web(1),in,node,{target}")) == nodes


def test_a_job_waits_for_the_tag_that_it_joins_and_says_so(racks):
    tasks = ask("1", together=["rack:db"], apart=["node:db"])
    assert racks.tags.ruled_out(tasks, [*racks.nodes.values()]) == (("a rack with tasks tagged db", 4),)
    racks.start(ask("2", tags=["db"]), "b1")
    assert racks.open_to(tasks) == "b2"


def test_or_mixes_attributes_and_tags(racks):
    racks.table.write("add", "b2:spare")
    racks.start(ask("2", tags=["db"]), "a1")
    assert racks.open_to(ask("1", hadoop_spec="x(1),OR(in,node,all/db:spare='')")) == "a1 b2"


def test_tasks_follow_their_node_to_another_rack(racks):
    tasks = ask("1", apart=["rack"])
    racks.start(tasks, "a1")
    racks.table.join("a1", rack="/b")
    assert racks.open_to(tasks) == "a2"
