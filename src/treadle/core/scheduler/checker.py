"""Recounts everything from the containers, and raises AssertionError where the scheduler's own figures differ."""

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.ledger import milli_each
from treadle.core.scheduler.nodes import NodeState
from treadle.core.scheduler.records import NodeContainer
from treadle.core.scheduler.requests import RoomRequest
from treadle.core.scheduler.scheduling_pass import SchedulingPass
from treadle.core.scheduler.state import ClusterState
from treadle.model.resources import MILLI


def check(state: ClusterState) -> None:
    placed = [container for node_state in state.layout.node_states.values() for container in node_state.node.containers]
    _same(state.cluster.used, placed, "the cluster")
    for node_state in state.layout.node_states.values():
        _check_node(node_state)
    for app in {container.app for container in placed}:
        _same(app.used, list(app.containers), f"job {app.id}")
    for request, reservation in state.reservations.by_request.items():
        assert 0 < reservation.slots == sum([part.slots for part in reservation.parts.values()]) <= request.pending
        assert not request.gang or reservation.slots == request.together, "a gang has reserved only some of its room"
    _check_nothing_is_missed(state)


def _same(total: ResourceSum, containers: list[NodeContainer], what: str) -> None:
    recount = ResourceSum()
    for container in containers:
        recount.add(container.size)
    assert recount.frozen() == total.frozen(), f"{what} holds {recount}, and counts {total}"


def _check_node(node_state: NodeState) -> None:
    node = node_state.node
    used = node.total.copy()
    used.add(node.free, -1)
    _same(used, list(node.containers), node.name)
    _same(node_state.masters, [each for each in node.containers if each.ask.for_master], f"the masters of {node.name}")
    for unit in node.units:
        held = sum([milli_each(each.size, unit) for each in node.containers if unit in each.units])
        assert held == MILLI - unit.free_milli <= MILLI, f"{unit.device.id} of {node.name} is granted twice"
    filed = node_state.group is not None and node_state.group.members.has(node_state.rank)
    assert filed == node_state.accepting, f"{node.name} is misfiled"


def _check_nothing_is_missed(state: ClusterState) -> None:
    """The index must agree with a look at every node, and no request may be left that could start."""
    for shape in [shape for alike in state.shapes.waiting.values() for shape in alike]:
        for pool in shape.pools():
            assert pool.has_room() == any(map(pool.accept, pool.node_states())), "the index has lost a node"
            for node_state in pool.node_states():
                fits = pool.fit(node_state, node_state.open) is not None
                assert fits != bool(pool.shortfall(node_state, node_state.open)), "`why` and placement disagree"
    missed: RoomRequest | None = SchedulingPass(state).run()
    assert missed is None, f"job {missed.app.id} could start"
