"""Keeps masters from taking the last node on which some running job's tasks could start."""

from treadle.core.scheduler.amount import NOTHING, ResourceSum
from treadle.core.scheduler.nodes import Layout, NodeState
from treadle.core.scheduler.requests import RoomRequest, Shape


class MasterGuard:
    """Without it, masters could fill every node and each wait for ever for its own tasks."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._version = -1
        self._guarded: dict[Shape, int] = {}  # with the number of masters that wait for such tasks

    def count(self, master: RoomRequest, node_state: NodeState, size: ResourceSum, sign: int) -> None:
        node_state.masters.add(size, sign)
        for shape in master.task_shapes:
            self._guarded[shape] = self._guarded.get(shape, 0) + sign
            if not self._guarded[shape]:
                del self._guarded[shape]

    def tasks_fit(self, master: RoomRequest) -> bool:
        """Whether the master's tasks could start somewhere. If not, it would hold room for nothing."""
        for shape in master.task_shapes:
            if shape.witness is None or not _holds(shape.witness, shape, NOTHING):
                shape.witness = _witness(shape, None) if shape.is_possible() else None
            if shape.witness is None:
                return False
        return True

    def allows(self, master: RoomRequest, node_state: NodeState) -> bool:
        """Whether the master leaves room for tasks if it runs here. Call `tasks_fit` first."""
        if self._version != self._layout.version():
            self._version = self._layout.version()
            for shape in self._guarded:
                shape.witness = None
        for shape in master.task_shapes:
            if not _spares(node_state, shape, master.size):
                return False
        for shape in self._guarded:  # noqa: SIM110 (a plain loop compiles to faster code)
            if not _spares(node_state, shape, master.size):
                return False
        return True


def _spares(node_state: NodeState, shape: Shape, master: ResourceSum) -> bool:
    if shape.witness is not None and shape.witness is not node_state:
        return True
    if _holds(node_state, shape, master):
        shape.witness = node_state
    elif _holds(node_state, shape, NOTHING):
        shape.witness = _witness(shape, node_state)
        return shape.witness is not None
    return True


def _holds(node_state: NodeState, shape: Shape, master: ResourceSum) -> bool:
    pool = shape.pool_of(node_state) if node_state.accepting else None
    if pool is None:
        return False
    space = node_state.beside_masters()
    space.amount.add(master, -1)
    return pool.fit(node_state, space) is not None


def _witness(shape: Shape, excluded: NodeState | None) -> NodeState | None:
    for pool in shape.broad_pools():
        if pool.has_room() and pool.roomy is not excluded:
            return pool.roomy
        for node_state in reversed(pool.node_states()):
            if node_state is not excluded and _holds(node_state, shape, NOTHING):
                return node_state
    return None
