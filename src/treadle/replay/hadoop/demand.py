"""A job's waiting tasks of one kind and size, by the places that would suit them."""

from heapq import heappop, heappush

from treadle.core.scheduler.records import SchedulerNode
from treadle.replay.hadoop.asks import ANY, HeartbeatAsk


class PlaceLine:
    """The tasks that wait for one host, one rack, or any node."""

    def __init__(self, place: str) -> None:
        self.place = place
        self.heap: list[int] = []  # one that no longer waits leaves when it surfaces
        self.count = 0


class Demand:
    """Keeps the counts that the master sends, and picks the task for each grant."""

    def __init__(self, ask: HeartbeatAsk, kind: str) -> None:
        self.ask = ask
        self.kind = kind
        self.changed: dict[str, int] = {}  # the counts that the scheduler has not been sent yet
        self._anywhere = PlaceLine(ANY)
        self._no_preference = [self._anywhere]
        self._lines: dict[str, PlaceLine] = {}  # of hosts and racks
        self._lines_of: dict[int, list[PlaceLine]] = {}  # each task that has ever waited here
        self._waiting: set[int] = set()

    def add(self, task: int, host: str, rack: str) -> None:
        """It may prefer nothing, a rack, or a host with its rack."""
        lines = self._no_preference
        if rack:
            lines = [self._line(host), self._line(rack), self._anywhere] if host else [self._line(rack), self._anywhere]
        self._lines_of[task] = lines
        self.put_back(task)

    def put_back(self, task: int) -> None:
        self._waiting.add(task)
        for line in self._lines_of[task]:
            heappush(line.heap, task)
            line.count = self.changed[line.place] = line.count + 1

    def take(self, node: SchedulerNode) -> int:
        """The earliest task that prefers this host, else this rack, else the earliest of all."""
        heap = (self._waiting_for(node.name) or self._waiting_for(node.rack) or self._anywhere).heap
        task = heappop(heap)
        while task not in self._waiting:
            task = heappop(heap)
        self._waiting.remove(task)
        for line in self._lines_of[task]:
            line.count = self.changed[line.place] = line.count - 1
        return task

    def _line(self, place: str) -> PlaceLine:
        line = self._anywhere if place == ANY else self._lines.get(place)
        if line is None:
            line = self._lines[place] = PlaceLine(place)
        return line

    def _waiting_for(self, place: str) -> PlaceLine | None:
        line = self._lines.get(place)
        return line if line is not None and line.count else None
