"""Warns and stops attempts: for a time limit, a preemption, a drain, idleness, or the end of their job."""

from heapq import heapify, heappop, heappush
from typing import Final

from msgspec.structs import replace

from treadle.core.changed_facts import ChangedFacts
from treadle.core.decisions import Decision, StopTask, WarnTask
from treadle.core.jobs.idleness import IdleRule
from treadle.core.jobs.job import WHOLE_JOB
from treadle.core.jobs.lifecycles import LiveJob
from treadle.core.jobs.tasks import TaskAttempt
from treadle.core.scheduler.interface import Scheduler
from treadle.core.scheduler.records import NEVER
from treadle.model.facts import StopCause
from treadle.model.job import MASTER, JobSpec
from treadle.model.settings.scheduler import SchedulerSettings

CLOCK_SLACK_MS: Final = 1000


def grace_ms(spec: JobSpec, settings: SchedulerSettings) -> int:
    return settings.grace_ms if spec.grace_ms is None else spec.grace_ms


class Timers:
    """When each job or attempt next needs attention. An entry is ignored once its owner's `timer_ms` has changed."""

    def __init__(self, jobs: dict[str, LiveJob]) -> None:
        self._jobs = jobs
        self._heap: list[tuple[int, int, int, str]] = []
        self._sweep_at = 1000

    def add(self, at_ms: int, job: LiveJob, task: int) -> None:
        if at_ms < NEVER:
            heappush(self._heap, (at_ms, job.serial, task, job.id))
        if len(self._heap) > self._sweep_at:
            self._heap = [entry for entry in self._heap if self._counts(entry)]
            heapify(self._heap)
            self._sweep_at = 2 * len(self._heap) + 1000

    def next_ms(self) -> int:
        while self._heap and not self._counts(self._heap[0]):
            heappop(self._heap)
        return self._heap[0][0] if self._heap else NEVER

    def pop(self) -> tuple[LiveJob, int]:
        """The timer that `next_ms` has just named."""
        _, _, task, job = heappop(self._heap)
        return self._jobs[job], task

    def _counts(self, entry: tuple[int, int, int, str]) -> bool:
        at_ms, serial, task, name = entry
        job = self._jobs.get(name)
        if job is None or job.serial != serial:
            return False
        if task == WHOLE_JOB:
            return job.timer_ms == at_ms
        return task in job.running and job.running[task].timer_ms == at_ms


class Termination:
    """Takes an attempt through warning, stop and grace, and tells the scheduler when its room will be free."""

    def __init__(
        self,
        scheduler: Scheduler,
        settings: SchedulerSettings,
        idle_rule: IdleRule,
        timers: Timers,
        journal: ChangedFacts,
        decisions: list[Decision],
    ) -> None:
        self._scheduler = scheduler
        self._settings = settings
        self._idle_rule = idle_rule
        self._timers = timers
        self._journal = journal
        self._decisions = decisions

    def notice_ms(self, job: LiveJob) -> int:
        return min(job.spec.notice_ms or 0, self._settings.max_notice_ms)

    def idle_notice_ms(self, job: LiveJob) -> int:
        return max(self.notice_ms(job), int(self._settings.idle_notice_ms))

    def lead_ms(self, job: LiveJob) -> int:
        """From the decision to evict one of its tasks until the room is sure to be free."""
        return self.notice_ms(job) + grace_ms(job.spec, self._settings)

    def terminate(self, job: LiveJob, attempt: TaskAttempt, cause: StopCause, notice_ms: int = 0) -> None:
        """Stops the attempt after the notice, unless it is to stop sooner anyway."""
        now_ms, limit_ms = self._scheduler.cluster.now_ms, _limit_ms(job, attempt)
        stop_ms = min(now_ms + notice_ms, limit_ms) if limit_ms > now_ms else now_ms + notice_ms
        if not attempt.stopped and (stop_ms < attempt.stop_ms or attempt.may_be_spared()):
            attempt.stop_cause, attempt.stop_ms = cause, min(stop_ms, attempt.stop_ms)
            self.fire(job, attempt)

    def requeue(self, job: LiveJob, attempt: TaskAttempt) -> None:
        """This outweighs any stop that has begun, as when a script asks for it on being told of its time limit."""
        self.terminate(job, attempt, "requeued")
        attempt.stop_cause = "requeued"
        self.write(attempt)

    def wake(self, job: LiveJob, attempt: TaskAttempt) -> None:
        """The attempt's timer is due: for its warning, its stop, or its idle limit."""
        if _due_ms(job, attempt) > self._scheduler.cluster.now_ms:
            self.schedule(job, attempt)
        elif attempt.may_be_spared() and self._idle_rule.spares(attempt):
            self._take_back_warning(attempt)
            self.schedule(job, attempt)
        else:
            self.fire(job, attempt)

    def fire(self, job: LiveJob, attempt: TaskAttempt) -> None:
        assert attempt.container is not None
        node, now_ms = attempt.container.node.name, self._scheduler.cluster.now_ms
        if attempt.stop_cause is None:  # a warning that is late, as after an outage, still gives its notice
            notice_ms = min(_limit_notice_ms(job), self._settings.max_notice_ms)
            attempt.stop_cause, attempt.stop_ms = "timeout", max(_limit_ms(job, attempt), now_ms + notice_ms)
        if attempt.stop_ms <= now_ms:
            attempt.stopped, attempt.stop_ms = True, now_ms
            grace = grace_ms(job.spec, self._settings)
            self._decisions.append(StopTask(job.id, attempt.task, attempt.number, node, attempt.stop_cause, grace))
        elif not attempt.warned:
            attempt.warned = True
            self._decisions.append(WarnTask(job.id, attempt.task, attempt.number, node, attempt.stop_cause))
        self.write(attempt)
        self.schedule(job, attempt)

    def ran(self, job: LiveJob, attempt: TaskAttempt, ran_ms: int) -> None:
        assert attempt.container is not None
        paused_ms = self._scheduler.cluster.now_ms - attempt.container.granted_ms - ran_ms
        if abs(paused_ms - attempt.paused_ms) >= CLOCK_SLACK_MS:
            if attempt.stop_cause == "timeout" and not attempt.stopped:
                attempt.stop_ms += paused_ms - attempt.paused_ms
            attempt.paused_ms = paused_ms
            self.write(attempt)
            self.schedule(job, attempt)

    def cancel_timeout(self, attempt: TaskAttempt) -> None:
        """Takes back the warning of a time limit that has changed."""
        if attempt.stop_cause == "timeout" and not attempt.stopped:
            self._take_back_warning(attempt)

    def _take_back_warning(self, attempt: TaskAttempt) -> None:
        attempt.stop_cause, attempt.stop_ms, attempt.warned, attempt.reclaimed_for = None, NEVER, False, ""
        self.write(attempt)

    def schedule(self, job: LiveJob, attempt: TaskAttempt) -> None:
        """Sets the attempt's next timer, and tells the scheduler when its room will be free."""
        assert attempt.container is not None
        terminating = attempt.stop_cause is not None
        stop_ms = attempt.stop_ms if terminating else _limit_ms(job, attempt)
        free_by_ms = stop_ms + grace_ms(job.spec, self._settings) if stop_ms < NEVER else NEVER
        self._scheduler.expect(attempt.container, free_by_ms, terminating)
        attempt.timer_ms = min(_due_ms(job, attempt), self._idle_rule.review(job, attempt))
        self._timers.add(attempt.timer_ms, job, attempt.task)

    def write(self, attempt: TaskAttempt) -> None:
        if attempt.fact is not None:
            attempt.fact = replace(
                attempt.fact,
                state=attempt.state,
                failures=attempt.failures,
                node_failures=attempt.node_failures,
                stop_cause=attempt.stop_cause,
                stop_ms=None if attempt.stop_cause is None else attempt.stop_ms,
                warned=attempt.warned,
                stopped=attempt.stopped,
                paused_ms=attempt.paused_ms,
                failed_on=attempt.failed_on,
                unstarted_on=attempt.unstarted_on,
                avoid_until_ms=attempt.avoid_until_ms,
                retry_ms=attempt.retry_ms,
                idle_since_ms=None if attempt.idle_since_ms == NEVER else attempt.idle_since_ms,
                reclaimed_for=attempt.reclaimed_for,
            )
            self._journal.write(attempt.fact)


def _due_ms(job: LiveJob, attempt: TaskAttempt) -> int:
    """When it is next to be warned or stopped."""
    assert attempt.container is not None
    # A time limit waits until the node can say whether, and for how long, the task has run.
    if attempt.stopped or (not attempt.container.node.up and attempt.stop_cause in (None, "timeout")):
        return NEVER
    if attempt.stop_cause is not None:
        return attempt.stop_ms
    limit_ms = _limit_ms(job, attempt)
    return limit_ms - _limit_notice_ms(job) if limit_ms < NEVER else NEVER


def _limit_ms(job: LiveJob, attempt: TaskAttempt) -> int:
    assert attempt.container is not None
    if job.limit_ms == NEVER or attempt.task == MASTER:
        return NEVER
    return attempt.container.granted_ms + attempt.paused_ms + job.limit_ms


def _limit_notice_ms(job: LiveJob) -> int:
    """A signal at the very start would come before its handler is installed."""
    notice_ms: int = job.spec.notice_ms or 0
    return notice_ms if notice_ms < job.limit_ms else job.limit_ms // 2
