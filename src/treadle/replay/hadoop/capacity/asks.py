"""An ask, with the counts that decide when it settles for a farther node and when it may reserve another."""

from treadle.core.policies.capacity.jobs import CapacityJob
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.hadoop.floats import f32
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.records import ResourceAsk, SchedulerNode
from treadle.model.settings.capacity import HeartbeatSettings
from treadle.replay.hadoop.asks import ANYWHERE, ON_HOST, ON_RACK, HeartbeatAsk


class LocalityDelay:
    """How many offers an ask turns down before it takes a node that it did not name."""

    def __init__(self, heartbeats: HeartbeatSettings, nodes: int) -> None:
        self.nodes = nodes
        self.for_host = min(nodes, heartbeats.host_delay)
        self.fixed = heartbeats.rack_delay >= 0
        self.for_rack = min(nodes, heartbeats.host_delay + heartbeats.rack_delay)

    def closeness(self, ask: HeartbeatAsk, node: SchedulerNode, reserved: bool) -> int:
        """How the ask would take the node; past ANYWHERE if it waits."""
        places = len(ask.places)
        if places == 1:
            return ANYWHERE
        closeness = ask.closeness(node)
        if closeness == ON_HOST or (closeness == ON_RACK and ask.offers > self.for_host):
            return closeness
        spread = min(f32(float(places - 1) / float(self.nodes)), 1.0)
        for_rack = float(self.for_rack) if self.fixed else min(float(self.nodes), f32(float(ask.pending) * spread))
        return ANYWHERE if reserved or float(ask.offers) > for_rack else ANYWHERE + 1


class CapacityAsk(HeartbeatAsk):
    """An ask, with the counts that decide whether it may reserve one more node."""

    def __init__(
        self, job: CapacityJob, leaf: LeafQueue, size: ResourceSum, priority: int, request: int, for_master: bool
    ) -> None:
        super().__init__(job, size, priority, request, for_master)
        calculator, most = leaf.calculator, leaf.max_size
        self.job = job
        self.leaf = leaf
        self.vector = calculator.vector(size)
        self.unlabelled_offers = 0  # since it last took a node without a label
        self.failed_heartbeats = 0  # of its reserved nodes, since it last gained or lost one
        bulk = min(calculator.ratio(self.vector, most), calculator.ratio(most.minus(calculator.minimum), most))
        self.eagerness = f32(1.0 - bulk)

    def starvation(self) -> int:
        """How many more nodes it may reserve than it wants containers."""
        if not self.reservations:
            return 0
        return int(f32(f32(float(self.failed_heartbeats) / float(self.reservations)) * self.eagerness))

    def wants_another(self) -> bool:
        return self.pending > self.reservations or self.pending + self.starvation() > self.reservations


def capacity_ask(ask: ResourceAsk) -> CapacityAsk:
    assert isinstance(ask, CapacityAsk)
    return ask
