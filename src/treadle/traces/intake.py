"""Where every reader puts what it finds."""

from array import array
from collections import Counter
from typing import Any

from msgspec.structs import replace

from treadle.model.errors import InputError
from treadle.model.jobs import JobSpec, Place, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.settings.replay import ReplaySettings
from treadle.model.workload import RecordedJob

MAX_TASKS = 50_000_000
MAX_NODES = 200_000
MAX_TIME_MS = 10**13  # the year 2286
NOWHERE = Place()


class Batch:
    """Tasks of one shape, as they are gathered."""

    def __init__(self) -> None:
        self.durations_ms = array("q")
        self.starts_ms = array("q")  # as recorded, of those that have one
        self.places: list[Place] = []  # up to the last task that has one

    def add(self, duration_ms: int, place: Place = NOWHERE, start_ms: int | None = None, count: int = 1) -> None:
        if len(self.durations_ms) + count > MAX_TASKS:
            raise InputError(f"more than the limit of {MAX_TASKS:,} tasks")
        if place is not NOWHERE:
            self.places += [NOWHERE] * (len(self.durations_ms) - len(self.places)) + [place] * count
        if start_ms is not None:
            self.starts_ms.extend(array("q", (start_ms,)) * count)
        self.durations_ms.extend(array("q", (duration_ms,)) * count)

    def tasks(self, shape: Tasks) -> Tasks:
        count = len(self.durations_ms)
        places = (*self.places, *[NOWHERE] * (count - len(self.places))) if self.places else ()
        return replace(shape, count=count, places=places)


class Draft:
    """A job whose tasks are being gathered. Its times are the trace's own."""

    def __init__(self, id: str, submit_ms: int, **spec: Any) -> None:
        self.id = id
        self.submit_ms = submit_ms
        self.spec = spec  # fields of JobSpec
        self.start_ms: int | None = None
        self.finish_ms: int | None = None
        self.mib_ms: int | None = None
        self.stages: dict[int, dict[Tasks, Batch]] = {}

    def batch(self, shape: Tasks, stage: int = 0) -> Batch:
        batches = self.stages.setdefault(stage, {})
        return batches.get(shape) or batches.setdefault(shape, Batch())

    def job(self) -> RecordedJob:
        stages, durations_ms, delays_ms = [], array("q"), array("q")
        for _, batches in sorted(self.stages.items()):
            stages.append(tuple(batch.tasks(shape) for shape, batch in batches.items() if batch.durations_ms))
            for batch in batches.values():
                durations_ms += batch.durations_ms
                delays_ms.extend(start_ms - self.submit_ms for start_ms in batch.starts_ms)
        spec = JobSpec(self.id, tuple(filter(None, stages)), **self.spec)
        known_ms = delays_ms if len(delays_ms) == len(durations_ms) else ()
        return RecordedJob(spec, self.submit_ms, durations_ms, self.start_ms, self.finish_ms, known_ms, self.mib_ms)


class Intake:
    def __init__(self, settings: ReplaySettings, strict: bool) -> None:
        self.settings = settings
        self.strict = strict
        self.jobs: list[RecordedJob] = []
        self.nodes: dict[str, NodeSpec] = {}
        self.places: dict[str | None, Place] = {None: NOWHERE, "": NOWHERE}  # by the trace's spelling
        self.left_out: Counter[str] = Counter()
        self.notes: Counter[str] = Counter()
        self.task_count = 0

    def place(self, text: str | None) -> Place:
        """From '/rack/host' or 'host'."""
        if (known := self.places.get(text)) is None:
            rack, _, host = str(text).replace("\\.", ".").rpartition("/")
            known = self.places[text] = Place(host, rack and "/" + rack.lstrip("/"))
        return known

    def leave_out(self, cause: str, job: str, task: str, count: int = 1) -> None:
        if self.strict:
            raise InputError(cause, place=f"job {job}, task {task}")
        self.left_out[cause] += count

    def note(self, text: str) -> None:
        """Something for the user to read. Where the text has {}, that becomes the number of times it was noted."""
        self.notes[text] += 1

    def add_job(self, job: RecordedJob) -> None:
        self.task_count += len(job.durations_ms)
        if self.task_count > MAX_TASKS:
            raise InputError(f"more than the limit of {MAX_TASKS:,} tasks")
        if not 0 <= job.submit_ms <= MAX_TIME_MS or max(job.durations_ms, default=0) > MAX_TIME_MS:
            raise InputError("a time is negative or too large", place=f"job {job.spec.id}")
        if job.spec.stages:
            self.jobs.append(job)
        elif self.strict:
            raise InputError("no task to replay", place=f"job {job.spec.id}")
        else:
            self.note("jobs left out because they have no task to replay: {}")

    def add_node(self, node: NodeSpec) -> None:
        if node.name in self.nodes:
            raise InputError(f"node {node.name} is listed twice")
        if len(self.nodes) == MAX_NODES:
            raise InputError(f"more than the limit of {MAX_NODES:,} nodes")
        self.nodes[node.name] = node
