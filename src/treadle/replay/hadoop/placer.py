"""What replay needs of one of Hadoop's placers, and the bookkeeping that both do alike."""

from abc import ABC, abstractmethod

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.ledger import Ledger
from treadle.core.scheduler.policy import Policy
from treadle.core.scheduler.records import Application, NodeContainer, SchedulerNode
from treadle.model.job import JobSpec
from treadle.model.nodes import NodeSpec
from treadle.model.status import QueueStatus
from treadle.replay.hadoop.asks import ANY, HeartbeatAsk, places_served


def ask_of(container: NodeContainer) -> HeartbeatAsk:
    ask = container.ask
    assert isinstance(ask, HeartbeatAsk)
    return ask


class HeartbeatPlacer(ABC):
    """Grants containers on one node at a time, at that node's heartbeat."""

    def __init__(self, policy: Policy, nodes: list[NodeSpec]) -> None:
        self.policy = policy
        self.cluster = policy.cluster
        self.ledger = Ledger(policy)
        for node in nodes:
            self.ledger.join(node)
        self.pending = 0  # containers, over all asks
        self.reservations = 0
        self.uncollected: dict[NodeContainer, int] = {}  # the closeness of each grant that its master has yet to see
        # News for the shell, which empties them.
        self.granted: list[NodeContainer] = []
        self.preempted: list[NodeContainer] = []

    # Each scheduler's own.

    @abstractmethod
    def heartbeat(self, node: SchedulerNode) -> bool:
        """Offers the node, whose ended containers have been released.

        Returns whether anything changed that a later decision may turn on, a count of offers included. After a whole
        round of heartbeats with no change, the shell skips the rest until something else happens.
        """

    def fits(self, size: ResourceSum, room: ResourceSum) -> bool:
        """By the resources that this scheduler looks at."""
        return size.fits_in(room)

    def idle(self) -> bool:
        """Whether no heartbeat at all could change anything."""
        return not self.pending and not self.reservations

    @abstractmethod
    def timer_ms(self) -> int:
        """When the scheduler's monitors must next run. They run last in their millisecond."""

    @abstractmethod
    def wake(self) -> bool:
        """Runs the monitors that are due. Returns whether a heartbeat might now decide otherwise."""

    def queues(self) -> list[QueueStatus]:
        """The queues, with the figures that Hadoop shows for them."""
        return self.policy.queues()

    # Told by the shell.

    def open(self, spec: JobSpec, queue: str, serial: int) -> Application:
        """Starts an attempt of a job that the policy has routed. Each attempt is an application of its own."""
        return self.policy.enrol(spec, queue, serial, self.cluster.now_ms)

    def close(self, app: Application) -> None:
        """Ends an attempt, with all that it holds and wants."""
        for container in [*app.containers, *app.reservations]:
            self.release(container)
        for ask in app.asks.copy():
            assert isinstance(ask, HeartbeatAsk)
            self.want(ask, {ANY: 0})
        self.policy.dismiss(app)

    @abstractmethod
    def new_ask(
        self, app: Application, size: ResourceSum, priority: int, request: int, for_master: bool
    ) -> HeartbeatAsk:
        """An ask that wants nothing yet. Raises Refused for one that the job may never make."""

    def want(self, ask: HeartbeatAsk, counts: dict[str, int]) -> None:
        """Takes the new count for each of these places, of which ANY is always one."""
        if counts[ANY]:
            ask.places.update(counts)
        else:
            ask.places.clear()
        self.pending += counts[ANY] - ask.pending
        self.ledger.want(ask, counts[ANY])

    def allocate(self, ask: HeartbeatAsk, counts: dict[str, int]) -> None:
        """As `want`, where the counts come with a master's heartbeat."""
        self.want(ask, counts)

    def unregister(self, app: Application) -> None:
        """The attempt's master has sent its last heartbeat."""
        return

    def collect(self, container: NodeContainer) -> None:
        """The container's master has learnt of it."""
        del self.uncollected[container]

    def release(self, container: NodeContainer) -> None:
        """Ends a grant or a reservation."""
        if container.reserved:
            self.reservations -= 1
            ask_of(container).reservations -= 1
        self.uncollected.pop(container, None)
        self.ledger.release(container)

    # For the schedulers to decide with.

    def grant(
        self, ask: HeartbeatAsk, node: SchedulerNode, closeness: int, reservation: NodeContainer | None = None
    ) -> NodeContainer:
        """Grants one container. Where it fulfils a reservation it takes that one's place, and its serial."""
        if reservation is not None:
            self.release(reservation)
        for place in places_served(node, closeness):
            left = ask.places[place] - 1
            if left:
                ask.places[place] = left
            else:
                del ask.places[place]
        self.pending -= 1
        container = self.ledger.grant(ask, node, ask.size)
        if reservation is not None:
            container.serial = reservation.serial
        self.uncollected[container] = closeness
        self.granted.append(container)
        return container

    def reserve(self, ask: HeartbeatAsk, node: SchedulerNode) -> None:
        self.reservations += 1
        ask.reservations += 1
        self.ledger.reserve(ask, node)

    def preempt(self, container: NodeContainer) -> None:
        """Kills a granted container. One that its master never saw is asked for again on the master's behalf."""
        closeness = self.uncollected.get(container)
        self.release(container)
        self.preempted.append(container)
        if closeness is not None:
            ask = ask_of(container)
            self.want(ask, {place: ask.places.get(place, 0) + 1 for place in places_served(container.node, closeness)})
