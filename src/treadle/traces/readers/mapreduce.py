"""MapReduce jobs, from Rumen traces and history files (.jhist). A task is one container, and reduces follow maps."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct, convert, field

from treadle.model.errors import InputError
from treadle.model.job import MAP_PRIORITY, REDUCE_PRIORITY, Tasks
from treadle.model.resources import CPU, MEMORY, Resources
from treadle.traces.builder import JobBuilder
from treadle.traces.compression import history_extra
from treadle.traces.rows import with_amounts
from treadle.traces.source import CUT_OFF, MAX_LINE_BYTES, Source, opened
from treadle.traces.times import FIRST_DATE_MS
from treadle.traces.trace import Trace

_RUMEN_SIZES = "Rumen's tasks all have replay.container_size. For each job's own, set replay.sizes_from_properties."
_NO_CONF = "History files with no _conf.xml beside them, whose sizes are replay.container_size: {}."
_ENDS = ("JOB_FINISHED", "JOB_FAILED", "JOB_KILLED", "JOB_ERROR")


class _TaskAttempt(Struct, rename="camel", gc=False):
    start_time: int | None = None
    finish_time: int | None = None
    host_name: str | None = None

    def duration_ms(self) -> int:
        """0 where its times are unusable. Hadoop writes -1 or 0 for one that it does not know."""
        return max(0, (self.finish_time or 0) - self.start_time) if self.start_time and self.start_time > 0 else 0


class _MapReduceTask(Struct, rename={"id": "taskID"}, gc=False):
    id: str | None = None
    attempts: list[_TaskAttempt | None] | None = None


def _add_job(
    builder: JobBuilder,
    maps: Iterable[_MapReduceTask],
    reduces: Iterable[_MapReduceTask],
    properties: Mapping[str, Any],
    trace: Trace,
    note: str,
    startup_ms: int = 0,
) -> None:
    """One container a task, as long as its last attempt and preferring that host. Reduces follow maps."""
    builder.spec["master"] = _size("am", properties, trace.settings.master_size)
    builder.spec["label"] = str(properties.get("mapreduce.job.node-label-expression") or "")
    retried_mib_ms = 0
    for stage, kind, priority, tasks in ((0, "map", MAP_PRIORITY, maps), (1, "reduce", REDUCE_PRIORITY, reduces)):
        size = _size(kind, properties, trace.settings.container_size)
        batch = builder.batch(Tasks(0, size, kind, priority, delay_ms=startup_ms), stage)
        for number, task in enumerate(tasks):
            *earlier, last = task.attempts or [None]
            retried_mib_ms += size.memory_mib * sum(attempt.duration_ms() for attempt in earlier if attempt)
            if last and (duration_ms := last.duration_ms()):
                batch.add(duration_ms, trace.place(last.host_name), last.start_time)
            else:
                trace.leave_out("no usable times" if last else "no attempt", builder.id, task.id or f"{kind} {number}")
    job = builder.build()
    job.recorded_mib_ms = job.work().get(MEMORY, 0) + retried_mib_ms
    trace.add_job(job, note=note)


def _size(kind: str, properties: Mapping[str, Any], default: Resources) -> Resources:
    if not properties:
        return default
    prefix = "yarn.app.mapreduce.am.resource." if kind == "am" else f"mapreduce.{kind}.resource."
    if kind == "am":
        names = {f"{prefix}mb": MEMORY, f"{prefix}cpu-vcores": CPU}
    else:  # the older key first, as the later wins
        names = {f"mapred.job.{kind}.memory.mb": MEMORY, f"mapreduce.{kind}.memory.mb": MEMORY}
        names[f"mapreduce.{kind}.cpu.vcores"] = CPU
    names |= {key: key.removeprefix(prefix) for key in properties if key.startswith(prefix) and key not in names}
    given = ((key, name, str(properties.get(key) or "-1").strip()) for key, name in names.items())
    return with_amounts(default, (amount for amount in given if amount[2] != "-1"))


class _RumenJob(Struct, rename="camel"):
    id: str | None = field(default=None, name="jobID")
    user: str | None = None
    queue: str | None = None
    job_name: str | None = None
    jobtype: str | None = None
    submit_time: int | None = None
    launch_time: int | None = None
    finish_time: int | None = None
    map_tasks: list[_MapReduceTask] | None = None
    reduce_tasks: list[_MapReduceTask] | None = None
    job_properties: Raw = Raw(b"null")


def read_rumen(source: Source, trace: Trace) -> None:
    for job in source.values(_RumenJob):
        if job.id is None and job.map_tasks is None:
            raise InputError("this is not a Rumen job: it has neither jobID nor mapTasks")
        maps, reduces = job.map_tasks or [], job.reduce_tasks or []
        builder = JobBuilder(
            job.id or f"job_{len(trace.entries)}",
            _submit_ms(job, trace),
            user=job.user or "default",
            queue=job.queue or "",
            name=job.job_name or "",
            type=job.jobtype or "mapreduce",
        )
        builder.start_ms, builder.finish_ms = (
            ms if ms and ms >= builder.submit_ms else None for ms in (job.launch_time, job.finish_time)
        )
        properties, note = None, _RUMEN_SIZES
        if trace.settings.sizes_from_properties:
            properties, note = msgspec.json.decode(job.job_properties, type=dict[str, Any] | None), ""
        _add_job(builder, maps, reduces, properties or {}, trace, note)


def _submit_ms(job: _RumenJob, trace: Trace) -> int:
    if job.submit_time and job.submit_time > 0:
        return job.submit_time
    tasks = (job.map_tasks or []) + (job.reduce_tasks or [])
    starts_ms = [job.launch_time, *(each.start_time for task in tasks for each in task.attempts or () if each)]
    first_ms = min((ms for ms in starts_ms if ms and ms > 0), default=0)
    if job.submit_time == 0 and first_ms < FIRST_DATE_MS:
        return 0
    trace.note("Jobs with no time of submission, taken as submitted when they started: {}.")
    return first_ms


class _HistoryEvent(Struct, rename="camel"):
    """The fields that matter, of every kind of event."""

    jobid: str = ""
    job_name: str = ""
    user_name: str = ""
    job_queue_name: str = ""
    uberized: bool = False
    taskid: str = ""
    task_type: str = ""
    attempt_id: str = ""
    submit_time: int = 0
    launch_time: int = 0
    start_time: int = 0
    finish_time: int = 0
    tracker_name: str = ""
    hostname: str = ""
    rackname: str = ""


class _HistoryRecord(Struct):
    type: str
    event: dict[str, _HistoryEvent]


def read_jhist(source: Source, trace: Trace) -> None:
    """One job, in JSON or binary Avro. Its containers' sizes come from the _conf.xml beside it."""
    job, started_ms, finish_ms = _HistoryEvent(), [], None
    tasks: dict[str, dict[str, dict[str, _TaskAttempt]]] = {"MAP": {}, "REDUCE": {}}
    for kind, event in _events(source):
        if kind == "JOB_SUBMITTED":
            job = event
        elif kind == "JOB_QUEUE_CHANGED":
            job.job_queue_name = event.job_queue_name
        elif kind == "JOB_INITED":
            job.uberized, job.launch_time = event.uberized, job.launch_time or event.launch_time
        elif kind == "AM_STARTED":
            started_ms.append(event.start_time)
        elif kind in _ENDS:
            finish_ms = event.finish_time
        elif event.task_type in tasks and event.taskid:
            attempts = tasks[event.task_type].setdefault(event.taskid, {})
            if "ATTEMPT" in kind:
                _update_attempt(attempts.setdefault(event.attempt_id, _TaskAttempt()), event)
    if not job.jobid or finish_ms is None:
        raise InputError(f"{CUT_OFF}, or its job had not ended")
    source.place = ""
    spec = {"user": job.user_name or "default", "queue": job.job_queue_name, "name": job.job_name}
    builder = JobBuilder(job.jobid, job.submit_time, type="mapreduce", delays_from_master=True, **spec)
    builder.start_ms, builder.finish_ms = max(job.submit_time, min(started_ms)) if started_ms else None, finish_ms
    maps, reduces = (
        [_MapReduceTask(id, list(attempts.values())) for id, attempts in each.items()] for each in tasks.values()
    )
    properties = _properties(source.path, job.jobid, trace)
    if job.uberized:  # its tasks ran inside its master
        builder.hold_master(finish_ms - builder.began_ms())
        maps = reduces = []
    startup_ms = max(0, job.launch_time - builder.start_ms) if builder.start_ms else 0
    _add_job(builder, maps, reduces, properties, trace, "" if properties else _NO_CONF, startup_ms)


def _update_attempt(attempt: _TaskAttempt, event: _HistoryEvent) -> None:
    attempt.start_time = attempt.start_time or event.start_time
    attempt.finish_time = attempt.finish_time or event.finish_time
    if host := (event.hostname or event.tracker_name).partition(":")[0]:
        attempt.host_name = f"{event.rackname}/{host}" if event.rackname.startswith("/") else host


def _events(source: Source) -> Iterator[tuple[str, _HistoryEvent]]:
    encoding, schema = (source.stream.readline(MAX_LINE_BYTES) for _ in range(2))
    if b"Avro-Json" in encoding:
        for record in source.values(_HistoryRecord, line=3):
            yield from ((record.type, event) for event in record.event.values())
        return
    if b"Avro-Binary" not in encoding:
        raise InputError("this is not a history file: its first line is neither Avro-Json nor Avro-Binary")
    fastavro = history_extra("fastavro", "a binary history file")
    number, source.place = 0, "line 2"
    written: dict[str, Any] = msgspec.json.decode(schema)
    try:
        parsed = fastavro.parse_schema(written)
        while source.stream.peek(1):
            number += 1
            source.place = f"event {number}"
            entry = fastavro.schemaless_reader(source.stream, parsed)
            yield entry["type"], convert(entry["event"], _HistoryEvent)
    except InputError:
        raise
    except Exception as error:  # the library has no one class for damaged input
        raise InputError(CUT_OFF if not source.stream.peek(1) else f"this is damaged: {error!r:.100}") from None


def _properties(history: Path, id: str, trace: Trace) -> dict[str, str]:
    names = (f"{id}_conf.xml{suffix}" for suffix in ("", ".gz", ".zst") if re.fullmatch(r"\w+", id))
    for path in filter(Path.is_file, map(history.with_name, names)):
        with opened(path, trace.settings.max_expansion) as source:
            return {
                each.findtext("name", "").strip(): each.findtext("value", "") for each in source.elements("property")
            }
    return {}
