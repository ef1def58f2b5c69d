"""The core's interface: events in, decisions out."""

from collections.abc import Iterable, Sequence

from treadle.core import events
from treadle.core.changed_facts import ChangedFacts
from treadle.core.decisions import Decision, Refusal, StopTask, WarnTask
from treadle.core.jobs.admission import Admission
from treadle.core.jobs.budgets import Budgets
from treadle.core.jobs.controller import JobController
from treadle.core.jobs.why import why_job
from treadle.core.node_controller import NodeController
from treadle.core.policies.choice import make_policy
from treadle.core.rebuild import rebuild
from treadle.core.scheduler.interface import Scheduler
from treadle.core.scheduler.policy import ClusterTotals
from treadle.core.scheduler.records import NEVER
from treadle.model.errors import TreadleError
from treadle.model.facts import BookingFact, Fact, Room
from treadle.model.job import JobSpec
from treadle.model.reasons import IdleHolder, Reason
from treadle.model.resources import GPU, Resources
from treadle.model.settings import Settings
from treadle.model.status import NodeStatus, ProjectStatus, QueueStatus


class Core:
    """The scheduler with its jobs and nodes. `checked` verifies all sums after each call, and is for tests.

    `epoch_ms` is the date at its time 0, as a replay's clock starts anew and budgets renew by the calendar.
    """

    def __init__(
        self,
        settings: Settings,
        facts: Iterable[Fact] = (),
        now_ms: int = 0,
        *,
        keep_facts: bool = True,
        checked: bool = False,
        epoch_ms: int = 0,
    ) -> None:
        self._decisions: list[Decision] = []
        self._journal = ChangedFacts(keep_facts)
        self._scheduler = scheduler = Scheduler(make_policy(settings, ClusterTotals(now_ms)), settings.scheduler)
        self._budgets = Budgets(scheduler, settings.projects, self._journal, epoch_ms)
        self._controller = JobController(scheduler, settings, self._budgets, self._journal, self._decisions)
        self._admission = Admission(scheduler, self._controller, settings, self._journal, self._decisions)
        self._nodes = NodeController(scheduler, self._controller, self._journal)
        self._checked = checked
        self.attributes = scheduler.attributes  # to read; writes come as events
        rebuild(list(facts), scheduler, self._admission, self._controller)
        if keep_facts:
            scheduler.track_facts(self._journal)

    def handle(self, now_ms: int, happened: Sequence[events.Event]) -> list[Decision]:
        """Takes what has happened, does all that is due by now, and places what it can."""
        self._scheduler.begin(now_ms)
        layout_version = self._scheduler.layout.version()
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
            self._nodes.weigh_blame()
        if layout_version != self._scheduler.layout.version():
            self._controller.retrier.nodes_changed()
        if self._budgets.limited:
            self._controller.review_budgets()
        self._controller.fire_due()
        if self._controller.changed_arrays:
            self._controller.throttle_arrays()
        if self._scheduler.calendar.facts:
            self._nodes.keep_bookings()
        self._scheduler.place(self._controller)
        if self._checked:
            _check(self._scheduler, self._controller)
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
            self._nodes.resume_suspects()
        elif isinstance(event, events.Ran):
            self._controller.ran(event)
        elif isinstance(event, events.Idle):
            self._controller.idle(event)
        elif isinstance(event, events.KillJob):
            if event.job in self._controller.jobs:
                self._controller.finish(self._controller.jobs[event.job], (event.state, event.message, "killed"))
        elif isinstance(event, events.RequestTasks):
            self._admission.request_tasks(event)
        elif isinstance(event, events.ReleaseTask):
            self._controller.release(event.job, event.task)
        elif isinstance(event, events.ChangeJob):
            self._admission.change(event)
        elif isinstance(event, events.RequeueJob):
            self._controller.requeue(event.job)
        elif isinstance(event, events.RetryJob):
            self._admission.retry(event)
        elif isinstance(event, events.NodeUp):
            self._nodes.up(event.spec)
        elif isinstance(event, events.NodeDown):
            self._nodes.down(event.node)
        elif isinstance(event, events.DrainNode):
            self._nodes.drain(event)
        elif isinstance(event, events.RemoveNode):
            self._nodes.remove(event.node)
        elif isinstance(event, events.ChangeAttributes):
            self._nodes.write(event.write)
        elif isinstance(event, events.AddBooking):
            self._nodes.book(event.booking)
        else:
            assert isinstance(event, events.CancelBooking)
            self._nodes.unbook(event.booking)

    def wake_ms(self) -> int | None:
        """When to call `handle` again, even if nothing happens."""
        wake_ms = min(self._controller.timers.next_ms(), self._scheduler.wake_ms())
        if self._scheduler.calendar.facts:
            wake_ms = min(wake_ms, self._nodes.wake_ms())
        if self._budgets.limited:
            wake_ms = min(wake_ms, self._budgets.wake_ms())
        return None if wake_ms == NEVER else wake_ms

    def take_facts(self) -> list[Fact]:
        """The facts that have changed. They must be stored before the decisions that came with them are acted on."""
        self._controller.write_facts()
        for fact in self._scheduler.take_facts():
            self._journal.write(fact)
        return self._journal.take()

    def why(self, job: str) -> list[Reason]:
        """All that keeps the job's waiting tasks from starting."""
        live = self._controller.jobs.get(job)
        return [] if live is None else why_job(live, self._scheduler, self._budgets)

    def asks_for_room(self, job: str) -> bool:
        """Whether any of its tasks is before the scheduler. Those of a held or dependent job, for one, are not."""
        live = self._controller.jobs.get(job)
        return live is not None and any(group.request.pending for group in live.all_groups())

    def kept_room(self, user: str) -> list[tuple[str, Room]]:
        """Room that is reserved ahead of a new job of this user's, with the id of the job that it is for."""
        return self._scheduler.kept_room(user)

    def limit_on_new(self, spec: JobSpec, size: Resources) -> Reason | None:
        """The budget or limit that would stop a new job's task of this size. Raises Refused if it has no queue."""
        over = self._budgets.overspent(spec.project) if size.amounts().get(GPU) else None
        return over if over is not None and not over.preemptible else self._scheduler.limit_on_new(spec, size)

    def idle_holders(self, waiter: str | None = None) -> list[IdleHolder]:
        """The jobs whose GPUs are idle: all of them, or those whose GPUs this job's waiting tasks could use."""
        jobs, rule = self._controller.jobs, self._controller.idle_rule
        return rule.holders() if waiter is None else rule.holders(jobs[waiter]) if waiter in jobs else []

    def idleness(self, job: str) -> IdleHolder | None:
        """What the job holds idle, if anything."""
        return self._controller.idle_rule.of(self._controller.jobs[job]) if job in self._controller.jobs else None

    def headroom(self, job: str) -> Resources:
        """How much more an open job could be granted, as far as its limits and the cluster's free room go."""
        groups = self._controller.jobs[job].groups if job in self._controller.jobs else []
        return self._scheduler.headroom(groups[0].request if groups else None)

    def total(self) -> Resources:
        """The resources of the nodes that are up."""
        return self._scheduler.cluster.total.frozen()

    def queues(self) -> list[QueueStatus]:
        return self._scheduler.queues()

    def projects(self, now_ms: int) -> list[ProjectStatus]:
        return self._budgets.statuses(now_ms)

    def nodes(self) -> list[NodeStatus]:
        return self._scheduler.nodes()

    def bookings(self) -> list[BookingFact]:
        return sorted(self._scheduler.calendar.facts.values(), key=lambda fact: (fact.booking.start_ms, fact.key))


def _check(scheduler: Scheduler, controller: JobController) -> None:
    """Raises AssertionError where the jobs' figures and the scheduler's disagree."""
    placed = [container for node in scheduler.cluster.nodes.values() for container in node.containers]
    running = [attempt.container for job in controller.jobs.values() for attempt in job.running.values()]
    assert len(placed) == len(running) and set(placed) == set(running), "containers and running tasks differ"
    for job in controller.jobs.values():
        assert job.running or job.app.used.frozen() == Resources(), f"job {job.id} is charged for nothing"
        for group in job.all_groups():
            request = group.request
            assert group.running == len([each for each in job.running.values() if each.group is group])
            assert 0 <= request.pending <= group.waiting, f"job {job.id} asks for tasks that do not wait"
            assert not request.gang or request.pending in (0, group.count), f"gang {job.id} is split"
    scheduler.check()
