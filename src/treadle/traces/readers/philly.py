"""Microsoft's Philly log, and tables like it: Helios's and Acme's. A job is a gang, wanted when it was submitted."""

from math import ceil

from msgspec import Struct

from treadle.model.job import Tasks
from treadle.model.resources import CPU, GPU, MEMORY, MILLI
from treadle.model.units import parse_memory_mib
from treadle.traces import shares
from treadle.traces.draft import Draft
from treadle.traces.intake import Intake
from treadle.traces.rows import Row, Table, milliseconds, natural
from treadle.traces.source import Source

NODE_GPUS = 8  # where a table does not say how many nodes a job had
COLUMNS = (
    *("job_id", "submit_time", "start_time", "end_time", "duration", "user", "vc", "type"),
    *("gpus", "cpu_num", "node_num", "mem_per_pod"),
)
_ALIASES = dict.fromkeys(("num_gpu", "num_gpus", "gpu_num"), "gpus") | {"jobid": "job_id"}
_SIZES = "Where the trace gives no memory or no CPUs, a task has those of replay.container_size."


class _Server(Struct):
    gpus: list[str] = []


class _Attempt(Struct):
    start_time: str | None = None
    end_time: str | None = None
    detail: list[_Server] = []


class _Job(Struct):
    jobid: str
    submitted_time: str
    user: str = "default"
    vc: str = ""
    attempts: list[_Attempt] = []


def read_log(source: Source, intake: Intake) -> None:
    """The last attempt counts. Those before it are in the recorded turnaround, but are not replayed."""
    intake.note(_SIZES)
    for job in source.values(_Job):
        draft = Draft(job.jobid, intake.calendar.moment_ms(job.submitted_time), user=job.user, queue=job.vc)
        last = job.attempts[-1] if job.attempts else _Attempt()
        start_ms, end_ms = (
            intake.calendar.moment_ms(text) if text and text != "None" else 0
            for text in (last.start_time, last.end_time)
        )
        if 0 < start_ms < end_ms and last.detail:
            nodes, gpus = len(last.detail), sum(len(server.gpus) for server in last.detail)
            total = {name: amount * nodes for name, amount in intake.settings.container_size.amounts().items()}
            _run(
                draft,
                max(start_ms, draft.submit_ms),
                end_ms - start_ms,
                shares.even(total | {GPU: gpus * MILLI}, nodes),
            )
        else:
            intake.leave_out("no usable times" if job.attempts else "no attempt", draft.id, "0")
        intake.add_job(draft.job())


def read_table(source: Source, intake: Intake) -> None:
    """Start and end go before the duration, which in Acme's Kalos trace includes the wait."""
    table = Table(source.lines(), COLUMNS, _ALIASES)
    intake.pass_over_columns(source.path, table.unknown)
    for row in table:
        id = row.text("job_id") or str(len(intake.entries))
        spec = {"user": row.text("user", "default"), "queue": row.text("vc"), "type": row.text("type")}
        row.need("submit_time", intake.calendar.moment_ms)
        moments_ms = (row.get(f"{name}_time", intake.calendar.moment_ms, None) for name in ("submit", "start", "end"))
        submit_ms, start_ms, end_ms = intake.calendar.in_order(moments_ms)
        draft = Draft(id, submit_ms or 0, **spec)
        if start_ms is None and "start_time" in table.names:
            intake.leave_out("never started", id, "0")
        elif (duration_ms := end_ms - start_ms if start_ms and end_ms else row.need("duration", milliseconds)) > 0:
            _run(draft, start_ms, duration_ms, _split(row, intake))
        else:
            intake.leave_out("no usable times", id, "0")
        intake.add_job(draft.job())


def _split(row: Row, intake: Intake) -> shares.Split:
    gpus, usual = row.need("gpus", natural), intake.settings.container_size
    nodes = row.get("node_num", natural, 0) or max(1, ceil(gpus / NODE_GPUS))
    memory_mib, cpus = row.get("mem_per_pod", parse_memory_mib, 0), row.get("cpu_num", natural, 0)
    if not (memory_mib and cpus):
        intake.note(_SIZES)
    total = {MEMORY: (memory_mib or usual.memory_mib) * nodes, CPU: cpus * MILLI or usual.cpu_milli * nodes}
    return shares.even(total | {GPU: gpus * MILLI}, nodes)


def _run(draft: Draft, start_ms: int | None, duration_ms: int, split: shares.Split) -> None:
    draft.spec["gang"] = split.tasks > 1
    draft.run(Tasks(0, split.size), start_ms, duration_ms, split.tasks)
