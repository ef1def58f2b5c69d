"""Recorded work, as the trace readers give it to replay."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from msgspec import Struct, field

from treadle.model.facts import SpendingFact
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.settings import Snapshot
from treadle.model.settings.replay import Pause

MAX_TASKS = 50_000_000  # in a trace, where each takes memory, and in a replay
TOO_MANY_TASKS = f"more than the limit of {MAX_TASKS:,} tasks"
MASTER_KIND = "am"  # also of a task that takes no room, and only keeps its job's master for as long as it lasts


class EqualDurations(Sequence[int]):
    """The durations of tasks that all take as long, at the cost of one."""

    __slots__ = ("each_ms", "tasks")

    def __init__(self, each_ms: int, tasks: int) -> None:
        self.each_ms = each_ms
        self.tasks = tasks

    def __len__(self) -> int:
        return self.tasks

    def __iter__(self) -> Iterator[int]:
        return repeat(self.each_ms, self.tasks)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(self.tasks)[index]
        return EqualDurations(self.each_ms, len(chosen)) if isinstance(chosen, range) else self.each_ms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def count(self, value: int) -> int:
        return self.tasks if value == self.each_ms else 0


class UserCeiling(Struct, frozen=True):
    """The most that one user ever ran at once, where further jobs waited beside free room."""

    user: str
    amounts: dict[str, int]  # MiB of memory, and thousandths of the rest
    running_jobs: int | None
    held_jobs: int  # those that were seen to wait at it


class SiteLimits(Struct, frozen=True):
    ceilings: tuple[UserCeiling, ...]  # the one that held the most jobs first
    pauses: tuple[Pause, ...]
    applied: bool = False


class RecordedJob(Struct):
    """A job of a trace: what it asked for, when it arrived, and how long its tasks took."""

    spec: JobSpec
    submit_ms: int  # from the baseline, as are the recorded times
    durations_ms: Sequence[int]  # by task index
    recorded_start_ms: int | None = None
    recorded_finish_ms: int | None = None
    recorded_delays_ms: Sequence[int] = ()  # from submission to each task's start; empty where that is unknown
    recorded_mib_ms: int | None = None  # all the memory that it held, where the trace says
    # Its durations run from grant to release, so they include a wait for two heartbeats.
    heartbeats_included: bool = field(default=False, name="beats_included")
    resumes: bool = False  # its durations already hold the work that stops cost it, so a stopped task loses none
    attempt_ms: int = 0  # of one that resumes: a time limit below this is fatal, and any other only restarts it
    cut_short: bool = False  # it reached its time limit, so no replay can show that it would finish
    # Tasks that had not started by its recorded finish, with a guess at each one's length. None runs past that moment.
    unstarted_ms: dict[int, int] = {}
    idle_spans_ms: dict[int, list[tuple[int, int]]] = {}  # by task: from and until when in its run its GPUs were idle

    def groups(self) -> list[tuple[int, Tasks, slice]]:
        """Each group of tasks, between the number of its stage and the indexes of its tasks."""
        groups, first = [], 0
        for number, stage in enumerate(self.spec.stages):
            for tasks in stage:
                groups.append((number, tasks, slice(first, first + tasks.count)))
                first += tasks.count
        return groups

    def task_ms(self, indexes: slice) -> int:
        """The sum of these tasks' durations."""
        if type(self.durations_ms) is EqualDurations:
            return self.durations_ms.each_ms * int(indexes.stop - indexes.start)
        return sum(self.durations_ms[indexes])

    def longest_ms(self) -> int:
        if type(self.durations_ms) is EqualDurations:
            return self.durations_ms.each_ms
        return max(self.durations_ms, default=0)

    def work(self) -> dict[str, int]:
        """Amount times milliseconds, by resource, of its tasks and of its master for as long as that is recorded."""
        held = [(tasks.size, self.task_ms(indexes)) for _, tasks, indexes in self.groups()]
        if self.spec.master and self.recorded_finish_ms is not None:
            held.append((self.spec.master, max(0, self.recorded_finish_ms - self.began_ms())))
        work: dict[str, int] = {}
        for size, held_ms in held:
            for resource, amount in size.amounts().items():
                work[resource] = work.get(resource, 0) + amount * held_ms
        return work

    def mean_use(self, span_ms: int) -> dict[str, float]:
        return {resource: work / span_ms for resource, work in self.work().items()}

    def recorded_use(self) -> Iterator[tuple[int, int, Mapping[str, float]]]:
        """Periods, with what it held in each. Without its tasks' starts, its work is spread evenly over its run."""
        start_ms, finish_ms = self.began_ms(), self.recorded_finish_ms or 0
        if finish_ms > start_ms and not self.recorded_delays_ms:
            yield start_ms, finish_ms, self.mean_use(finish_ms - start_ms)
        elif finish_ms > start_ms and self.spec.master:
            yield start_ms, finish_ms, self.spec.master.amounts()
        for _, tasks, indexes in self.groups() if self.recorded_delays_ms else ():
            amounts = tasks.size.amounts()
            for delay_ms, duration_ms in zip(self.recorded_delays_ms[indexes], self.durations_ms[indexes], strict=True):
                yield self.submit_ms + delay_ms, self.submit_ms + delay_ms + duration_ms, amounts

    def began_ms(self) -> int:
        return self.submit_ms if self.recorded_start_ms is None else self.recorded_start_ms


class QueueUse(Struct, frozen=True, gc=False):
    """The memory that a queue was seen to hold over a period."""

    queue: str
    start_ms: int
    end_ms: int
    memory_mib: int


class SkippedUse(Struct, frozen=True):
    """The GPUs that jobs held before a window of their trace. The settings decide which project pays."""

    owner: JobSpec  # with only the jobs' user, groups and project
    by_month: dict[int, int]  # as in SpendingFact


class Workload(Struct):
    """The jobs and nodes to replay."""

    jobs: list[RecordedJob]  # in order of submission, with unique ids
    nodes: list[NodeSpec]  # in file order
    left_out: dict[str, int] = {}  # tasks, by cause
    notes: list[str] = []  # what was assumed, and how to set it
    warnings: list[str] = []  # what was left out, passed over or renamed
    baseline_ms: int = 0  # the trace's own time at time 0
    recorded_mib_ms: int = 0  # of all jobs whose memory is recorded, even those left out
    placed: bool = False  # each job's queue is where it ran, not what its submitter wrote
    queue_use: list[QueueUse] = []
    snapshot: Snapshot | None = None  # the settings that its cluster runs, where the trace has them
    spent: list[SpendingFact] = []  # by projects, before its trace begins
    skipped_use: list[SkippedUse] = []
    site_limits: SiteLimits | None = None  # what its recorded waits suggest, if anything
    pooled: bool = False  # its record knows only a pool of processors, and not which nodes a job had
