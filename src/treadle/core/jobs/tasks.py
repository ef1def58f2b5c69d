"""A job's tasks: which of them wait, which one gets a grant, and the attempts of those that have run."""

from heapq import heappop, heappush
from typing import Final

from treadle.core.scheduler.records import NEVER, NodeContainer, SchedulerNode
from treadle.core.scheduler.requests import RoomRequest
from treadle.model.facts import StopCause, TaskFact, TaskState
from treadle.model.job import Place, Tasks

REMEMBERED_NODES: Final = 16  # of those on which a task has failed


class RetryQueue:
    """The tasks of one group that wait to be tried again: after a backoff, and not where they failed."""

    def __init__(self) -> None:
        self.backing_off: list[tuple[int, int, tuple[str, ...]]] = []  # a heap of when, the task, and where it failed
        self._ready: dict[tuple[str, ...], list[int]] = {}  # heaps of tasks, by where they failed
        self._avoided: dict[tuple[str, ...], tuple[str, ...]] = {}  # by the same

    def due_ms(self) -> int:
        return self.backing_off[0][0] if self.backing_off else NEVER

    def add(self, task: int, failed_on: tuple[str, ...]) -> None:
        heappush(self._ready.setdefault(failed_on, []), task)

    def tasks(self) -> list[int]:
        return [task for _, task, _ in self.backing_off] + [task for tasks in self._ready.values() for task in tasks]

    def nodes_changed(self) -> None:
        self._avoided.clear()

    def avoided_by_all(self, request: RoomRequest) -> tuple[str, ...]:
        common: set[str] | None = None
        for failed_on in self._ready:
            own = set(self._avoided_by(request, failed_on))
            common = own if common is None else common & own
            if not common:
                break
        return tuple(sorted(common)) if common else ()

    def take_for(self, request: RoomRequest, node: str) -> int:
        """The earliest that does not avoid this node, or -1."""
        heads = [(tasks[0], key) for key, tasks in self._ready.items() if node not in self._avoided_by(request, key)]
        if not heads:
            return -1
        _, key = min(heads)
        task = heappop(self._ready[key])
        if not self._ready[key]:
            del self._ready[key]
            del self._avoided[key]
        return task

    def _avoided_by(self, request: RoomRequest, failed_on: tuple[str, ...]) -> tuple[str, ...]:
        if failed_on not in self._avoided:
            self._avoided[failed_on] = request.avoidable(failed_on)
        return self._avoided[failed_on]


class TaskGroup:
    """A job's tasks of one size. They share one request, for which the scheduler only counts containers."""

    def __init__(self, tasks: Tasks, first: int, stage: int, request: RoomRequest) -> None:
        self.tasks = tasks
        self.kind: str = tasks.kind
        self.first = first  # the index of its first task in the job
        self.count: int = tasks.count
        self.stage = stage
        self.request = request
        self.independent = not request.gang and not request.for_master  # no other task depends on one of these
        self.waiting = self.count
        self.running = 0
        self.failures = 0  # of all its tasks, which a gang counts as one
        self.retries: RetryQueue | None = None  # counted in `waiting`, but kept out of the line
        self._waits = [True] * self.count
        self._earliest = 0  # no task before this one waits
        self._places: tuple[Place, ...] = tasks.places
        self._near: dict[str, list[int]] = {}  # by host and by rack, latest first; made when first needed
        self.point_to_next()

    def take_for(self, node: SchedulerNode) -> int:
        """A retry that may run here; else the earliest task that prefers this node, its rack, or any at all."""
        if self.retries is not None and (retry := self.retries.take_for(self.request, node.name)) >= 0:
            self.waiting -= 1
            return retry
        offset = self._earliest
        if self._places and self._places[offset].host != node.name:
            offset = self._earliest_near(node.name, self._earliest_near("rack " + node.rack, offset))
        self.take(self.first + offset)
        return self.first + offset

    def take(self, task: int) -> None:
        self._waits[task - self.first] = False
        self.waiting -= 1
        if task - self.first == self._earliest:
            while self._earliest < self.count and not self._waits[self._earliest]:
                self._earliest += 1
            self.point_to_next()

    def put_back(self, task: int, retry_ms: int = 0, failed_on: tuple[str, ...] = ()) -> None:
        self.waiting += 1
        if retry_ms or failed_on:
            self.retries = self.retries or RetryQueue()
            heappush(self.retries.backing_off, (retry_ms, task, failed_on))
        else:
            self._line_up(task)

    def ready(self, now_ms: int) -> int:
        """How many of its waiting tasks may start by now."""
        retries = self.retries
        if retries is None:
            return self.waiting
        while retries.due_ms() <= now_ms:
            _, task, failed_on = heappop(retries.backing_off)
            if failed_on and self.independent:
                retries.add(task, failed_on)
            else:
                self._line_up(task)
        return self.waiting - len(retries.backing_off)

    def take_retries(self) -> list[int]:
        """Takes out all that are kept out of the line, to be put back."""
        if self.retries is None:
            return []
        tasks, self.retries = self.retries.tasks(), RetryQueue()
        self.waiting -= len(tasks)
        return tasks

    def has_line(self) -> bool:
        return self._earliest < self.count

    def _line_up(self, task: int) -> None:
        offset = task - self.first
        self._waits[offset] = True
        self._earliest = min(self._earliest, offset)
        self.point_to_next()
        if self._near:
            for offsets in self._lists_of(offset):
                offsets.append(offset)
                offsets.sort(reverse=True)

    def point_to_next(self) -> None:
        """With only retries waiting it prefers no place, whichever task was the last in line."""
        if self._places:
            self.request.preferred = self._places[self._earliest] if self.has_line() else None

    def _earliest_near(self, key: str, otherwise: int) -> int:
        if not self._near:
            for offset in range(self.count - 1, self._earliest - 1, -1):
                for offsets in self._lists_of(offset):
                    offsets.append(offset)
        near = self._near.get(key)
        while near and not self._waits[near[-1]]:
            near.pop()
        return near[-1] if near else otherwise

    def _lists_of(self, offset: int) -> list[list[int]]:
        place = self._places[offset]
        return [self._near.setdefault(place.host, []), self._near.setdefault("rack " + place.rack, [])]


class TaskAttempt:
    """The latest run of one task. Its counts carry over to the next."""

    def __init__(self, task: int, group: TaskGroup) -> None:
        self.task = task
        self.group = group
        self.number = -1
        self.state: TaskState = "waiting"
        self.container: NodeContainer | None = None
        self.failures = 0
        self.node_failures = 0
        self.stop_cause: StopCause | None = None
        self.stop_ms = NEVER
        self.warned = False
        self.stopped = False
        self.paused_ms = 0
        self.failed_on: tuple[str, ...] = ()
        self.unstarted_on: tuple[str, ...] = ()
        self.avoid_until_ms = 0
        self.retry_ms = 0
        self.idle_since_ms = NEVER
        self.reclaimed_for = ""
        self.timer_ms = NEVER
        self.fact: TaskFact | None = None  # as last written, if facts are kept

    def restore(self, fact: TaskFact) -> None:
        self.number, self.state, self.fact = fact.attempt, fact.state, fact
        self.failures, self.node_failures = fact.failures, fact.node_failures
        self.stop_cause, self.stop_ms = fact.stop_cause, NEVER if fact.stop_ms is None else fact.stop_ms
        self.warned, self.stopped, self.paused_ms = fact.warned, fact.stopped, fact.paused_ms
        self.failed_on, self.unstarted_on = fact.failed_on, fact.unstarted_on
        self.avoid_until_ms, self.retry_ms = fact.avoid_until_ms, fact.retry_ms
        self.idle_since_ms = NEVER if fact.idle_since_ms is None else fact.idle_since_ms
        self.reclaimed_for = fact.reclaimed_for

    def may_be_spared(self) -> bool:
        """Whether it is under the one warning that need not end in a stop."""
        return self.stop_cause == "idle" and not self.stopped

    def avoid(self, node: str, not_started: bool) -> None:
        """Keeps its retry off this node. With no node left, it goes back where it ran, not where it could not start."""
        if not_started:
            self.unstarted_on = _with_node(self.unstarted_on, node)
        self.failed_on = _with_node(self.failed_on, node)
        for fewer in (_with_node(self.unstarted_on, node), self.unstarted_on) if self.unstarted_on else ():
            if not self.group.request.could_run_without(self.failed_on):
                self.failed_on = fewer


def _with_node(failed_on: tuple[str, ...], node: str) -> tuple[str, ...]:
    """Latest last."""
    return (*[name for name in failed_on if name != node], node)[-REMEMBERED_NODES:]
