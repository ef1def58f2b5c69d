"""The one way into the native scheduler. Its callers read the records that it hands out, and it alone changes them."""

from treadle.core.changed_facts import ChangedFacts
from treadle.core.prediction import UNKNOWN_MS, Predictor
from treadle.core.scheduler.amount import amount_of
from treadle.core.scheduler.attributes.table import AttributeTable
from treadle.core.scheduler.bookings import Calendar
from treadle.core.scheduler.checker import check
from treadle.core.scheduler.explanation import Explainer
from treadle.core.scheduler.nodes import Layout, NodeState
from treadle.core.scheduler.packing import Sample
from treadle.core.scheduler.patience import Overtaken
from treadle.core.scheduler.placer import Placer
from treadle.core.scheduler.policy import ClusterTotals, Policy
from treadle.core.scheduler.preemption import victim_of
from treadle.core.scheduler.records import Application, NodeContainer, SchedulerNode, devices_of
from treadle.core.scheduler.requests import Requester, RoomRequest
from treadle.core.scheduler.scheduling_pass import least_slack
from treadle.core.scheduler.state import ClusterState
from treadle.model.errors import Refused
from treadle.model.facts import Fact, JobFact, MemoFact, NodeFact, OvertakenFact, ReservationFact, Room
from treadle.model.job import MASTER, JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.reasons import Reason
from treadle.model.resources import Resources
from treadle.model.settings.scheduler import SchedulerSettings
from treadle.model.status import NodeStatus, QueueStatus


class Scheduler:
    """Takes nodes and requests, and grants containers. It knows no task."""

    def __init__(self, policy: Policy, settings: SchedulerSettings) -> None:
        self._state = state = ClusterState(policy, settings.backfill == "predicted")
        self._placer = Placer(state, settings)
        self._explainer: Explainer | None = None
        self.cluster: ClusterTotals = state.cluster  # the time, the nodes and their sums
        self.layout: Layout = state.layout
        self.attributes: AttributeTable = state.layout.attributes
        self.calendar = Calendar(state)
        self.predictor = Predictor()

    def begin(self, now_ms: int) -> None:
        """Comes before each round of changes, which `place` ends."""
        self.cluster.now_ms = max(self.cluster.now_ms, now_ms)
        self._explainer = None

    def wake_ms(self) -> int:
        return self._placer.wake_ms()

    def place(self, requester: Requester) -> None:
        """Grants all that can be granted, and preempts where that is due."""
        self._placer.place(requester)

    # Nodes.

    def describe_node(self, spec: NodeSpec, up: bool, drain: str | None) -> SchedulerNode:
        """Adds a node, or takes a new description of a known one."""
        state = self._state
        node_state = state.layout.describe(state.ledger.join(spec, up), drain)
        state.changed[node_state] = None
        return node_state.node

    def remove_node(self, node: SchedulerNode) -> None:
        """Forgets a node that holds nothing. Raises Refused if it is booked."""
        state, node_state = self._state, self.layout.node_states[node.name]
        for booked in state.reservations.bookings_on(node_state):
            raise Refused(f"{node.name} is in the booking {booked.booking.id}; cancel that first")
        state.layout.remove(node_state)
        state.ledger.remove(node)
        state.changed[node_state] = None

    def drain_reason(self, node: SchedulerNode) -> str | None:
        return self.layout.node_states[node.name].drain

    # Jobs and their requests.

    def route(self, spec: JobSpec) -> str:
        """The queue that a new job goes to. Raises Refused if it may not come in."""
        return self._state.policy.route(spec)

    def add_job(self, fact: JobFact) -> Application:
        return self._state.policy.enrol(fact.spec, fact.queue, fact.serial, fact.submit_ms)

    def remove_job(self, app: Application) -> None:
        """Takes out a job that has no requests left."""
        self._state.policy.dismiss(app)

    def add_requests(
        self, app: Application, groups: dict[int, Tasks], grace_ms: int, new: bool
    ) -> dict[int, RoomRequest]:
        """One for each numbered group of tasks. Only `new` ones can be refused, and then none is added."""
        state = self._state
        sizes = {number: self._granted_size(app, tasks, new) for number, tasks in groups.items()}
        requests: dict[int, RoomRequest] = {}
        for number, tasks in groups.items():
            shape = state.shapes.take(sizes[number], tasks, tasks.task_label or app.partition)
            prediction = self.predictor.predict(app.spec, tasks, number)
            requests[number] = RoomRequest(app, tasks, shape, number, grace_ms, prediction)
        more_to_come: bool = app.spec.open
        if MASTER in requests and not more_to_come:
            requests[MASTER].task_shapes = list({each.shape: None for each in requests.values() if not each.for_master})
        placements = [tasks.placement for tasks in groups.values() if tasks.placement]
        tagged = more_to_come or any(each.tags or each.affinity for each in placements)
        for request in requests.values():
            request.tagged = tagged
            request.class_id = request.common_class_id = request.equivalence_class(state.shapes)
            state.count_request(request, 1)
        return requests

    def _granted_size(self, app: Application, tasks: Tasks, new: bool) -> Resources:
        size = tasks.size
        try:
            size = self._state.policy.round(app, size)
            if tasks.task_label:
                self._state.policy.check_partition(app, tasks.task_label)
        except Refused:
            if new:
                raise
        return size

    def remove_request(self, request: RoomRequest) -> None:
        """Takes out a request that holds nothing."""
        self.want(request, 0)
        self._state.count_request(request, -1)
        self._state.shapes.give_back(request.shape)

    def want(self, request: RoomRequest, pending: int) -> None:
        """Sets how many more containers the request is to get."""
        self._state.ledger.want(request, pending)
        self._state.note_pending(request)

    def avoid(self, request: RoomRequest, nodes: tuple[str, ...]) -> None:
        """Keeps a request off these nodes. Meanwhile it is in an equivalence class of its own."""
        if nodes != request.avoided:
            state, pending = self._state, request.pending
            state.ledger.want(request, 0)
            request.avoided = nodes
            request.class_id = state.shapes.new_class_id() if nodes else request.common_class_id
            state.ledger.want(request, pending)
            if request in state.reservations.by_request:
                state.checked_version = -1

    def set_preemptible(self, request: RoomRequest, preemptible: bool) -> None:
        """Moves a request, with its containers, to the other tier. It loses any reservation."""
        if preemptible != request.preemptible:
            state, pending = self._state, request.pending
            self.want(request, 0)
            state.count_request(request, -1)
            request.preemptible = preemptible
            request.common_class_id = request.equivalence_class(state.shapes)
            request.class_id = request.class_id if request.avoided else request.common_class_id
            state.count_request(request, 1)
            for container in [each for each in request.app.containers if each.ask is request]:
                if preemptible:
                    state.preemptible[container] = None
                else:
                    del state.preemptible[container]
            self.want(request, pending)

    def learn_from(self, request: RoomRequest, count: int) -> None:
        """Tells packing of new tasks with devices. Those sized in proportion count at the cluster's own proportion."""
        need, total = request.shape.need, self.cluster.total
        for resource, milli in need.resources.named_milli if count else ():
            everywhere = max(total.get(resource), 1)
            cpu_milli = total.cpu_milli * milli // everywhere if need.cpu_in_proportion else need.size.cpu_milli
            memory_mib = total.memory_mib * milli // everywhere if need.memory_in_proportion else need.size.memory_mib
            models = self.layout.models_allowed(resource, request.shape.where) if request.shape.where else []
            self._state.histogram.add_sample(resource, Sample(milli, cpu_milli, memory_mib, models, count))

    def learn_run_time(self, request: RoomRequest, ran_ms: int) -> None:
        self.predictor.learn(request.prediction, ran_ms)
        self._state.policy.predictions_changed(request.app.user)

    # Containers.

    def expect(self, container: NodeContainer, free_by_ms: int, terminating: bool) -> None:
        """Says when a container's room is sure to be free, and whether it is being stopped."""
        state = self._state
        container.free_by_ms, container.terminating = free_by_ms, terminating
        if terminating:
            state.terminating[container] = None
        else:
            state.terminating.pop(container, None)
        node_state = state.node_state_of(container)
        state.changed[node_state] = None
        state.profile.note_change(container, node_state)

    def note_idle(self, container: NodeContainer, since_ms: int, reclaimable: bool) -> None:
        """Says since when a container's devices have been idle, or NEVER, and whether waiting jobs may take them."""
        self._state.idle.note(container, since_ms, reclaimable)

    def release(self, container: NodeContainer) -> None:
        """Frees a container's room for good."""
        self._state.withdraw(container)
        node = container.node
        for unit in container.units:
            if not unit.usable and unit.index >= len(devices_of(node.spec)):
                self.describe_node(node.spec, node.up, self.drain_reason(node))  # forgets a device that has gone
                break

    def withdraw(self, container: NodeContainer) -> None:
        """Takes out a container that `restore_container` is about to enter again, under another request."""
        self._state.withdraw(container)

    def victims_with(self, container: NodeContainer) -> list[NodeContainer]:
        """The container, and all that must stop with it, in order of granting."""
        return victim_of(container)

    # Questions.

    def why(self, request: RoomRequest) -> list[Reason]:
        return self._explaining().why(request)

    def kept_room(self, user: str) -> list[tuple[str, Room]]:
        return self._explaining().kept_room(user)

    def limit_on_new(self, spec: JobSpec, size: Resources) -> Reason | None:
        return self._state.policy.limit_on_new(spec, amount_of(size))

    def _explaining(self) -> Explainer:
        self._explainer = self._explainer or Explainer(self._state)
        return self._explainer

    def idle_containers(self, request: RoomRequest | None) -> list[NodeContainer]:
        """All whose devices are idle, or those whose devices the request could use."""
        idle = self._state.idle
        return list(idle.all) if request is None else idle.in_the_way_of(request, self.layout.node_states)

    def least_slack(self, app: Application) -> tuple[int, str] | None:
        """How many more milliseconds a backfilled job could run before it delays one that it overtook, and which."""
        return least_slack(self._state, app)

    def headroom(self, request: RoomRequest | None) -> Resources:
        """The cluster's free room, as far as the request's limits let it have that."""
        room = self.cluster.total.copy()
        room.add(self.cluster.used, -1)
        while request and (limited := self._state.policy.limit(request, room, request.partition)):
            left = max(0, limited.limit - limited.used)
            if left >= room.get(limited.resource):
                return Resources()
            room = amount_of(Resources.of(room.frozen().amounts() | {limited.resource: left}))
        return Resources.of({name: max(0, value) for name, value in room.frozen().amounts().items()})

    def queues(self) -> list[QueueStatus]:
        return self._state.policy.queues()

    def nodes(self) -> list[NodeStatus]:
        return [_status(node_state) for node_state in self.layout.node_states.values()]

    def check(self) -> None:
        """Raises AssertionError if any sum is wrong, or any request could still start."""
        check(self._state)

    # Facts, and rebuilding from them.

    def track_facts(self, journal: ChangedFacts) -> None:
        """From now on, changes are written to the journal, or else noted for `take_facts`."""
        self._state.reservations.rewritten = {}
        self._state.patience.journal = self.predictor.journal = journal

    def take_facts(self) -> list[Fact]:
        """The scheduler's own facts that have changed."""
        state = self._state
        memos = state.policy.take_memos() + state.histogram.take_memos() + self._placer.preemption.take_memos()
        return [*state.reservations.take_facts(), *memos]

    def restore_node(self, fact: NodeFact) -> None:
        """Nodes must come in order of rank."""
        self._state.ledger.next_rank = fact.rank
        self.describe_node(fact.spec, fact.up, fact.drain)

    def restore_container(
        self, request: RoomRequest, room: Room, serial: int, granted_ms: int, expected_ms: int
    ) -> NodeContainer:
        state, node_state = self._state, self.layout.node_states[room.node]
        by_name = {(unit.device.kind, unit.device.id): unit for unit in node_state.node.units}
        units = tuple([by_name[name] for name in room.devices])
        container = NodeContainer(request, node_state.node, amount_of(room.size), units, serial, granted_ms)
        container.expected_ms = expected_ms or request.prediction.limit_ms or UNKNOWN_MS
        state.ledger.hold(container)
        state.ledger.next_serial = max(state.ledger.next_serial, serial)
        state.enter(request, container, node_state)
        return container

    def restore_reservation(self, request: RoomRequest, fact: ReservationFact) -> None:
        """Reservations must come in order of serial. One on a node that is no longer known is left out."""
        reservations, node_states = self._state.reservations, self.layout.node_states
        if all(node in node_states for node, _ in fact.slots):
            reservations.next_serial = fact.serial
            reservation = reservations.reservation(request)
            reservation.made_ms = fact.made_ms
            for node, slots in fact.slots:
                reservations.reserve(reservation, node_states[node], slots)
            reservations.trim(reservation, request.pending)

    def restore_overtaken(self, request: RoomRequest, fact: OvertakenFact) -> None:
        if request.pending and self._state.profile.predicts:
            self._state.patience.enter(request, Overtaken(fact.since_ms, fact.overdue))

    def restore_memo(self, memo: MemoFact) -> None:
        """Memos come last."""
        self._state.policy.recall(memo)
        self._state.histogram.recall(memo)
        self._placer.preemption.recall(memo)


def _status(node_state: NodeState) -> NodeStatus:
    node = node_state.node
    holders: dict[str, list[str]] = {}
    for container in node.containers:
        for unit in container.units:
            holders.setdefault(unit.device.name, []).append(container.app.id)
    total, free = node.total.frozen(), node_state.usable().frozen()
    return NodeStatus(node.spec, node.up, node_state.drain, total, free, len(node.containers), holders)
