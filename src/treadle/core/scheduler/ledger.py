"""The one place where room changes hands. Every placer grants through it."""

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.policy import Policy
from treadle.core.scheduler.records import NodeContainer, ResourceAsk, SchedulerNode, Unit
from treadle.model.nodes import NodeSpec
from treadle.model.resources import MILLI


def milli_each(size: ResourceSum, unit: Unit) -> int:
    """How much of one of its devices a container of this size takes: a share, or all of it."""
    return min(size.named_milli[unit.resource], MILLI)


class Ledger:
    """Keeps the sums of nodes, applications and the cluster, and tells the policy of each change."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.cluster = policy.cluster
        self.next_serial = 0
        self.next_rank = 0

    def join(self, spec: NodeSpec, up: bool = True) -> SchedulerNode:
        """Adds a node, or takes a new description of a known one."""
        node = self.cluster.nodes.get(spec.name)
        if node is None:
            node = self.cluster.nodes[spec.name] = SchedulerNode(spec, self.next_rank)
            self.next_rank += 1
        self._count(node, -1)
        node.describe(spec)
        node.up = up
        self._count(node, 1)
        self.policy.node_changed(node)
        return node

    def remove(self, node: SchedulerNode) -> None:
        """Forgets a node that holds nothing."""
        self.join(node.spec, False)
        del self.cluster.nodes[node.name]

    def _count(self, node: SchedulerNode, sign: int) -> None:
        if node.up:
            self.cluster.total.add(node.total, sign)
            self.cluster.partitions.setdefault(node.partition, ResourceSum()).add(node.total, sign)

    def want(self, ask: ResourceAsk, pending: int) -> None:
        """Sets how many containers the ask still wants."""
        change = pending - ask.pending
        if not change:
            return
        asks = ask.app.asks
        if not ask.pending:
            index = len(asks)
            while index and (asks[index - 1].priority, asks[index - 1].request) > (ask.priority, ask.request):
                index -= 1
            asks.insert(index, ask)
        elif not pending:
            asks.remove(ask)
        ask.pending = pending
        self.policy.asked(ask, change)

    def grant(
        self, ask: ResourceAsk, node: SchedulerNode, size: ResourceSum, units: tuple[Unit, ...] = ()
    ) -> NodeContainer:
        """Gives the ask one of the containers that it wants."""
        self.next_serial += 1
        container = NodeContainer(ask, node, size, units, self.next_serial, self.cluster.now_ms)
        self.want(ask, ask.pending - 1)
        self.hold(container)
        return container

    def reserve(self, ask: ResourceAsk, node: SchedulerNode) -> NodeContainer:
        """Marks the node as wanted for the ask. The job is charged, and the node's free room stays as it is."""
        self.next_serial += 1
        container = NodeContainer(ask, node, ask.size, (), self.next_serial, self.cluster.now_ms)
        container.reserved = True
        self.hold(container)
        return container

    def hold(self, container: NodeContainer) -> None:
        """Enters a container: a new one, or one from before a rebuild."""
        if container.reserved:
            container.node.reserved = container
            container.app.reservations[container] = None
        else:
            container.node.containers[container] = None
            container.app.containers[container] = None
            self._occupy(container, 1)
        self.policy.charge(container, 1)

    def release(self, container: NodeContainer) -> None:
        """Ends a grant or a reservation."""
        if container.reserved:
            container.node.reserved = None
            del container.app.reservations[container]
        else:
            del container.node.containers[container]
            del container.app.containers[container]
            self._occupy(container, -1)
        self.policy.charge(container, -1)

    def _occupy(self, container: NodeContainer, sign: int) -> None:
        size = container.size
        container.node.free.add(size, -sign)
        container.app.used.add(size, sign)
        self.cluster.used.add(size, sign)
        for unit in container.units:
            unit.free_milli -= sign * milli_each(size, unit)
