"""Moves jobs on: asks for what each needs next, starts what is granted, and deals with what ends."""

from msgspec.structs import replace

from treadle.core.changed_facts import ChangedFacts
from treadle.core.decisions import Decision, Grant, JobEnded
from treadle.core.events import Ended, Idle, Ran
from treadle.core.jobs.arrays import JobArray
from treadle.core.jobs.budgets import Budgets
from treadle.core.jobs.dependencies import News, take_news
from treadle.core.jobs.idleness import IdleRule
from treadle.core.jobs.job import WHOLE_JOB
from treadle.core.jobs.lifecycles import LiveJob, Outcome
from treadle.core.jobs.retries import Retrier
from treadle.core.jobs.tasks import TaskAttempt, TaskGroup
from treadle.core.jobs.termination import Termination, Timers
from treadle.core.prediction import is_sampled
from treadle.core.scheduler.interface import Scheduler
from treadle.core.scheduler.records import NEVER, NodeContainer
from treadle.core.scheduler.requests import Requester, RoomRequest
from treadle.model.devices import Device
from treadle.model.facts import Room, StopCause, TaskFact
from treadle.model.settings import Settings
from treadle.words.stops import UNMET_DEPENDENCY


class JobController(Requester):
    """Owns the live jobs. It turns their state into requests, and grants and exits into their next state."""

    def __init__(
        self,
        scheduler: Scheduler,
        settings: Settings,
        budgets: Budgets,
        journal: ChangedFacts,
        decisions: list[Decision],
    ) -> None:
        self.jobs: dict[str, LiveJob] = {}  # in order of submission
        self.job_counts: dict[str, int] = {}  # by user
        self.arrays: dict[str, JobArray] = {}  # by the name that a dependency gives each
        self.changed_arrays: dict[JobArray, None] = {}  # whose caps may let in other elements
        self.dependants: dict[str, list[LiveJob]] = {}
        self.touched: dict[LiveJob, None] = {}  # whose facts may have changed
        self.timers = Timers(self.jobs)
        self.idle_rule = IdleRule(scheduler, settings, self.jobs)
        self.termination = Termination(scheduler, settings.scheduler, self.idle_rule, self.timers, journal, decisions)
        self.retrier = Retrier(scheduler, self.termination)
        self.budgets = budgets
        self._scheduler = scheduler
        self._free_retries: int = settings.scheduler.free_retries
        self._journal = journal
        self._decisions = decisions
        self._last_to_end: LiveJob | None = None  # set within `ended`, so that it finishes when its last task did
        self._closed: list[LiveJob] = []  # whose dependants have yet to be told

    def touch(self, job: LiveJob) -> None:
        if self._journal.kept:
            self.touched[job] = None

    def advance(self, job: LiveJob) -> None:
        """Goes on to the next stage or to the end where that is due, and asks for what can run."""
        if job.array_name:
            self._array_changed(job)
        if job.project:
            self.budgets.apply(job)
        while not job.left and not job.failed and job.stage < len(job.stages):
            job.stage += 1
            job.count_left()
        if not job.left and (outcome := job.outcome()) is not None:
            self.finish(job, outcome)
            return
        timer_ms = self.retrier.end_avoidance(job) if job.avoidance_ends else NEVER
        now_ms, lifetime_ms = self._scheduler.cluster.now_ms, job.app.lifetime_ms
        end_ms = NEVER if lifetime_ms is None or job.ending else job.submit_ms + lifetime_ms
        if end_ms > now_ms or job.is_in_reach():  # tasks out of reach may turn out to have ended in time
            timer_ms = min(timer_ms, end_ms)
        for group, wanted, due_ms in job.demand(now_ms):
            timer_ms = min(timer_ms, self.retrier.avoid_failed_nodes(job, group))
            if due_ms > now_ms and job.ending is None:
                timer_ms = min(timer_ms, due_ms)
            self._scheduler.want(group.request, wanted)
        if timer_ms != job.timer_ms:
            job.timer_ms = timer_ms
            self.timers.add(timer_ms, job, WHOLE_JOB)

    def reach_changed(self, containers: list[NodeContainer]) -> None:
        """Sets the containers' timers again, as their node has gone out of reach or come back."""
        for container in containers:
            job = self.jobs[container.app.id]
            self.termination.schedule(job, job.running[container.task])
        for job in {self.jobs[container.app.id]: None for container in containers}:
            if job.app.lifetime_ms is not None:
                self.advance(job)

    def granted(self, request: RoomRequest, containers: list[NodeContainer]) -> None:
        job = self.jobs[request.app.id]
        group = job.group_numbered(request.request)
        first = job.start_ms is None
        if not job.running:
            job.start_ms = containers[0].granted_ms if first else job.start_ms
            self.touch(job)
        for container in job.in_task_order(containers) if len(containers) > 1 else containers:
            self._start(job, group, container)
        if first:
            self._announce_start(job)
        if job.is_led_by(group) or group.retries is not None:
            self.advance(job)

    def _start(self, job: LiveJob, group: TaskGroup, container: NodeContainer) -> None:
        task = container.task = group.take_for(container.node)
        attempt = (job.past.pop(task, None) if job.past else None) or TaskAttempt(task, group)
        attempt.number += 1
        attempt.state, attempt.container = "running", container
        attempt.stop_cause, attempt.stop_ms, attempt.warned, attempt.stopped = None, NEVER, False, False
        attempt.timer_ms, attempt.paused_ms, attempt.retry_ms, attempt.avoid_until_ms = NEVER, 0, 0, 0
        attempt.idle_since_ms, attempt.reclaimed_for = NEVER, ""
        job.running[task] = attempt
        group.running += 1
        if job.project:
            self.budgets.hold(job.project, container)
        need, node = group.request.shape.need, container.node.name
        size = container.size.frozen() if need.varies else need.resources
        devices: tuple[Device, ...] = tuple([unit.device for unit in container.units]) if container.units else ()
        self._decisions.append(Grant(job.id, task, attempt.number, group.kind, node, size, devices))
        if self._journal.kept:
            room = Room(node, size, tuple([(device.kind, device.id) for device in devices]))
            key, serial, start_ms = f"{job.id}/{task}", container.serial, container.granted_ms
            attempt.fact = TaskFact(
                key, job.id, task, "running", attempt.number, room, serial, start_ms, expected_ms=container.expected_ms
            )
            self.termination.write(attempt)
        if job.limit_ms < NEVER:
            self.termination.schedule(job, attempt)

    def preempt(self, container: NodeContainer) -> None:
        self.evict(container, "preempted")

    def reclaim(self, container: NodeContainer, request: RoomRequest) -> None:
        job = self.jobs[container.app.id]
        attempt = job.running[container.task]
        attempt.reclaimed_for = request.app.id
        self.termination.terminate(job, attempt, "idle", self.termination.idle_notice_ms(job))

    def evict(self, container: NodeContainer, cause: StopCause) -> None:
        """Stops the container with all that depends on it. Only a failed device allows no notice."""
        job = self.jobs[container.app.id]
        if container.terminating and cause != "device" and not job.running[container.task].may_be_spared():
            return
        for each in self._scheduler.victims_with(container):
            if cause == "device":
                self.termination.terminate(job, job.running[each.task], cause if each is container else "gang")
            else:
                self.termination.terminate(job, job.running[each.task], cause, self.termination.notice_ms(job))
        if job.is_led_by(job.running[container.task].group):
            self.advance(job)

    def release(self, name: str, task: int) -> None:
        job = self.jobs.get(name)
        if job is not None and task in job.running and job.may_release(task):
            self.termination.terminate(job, job.running[task], "done")

    def requeue(self, name: str) -> None:
        job = self.jobs.get(name)
        if job is not None and job.ending is None:
            for attempt in job.attempts_in_order():
                self.termination.requeue(job, attempt)

    def ran(self, event: Ran) -> None:
        job = self.jobs.get(event.job)
        if job is not None and event.task in job.running and job.running[event.task].number == event.attempt:
            self.termination.ran(job, job.running[event.task], event.ran_ms)

    def idle(self, event: Idle) -> None:
        job = self.jobs.get(event.job)
        attempt = None if job is None else job.running.get(event.task)
        if job is not None and attempt is not None and attempt.number == event.attempt:
            attempt.idle_since_ms = NEVER if event.since_ms is None else event.since_ms
            self.termination.write(attempt)
            self.termination.schedule(job, attempt)

    def ended(self, event: Ended) -> None:
        job = self.jobs.get(event.job)
        attempt = None if job is None else job.running.get(event.task)
        if job is None or attempt is None or attempt.number != event.attempt or attempt.container is None:
            return
        group, container = attempt.group, attempt.container
        self._scheduler.release(container)
        if job.project:
            self.budgets.release(job.project, container, event.ago_ms)
        attempt.container = None
        del job.running[attempt.task]
        group.running -= 1
        attempt.state = job.state_after(attempt, event, container, self._free_retries)
        if is_sampled(attempt.task - group.first, group.request.gang) and _ran_its_course(attempt, event):
            self._scheduler.learn_run_time(
                group.request, self._scheduler.cluster.now_ms - event.ago_ms - container.granted_ms
            )
        node, had_streaks = container.node.name, bool(job.streaks)
        if attempt.state != "done":
            if attempt.stop_cause is None and attempt.failed_on[-1:] == (node,) and event.exit_code != 0:
                self.retrier.failed(job, attempt, node)
        elif attempt.failed_on or had_streaks or self.retrier.blame.users:
            self.retrier.succeeded(job, attempt, node)
        if attempt.fact is not None:
            end_ms = max(container.granted_ms, self._scheduler.cluster.now_ms - event.ago_ms)
            job.last_end_ms, message = max(job.last_end_ms, end_ms), job.describe_end(attempt, event)
            attempt.fact = replace(attempt.fact, finish_ms=end_ms, exit_code=event.exit_code, message=message)
            self.termination.write(attempt)
        self._last_to_end = job
        if not job.running or had_streaks or job.streaks:
            self.touch(job)
        if job.ending is not None:
            self._close_if_empty(job)
        elif attempt.state == "done" and job.left > 1 and group.independent and not job.capped:
            job.left -= 1  # by far the commonest case
            if had_streaks or not container.node.up:  # a node may be usable again, or the job's lifetime be due
                self.advance(job)
        else:
            self._follow_up(job, attempt, event)
        self._last_to_end = None

    def _follow_up(self, job: LiveJob, attempt: TaskAttempt, event: Ended) -> None:
        self.touch(job)
        if job.may_run_again(attempt.state):
            job.past[attempt.task] = attempt
        if attempt.state == "waiting":
            self.retrier.put_back(job, attempt)
            for other in job.requeued(attempt):
                if other.stop_cause is None:
                    self.termination.terminate(job, other, "gang")
        elif (outcome := job.task_ended(attempt, event)) is not None:
            self.finish(job, outcome)
            return
        else:
            job.left -= 1
        self.redo(job, attempt.group)
        self.advance(job)

    def redo(self, job: LiveJob, group: TaskGroup) -> None:
        """Requeues those of the group's tasks that were done, if they must run again."""
        for attempt in job.must_run_again(group):
            attempt.state = "waiting"
            self.retrier.put_back(job, attempt)
            job.left += int(group.stage == job.stage)
            self.termination.write(attempt)

    def fire_due(self) -> None:
        now_ms = self._scheduler.cluster.now_ms
        while self.timers.next_ms() <= now_ms:
            job, task = self.timers.pop()
            lifetime_ms = job.app.lifetime_ms
            if task != WHOLE_JOB:
                self.termination.wake(job, job.running[task])
            elif lifetime_ms is None or now_ms < job.submit_ms + lifetime_ms or not job.is_in_reach():
                self.advance(job)
            else:
                self.finish(job, job.goal.outcome_at_lifetime(job, lifetime_ms))

    def finish(self, job: LiveJob, outcome: Outcome) -> None:
        """Stops the job's tasks. It ends with this outcome once they have gone."""
        if job.ending is not None:
            return
        job.ending, job.message, cause = outcome
        job.timer_ms = NEVER
        self.touch(job)
        for group in job.all_groups():
            self._scheduler.want(group.request, 0)
        for attempt in job.attempts_in_order():
            self.termination.terminate(job, attempt, cause)
        self._close_if_empty(job)

    def _close_if_empty(self, job: LiveJob) -> None:
        if job.running or job.ending is None:
            return
        self.unregister(job)
        del self.jobs[job.id]
        self.job_counts[job.spec.user] -= 1
        self.touched.pop(job, None)
        self.retrier.jobs.pop(job, None)
        if self._journal.kept:
            self._journal.write(
                job.fact(job.last_end_ms if job is self._last_to_end else self._scheduler.cluster.now_ms)
            )
        self._decisions.append(JobEnded(job.id, job.ending, job.message))
        self._closed.append(job)
        if len(self._closed) == 1:  # a long chain of dependants is followed here, and not by recursion
            for closed in self._closed:
                self._announce_end(closed)
            self._closed.clear()

    def tell(self, job: LiveJob, other: str, news: News, at_ms: int) -> None:
        """Gives a job news of one that it may wait for."""
        if job.ending is not None or other not in [each.job for each in job.waiting_for]:
            return
        self.touch(job)
        if unmet := take_news(job, other, news, at_ms):
            self.finish(job, ("killed", f"{UNMET_DEPENDENCY} {other} to {unmet}", "killed"))
        else:
            self.advance(job)

    def _announce(self, name: str, news: News) -> None:
        over = news in ("succeeded", "failed")
        for dependant in self.dependants.pop(name, []) if over else self.dependants.get(name, []):
            self.tell(dependant, name, news, self._scheduler.cluster.now_ms)

    def _announce_start(self, job: LiveJob) -> None:
        self._announce(job.id, "started")
        if job.array_name:
            array = self.arrays[job.array_name]
            array.unstarted.discard(job)
            if not array.unstarted:
                self._announce(job.array_name, "started")

    def _announce_end(self, job: LiveJob) -> None:
        self._announce(job.id, "succeeded" if job.ending == "finished" else "failed")
        if job.array_name:
            array = self.arrays[job.array_name]
            self._announce_start(job)
            array.remove(job)
            self._array_changed(job)
            if job.ending != "finished":
                self._announce(job.array_name, "element failed")
            if not array.elements:
                del self.arrays[job.array_name]
                self._announce(job.array_name, "succeeded")

    def _array_changed(self, job: LiveJob) -> None:
        array = self.arrays[job.array_name]
        if array.max_running is not None:
            self.changed_arrays[array] = None

    def throttle_arrays(self) -> None:
        for array in list(self.changed_arrays):
            for job in array.throttle():
                self.advance(job)
        self.changed_arrays.clear()

    def review_budgets(self) -> None:
        if changed := self.budgets.review():
            for job in [job for job in self.jobs.values() if job.project in changed and job.ending is None]:
                self.advance(job)

    def unregister(self, job: LiveJob) -> None:
        """Takes a job that holds nothing out of the scheduler."""
        for group in job.all_groups():
            self._scheduler.remove_request(group.request)
        self._scheduler.remove_job(job.app)

    def write_facts(self) -> None:
        """Writes the facts of the jobs that have changed."""
        for job in self.touched:
            fact = job.fact()
            if fact != job.written:
                job.written = fact
                self._journal.write(fact)
        self.touched.clear()


def _ran_its_course(attempt: TaskAttempt, event: Ended) -> bool:
    """Whether its own work, limit or user ended it, so that others like it may run as long."""
    return event.cause in ("exited", "out_of_memory") and attempt.stop_cause in (None, "done", "timeout", "killed")
