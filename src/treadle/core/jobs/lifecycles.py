"""The rules of each kind of job: what it asks for, what an attempt's end means, what else stops, and when it is over.

A job is an array, a gang, a batch script, led by a master, or open.
Any of these may also be a service; see `BatchGoal`.
These classes decide, and the job controller acts on their answers.
"""

from typing import Final

from msgspec.structs import replace

from treadle.core.events import Ended
from treadle.core.jobs.job import JobRecord
from treadle.core.jobs.tasks import TaskAttempt, TaskGroup
from treadle.core.scheduler.records import NEVER, Application, NodeContainer
from treadle.model.errors import Refused
from treadle.model.facts import JobFact, JobState, StopCause, TaskState
from treadle.model.job import MASTER, JobSpec, Tasks
from treadle.words.amounts import duration
from treadle.words.stops import STOPPED
from treadle.words.text import natural_order

FIRST_BACKOFF_MS: Final = 1000
LONGEST_BACKOFF_MS: Final = 300_000

Outcome = tuple[JobState, str, StopCause]  # the job's last state, its message, and why its running tasks are stopped
SUCCESS: Final[Outcome] = ("finished", "", "done")


class BatchGoal:
    """What counts as success. Each task of a batch job must succeed once."""

    def state_after_success(self) -> TaskState:
        return "done"

    def ends_with_its_tasks(self) -> bool:
        return True

    def outcome_at_lifetime(self, job: JobRecord, lifetime_ms: int) -> Outcome:
        return "killed", f"it reached its lifetime of {duration(lifetime_ms)}", "killed"


class ServiceGoal(BatchGoal):
    """A service's tasks start again whenever they end, and it succeeds by running until its lifetime is over."""

    def state_after_success(self) -> TaskState:
        return "waiting"

    def ends_with_its_tasks(self) -> bool:
        return False

    def outcome_at_lifetime(self, job: JobRecord, lifetime_ms: int) -> Outcome:
        return super().outcome_at_lifetime(job, lifetime_ms) if job.start_ms is None else SUCCESS


class LiveJob(JobRecord):
    """A job with its rules. These are an array's: each task runs, fails and is retried on its own."""

    def __init__(self, fact: JobFact, app: Application, groups: list[TaskGroup], master: TaskGroup | None) -> None:
        super().__init__(fact, app, groups, master)
        self.goal: BatchGoal = ServiceGoal() if fact.spec.service else BatchGoal()

    # What it asks for.

    def is_eligible(self) -> bool:
        return self.ending is None and not self.spec.held and not self.waiting_for

    def may_run(self) -> bool:
        return self.is_eligible() and not self.throttled and not self.out_of_budget

    def tasks_may_run(self) -> bool:
        return self.may_run()

    def demand(self, now_ms: int) -> list[tuple[TaskGroup, int, int]]:
        """Each group that may ask now, with how many containers it wants, and when its delay is over."""
        groups, may_run = self.current(), self.tasks_may_run()
        allowance: int = NEVER if self.spec.max_running is None else self.spec.max_running
        allowance -= sum([group.running for group in groups])
        origin_ms: int = self.spec.delay_origin_ms(self.submit_ms, self.start_ms)
        demand = []
        for group in groups:
            wanted = min(group.ready(now_ms) - group.tasks.withdrawn, max(allowance, 0))
            due_ms: int = max(origin_ms + int(group.tasks.delay_ms), self.not_before_ms)
            if not may_run or due_ms > now_ms or wanted < group.request.together:  # a gang asks for all, or for none
                wanted = 0
            allowance -= wanted
            demand.append((group, wanted, due_ms))
        return demand

    def next_to_start(self) -> list[TaskGroup]:
        return self.current()

    def is_led_by(self, group: TaskGroup) -> bool:
        """Whether the other groups ask for containers only while this one runs."""
        return False

    def may_release(self, task: int) -> bool:
        """Whether the job may say that it is done with a running task."""
        return False

    def in_task_order(self, containers: list[NodeContainer]) -> list[NodeContainer]:
        return containers

    # What an attempt's end means.

    def state_after(self, attempt: TaskAttempt, ended: Ended, granted: NodeContainer, free_retries: int) -> TaskState:
        """The task's next state. A failure is counted against the task, or against its node."""
        succeeded = ended.exit_code == 0 and ended.cause != "node_failure"
        if attempt.stop_cause == "requeued" and self.ending is None:  # even if it was quicker to exit than to be told
            return "waiting"
        if ended.undisturbed and self.ending is None and (succeeded or attempt.stop_cause in ("timeout", "idle")):
            attempt.stop_cause = "done" if attempt.stop_cause == "done" else None  # the order came too late to matter
        if self.ending is not None:
            return "done" if attempt.stop_cause == "done" else "killed"
        if succeeded and attempt.stop_cause is None:
            return self._state_after_success(attempt)
        return self._state_without_retry(attempt, succeeded) or self._retry(attempt, ended, granted, free_retries)

    def _state_after_success(self, attempt: TaskAttempt) -> TaskState:
        return self.goal.state_after_success()

    def _state_without_retry(self, attempt: TaskAttempt, succeeded: bool) -> TaskState | None:
        """The task's state after an attempt that failed or was stopped, or None if that costs it a retry."""
        cause = attempt.stop_cause
        if cause == "idle":  # queued again, it would only take the next GPU and leave that idle
            return "failed"
        if cause in ("preempted", "drained") and self.spec.no_requeue:
            return "failed"
        if cause in ("preempted", "drained", "gang") or (cause == "timeout" and self.spec.requeue_on_timeout):
            return "waiting"
        return "done" if cause == "timeout" and succeeded and not attempt.stopped else None

    def _retry(self, attempt: TaskAttempt, ended: Ended, granted: NodeContainer, free_retries: int) -> TaskState:
        node_failed, not_started = ended.cause == "node_failure", ended.cause == "not_started"
        # A node that went down, and took the task with it, is as good as any once it is back.
        if attempt.stop_cause is None and (not node_failed or (granted.node.up and ended.exit_code is None)):
            attempt.avoid(granted.node.name, not_started or node_failed)
        may_start_elsewhere = not_started and attempt.group.request.could_run_without(attempt.unstarted_on)
        node_failure = attempt.stop_cause == "device" or node_failed or may_start_elsewhere
        attempt.node_failures += int(node_failure)
        if not node_failure or attempt.node_failures > free_retries or (self.spec.no_requeue and not not_started):
            attempt.failures += 1
            attempt.group.failures += 1
        failures = self._retries_used(attempt)
        if wait_ms := _backoff_ms(failures + attempt.node_failures):
            attempt.retry_ms = granted.granted_ms + wait_ms
        return "waiting" if failures <= self.spec.retries else "failed"

    def _retries_used(self, attempt: TaskAttempt) -> int:
        return attempt.failures

    def may_run_again(self, state: TaskState) -> bool:
        """Whether a task whose attempt has ended in this state may have another."""
        return state == "waiting"

    # What else must stop, or run again.

    def requeued(self, attempt: TaskAttempt) -> list[TaskAttempt]:
        """The task waits to run again. Returns the running attempts that cannot go on without it."""
        return []

    def must_run_again(self, group: TaskGroup) -> list[TaskAttempt]:
        """The group's tasks that had ended for good, and must now run again."""
        return []

    # When it is over.

    def task_ended(self, attempt: TaskAttempt, ended: Ended) -> Outcome | None:
        """The task has ended for good. Returns the job's outcome, if that ends it at once."""
        if attempt.state == "failed":
            self._count_failure(f"task {ended.index}" if self.spec.task_count() > 1 else "it", attempt, ended)
        return None

    def _count_failure(self, who: str, attempt: TaskAttempt, ended: Ended) -> None:
        self.message = self.message or f"{who} {self.describe_end(attempt, ended)}"
        self.failed += 1

    def count_left(self) -> None:
        self.left = sum([group.waiting + group.running for group in self.current()])

    def outcome(self) -> Outcome | None:
        """How a job with no tasks left ends, or None if it goes on."""
        if self.ending is not None or not self.goal.ends_with_its_tasks():
            return None
        if self.failed:
            message = self.message if self.failed == 1 else f"{self.failed:,} tasks failed; {self.message}"
            return "failed", message, "killed"
        return SUCCESS if self.start_ms is not None or self.tasks_may_run() else None

    def describe_end(self, attempt: TaskAttempt, ended: Ended) -> str:
        """How the attempt ended, for people."""
        cause = attempt.stop_cause
        if cause == "timeout" and attempt.state != "done":
            return f"reached its time limit of {duration(self.limit_ms)}"
        if ended.message or attempt.state == "done":
            return ended.message
        if cause is None:
            return "was lost" if ended.exit_code is None else f"exited with code {ended.exit_code}"
        return STOPPED[cause] or "was killed"


class GangJob(LiveJob):
    """Its tasks start together. If one must run again they all do, and if one fails for good, so does the job."""

    def _state_without_retry(self, attempt: TaskAttempt, succeeded: bool) -> TaskState | None:
        """Only the first of its tasks to fail costs a retry."""
        return "waiting" if attempt.group.waiting else super()._state_without_retry(attempt, succeeded)

    def _retries_used(self, attempt: TaskAttempt) -> int:
        return attempt.group.failures

    def may_run_again(self, state: TaskState) -> bool:
        return True

    def requeued(self, attempt: TaskAttempt) -> list[TaskAttempt]:
        group = attempt.group
        return [other for other in self.attempts_in_order() if other.group is group] if group.waiting == 1 else []

    def must_run_again(self, group: TaskGroup) -> list[TaskAttempt]:
        if not group.waiting or group.running:
            return []
        return [attempt for attempt in self.past.values() if attempt.group is group and attempt.state != "waiting"]

    def task_ended(self, attempt: TaskAttempt, ended: Ended) -> Outcome | None:
        super().task_ended(attempt, ended)
        return ("failed", self.message, "gang") if attempt.state == "failed" else None


class BatchScriptJob(GangJob):
    """A gang with one task on each node. The first runs a script, whose end is the job's; the others only hold room."""

    def in_task_order(self, containers: list[NodeContainer]) -> list[NodeContainer]:
        """Scripts take the first of their sorted nodes for their own."""
        return sorted(containers, key=lambda container: natural_order(container.node.name))

    def task_ended(self, attempt: TaskAttempt, ended: Ended) -> Outcome | None:
        if attempt.state != "failed":
            return SUCCESS if attempt.task == 0 else None
        alone = attempt.task and attempt.stop_cause is None
        self._count_failure(f"its task {attempt.task}" if alone else "it", attempt, ended)
        return "failed", self.message, attempt.stop_cause or "gang"


class MasterLedJob(LiveJob):
    """Its master starts first, and its tasks run only while the master does. The master's end is the job's."""

    def tasks_may_run(self) -> bool:
        leader = self.running.get(MASTER)
        return self.may_run() and (self.master is None or (leader is not None and leader.stop_cause is None))

    def demand(self, now_ms: int) -> list[tuple[TaskGroup, int, int]]:
        """A new master starts only when the last one's tasks have gone, unless it is to inherit them."""
        demand = super().demand(now_ms)
        if self.master is not None:
            ready = self.master.ready(now_ms)  # also ends a backoff that is over
            may_start = self.may_run() and (self.spec.keeps_tasks or not self.running)
            demand.insert(0, (self.master, ready if may_start else 0, 0))
        return demand

    def next_to_start(self) -> list[TaskGroup]:
        return [self.master] if self.master is not None and self.master.waiting else self.current()

    def is_led_by(self, group: TaskGroup) -> bool:
        return group is self.master

    def _state_after_success(self, attempt: TaskAttempt) -> TaskState:
        return "done" if attempt.task == MASTER else self.goal.state_after_success()

    def requeued(self, attempt: TaskAttempt) -> list[TaskAttempt]:
        return self.attempts_in_order() if attempt.task == MASTER else []

    def task_ended(self, attempt: TaskAttempt, ended: Ended) -> Outcome | None:
        if attempt.task != MASTER:
            return super().task_ended(attempt, ended)
        if attempt.state != "failed":
            return "finished", "", "killed"
        self._count_failure("its master", attempt, ended)
        return "failed", self.message, "gang"


class OpenJob(MasterLedJob):
    """Its master asks for tasks as it goes, and sees to their retries, as in YARN. The master may run elsewhere."""

    def withdraw(self, withdrawn: dict[TaskGroup, int]) -> None:
        """Sets, for these groups, how many waiting tasks are no longer wanted."""
        for group, count in withdrawn.items():
            group.tasks = replace(group.tasks, withdrawn=count)
        self.respecify(replace(self.spec, stages=(tuple([group.tasks for group in self.groups]),)))

    def match(self, tasks: Tasks) -> tuple[dict[TaskGroup, int], int]:
        """Compares a request with the equal tasks that wait. Returns the surplus by group, and how many are missing."""
        lacking: int = tasks.count
        surplus = {}
        for group in self.groups:
            if replace(group.tasks, count=tasks.count, places=tasks.places, withdrawn=0) == tasks:
                surplus[group] = max(0, group.waiting - lacking)
                lacking = max(0, lacking - group.waiting)
        return surplus, lacking

    def may_release(self, task: int) -> bool:
        return task != MASTER

    def _state_after_success(self, attempt: TaskAttempt) -> TaskState:
        return "done"

    def _state_without_retry(self, attempt: TaskAttempt, succeeded: bool) -> TaskState | None:
        if attempt.task == MASTER:
            return super()._state_without_retry(attempt, succeeded)
        return "done" if attempt.stop_cause == "done" else "failed" if attempt.stop_cause is None else "killed"

    def requeued(self, attempt: TaskAttempt) -> list[TaskAttempt]:
        """Only its master is ever requeued, and the new one asks afresh."""
        self.withdraw({group: group.waiting for group in self.groups})
        return [] if self.spec.keeps_tasks else super().requeued(attempt)

    def task_ended(self, attempt: TaskAttempt, ended: Ended) -> Outcome | None:
        return super().task_ended(attempt, ended) if attempt.task == MASTER else None

    def count_left(self) -> None:
        """It may always ask for one more."""
        super().count_left()
        self.left += 1


def live_job(fact: JobFact, app: Application, groups: list[TaskGroup], master: TaskGroup | None) -> LiveJob:
    """The job, under the rules of its kind."""
    if fact.spec.open:
        return OpenJob(fact, app, groups, master)
    if master is not None:
        return MasterLedJob(fact, app, groups, master)
    if fact.spec.batch_script:
        return BatchScriptJob(fact, app, groups, None)
    return GangJob(fact, app, groups, None) if fact.spec.gang else LiveJob(fact, app, groups, None)


def check_can_run_again(spec: JobSpec) -> None:
    """Raises Refused if an ended job may not be retried."""
    if spec.open:
        raise Refused(f"job {spec.id} was driven by its own master; submit it again")


def _backoff_ms(failures: int) -> int:
    """The delay before any retry but the first. It counts from the failed attempt's start, so a long run uses it up."""
    return 0 if failures < 2 else min(FIRST_BACKOFF_MS << min(failures - 2, 20), LONGEST_BACKOFF_MS)
