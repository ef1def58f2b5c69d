"""The containers whose devices are idle, and which waiting requests may have those devices."""

from treadle.core.scheduler.needs import PLENTY
from treadle.core.scheduler.node_index import Pool
from treadle.core.scheduler.nodes import NodeSpace, NodeState
from treadle.core.scheduler.records import NEVER, NodeContainer
from treadle.core.scheduler.requests import RoomRequest


class IdleContainers:
    """`core/jobs/idleness.py` says which are idle, and which of those are past their limit. Preemption takes them."""

    def __init__(self) -> None:
        self.all: dict[NodeContainer, None] = {}
        self.reclaimable: dict[NodeContainer, None] = {}

    def note(self, container: NodeContainer, since_ms: int, reclaimable: bool) -> None:
        container.idle_since_ms, container.reclaimable = since_ms, reclaimable
        for members, belongs in ((self.all, since_ms < NEVER), (self.reclaimable, reclaimable)):
            if belongs:
                members[container] = None
            else:
                members.pop(container, None)

    def any_for(self, request: RoomRequest) -> bool:
        """A quick test of whether it is worth planning to reclaim for the request."""
        return bool(self.reclaimable) and bool(request.size.named_milli)

    def in_the_way_of(self, request: RoomRequest, node_states: dict[str, NodeState]) -> list[NodeContainer]:
        """Those whose devices it could use, on nodes that would hold it."""
        found = []
        for container in self.all:
            node_state = node_states[container.node.name]
            if holds_devices_for(container, request) and request.may_use(node_state):
                pool = request.shape.pool_of(node_state)
                if pool is not None and pool.fit(node_state, node_state.whole()) is not None:
                    found.append(container)
        return found


def holds_devices_for(container: NodeContainer, request: RoomRequest) -> bool:
    """Whether it has devices of a kind that another job's request waits for."""
    return container.app is not request.app and any(container.size.get(name) for name in request.size.named_milli)


def lacks_devices(pool: Pool, node_state: NodeState, space: NodeSpace, tasks: int) -> bool:
    """Whether no amount of memory and CPUs would let these tasks into this room."""
    ample = space.copy()
    ample.amount.memory_mib = ample.amount.cpu_milli = PLENTY
    return pool.count(node_state, ample, tasks) < tasks
