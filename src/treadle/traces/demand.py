"""Estimates when an application asked for its containers. A log says only when it got them.

A container is taken to be wanted as early as the one before it, unless the log shows that the application could have
had it sooner: there was room, and it took none.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from treadle.model.job import MAP_PRIORITY, REDUCE_PRIORITY, Place, Tasks
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.settings.replay import ReplaySettings
from treadle.traces.builder import NOWHERE, JobBuilder

STEP_MS = 1000
CROWDED = 0.9  # of the most that was ever held
BARRIER_MS = 1000  # a job that holds nothing, and leaves free room unused this long, has ended a stage
NOTES = {
    "stages": "Applications whose containers are asked for in stages, each when the one before is done: {}.",
    "elastic": "Applications that last at least as long as recorded, and ask for containers in bursts: {}.",
    "at-once": "Applications that ask for all their containers at once: {}.",
    "recorded": "Applications that ask for each container when the record has it granted: {}.",
}
TOTALS_NOTE = "Applications known only by their totals, which hold their mean use for as long as they ran: {}."
Span = tuple[int, int]


class RecordedContainer(NamedTuple):
    start_ms: int
    end_ms: int
    size: Resources
    place: Place = NOWHERE


class UseOverTime:
    """How much of each resource some containers held, at each time."""

    def __init__(self) -> None:
        self._changes: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(int))

    def add(self, start: int, end: int, amounts: Mapping[str, float]) -> None:
        for resource, amount in amounts.items():
            changes = self._changes[resource]
            changes[start] += amount
            changes[end] -= amount

    def levels(self) -> Iterator[tuple[str, list[int], list[float]]]:
        """For each resource, the times at which its use changed, and the amount held from each."""
        for resource, changes in self._changes.items():
            times = sorted(changes)
            yield resource, times, list(accumulate(map(changes.__getitem__, times)))


def crowded_spans(use: UseOverTime) -> list[Span]:
    """When use, timed in steps of STEP_MS, was near its peak. A log has no limits, so its peaks stand for them."""
    spans = []
    for _, steps, held in use.levels():
        near = CROWDED * max(held)
        periods = zip(pairwise(steps), held, strict=False)
        spans += [(start * STEP_MS, end * STEP_MS) for (start, end), amount in periods if amount > near]
    return _merged(spans)


class FreeTime:
    """Measures time, leaving out the spans in which the cluster was too crowded to grant a container."""

    def __init__(self, crowded: Iterable[Span] = ()) -> None:
        spans = _merged(crowded)
        self.starts_ms, self.ends_ms = array("q", [span[0] for span in spans]), array("q", [span[1] for span in spans])
        self.crowded_ms = array("q", accumulate(end_ms - start_ms for start_ms, end_ms in spans))

    def between_ms(self, start_ms: int, end_ms: int) -> int:
        return self._until_ms(end_ms) - self._until_ms(start_ms)

    def _until_ms(self, time_ms: int) -> int:
        last = bisect_right(self.starts_ms, time_ms) - 1
        return max(time_ms, self.ends_ms[last]) - self.crowded_ms[last]


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged = [(0, 0)]
    for start_ms, end_ms in sorted(spans):
        if start_ms > merged[-1][1]:
            merged.append((start_ms, end_ms))
        elif end_ms > merged[-1][1]:
            merged[-1] = merged[-1][0], end_ms
    return merged


def add_grants(
    builder: JobBuilder,
    grants: Sequence[RecordedContainer],
    model: str,
    ready_ms: int,
    room: FreeTime,
    settings: ReplaySettings,
) -> None:
    """`grants` are in order of time, and `ready_ms` is when the master could first ask."""
    began_ms = builder.began_ms()
    builder.spec["delays_from_master"] = model != "recorded"
    if not grants or model == "elastic":
        builder.hold_master((builder.finish_ms or began_ms) - began_ms)
    stage, last_ms, busy_ms = 0, ready_ms, 0
    delays_ms: dict[Resources, int] = {}  # of the sizes in this stage
    for grant in grants:
        size, drained = grant.size, grant.start_ms >= busy_ms
        barrier = size not in delays_ms or room.between_ms(last_ms, grant.start_ms) >= BARRIER_MS
        if model == "stages" and delays_ms and drained and barrier:
            stage, last_ms, delays_ms = stage + 1, busy_ms, {}
        paused = room.between_ms(last_ms, grant.start_ms) >= settings.idle_ms and (drained or model == "elastic")
        if model == "recorded":
            delays_ms[size] = grant.start_ms - builder.submit_ms
        elif model != "at-once" and (paused or (delays_ms and size not in delays_ms)):
            delays_ms[size] = grant.start_ms - began_ms
        later = stage > 0 or size != grants[0].size
        kind, priority = _role(builder, model, later)
        shape = Tasks(0, size, kind, priority, delay_ms=delays_ms.setdefault(size, ready_ms - began_ms))
        place = NOWHERE if later else grant.place  # only the first tasks read input that lies on some host
        builder.batch(shape, stage).add(max(1, grant.end_ms - grant.start_ms), place, grant.start_ms)
        last_ms, busy_ms = grant.start_ms, max(busy_ms, grant.end_ms)


def _role(builder: JobBuilder, model: str, reduces: bool) -> tuple[str, int]:
    if model != "stages" or builder.spec.get("type") != "mapreduce":
        return "task", MAP_PRIORITY
    return ("reduce", REDUCE_PRIORITY) if reduces else ("map", MAP_PRIORITY)


UNSTARTED_NOTE = (
    "Applications that never got a master, and ask only for one, of replay.master_size unless the record says: {}."
)


def add_unstarted(builder: JobBuilder, master: Resources) -> None:
    """For an application that never ran. It asks only for a master, so that `why` can explain its wait."""
    builder.spec["master"], builder.finish_ms = master, None
    builder.hold_master(1)


def add_totals(builder: JobBuilder, work_ms: dict[str, int], settings: ReplaySettings) -> None:
    """For an application known only by its resource-milliseconds: a master, and tasks that hold its mean use."""
    assert builder.start_ms is not None and builder.finish_ms is not None
    span_ms = max(1, builder.finish_ms - builder.start_ms)
    builder.mib_ms, unit_mib = work_ms[MEMORY], settings.container_size.memory_mib or 1
    per_cpu_mib = work_ms[MEMORY] * MILLI / work_ms[CPU] if work_ms.get(CPU) else 0
    size = Resources(max(1, round(per_cpu_mib / unit_mib)) * unit_mib, MILLI)
    master = builder.spec["master"] = settings.master_size
    builder.hold_master(span_ms)
    whole, rest_ms = divmod(max(0, work_ms[MEMORY] - master.memory_mib * span_ms) // size.memory_mib, span_ms)
    gpus = -(-work_ms.get(GPU, 0) // (span_ms * MILLI))
    each = -(-gpus // max(1, whole))
    with_gpus = gpus and -(-gpus // each)
    for count, duration_ms, milli in (
        (with_gpus, work_ms.get(GPU, 0) // max(1, with_gpus * each * MILLI), each * MILLI),
        (max(0, whole - with_gpus), span_ms, 0),
        (whole >= with_gpus, rest_ms, 0),
    ):
        if count and duration_ms:
            shape = Tasks(0, Resources.of(size.amounts() | {GPU: milli}))
            builder.batch(shape).add(duration_ms, start_ms=builder.start_ms, count=int(count))
