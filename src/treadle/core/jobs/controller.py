"""Moves jobs on: asks for what each needs next, starts what is granted, and deals with what ends."""

from msgspec.structs import replace

from treadle.core.decisions import Decision, Grant, JobEnded
from treadle.core.events import Ended, Ran
from treadle.core.jobs.job import WHOLE_JOB, JobRecord, TaskAttempt
from treadle.core.jobs.retrier import Retrier
from treadle.core.jobs.task_group import TaskGroup
from treadle.core.jobs.termination import Termination
from treadle.core.jobs.timers import Timers
from treadle.core.jobs.verdicts import account_of, judge, unmet_by
from treadle.core.journal import ChangedFacts
from treadle.core.scheduler.placer import Requester
from treadle.core.scheduler.records import NEVER, Container
from treadle.core.scheduler.requests import Request
from treadle.core.scheduler.state import ClusterState
from treadle.core.scheduler.victims import victim_of
from treadle.model.devices import Device
from treadle.model.facts import JobState, Room, StopCause, TaskFact
from treadle.model.job import MASTER
from treadle.model.settings.scheduler import SchedulerSettings
from treadle.words.amounts import duration


class JobController(Requester):
    """Owns the live jobs. It turns their state into requests, and grants and exits into their next state."""

    def __init__(
        self, state: ClusterState, settings: SchedulerSettings, journal: ChangedFacts, decisions: list[Decision]
    ) -> None:
        self.jobs: dict[str, JobRecord] = {}  # in order of submission
        self.job_counts: dict[str, int] = {}  # by user
        self.dependants: dict[str, list[JobRecord]] = {}
        self.touched: dict[JobRecord, None] = {}  # whose facts may have changed
        self.timers = Timers(self.jobs)
        self.termination = Termination(state, settings, self.timers, journal, decisions)
        self.retrier = Retrier(state, self.termination)
        self._state = state
        self._free_retries: int = settings.free_retries
        self._journal = journal
        self._decisions = decisions
        self._last_to_end: JobRecord | None = (
            None  # while a task's end is dealt with: if its job ends, it ended then too
        )
        self._closed: list[JobRecord] = []  # whose dependants have yet to hear

    def touch(self, job: JobRecord) -> None:
        if self._journal.kept:
            self.touched[job] = None

    def advance(self, job: JobRecord) -> None:
        """Goes on to the next stage or to the end where that is due, and asks for what can run."""
        while not job.left and not job.failed and job.stage < len(job.stages):
            job.stage += 1
            job.count_left()
        may_run = job.ending is None and not job.spec.held and not job.waiting_for
        leader = job.running.get(MASTER)
        led = job.master is None or (leader is not None and leader.stop_cause is None)
        if job.ending is None and not job.left and not job.service:
            if job.failed:
                self.finish(job, "failed", self._failure_message(job), "killed")
                return
            if (may_run and led) or job.start_ms is not None:
                self.finish(job, "finished", "", "done")
                return
        timer_ms = self.retrier.relent(job) if job.relenting else NEVER
        if job.master is not None:
            ready = job.master.ready(self._state.cluster.now_ms)
            timer_ms = min(timer_ms, self.retrier.steer(job, job.master))
            self._state.want(job.master.request, int(may_run and not job.running and ready > 0))
        self._ask_for_tasks(job, may_run and led, timer_ms)

    def _ask_for_tasks(self, job: JobRecord, may_run: bool, timer_ms: int) -> None:
        now_ms, lifetime_ms = self._state.cluster.now_ms, job.app.lifetime_ms
        end_ms = NEVER if lifetime_ms is None or job.ending else job.submit_ms + lifetime_ms
        if end_ms > now_ms or job.is_in_reach():  # or its tasks may turn out to have ended in time
            timer_ms = min(timer_ms, end_ms)
        allowance: int = NEVER if job.spec.max_running is None else job.spec.max_running
        allowance -= sum([group.running for group in job.current()])
        origin_ms: int = job.spec.delay_origin_ms(job.submit_ms, job.start_ms)
        for group in job.current():
            wanted = min(group.ready(now_ms) - group.tasks.withdrawn, max(allowance, 0))
            timer_ms = min(timer_ms, self.retrier.steer(job, group))
            due_ms: int = origin_ms + group.tasks.delay_ms
            if due_ms > now_ms and job.ending is None:
                timer_ms = min(timer_ms, due_ms)
            if not may_run or due_ms > now_ms or (group.request.gang and wanted < group.count):
                wanted = 0
            allowance -= wanted
            self._state.want(group.request, wanted)
        if timer_ms != job.timer_ms:
            job.timer_ms = timer_ms
            self.timers.add(timer_ms, job, WHOLE_JOB)

    def reach_changed(self, containers: list[Container]) -> None:
        """Their node has gone out of reach, or come back."""
        for container in containers:
            job = self.jobs[container.app.id]
            self.termination.schedule(job, job.running[container.task])
        for job in {self.jobs[container.app.id]: None for container in containers}:
            if job.app.lifetime_ms is not None:
                self.advance(job)

    def granted(self, request: Request, containers: list[Container]) -> None:
        job = self.jobs[request.app.id]
        group = job.group_of(MASTER) if request.for_master else job.groups[request.request]
        if not job.running:
            job.start_ms = containers[0].granted_ms if job.start_ms is None else job.start_ms
            self.touch(job)
        for container in containers:
            self._start(job, group, container)
        if request.for_master or group.retries is not None:
            self.advance(job)

    def _start(self, job: JobRecord, group: TaskGroup, container: Container) -> None:
        task = container.task = group.take_for(container.node)
        attempt = (job.past.pop(task, None) if job.past else None) or TaskAttempt(task, group)
        attempt.number += 1
        attempt.state, attempt.container = "running", container
        attempt.stop_cause, attempt.stop_ms, attempt.warned, attempt.stopped = None, NEVER, False, False
        attempt.timer_ms, attempt.paused_ms, attempt.retry_ms, attempt.relent_ms = NEVER, 0, 0, 0
        job.running[task] = attempt
        group.running += 1
        need, node = group.request.shape.need, container.node.name
        size = container.size.frozen() if need.varies else need.resources
        devices: tuple[Device, ...] = tuple([unit.device for unit in container.units]) if container.units else ()
        self._decisions.append(Grant(job.id, task, attempt.number, group.kind, node, size, devices))
        if self._journal.kept:
            room = Room(node, size, tuple([(device.kind, device.id) for device in devices]))
            key, serial, start_ms = f"{job.id}/{task}", container.serial, container.granted_ms
            attempt.fact = TaskFact(key, job.id, task, "running", attempt.number, room, serial, start_ms)
            self.termination.write(attempt)
        if job.limit_ms < NEVER:
            self.termination.schedule(job, attempt)

    def preempt(self, container: Container) -> None:
        self.evict(container, "preempted")

    def evict(self, container: Container, cause: StopCause) -> None:
        """Stops the container with all that depends on it. Only a failed device allows no notice."""
        job = self.jobs[container.app.id]
        if container.terminating and cause != "device":
            return
        for each in victim_of(container):
            if cause == "device":
                self.termination.terminate(job, job.running[each.task], cause if each is container else "gang")
            else:
                self.termination.terminate(job, job.running[each.task], cause, self.termination.notice_ms(job))
        if container.ask.for_master:
            self.advance(job)

    def give_back(self, name: str, task: int) -> None:
        job = self.jobs.get(name)
        if job is not None and job.spec.open and task != MASTER and task in job.running:
            self.termination.terminate(job, job.running[task], "done")

    def ran(self, event: Ran) -> None:
        job = self.jobs.get(event.job)
        if job is not None and event.task in job.running and job.running[event.task].number == event.attempt:
            self.termination.ran(job, job.running[event.task], event.ran_ms)

    def ended(self, event: Ended) -> None:
        job = self.jobs.get(event.job)
        attempt = None if job is None else job.running.get(event.task)
        if job is None or attempt is None or attempt.number != event.attempt or attempt.container is None:
            return
        group, container = attempt.group, attempt.container
        self._state.release(container)
        attempt.container = None
        del job.running[attempt.task]
        group.running -= 1
        attempt.state = judge(job, attempt, event, container, self._free_retries)
        node, had_streaks = container.node.name, bool(job.streaks)
        if attempt.state != "done":
            if attempt.stop_cause is None and attempt.failed_on[-1:] == (node,) and event.exit_code != 0:
                self.retrier.failed(job, attempt, node)
        elif attempt.failed_on or had_streaks or self.retrier.blame.users:
            self.retrier.succeeded(job, attempt, node)
        if attempt.fact is not None:
            end_ms = max(container.granted_ms, self._state.cluster.now_ms - event.ago_ms)
            job.last_end_ms, message = max(job.last_end_ms, end_ms), account_of(job, attempt, event)
            attempt.fact = replace(attempt.fact, finish_ms=end_ms, exit_code=event.exit_code, message=message)
            self.termination.write(attempt)
        self._last_to_end = job
        if not job.running or had_streaks or job.streaks:
            self.touch(job)
        if job.ending is not None:
            self._close_if_empty(job)
        elif attempt.state == "done" and job.left > 1 and not (job.capped or group.request.gang or group is job.master):
            job.left -= 1  # by far the commonest case
            if had_streaks or not container.node.up:  # a node may be welcome again, or its lifetime be known
                self.advance(job)
        else:
            self._follow_up(job, attempt, event)
        self._last_to_end = None

    def _follow_up(self, job: JobRecord, attempt: TaskAttempt, event: Ended) -> None:
        group = attempt.group
        vital = group.request.gang or group is job.master
        if attempt.state == "waiting" or group.request.gang:
            job.past[attempt.task] = attempt
        if attempt.state == "waiting":
            self.retrier.put_back(job, attempt)
            for other in job.attempts_in_order() if vital and group.waiting == 1 else []:
                if other.stop_cause is None and (other.group is group or group is job.master):
                    self.termination.terminate(job, other, "gang")
            if job.spec.open:  # a new master asks afresh
                job.withdraw({each: each.waiting for each in job.groups})
                self.touch(job)
        elif attempt.state == "failed" and (vital or not job.spec.open):
            name = "its master" if group is job.master else f"task {event.index}" if job.spec.task_count() > 1 else "it"
            job.message = job.message or f"{name} {account_of(job, attempt, event)}"
            job.failed += 1
            self.touch(job)
            if vital:
                self.finish(job, "failed", job.message, "gang")
                return
        elif group is job.master:
            self.finish(job, "finished", "", "killed")
            return
        job.left -= int(attempt.state != "waiting")
        self.regroup(job, group)
        self.advance(job)

    def regroup(self, job: JobRecord, group: TaskGroup) -> None:
        """A gang runs again as a whole, even the tasks that were done."""
        if group.request.gang and group.waiting and not group.running:
            for attempt in job.past.values():
                if attempt.group is group and attempt.state != "waiting":
                    attempt.state = "waiting"
                    self.retrier.put_back(job, attempt)
                    job.left += int(group.stage == job.stage)
                    self.termination.write(attempt)

    def _failure_message(self, job: JobRecord) -> str:
        return job.message if job.failed == 1 else f"{job.failed:,} tasks failed; {job.message}"

    def fire_due(self) -> None:
        now_ms = self._state.cluster.now_ms
        while self.timers.next_ms() <= now_ms:
            job, task = self.timers.pop()
            lifetime_ms = job.app.lifetime_ms
            if task != WHOLE_JOB:
                self.termination.fire(job, job.running[task])
            elif lifetime_ms is None or now_ms < job.submit_ms + lifetime_ms or not job.is_in_reach():
                self.advance(job)
            elif job.service and job.start_ms is not None:
                self.finish(job, "finished", "", "done")
            else:
                self.finish(job, "killed", f"it reached its lifetime of {duration(lifetime_ms)}", "killed")

    def finish(self, job: JobRecord, state: JobState, message: str, cause: StopCause) -> None:
        """The job ends in this state once its containers have gone."""
        if job.ending is not None:
            return
        job.ending, job.message, job.timer_ms = state, message, NEVER
        self.touch(job)
        for group in job.all_groups():
            self._state.want(group.request, 0)
        for attempt in job.attempts_in_order():
            self.termination.terminate(job, attempt, cause)
        self._close_if_empty(job)

    def _close_if_empty(self, job: JobRecord) -> None:
        if job.running or job.ending is None:
            return
        self.unregister(job)
        del self.jobs[job.id]
        self.job_counts[job.spec.user] -= 1
        self.touched.pop(job, None)
        self.retrier.jobs.pop(job, None)
        if self._journal.kept:
            self._journal.write(job.fact(job.last_end_ms if job is self._last_to_end else self._state.cluster.now_ms))
        self._decisions.append(JobEnded(job.id, job.ending, job.message))
        self._closed.append(job)
        if len(self._closed) == 1:  # a long chain of dependants is followed here, and not by recursion
            for closed in self._closed:
                for dependant in self.dependants.pop(closed.id, []):
                    self.hear(dependant, closed.id, closed.ending == "finished")
            self._closed.clear()

    def hear(self, job: JobRecord, other: str, succeeded: bool) -> None:
        """A job that this one may wait for has ended."""
        awaited = [each for each in job.waiting_for if each.job == other]
        if job.ending is not None or not awaited:
            return
        job.waiting_for = tuple([each for each in job.waiting_for if each.job != other])
        self.touch(job)
        if unmet := max([unmet_by(each, succeeded) for each in awaited]):
            self.finish(job, "killed", f"it waited for job {other} to {unmet}", "killed")
        else:
            self.advance(job)

    def unregister(self, job: JobRecord) -> None:
        """Takes a job that holds nothing out of the scheduler."""
        for group in job.all_groups():
            self._state.dismiss(group.request)
        self._state.policy.dismiss(job.app)
