"""The core's interface: events in, decisions out."""

from collections.abc import Iterable, Sequence

from treadle.core import events
from treadle.core.checker import check
from treadle.core.decisions import Decision, Refusal, StopTask, WarnTask
from treadle.core.jobs.admission import Admission
from treadle.core.jobs.controller import JobController
from treadle.core.jobs.why import why_job
from treadle.core.journal import ChangedFacts
from treadle.core.machines import Machines
from treadle.core.policies.choice import make_policy
from treadle.core.rebuild import Rebuild
from treadle.core.scheduler.amount import amount_of
from treadle.core.scheduler.attributes import AttributeTable
from treadle.core.scheduler.explanation import Explainer
from treadle.core.scheduler.nodes import NodeState
from treadle.core.scheduler.placer import Placer
from treadle.core.scheduler.policy import Cluster
from treadle.core.scheduler.records import NEVER
from treadle.core.scheduler.state import ClusterState
from treadle.model.errors import TreadleError
from treadle.model.facts import BookingFact, Fact, Gone, ReservationFact
from treadle.model.reasons import Reason
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.model.status import NodeStatus, QueueStatus


class Core:
    """Native mode. `checked` verifies all sums after each call, and is for tests."""

    def __init__(
        self,
        settings: Settings,
        facts: Iterable[Fact] = (),
        now_ms: int = 0,
        *,
        keep_facts: bool = True,
        checked: bool = False,
    ) -> None:
        cluster = Cluster()
        cluster.now_ms = now_ms
        self._decisions: list[Decision] = []
        self._journal = ChangedFacts(keep_facts)
        self._state = state = ClusterState(make_policy(settings, cluster))
        self._controller = JobController(state, settings.scheduler, self._journal, self._decisions)
        self._admission = Admission(state, self._controller, settings, self._journal, self._decisions)
        self._machines = Machines(state, self._controller, self._journal)
        self._placer = Placer(state, settings.scheduler, self._controller)
        self._checked = checked
        self._explainer: Explainer | None = None
        self.attributes: AttributeTable = state.layout.attributes  # to read; writes come as events
        for memo in Rebuild(facts, state, self._admission, self._controller, self._machines.calendar).memos:
            state.policy.recall(memo)
            state.mix.recall(memo)
            self._placer.preemption.recall(memo)
        state.reservations.rewritten = {} if keep_facts else None

    def handle(self, now_ms: int, happened: Sequence[events.Event]) -> list[Decision]:
        """Takes what has happened, does all that is due by now, and places what it can."""
        cluster = self._state.cluster
        cluster.now_ms = max(cluster.now_ms, now_ms)
        self._explainer = None
        layout_version = self._state.layout.version()
        for event in happened:
            if isinstance(event, events.Ended):
                self._controller.ended(event)
            else:
                try:
                    self._apply(event)
                except TreadleError as error:
                    self._decisions.append(Refusal(event, error))
        if self._decisions:
            self._decisions[:] = [decision for decision in self._decisions if not self._is_overtaken(decision)]
        if self._controller.retrier.blame.changed:
            self._machines.weigh_blame()
        if layout_version != self._state.layout.version():
            self._controller.retrier.nodes_changed()
        self._controller.fire_due()
        if self._machines.calendar.facts:
            self._machines.keep_bookings()
        self._placer.place()
        if self._checked:
            check(self._state, self._controller)
        decisions = self._decisions.copy()
        self._decisions.clear()
        return decisions

    def _is_overtaken(self, decision: Decision) -> bool:
        """One event may have a task stopped, and a later one of the same moment say that it has ended."""
        if not isinstance(decision, (StopTask, WarnTask)):
            return False
        job = self._controller.jobs.get(decision.job)
        return job is None or decision.task not in job.running

    def _apply(self, event: events.Event) -> None:
        if isinstance(event, events.SubmitJob):
            self._admission.submit(event.spec, event.succeeded)
            self._machines.give_another_chance()
        elif isinstance(event, events.Ran):
            self._controller.ran(event)
        elif isinstance(event, events.KillJob):
            if event.job in self._controller.jobs:
                self._controller.finish(self._controller.jobs[event.job], event.state, event.message, "killed")
        elif isinstance(event, events.RequestTasks):
            self._admission.want(event)
        elif isinstance(event, events.ReleaseTask):
            self._controller.give_back(event.job, event.task)
        elif isinstance(event, events.ChangeJob):
            self._admission.change(event)
        elif isinstance(event, events.RetryJob):
            self._admission.retry(event)
        elif isinstance(event, events.NodeUp):
            self._machines.up(event.spec)
        elif isinstance(event, events.NodeDown):
            self._machines.down(event.node)
        elif isinstance(event, events.DrainNode):
            self._machines.drain(event)
        elif isinstance(event, events.RemoveNode):
            self._machines.remove(event.node)
        elif isinstance(event, events.ChangeAttributes):
            self._machines.write(event.write)
        elif isinstance(event, events.AddBooking):
            self._machines.book(event.booking)
        else:
            assert isinstance(event, events.CancelBooking)
            self._machines.unbook(event.booking)

    def wake_ms(self) -> int | None:
        """When to call `handle` again, even if nothing happens."""
        wake_ms = min(self._controller.timers.next_ms(), self._placer.preemption.wake_ms())
        if self._machines.calendar.facts:
            wake_ms = min(wake_ms, self._machines.wake_ms())
        return None if wake_ms == NEVER else wake_ms

    def take_facts(self) -> list[Fact]:
        """The facts that have changed. They must be stored before the decisions that came with them are acted on."""
        state, journal = self._state, self._journal
        for job in self._controller.touched:
            fact = job.fact()
            if fact != job.written:
                job.written = fact
                journal.write(fact)
        self._controller.touched.clear()
        if state.reservations.rewritten:
            for request in state.reservations.rewritten:
                journal.write(Gone(request.key(), ReservationFact.tag()))
            for request, reservation in state.reservations.by_request.items():
                if request in state.reservations.rewritten:
                    slots = tuple(
                        [(node_state.node.name, claim.slots) for node_state, claim in reservation.claims.items()]
                    )
                    journal.write(ReservationFact(request.key(), reservation.serial, reservation.made_ms, slots))
            state.reservations.rewritten.clear()
        for memo in state.policy.take_memos() + state.mix.take_memos() + self._placer.preemption.take_memos():
            journal.write(memo)
        return journal.take()

    def why(self, job: str) -> list[Reason]:
        """All that keeps the job's waiting tasks from starting."""
        if job not in self._controller.jobs:
            return []
        self._explainer = self._explainer or Explainer(self._state)
        return why_job(self._controller.jobs[job], self._explainer, self._state.cluster.now_ms)

    def headroom(self, job: str) -> Resources:
        """How much more an open job could be granted, as far as its limits and the cluster's free room go."""
        room = self._state.cluster.total.copy()
        room.add(self._state.cluster.used, -1)
        for group in self._controller.jobs[job].groups[:1] if job in self._controller.jobs else []:
            while limited := self._state.policy.limit(group.request, room, group.request.partition):
                left = max(0, limited.limit - limited.used)
                if left >= room.get(limited.resource):
                    return Resources()
                room = amount_of(Resources.of(room.frozen().amounts() | {limited.resource: left}))
        return Resources.of({name: max(0, value) for name, value in room.frozen().amounts().items()})

    def total(self) -> Resources:
        """Of the nodes that are up."""
        return self._state.cluster.total.frozen()

    def queues(self) -> list[QueueStatus]:
        return self._state.policy.queues()

    def nodes(self) -> list[NodeStatus]:
        return [_status(node_state) for node_state in self._state.layout.node_states.values()]

    def bookings(self) -> list[BookingFact]:
        return sorted(self._machines.calendar.facts.values(), key=lambda fact: (fact.booking.start_ms, fact.key))


def _status(node_state: NodeState) -> NodeStatus:
    node = node_state.node
    holders: dict[str, list[str]] = {}
    for container in node.containers:
        for unit in container.units:
            holders.setdefault(unit.device.name, []).append(container.app.id)
    total, free = node.total.frozen(), node_state.usable().frozen()
    return NodeStatus(node.spec, node.up, node_state.drain, total, free, len(node.containers), holders)
