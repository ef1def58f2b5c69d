"""What the readers have found so far. An application that several files describe becomes one job here."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from treadle.model.errors import InputError
from treadle.model.facts import SpendingFact
from treadle.model.job import Place
from treadle.model.nodes import NodeSpec
from treadle.model.settings import Snapshot
from treadle.model.settings.replay import ReplaySettings
from treadle.model.workload import MAX_TASKS, TOO_MANY_TASKS, EqualDurations, QueueUse, RecordedJob
from treadle.traces.builder import NOWHERE, application_key
from treadle.traces.rows import name_and_unit
from treadle.traces.times import LAST_DATE_MS, TimeParser, zone_named

READING_SETTINGS = (
    *("node_size", "container_size", "master_size", "label", "sizes_from_properties", "baseline", "time_zone"),
    *("date_order", "demand", "idle_ms", "task_duration_ms", "block_mib", "reduce_input_mib", "per_second_mib"),
    *("task_startup_ms", "max_expansion"),
)
MAX_JOBS = 5_000_000
MAX_NODES = 200_000
MAX_TIME_MS = LAST_DATE_MS


class _UsedSettings:
    """A proxy for the settings that records which are read, so that one with no effect draws a warning."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(self._settings, name))

    def unused(self) -> list[str]:
        """The keys of those that were set, and never looked up."""
        usual = ReplaySettings()
        changed = (name for name in READING_SETTINGS if getattr(self._settings, name) != getattr(usual, name))
        return [f"replay.{name_and_unit(name)[0]}" for name in changed if name not in vars(self)]


class Detail(IntEnum):
    """How much a source knows of a job."""

    TOTALS = 1
    CONTAINERS = 2
    TASKS = 3


class Gatherer(Protocol):
    """Builds jobs whose records may be spread over several files."""

    def __init__(self, trace: "Trace") -> None: ...
    def finish(self) -> None: ...


G = TypeVar("G", bound=Gatherer)


class _JobEntry(Struct):
    job: RecordedJob
    detail: Detail
    left_out: Counter[str] | None  # tasks, by cause
    note: str

    def rank(self) -> tuple[bool, int, int, int]:
        """Which of two records of one application to keep: the more detailed, and then the later."""
        return bool(self.job.spec.stages), self.detail, self.job.recorded_mib_ms or 0, self.job.recorded_finish_ms or 0


class Trace:
    """Receives the jobs, nodes, notes and warnings from the readers of all files, and enforces the limits."""

    def __init__(self, settings: ReplaySettings, strict: bool = False, timeless: bool = False) -> None:
        zone_named(settings.time_zone)  # a bad one is refused, even if no time needs it
        self.used_settings = _UsedSettings(settings)
        self.settings = cast(ReplaySettings, self.used_settings)
        self.strict = strict
        self.timeless = timeless  # only the tasks' sizes are wanted
        self.times = TimeParser(self.settings)
        self.entries: dict[object, _JobEntry] = {}
        self.nodes: dict[str, NodeSpec] = {}
        self.given_nodes: dict[str, NodeSpec] = {}  # by the user, in place of all others
        self.seen_nodes: dict[str, NodeSpec] = {}  # in a log; a list of nodes knows them better
        self.seen_described = False  # the seen nodes have all that the jobs' constraints name
        self.nodes_note = ""  # how the seen nodes were found
        self.shared_labels: set[str] = set()  # those that are not exclusive
        self.places: dict[str | None, Place] = {None: NOWHERE, "": NOWHERE}  # by the trace's spelling
        self.queue_use: list[QueueUse] = []
        self.snapshot: Snapshot | None = None  # the settings that the cluster runs
        self.spent: list[SpendingFact] | None = None  # by projects, before the earliest history
        self.notes: Counter[str] = Counter()
        self.warnings: Counter[str] = Counter()
        self.from_zero = False  # its times count from the start of a run, and are not moved
        self.placed = True
        self.pooled = False
        self.task_count = 0
        self._gatherers: dict[type, Gatherer] = {}
        self._in_file: set[object] = set()
        self._left_out: Counter[str] | None = None  # of the job that is being read

    def begin_file(self) -> None:
        self._in_file.clear()

    def gatherer(self, kind: type[G]) -> G:
        return cast(G, self._gatherers.get(kind) or self._gatherers.setdefault(kind, kind(self)))

    def finish(self) -> None:
        while self._gatherers:
            self.begin_file()
            self._gatherers.popitem()[1].finish()

    def place(self, text: str | None) -> Place:
        """From '/rack/host' or 'host'."""
        if (known := self.places.get(text)) is None:
            check_node_count(len(self.places) // 2)  # a host may be spelt with its rack and without
            rack, _, host = str(text).replace("\\.", ".").rpartition("/")
            known = self.places[text] = Place(host, rack and "/" + rack.lstrip("/"))
        return known

    def leave_out(self, cause: str, job: str, task: str, count: int = 1) -> None:
        """Counts unusable tasks against the job that is added next. With --strict, refuses them."""
        if self.strict:
            raise InputError(cause, place=f"job {job}, task {task}")
        self.pass_over(cause, count)

    def pass_over(self, cause: str, count: int = 1) -> None:
        """Counts containers that are deliberately not replayed, against the job that is added next."""
        self._left_out = self._left_out or Counter()
        self._left_out[cause] += count

    def note(self, text: str) -> None:
        """Records an assumption. Here and in `warn`, {} in the text becomes the number of calls."""
        self.notes[text] += 1

    def warn(self, text: str) -> None:
        self.warnings[text] += 1

    def pass_over_columns(self, path: Path, titles: Sequence[str]) -> None:
        if titles:
            self.warn(f"{path.name}: columns passed over: {', '.join(titles)}")

    def add_job(self, job: RecordedJob, detail: Detail = Detail.TASKS, key: object = None, note: str = "") -> None:
        """Jobs with the same key are one. By default that is an application's id, unless one file repeats it."""
        self._check(job)
        if self.settings.label and not job.spec.label:
            job.spec = replace(job.spec, label=self.settings.label)
        entry, self._left_out = _JobEntry(job, detail, self._left_out, note), None
        if key is None:
            key = application_key(job.spec.id)
            if key is None or key in self._in_file:
                key = len(self.entries)
            else:
                self._in_file.add(key)
        if (other := self.entries.setdefault(key, entry)) is not entry:
            richer, poorer = (entry, other) if entry.rank() > other.rank() else (other, entry)
            self.entries[key] = richer
            self.task_count -= self._stored_tasks(poorer.job)
            _join(richer.job, poorer.job)

    def check_room(self, jobs: int) -> None:
        """Refuses too many jobs, counting these that a reader holds and has not added yet."""
        if len(self.entries) + jobs > MAX_JOBS:
            raise InputError(f"more than the limit of {MAX_JOBS:,} jobs")

    def _stored_tasks(self, job: RecordedJob) -> int:
        return 1 if type(job.durations_ms) is EqualDurations and not self.timeless else len(job.durations_ms)

    def _check(self, job: RecordedJob) -> None:
        self.task_count += self._stored_tasks(job)
        if self.task_count > MAX_TASKS:
            raise InputError(TOO_MANY_TASKS)
        self.check_room(1)
        times_ms = (job.submit_ms, job.began_ms(), job.recorded_finish_ms or 0, job.longest_ms())
        if min(times_ms) < 0 or max(times_ms) > MAX_TIME_MS:
            cause = "a time is negative" if min(times_ms) < 0 else "a time is too large; is it in the right unit?"
            raise InputError(cause, place=f"job {job.spec.id}")

    def has_node(self, name: str) -> bool:
        """Whether the current file has listed it. A later file may list it again, and replaces it."""
        return (NodeSpec, name) in self._in_file

    def add_node(self, node: NodeSpec) -> None:
        if self.has_node(node.name):
            raise InputError(f"node {node.name} is listed twice")
        self._in_file.add((NodeSpec, node.name))
        self.nodes[node.name] = node
        check_node_count(len(self.nodes))


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"more than the limit of {MAX_NODES:,} nodes")


def _join(job: RecordedJob, other: RecordedJob) -> None:
    """Adds to a job what only the less detailed record of it knows."""
    if other.recorded_mib_ms is not None:
        job.recorded_mib_ms = max(job.recorded_mib_ms or 0, other.recorded_mib_ms)
    if (earlier_ms := job.submit_ms - other.submit_ms) > 0:  # a Spark log begins only once its driver runs
        job.recorded_start_ms = other.recorded_start_ms if job.recorded_start_ms is None else job.recorded_start_ms
        job.submit_ms, job.recorded_delays_ms = other.submit_ms, [ms + earlier_ms for ms in job.recorded_delays_ms]
    known = {name: getattr(other.spec, name) for name in ("queue", "label", "priority") if not getattr(job.spec, name)}
    job.spec = replace(job.spec, **known)
