"""A job's tasks of one size: which of them wait, and which one gets a grant."""

from heapq import heappop, heappush

from treadle.core.jobs.retries import Retries
from treadle.core.scheduler.records import Node
from treadle.core.scheduler.requests import Request
from treadle.model.job import Place, Tasks


class TaskGroup:
    """Has one request in the scheduler, which counts containers and knows no task."""

    def __init__(self, tasks: Tasks, first: int, stage: int, request: Request) -> None:
        self.tasks = tasks
        self.kind: str = tasks.kind
        self.first = first  # the index of its first task in the job
        self.count: int = tasks.count
        self.stage = stage
        self.request = request
        self.waiting = self.count
        self.running = 0
        self.failures = 0  # of all its tasks, which a gang counts as one
        self.retries: Retries | None = None  # counted in `waiting`, but kept out of the line
        self._waits = [True] * self.count
        self._earliest = 0  # no task before this one waits
        self._places: tuple[Place, ...] = tasks.places
        self._near: dict[str, list[int]] = {}  # by host and by rack, latest first; made when first needed
        self.point_to_next()

    def take_for(self, node: Node) -> int:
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
            self.retries = self.retries or Retries()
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
            if failed_on and not self.request.gang and task >= 0:
                retries.add(task, failed_on)
            else:
                self._line_up(task)
        return self.waiting - len(retries.backing_off)

    def take_retries(self) -> list[int]:
        """Takes out all that are kept out of the line, to be put back."""
        if self.retries is None:
            return []
        tasks, self.retries = self.retries.tasks(), Retries()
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
        if self._places and self.has_line():
            self.request.wish = self._places[self._earliest]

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
