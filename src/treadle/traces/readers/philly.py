"""Microsoft's Philly log, and tables like it: Helios's and Acme's. A job is a gang, wanted when it was submitted."""

from math import ceil

from msgspec import Struct

from treadle.model.jobs import Tasks
from treadle.model.resources import CPU, GPU, MILLI, Resources
from treadle.traces.draft import Draft
from treadle.traces.intake import Intake
from treadle.traces.rows import Table, milliseconds, natural
from treadle.traces.source import Source

NODE_GPUS = 8  # where a table does not say how many nodes a job had
_COLUMNS = ("job_id", "submit_time", "start_time", "duration", "gpus", "cpu_num", "node_num", "user", "vc", "type")
_ALIASES = dict.fromkeys(("num_gpu", "num_gpus", "gpu_num"), "gpus") | {"jobid": "job_id"}
_SIZES = "The trace gives GPUs alone, so a task's memory, and any CPUs that it lacks, are replay.container_size."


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
            gpus = sum(len(server.gpus) for server in last.detail)
            _run(draft, max(start_ms, draft.submit_ms), end_ms - start_ms, len(last.detail), gpus, 0, intake)
        else:
            intake.leave_out("no usable times" if job.attempts else "no attempt", draft.id, "0")
        intake.add_job(draft.job())


def read_table(source: Source, intake: Intake) -> None:
    intake.note(_SIZES)
    for row in Table(source.lines(), _COLUMNS, _ALIASES):
        id = row.text("job_id") or str(len(intake.entries))
        spec = {"user": row.text("user", "default"), "queue": row.text("vc"), "type": row.text("type")}
        draft = Draft(id, row.need("submit_time", intake.calendar.moment_ms), **spec)
        gpus = row.need("gpus", natural)
        if duration_ms := row.need("duration", milliseconds):
            nodes = row.get("node_num", natural, 0) or max(1, ceil(gpus / NODE_GPUS))
            start_ms = row.get("start_time", intake.calendar.moment_ms, None)
            _run(draft, start_ms, duration_ms, nodes, gpus, row.get("cpu_num", natural, 0), intake)
        else:
            intake.leave_out("no usable times", id, "0")
        intake.add_job(draft.job())


def _run(
    draft: Draft, start_ms: int | None, duration_ms: int, nodes: int, gpus: int, cpus: int, intake: Intake
) -> None:
    amounts = intake.settings.container_size.amounts() | {GPU: ceil(gpus / nodes) * MILLI}
    if cpus:
        amounts[CPU] = ceil(cpus / nodes) * MILLI
    draft.spec["gang"] = nodes > 1
    draft.run(Tasks(0, Resources.of(amounts)), start_ms, duration_ms, nodes)
