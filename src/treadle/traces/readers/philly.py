"""Microsoft's Philly log, and tables like it: Helios's and Acme's. A job is a gang, wanted when it was submitted."""

from math import ceil

from msgspec import Struct

from treadle.model.job import Tasks
from treadle.model.resources import CPU, GPU, MEMORY, MILLI
from treadle.model.units import parse_memory_mib
from treadle.traces.builder import GangShape, JobBuilder, split_evenly
from treadle.traces.rows import CsvTable, Row, milliseconds, natural
from treadle.traces.source import Source
from treadle.traces.trace import Trace

NODE_GPUS = 8  # where a table does not say how many nodes a job had
COLUMNS = (
    *("job_id", "submit_time", "start_time", "end_time", "duration", "user", "vc", "type"),
    *("gpus", "cpu_num", "node_num", "mem_per_pod"),
)
_ALIASES = dict.fromkeys(("num_gpu", "num_gpus", "gpu_num"), "gpus") | {"jobid": "job_id"}
_SIZES = "Where the trace gives no memory or no CPUs, a task has those of replay.container_size."


class _Server(Struct):
    gpus: list[str] = []


class _PhillyAttempt(Struct):
    start_time: str | None = None
    end_time: str | None = None
    detail: list[_Server] = []


class _PhillyJob(Struct):
    jobid: str
    submitted_time: str
    user: str = "default"
    vc: str = ""
    attempts: list[_PhillyAttempt] = []


def read_log(source: Source, trace: Trace) -> None:
    """The last attempt counts. Those before it are in the recorded turnaround, but are not replayed."""
    trace.note(_SIZES)
    for job in source.values(_PhillyJob):
        builder = JobBuilder(job.jobid, trace.times.parse_ms(job.submitted_time), user=job.user, queue=job.vc)
        last = job.attempts[-1] if job.attempts else _PhillyAttempt()
        start_ms, end_ms = (
            trace.times.parse_ms(text) if text and text != "None" else 0 for text in (last.start_time, last.end_time)
        )
        if 0 < start_ms < end_ms and last.detail:
            nodes, gpus = len(last.detail), sum(len(server.gpus) for server in last.detail)
            total = {name: amount * nodes for name, amount in trace.settings.container_size.amounts().items()}
            split = split_evenly(total | {GPU: gpus * MILLI}, nodes)
            _run(builder, max(start_ms, builder.submit_ms), end_ms - start_ms, split)
        else:
            trace.leave_out("no usable times" if job.attempts else "no attempt", builder.id, "0")
        trace.add_job(builder.build())


def read_table(source: Source, trace: Trace) -> None:
    """Start and end go before the duration, which in Acme's Kalos trace includes the wait."""
    table = CsvTable(source.lines(), COLUMNS, _ALIASES)
    trace.pass_over_columns(source.path, table.unknown)
    for row in table:
        id = row.text("job_id") or str(len(trace.entries))
        spec = {"user": row.text("user", "default"), "queue": row.text("vc"), "type": row.text("type")}
        row.need("submit_time", trace.times.parse_ms)
        times_ms = (row.get(f"{name}_time", trace.times.parse_ms, None) for name in ("submit", "start", "end"))
        submit_ms, start_ms, end_ms = trace.times.in_order(times_ms)
        builder = JobBuilder(id, submit_ms or 0, **spec)
        if start_ms is None and "start_time" in table.names:
            trace.leave_out("never started", id, "0")
        elif (duration_ms := end_ms - start_ms if start_ms and end_ms else row.need("duration", milliseconds)) > 0:
            _run(builder, start_ms, duration_ms, _split(row, trace))
        else:
            trace.leave_out("no usable times", id, "0")
        trace.add_job(builder.build())


def _split(row: Row, trace: Trace) -> GangShape:
    gpus, usual = row.need("gpus", natural), trace.settings.container_size
    nodes = row.get("node_num", natural, 0) or max(1, ceil(gpus / NODE_GPUS))
    memory_mib, cpus = row.get("mem_per_pod", parse_memory_mib, 0), row.get("cpu_num", natural, 0)
    if not (memory_mib and cpus):
        trace.note(_SIZES)
    total = {MEMORY: (memory_mib or usual.memory_mib) * nodes, CPU: cpus * MILLI or usual.cpu_milli * nodes}
    return split_evenly(total | {GPU: gpus * MILLI}, nodes)


def _run(builder: JobBuilder, start_ms: int | None, duration_ms: int, split: GangShape) -> None:
    builder.spec["gang"] = split.tasks > 1
    builder.run(Tasks(0, split.size), start_ms, duration_ms, split.tasks)
