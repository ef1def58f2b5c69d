"""Builds one recorded job from its tasks, or from its totals."""

import re
from array import array
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle.model.errors import InputError
from treadle.model.job import JobSpec, Place, Tasks
from treadle.model.resources import CPU, GPU, MILLI, Resources
from treadle.model.workload import MASTER_KIND, MAX_TASKS, TOO_MANY_TASKS, RecordedJob

NOWHERE = Place()
_APPLICATION_ID = re.compile(r"(?:job|application)_(\d{12,13})_0*(\d+)")
Stages = tuple[tuple[Tasks, ...], ...]


def application_key(id: str) -> str | None:
    """A key that is the same for a MapReduce job's id and its YARN application's id; None for other ids."""
    match = _APPLICATION_ID.fullmatch(id)
    return match and f"{match[1]}_{match[2]}"


def stretched(limit_ms: int, duration_ms: int) -> int | None:
    """A recorded time limit, made long enough for the recorded run. 0 is no limit."""
    return max(limit_ms, duration_ms + 1) if limit_ms else None


class TasksBuilder:
    """Tasks of one shape, as they are gathered."""

    def __init__(self) -> None:
        self.durations_ms = array("q")
        self.starts_ms = array("q")  # as recorded, of those that have one
        self.places: list[Place] = []  # up to the last task that has one

    def add(self, duration_ms: int, place: Place = NOWHERE, start_ms: int | None = None, count: int = 1) -> None:
        before = len(self.durations_ms)
        if count == 1 and (place is NOWHERE or len(self.places) == before):  # nearly always, so it is kept quick
            self.durations_ms.append(duration_ms)
            if place is not NOWHERE:
                self.places.append(place)
            if start_ms is not None:
                self.starts_ms.append(start_ms)
            return
        if before + count > MAX_TASKS:
            raise InputError(TOO_MANY_TASKS)
        if place is not NOWHERE:
            self.places += [NOWHERE] * (before - len(self.places)) + [place] * count
        if start_ms is not None:
            self.starts_ms.extend(array("q", (start_ms,)) * count)
        self.durations_ms.extend(array("q", (duration_ms,)) * count)

    def tasks(self, shape: Tasks) -> Tasks:
        count = len(self.durations_ms)
        places = (*self.places, *[NOWHERE] * (count - len(self.places))) if self.places else ()
        return replace(shape, count=count, places=places)


def _shared(stages: Stages) -> Stages:
    """One shared copy of equal stages, to save memory in traces of millions of jobs."""
    return _first_alike(stages) if len(stages) == 1 == len(stages[0]) and not stages[0][0].places else stages


@lru_cache(maxsize=4096)
def _first_alike(stages: Stages) -> Stages:
    return stages


class JobBuilder:
    """Collects one job's tasks, and then builds its `RecordedJob`. Times are on the trace's own clock."""

    def __init__(self, id: str, submit_ms: int, /, **spec: Any) -> None:
        self.id = id
        self.submit_ms = submit_ms
        self.spec = spec  # fields of JobSpec
        self.start_ms: int | None = None
        self.finish_ms: int | None = None
        self.mib_ms: int | None = None
        self.heartbeats_included = False
        self.stages: dict[int, dict[Tasks, TasksBuilder]] = {}

    def batch(self, shape: Tasks, stage: int = 0) -> TasksBuilder:
        batches = self.stages.setdefault(stage, {})
        return batches.get(shape) or batches.setdefault(shape, TasksBuilder())

    def batches(self) -> list[TasksBuilder]:
        """In the order that their tasks will have."""
        return [batch for _, batches in sorted(self.stages.items()) for batch in batches.values()]

    def run(self, shape: Tasks, start_ms: int | None, duration_ms: int, count: int = 1, limit_ms: int = 0) -> None:
        """Makes this a job whose tasks all began and ended together."""
        if limit_ms:
            self.spec["time_limit_ms"] = stretched(limit_ms, duration_ms)
        self.batch(shape).add(duration_ms, count=count)
        if start_ms is not None:
            self.start_ms, self.finish_ms = start_ms, start_ms + duration_ms

    def hold_master(self, duration_ms: int) -> None:
        """Keeps the master for this long at least, by a task that takes no room."""
        self.batch(Tasks(0, Resources(), MASTER_KIND)).add(max(1, duration_ms), start_ms=self.began_ms())

    def began_ms(self) -> int:
        return self.submit_ms if self.start_ms is None else self.start_ms

    def build(self) -> RecordedJob:
        stages, durations_ms, delays_ms = [], array("q"), array("q")
        for _, batches in sorted(self.stages.items()):
            stages.append(tuple(batch.tasks(shape) for shape, batch in batches.items() if batch.durations_ms))
            for batch in batches.values():
                durations_ms += batch.durations_ms
                delays_ms.extend([start_ms - self.submit_ms for start_ms in batch.starts_ms])
        spec = JobSpec(self.id, _shared(tuple(filter(None, stages))), **self.spec)
        known_ms = delays_ms if len(delays_ms) == len(durations_ms) else ()
        return RecordedJob(
            spec,
            self.submit_ms,
            durations_ms,
            self.start_ms,
            self.finish_ms,
            known_ms,
            self.mib_ms,
            self.heartbeats_included,
        )


class GangShape(NamedTuple):
    """A job's totals, divided into equal tasks."""

    size: Resources
    tasks: int


def split_evenly(total: Mapping[str, int], nodes: int) -> GangShape:
    """A task for each node. Where the GPUs do not divide so, a task for each GPU."""
    gpus = total.get(GPU, 0) // MILLI
    tasks = gpus if gpus % nodes else nodes
    return GangShape(Resources.of({name: -(-amount // tasks) for name, amount in total.items()}), tasks)


def split_to_fit(total: Mapping[str, int], rooms: Sequence[Resources]) -> GangShape | None:
    """Equal tasks that fit these nodes, or None.

    GPUs, or CPUs if it has none, are divided in proportion to the nodes' sizes. Other resources are cut to fit.
    """
    dealt = GPU if total.get(GPU) else CPU
    sizes = [room.amounts().get(dealt, 0) // MILLI for room in rooms]
    left, room_left, counts = total[dealt] // MILLI, sum(sizes), []
    if not left or any(amount > sum(room.amounts().get(name, 0) for room in rooms) for name, amount in total.items()):
        return None
    for size in sizes:
        counts.append(size and -(-left * size // room_left))
        left, room_left = left - counts[-1], room_left - size
    step = gcd(*counts)
    used = [(room.amounts(), count // step) for room, count in zip(rooms, counts, strict=True) if count]
    tasks = sum(counts) // step
    each = {
        name: min(-(-amount // tasks), *(room.get(name, 0) // count for room, count in used))
        for name, amount in total.items()
    }
    return GangShape(Resources.of(each), tasks)
