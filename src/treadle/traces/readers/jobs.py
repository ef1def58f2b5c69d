"""Our own table of jobs. A row is some tasks; rows that share an id and a time of submission are one job."""

from typing import Any

from msgspec import Struct

from treadle.model.errors import InputError
from treadle.model.job import MAP_PRIORITY, Place, Tasks
from treadle.model.units import DEFAULT_NOTICE_MS, parse_array
from treadle.model.workload import MAX_TASKS, TOO_MANY_TASKS
from treadle.traces.builder import JobBuilder
from treadle.traces.options import (
    FLAG_ALIASES,
    JOB_OPTIONS,
    SIZE_OPTIONS,
    TASK_OPTIONS,
    job_fields,
    size_of,
    task_shape,
)
from treadle.traces.rows import CsvTable, Row, error_at, integer, milliseconds, natural, positive
from treadle.traces.source import Source
from treadle.traces.trace import Trace

_FLAGS = ("array", "signal")  # of `treadle submit`, which set other columns
_SHAPE = (*SIZE_OPTIONS, "device", "kind", "task_priority", *TASK_OPTIONS)
COLUMNS = ("id", "submit", "duration", "tasks", *JOB_OPTIONS, "start", "finish", "stage", "host", *_SHAPE, *_FLAGS)
_SERIALS = range(36_526_000, 55_000_000)  # the years 2000 to 2050 in days from 1900, if taken for seconds
_ALIASES = FLAG_ALIASES | {
    alias: name
    for name, aliases in {
        "id": "job job_id jobid",
        "submit": "submitted submit_time submitted_at submission submission_time arrival arrival_time",
        "duration": "runtime run_time elapsed",
        "tasks": "count num_tasks ntasks n",
        "start": "started start_time",
        "finish": "finished finish_time end end_time",
        "memory": "mem",
        "cpus": "cpu cores vcores",
        "gpus": "gpu",
        "name": "job_name",
        "user": "user_name username",
        "queue": "partition",
        "time_limit": "timelimit",
    }.items()
    for alias in aliases.split()
}


def _meanings(names: list[str]) -> dict[str, str]:
    """A wall time is what the job asked for, if another column says what it took."""
    timed = any(_ALIASES.get(name, name) == "duration" for name in names)
    return dict.fromkeys(("walltime", "wall_time"), "time_limit" if timed else "duration")


def read(source: Source, trace: Trace) -> None:
    table = CsvTable(source.lines(), COLUMNS, _ALIASES, _meanings)
    for title, name in zip(table.titles, table.names, strict=True):
        if name == "time_limit" and "limit" not in title.lower():
            trace.note(f"The column {title} is each job's time limit.")
    trace.pass_over_columns(source.path, table.unknown)
    if not (trace.timeless or "duration" in table.names or {"start", "finish"} <= set(table.names)):
        raise InputError("there is no column for duration, nor for both start and finish")
    if "submit" not in table.names and not trace.timeless:
        trace.note("The table has no submit column, so a job arrives at its start, or else at time 0.")
    jobs = _Jobs(trace, [name for name in table.names if name in _SHAPE], dated="submit" in table.names)
    for row in table:
        jobs.add(row)
    source.place = ""
    submits_ms = [job.submit_ms for job in jobs.gathered.values()]
    like_days = any(ms % 1000 for ms in submits_ms) and all(ms in _SERIALS for ms in submits_ms)
    if like_days and not table.units.get("submit"):
        cause = "these look like a spreadsheet's day numbers; format them as dates, or title them submit_s"
        raise InputError(cause, place="submit")
    for key in list(jobs.gathered):
        _add(jobs.gathered.pop(key), trace)


class _PendingJob(Struct, gc=False):
    """Far smaller than a JobBuilder, as all must be held until the file ends."""

    id: str
    submit_ms: int
    options: dict[str, Any]  # shared by jobs, so never changed
    runs: list[tuple[Tasks, int, int, Place, int]] = []  # shape, stage, duration, place and number of tasks
    start_ms: int | None = None
    finish_ms: int | None = None
    unusable: int = 0  # tasks


def _add(job: _PendingJob, trace: Trace) -> None:
    builder = JobBuilder(job.id, job.submit_ms, **job.options)
    builder.start_ms, builder.finish_ms = job.start_ms, job.finish_ms
    for shape, stage, duration_ms, place, count in job.runs:
        builder.batch(shape, stage).add(duration_ms, place, None, count)
    if job.unusable:
        trace.pass_over("no usable times", job.unusable)
    trace.add_job(builder.build())


def _expand_flags(row: Row) -> None:
    found: dict[str, str] = {}
    if "array" in row:
        found |= _array(row.text("array"))
    if "signal" in row:
        found["notice"] = f"{row.need('signal', _notice_ms)}ms"
    for name in found.keys() & row.cells.keys():
        raise InputError("another column of this row sets it too; keep one", place=name)
    row.cells |= found


def _array(text: str) -> dict[str, str]:
    """Takes the cell as it is written, since '1,100' is two indexes here and no number."""
    try:
        spans, cap = parse_array(text)
    except InputError as error:
        raise error_at(error, "array") from None
    return {"tasks": str(sum(map(len, spans)))} | ({"max_running": str(cap)} if cap else {})


def _notice_ms(text: str) -> int:
    """'USR1@120'."""
    _, _, notice = text.partition("@")
    return milliseconds(notice) if notice else DEFAULT_NOTICE_MS


class _Jobs:
    """Groups the table's rows into jobs."""

    def __init__(self, trace: Trace, shape_columns: list[str], dated: bool) -> None:
        self.trace = trace
        self.shape_columns = shape_columns
        self.dated = dated and not trace.timeless
        self.gathered: dict[tuple[str, int], _PendingJob] = {}
        self.options: dict[tuple[tuple[str, Any], ...], dict[str, Any]] = {}
        self.submits_ms: dict[str, int] = {}  # the latest, by id
        self.shapes: dict[tuple[str, ...], Tasks] = {}
        self.task_count = 0

    def add(self, row: Row) -> None:
        id = row.text("id") or row.text("name") or str(len(self.gathered) + 1)
        _expand_flags(row)
        times = self.trace.times
        times_ms = (row.get(name, times.parse_ms, None) for name in ("submit", "start", "finish"))
        _, start_ms, finish_ms = times.in_order(times_ms)
        if "submit" in row or (self.dated and id not in self.submits_ms):
            self.submits_ms[id] = row.need("submit", self.trace.times.parse_ms)
        key = (id if "id" in row else str(len(self.gathered)), self.submits_ms.setdefault(id, start_ms or 0))
        job = self.gathered.get(key) or self.gathered.setdefault(key, _PendingJob(id, key[1], {}))
        options = dict(job.options)
        for name, value in job_fields(row).items():
            if options.setdefault(name, value) != value:
                raise InputError(f"an earlier row gives job {id} another {name.removesuffix('_ms')}")
        job.options = self.options.setdefault(tuple(options.items()), options)
        span_ms = 0 if start_ms is None or finish_ms is None else finish_ms - start_ms
        duration_ms = row.get("duration", milliseconds, 1 if self.trace.timeless else span_ms)
        count = row.get("tasks", positive, 1)
        self.task_count += count
        if self.task_count > MAX_TASKS:
            raise InputError(TOO_MANY_TASKS)
        if duration_ms > 0:
            place = self.trace.place(row.text("host"))
            job.runs += [(self._shape(row), row.get("stage", natural, 0), duration_ms, place, count)]
        elif self.trace.strict:
            raise InputError("no usable times", place=f"job {id}")
        if start_ms is not None and start_ms < job.submit_ms:
            raise InputError(f"job {id} starts before it is submitted")
        job.start_ms = min((ms for ms in (job.start_ms, start_ms) if ms is not None), default=None)
        if finish_ms is None and start_ms is not None:
            finish_ms = start_ms + duration_ms
        job.finish_ms = max(job.finish_ms or 0, finish_ms or 0) or None
        job.unusable += count if duration_ms <= 0 else 0
        self.trace.check_room(len(self.gathered))

    def _shape(self, row: Row) -> Tasks:
        key = tuple(map(row.text, self.shape_columns))
        if key not in self.shapes:
            size = size_of(row, self.trace.settings.container_size)
            priority = row.get("task_priority", integer, MAP_PRIORITY)
            self.shapes[key] = task_shape(row, size, row.text("kind", "task"), priority)
        return self.shapes[key]
