"""A MapReduce job's history, as JSON or binary Avro. The sizes of its containers come from the _conf.xml beside it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, convert

from treadle.model.errors import InputError
from treadle.traces.builder import JobBuilder
from treadle.traces.compression import history_extra
from treadle.traces.readers.mapreduce import MapReduceAttempt, MapReduceTask, add_job
from treadle.traces.source import CUT_OFF, MAX_LINE_BYTES, Source, opened
from treadle.traces.trace import Trace

_ENDS = ("JOB_FINISHED", "JOB_FAILED", "JOB_KILLED", "JOB_ERROR")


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


def read(source: Source, trace: Trace) -> None:
    job, started_ms, finish_ms = _HistoryEvent(), [], None
    tasks: dict[str, dict[str, dict[str, MapReduceAttempt]]] = {"MAP": {}, "REDUCE": {}}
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
                _update_attempt(attempts.setdefault(event.attempt_id, MapReduceAttempt()), event)
    if not job.jobid or finish_ms is None:
        raise InputError(f"{CUT_OFF}, or its job had not ended")
    source.place = ""
    spec = {"user": job.user_name or "default", "queue": job.job_queue_name, "name": job.job_name}
    builder = JobBuilder(job.jobid, job.submit_time, type="mapreduce", delays_from_master=True, **spec)
    builder.start_ms, builder.finish_ms = max(job.submit_time, min(started_ms)) if started_ms else None, finish_ms
    maps, reduces = (
        [MapReduceTask(id, list(attempts.values())) for id, attempts in each.items()] for each in tasks.values()
    )
    properties = _properties(source.path, job.jobid, trace)
    note = (
        "" if properties else "History files with no _conf.xml beside them, whose sizes are replay.container_size: {}."
    )
    if job.uberized:  # its tasks ran inside its master
        builder.hold_master(finish_ms - builder.began_ms())
        maps = reduces = []
    startup_ms = max(0, job.launch_time - builder.start_ms) if builder.start_ms else 0
    add_job(builder, maps, reduces, properties, trace, note, startup_ms)


def _update_attempt(attempt: MapReduceAttempt, event: _HistoryEvent) -> None:
    attempt.start_time = attempt.start_time or event.start_time
    attempt.finish_time = attempt.finish_time or event.finish_time
    if host := (event.hostname or event.tracker_name).partition(":")[0]:
        attempt.host_name = f"{event.rackname}/{host}" if event.rackname.startswith("/") else host


def _events(source: Source) -> Iterator[tuple[str, _HistoryEvent]]:
    encoding, schema = (source.stream.readline(MAX_LINE_BYTES) for _ in range(2))
    if b"Avro-Json" in encoding:
        yield from (
            (entry.type, event) for entry in source.values(_HistoryRecord, line=3) for event in entry.event.values()
        )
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
