"""Rumen traces, a job at a time."""

from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from treadle.model.errors import InputError
from treadle.traces.builder import JobBuilder
from treadle.traces.readers.mapreduce import MapReduceTask, add_job
from treadle.traces.source import Source
from treadle.traces.times import FIRST_DATE_MS
from treadle.traces.trace import Trace

_SIZES = "Rumen's tasks all have replay.container_size. For each job's own, set replay.sizes_from_properties."


class _RumenJob(Struct, rename="camel"):
    id: str | None = field(default=None, name="jobID")
    user: str | None = None
    queue: str | None = None
    job_name: str | None = None
    jobtype: str | None = None
    submit_time: int | None = None
    launch_time: int | None = None
    finish_time: int | None = None
    map_tasks: list[MapReduceTask] | None = None
    reduce_tasks: list[MapReduceTask] | None = None
    job_properties: Raw = Raw(b"null")


def read(source: Source, trace: Trace) -> None:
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
        properties, note = None, _SIZES
        if trace.settings.sizes_from_properties:
            properties, note = msgspec.json.decode(job.job_properties, type=dict[str, Any] | None), ""
        add_job(builder, maps, reduces, properties or {}, trace, note)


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
