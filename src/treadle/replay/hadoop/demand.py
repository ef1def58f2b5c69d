"""A job's waiting tasks of one kind and size, by the places that would suit them."""

from heapq import heappop, heappush
from typing import Final

from treadle.core.scheduler.records import SchedulerNode
from treadle.replay.hadoop.asks import ANY, HeartbeatAsk

NO_PREFERENCE: Final = [ANY]


class Demand:
    """Keeps the counts that the master sends, and picks the task for each grant."""

    def __init__(self, ask: HeartbeatAsk, kind: str) -> None:
        self.ask = ask
        self.kind = kind
        self.places: dict[int, list[str]] = {}  # of each task that has ever waited here
        self.waiting: set[int] = set()
        self.heaps: dict[str, list[int]] = {}  # tasks by place; one that no longer waits leaves when it surfaces
        self.counts: dict[str, int] = {}
        self.changed: dict[str, int] = {}  # the counts that the scheduler has not been sent yet

    def add(self, task: int, places: list[str]) -> None:
        self.places[task] = places
        self.waiting.add(task)
        for place in places:
            heappush(self.heaps.setdefault(place, []), task)
        self._count(task, 1)

    def take(self, node: SchedulerNode) -> int:
        """The earliest task that prefers this host, else this rack, else the earliest of all."""
        place = node.name if self.counts.get(node.name, 0) else node.rack if self.counts.get(node.rack, 0) else ANY
        heap = self.heaps[place]
        task = heappop(heap)
        while task not in self.waiting:
            task = heappop(heap)
        self.waiting.remove(task)
        self._count(task, -1)
        return task

    def _count(self, task: int, change: int) -> None:
        for place in self.places[task]:
            count = self.counts.get(place, 0) + change
            self.counts[place] = count
            self.changed[place] = count
