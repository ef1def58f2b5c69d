"""The state that native placement works on: nodes, their index, what they hold and what is kept."""

from treadle.core.scheduler.affinity import Affinity
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.attributes.table import AttributeTable
from treadle.core.scheduler.availability import AvailabilityProfile
from treadle.core.scheduler.idle_containers import IdleContainers
from treadle.core.scheduler.ledger import Ledger
from treadle.core.scheduler.masters import MasterGuard
from treadle.core.scheduler.node_index import NodeIndex
from treadle.core.scheduler.nodes import Layout, NodeState
from treadle.core.scheduler.packing import TaskHistogram
from treadle.core.scheduler.patience import Patience
from treadle.core.scheduler.policy import Policy
from treadle.core.scheduler.records import NEVER, Application, NodeContainer
from treadle.core.scheduler.requests import RoomRequest, ShapeTable
from treadle.core.scheduler.reservations import Reservations


class ClusterState:
    """Ties together the ledger, the index and the reservations, and keeps them in step."""

    def __init__(self, policy: Policy, predicts: bool) -> None:
        self.policy = policy
        self.cluster = policy.cluster
        self.ledger = Ledger(policy)
        self.layout = Layout(AttributeTable())
        self.index = NodeIndex()
        self.histogram = TaskHistogram()
        self.shapes = ShapeTable(self.layout, self.index, self.histogram)
        self.affinity = Affinity(self.layout.attributes)
        self.guard = MasterGuard(self.layout)
        self.changed: dict[NodeState, None] = {}  # since they were last indexed
        self.unreviewed: dict[NodeState, None] = {}  # indexed since the calendar last looked at them
        self.reservations = Reservations(policy, self.changed)
        self.profile = AvailabilityProfile(self.reservations, predicts)
        self.patience = Patience()
        self.terminating: dict[NodeContainer, None] = {}
        self.preemptible: dict[NodeContainer, None] = {}
        self.idle = IdleContainers()
        self.priorities: dict[str, dict[tuple[int, int], int]] = {}  # the number of requests, by queue and priority
        self.preemptible_requests = 0
        self.checked_version = -1
        self._held_by_user: dict[str, ResourceSum] = {}
        self._running_by_user: dict[str, dict[Application, None]] = {}

    def node_state_of(self, container: NodeContainer) -> NodeState:
        return self.layout.by_rank[container.node.rank]

    def running_jobs(self, user: str) -> list[Application]:
        """Those of one user, or with none named, of all."""
        if user:
            return list(self._running_by_user.get(user, ()))
        return [app for apps in self._running_by_user.values() for app in apps]

    def share_of(self, user: str) -> float:
        """The dominant share of the cluster that the user holds."""
        held = self._held_by_user.get(user)
        return 0.0 if held is None else held.dominant_share(self.cluster.total)

    def count_request(self, request: RoomRequest, sign: int) -> None:
        request.user_holds = self._held_by_user.setdefault(request.app.user, request.user_holds)
        self.preemptible_requests += sign * int(request.preemptible)
        counts = self.priorities.setdefault(request.app.queue, {})
        self.reservations.ranked_queues -= int(len(counts) > 1)
        priority = (request.app.priority, request.app.own_priority)
        counts[priority] = counts.get(priority, 0) + sign
        if not counts[priority]:
            del counts[priority]
        self.reservations.ranked_queues += int(len(counts) > 1)

    def admits(self, request: RoomRequest, node_state: NodeState) -> bool:
        """Whether the request may use the node, and its affinity rules hold there now."""
        node = node_state.node
        return request.may_use(node_state) and (not request.has_affinity or self.affinity.allows(request, node))

    def starves(self, passed: RoomRequest, overtaker: RoomRequest) -> bool:
        """Whether room should stand idle for a request, rather than go to a later one that can use it now."""
        if not passed.running or self.reservations.outranks(passed, overtaker):
            return True
        return self.holds_less(passed, overtaker)

    def holds_less(self, request: RoomRequest, other: RoomRequest) -> bool:
        """Compares their users' shares of the cluster."""
        total = self.cluster.total
        return request.user_holds.dominant_share(total) < other.user_holds.dominant_share(total)

    def note_pending(self, request: RoomRequest) -> None:
        self.shapes.note_waiting(request.shape, request)
        reservation = self.reservations.by_request.get(request)
        if reservation is not None:
            self.reservations.trim(reservation, request.pending)
        if not request.pending and self.patience.overtaken:
            self.patience.forget(request)

    def enter(self, request: RoomRequest, container: NodeContainer, node_state: NodeState) -> None:
        """Takes note of a container that the ledger now holds."""
        self._count(request, container, node_state, 1)
        if len(request.app.containers) == 1:
            self._running_by_user.setdefault(request.app.user, {})[request.app] = None
        if request.preemptible:
            self.preemptible[container] = None

    def withdraw(self, container: NodeContainer) -> None:
        """Takes a container out of every account."""
        request = container.ask
        assert isinstance(request, RoomRequest)
        self.ledger.release(container)
        self._count(request, container, self.node_state_of(container), -1)
        if container.idle_since_ms < NEVER:
            self.idle.note(container, NEVER, False)
        if not request.app.containers:
            del self._running_by_user[request.app.user][request.app]
        if container.terminating or request.preemptible:
            self.terminating.pop(container, None)
            self.preemptible.pop(container, None)

    def _count(self, request: RoomRequest, container: NodeContainer, node_state: NodeState, sign: int) -> None:
        self.changed[node_state] = None
        self.profile.note_change(container, node_state)
        request.running += sign
        request.user_holds.add(container.size, sign)
        if request.for_master:
            self.guard.count(request, node_state, container.size, sign)
        if request.tagged:
            self.affinity.count(container, sign)

    def catch_up(self) -> None:
        """Indexes the nodes that have changed. Comes before any search."""
        if self.checked_version != self.layout.version():
            self.checked_version = self.cluster.layout_version = self.layout.version()
            self.histogram.count_models(self.layout.models())
            self.profile.forget()
            self._drop_hopeless_reservations()
        if self.changed:
            for node_state in self.changed:
                node_state.open = self.reservations.profile(node_state)
                node_state.version += 1
                self.index.file(node_state)
            if self.reservations.bookings:
                self.unreviewed.update(self.changed)
            self.changed.clear()

    def _drop_hopeless_reservations(self) -> None:
        for request, reservation in list(self.reservations.by_request.items()):
            for node_state, part in list(reservation.parts.items()):
                self.changed[node_state] = None
                slots = part.slots  # 0 if it went with an earlier part of its gang
                if slots and self.reservations.capacity(node_state, request, reservation.made_ms, slots) < slots:
                    self.reservations.drop(part)
