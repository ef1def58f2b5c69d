"""Plays the spans in which a recorded task left its GPUs idle, as a node would report them."""

from heapq import heappop, heappush

from treadle.core.events import Event, Idle
from treadle.core.scheduler.records import NEVER
from treadle.replay.record import ContainerRow


class IdleSpans:
    """The beginnings and ends of spans that are still to come."""

    def __init__(self) -> None:
        self.next_ms = NEVER
        self._ahead: list[tuple[int, int, ContainerRow, Idle]] = []  # a heap
        self._serial = 0

    def play(self, row: ContainerRow, attempt: int, left_ms: int) -> None:
        """For a container that has just started, with so much of its task's recorded time left."""
        recorded, end_ms = row.job.recorded, row.allocated_ms + left_ms
        origin_ms: int = end_ms - recorded.durations_ms[row.task]
        for since_ms, until_ms in recorded.idle_spans_ms.get(row.task, ()):
            since_ms, until_ms = max(origin_ms + since_ms, row.allocated_ms), origin_ms + until_ms
            if since_ms < until_ms:
                row.idle_spans_ms += ((since_ms, until_ms if until_ms < end_ms else NEVER),)
                self._add(since_ms, row, Idle(recorded.spec.id, row.task, attempt, since_ms))
                if until_ms < end_ms:
                    self._add(until_ms, row, Idle(recorded.spec.id, row.task, attempt, None))

    def _add(self, at_ms: int, row: ContainerRow, event: Idle) -> None:
        self._serial += 1
        heappush(self._ahead, (at_ms, self._serial, row, event))
        self.next_ms = self._ahead[0][0]

    def advance(self, now_ms: int) -> list[Event]:
        due: list[Event] = []
        while self._ahead and self._ahead[0][0] <= now_ms:
            _, _, row, event = heappop(self._ahead)
            if row.released_ms < 0:
                due.append(event)
        self.next_ms = self._ahead[0][0] if self._ahead else NEVER
        return due


def is_idle_for_good(row: ContainerRow, now_ms: int) -> bool:
    """Whether its record shows no work after this moment."""
    return bool(row.idle_spans_ms) and row.idle_spans_ms[-1][0] <= now_ms and row.idle_spans_ms[-1][1] == NEVER


def idle_gpu_hours(rows: list[ContainerRow], last_ms: int) -> float:
    milli_ms = 0
    for row in rows:
        for since_ms, until_ms in row.idle_spans_ms:
            idle_ms = min(until_ms, last_ms if row.released_ms < 0 else row.released_ms) - since_ms
            milli_ms += max(0, idle_ms) * sum([milli for _, milli in row.size.named_milli])
    return round(milli_ms / 1000 / 3_600_000, 4)
