"""The state of a job that has not ended."""

from typing import Final

from treadle.core.jobs.tasks import TaskAttempt, TaskGroup
from treadle.core.scheduler.records import NEVER, Application
from treadle.model.facts import JobFact, JobState, Streak
from treadle.model.job import MASTER, Dependency, JobSpec

WHOLE_JOB: Final = -2  # in place of a task, for a timer


class JobRecord:
    """What every kind of job keeps; `lifecycles` adds the rules. `fact` gives all of it that must be stored."""

    def __init__(self, fact: JobFact, app: Application, groups: list[TaskGroup], master: TaskGroup | None) -> None:
        self.id: str = fact.key
        self.serial: int = fact.serial
        self.submit_ms: int = fact.submit_ms
        self.start_ms: int | None = fact.start_ms
        self.waiting_for: tuple[Dependency, ...] = fact.waiting_for
        self.not_before_ms: int = fact.not_before_ms
        self.throttled = False  # by its array's cap
        self.project = ""
        self.out_of_budget = False  # so it starts nothing
        self.ending: JobState | None = fact.ending
        self.message: str = fact.message
        self.app = app
        self.groups = groups  # in order of their tasks, and of their requests' numbers
        self.master = master
        self.stages: list[list[TaskGroup]] = [[] for _ in fact.spec.stages]
        for group in groups:
            self.stages[group.stage].append(group)
        self.stage = -1
        self.left = 0  # the tasks of this stage that have not ended for good
        self.failed = 0
        self.streaks: dict[str, Streak] = {streak.node: streak for streak in fact.streaks}
        self.avoidance_ends: list[tuple[int, int]] = []  # a heap of waiting tasks, by `avoid_until_ms`
        self.last_end_ms = 0  # of any of its attempts
        self.running: dict[int, TaskAttempt] = {}
        self.past: dict[int, TaskAttempt] = {}  # of tasks that may run again
        self.timer_ms = NEVER
        self.written: JobFact | None = None
        self.spec = fact.spec
        self.limit_ms = NEVER
        self.capped = False
        self.array_name: str = fact.spec.element.all if fact.spec.element else ""
        self.respecify(fact.spec)

    def respecify(self, spec: JobSpec) -> None:
        self.spec = self.app.spec = spec
        self.project = spec.project
        self.limit_ms = NEVER if spec.time_limit_ms is None else spec.time_limit_ms
        self.capped = spec.max_running is not None

    def current(self) -> list[TaskGroup]:
        return self.stages[self.stage] if 0 <= self.stage < len(self.stages) else []

    def all_groups(self) -> list[TaskGroup]:
        return self.groups if self.master is None else [*self.groups, self.master]

    def group_numbered(self, number: int) -> TaskGroup:
        """By the number of its request."""
        if number == MASTER:
            assert self.master is not None
            return self.master
        return self.groups[number]

    def group_of(self, task: int) -> TaskGroup:
        if task == MASTER:
            return self.group_numbered(MASTER)
        low, high = 0, len(self.groups) - 1
        while low < high:
            middle = (low + high + 1) >> 1
            if self.groups[middle].first <= task:
                low = middle
            else:
                high = middle - 1
        return self.groups[low]

    def is_in_reach(self) -> bool:
        return all(each.container is None or each.container.node.up for each in self.running.values())

    def attempts_in_order(self) -> list[TaskAttempt]:
        return [self.running[task] for task in sorted(self.running)]

    def fact(self, finish_ms: int | None = None) -> JobFact:
        state: JobState = "running" if self.running else "waiting"
        return JobFact(
            self.id,
            self.spec,
            self.app.queue,
            self.serial,
            self.submit_ms,
            state if finish_ms is None or self.ending is None else self.ending,
            self.start_ms,
            finish_ms,
            self.message,
            self.waiting_for,
            self.ending if finish_ms is None else None,
            tuple([self.streaks[node] for node in sorted(self.streaks)]) if self.streaks and finish_ms is None else (),
            self.not_before_ms,
        )
