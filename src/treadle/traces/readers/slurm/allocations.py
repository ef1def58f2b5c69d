"""From rows of Slurm's accounting to what each job held, and when."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from treadle.model.errors import InputError
from treadle.model.units import parse_memory_mib
from treadle.traces.intake import Intake
from treadle.traces.moments import FIRST_DATE_MS
from treadle.traces.readers.slurm import syntax
from treadle.traces.readers.slurm.jobs import SlurmAccounting, SlurmAllocation
from treadle.traces.rows import Row

# JobName is the only free text, and comes last, so that a bar in it shifts nothing.
FIELDS = (
    "JobID,User,Partition,Submit,Eligible,Start,End,Elapsed,Suspended,Timelimit,"
    "NNodes,NCPUS,ReqMem,ReqTRES,AllocTRES,NodeList,JobName"
)
HOW = f"save it with: TZ=UTC sacct -a -X -P -D --noconvert -S DATE -o {FIELDS}"
COLUMNS = (
    *FIELDS.lower().split(","),
    *("jobidraw", "uid", "cluster", "elapsedraw", "timelimitraw", "allocnodes", "reqnodes", "alloccpus", "reqcpus"),
    *("allocgres", "reqgres", "constraints"),
)
_PER_CPU_FLAG = 1 << 31  # some versions print it as part of a memory per CPU
_MEASURES = (
    "billing",
    "energy",
    "vmem",
    "pages",
    "fs/",
    "ic/",
    "gres/gpumem",
    "gres/gpuutil",
)  # no job asks for these


class _Tres(NamedTuple):
    nodes: int
    cpus: int
    memory_mib: int
    gpus: int
    gpu_types: tuple[str, ...]
    others: tuple[str, ...]


def add_rows(rows: Iterable[Row], columns: Collection[str], intake: Intake) -> None:
    """A job that still runs lasts until the last time in its file."""
    if "submit" not in columns and "eligible" not in columns:
        intake.note("The file has no Submit column, so each job arrives when it started, and its wait is unknown.")
    found: list[SlurmAllocation] = []
    last_ms = steps = 0
    for row in rows:
        id = row.text("jobid") or (row.need("jobidraw", str) if "jobidraw" in columns else "")
        if "." in id:  # a step, which runs inside its job's allocation
            steps += 1
            continue
        if not id and "jobid" in columns:
            row.need("jobid", str)
        job = SlurmAllocation(id or str(len(found) + 1), row.text("cluster"), name=row.text("jobname"))
        job.user = intern(row.text("user") or row.text("uid", "default"))
        job.partition = intern(row.text("partition").split(",")[0])
        _read_times(job, row, columns, intake)
        _read_size(job, row, intake)
        last_ms = max(last_ms, job.submit_ms, job.start_ms or 0, job.end_ms or 0)
        found.append(job)
        intake.check_room(len(found))
    if steps and not found:
        raise InputError(f"each JobID has a point, and so names a step and not a job; {HOW}")
    for job in found:
        if job.running and job.start_ms and job.end_ms is None:
            job.duration_ms = min(last_ms - job.start_ms, job.limit_ms or last_ms)
            job.end_ms = job.start_ms + job.duration_ms
    intake.gatherer(SlurmAccounting).add(found)


def _read_times(job: SlurmAllocation, row: Row, columns: Collection[str], intake: Intake) -> None:
    moments_ms = (row.get(name, intake.calendar.moment_ms, None) for name in ("submit", "eligible", "start", "end"))
    submit_ms, eligible_ms, start_ms, end_ms = intake.calendar.in_order(moments_ms)
    elapsed_ms = row.get("elapsed", syntax.span_ms, None) or row.get("elapsedraw", syntax.span_ms, None)
    suspended_ms = row.get("suspended", syntax.span_ms, 0)
    if "start" not in columns and end_ms and elapsed_ms:
        start_ms = end_ms - elapsed_ms - suspended_ms
    job.submit_ms = submit_ms or eligible_ms or start_ms or end_ms or 0
    if 0 < job.submit_ms < FIRST_DATE_MS:
        raise InputError("this is not a date; if a spreadsheet saved it, format the column as dates", place="submit")
    if not job.submit_ms and "submit" in columns:
        row.need("submit", str)
    # A job that never ran may be eligible only at a time to come, which says nothing of when the file was made.
    job.wanted_ms = min(max(job.submit_ms, eligible_ms or 0), start_ms or end_ms or job.submit_ms)
    if not start_ms and elapsed_ms:
        job.wanted_ms = max(job.submit_ms, eligible_ms or 0)
    job.limit_ms = row.get("timelimit", syntax.span_ms, 0) or row.get("timelimitraw", syntax.minutes_ms, 0)
    job.running = bool(start_ms) and "end" in columns and not end_ms
    job.start_ms, job.end_ms = start_ms, end_ms
    if elapsed_ms is not None:
        job.duration_ms = elapsed_ms
        if start_ms and (not end_ms or end_ms < start_ms + elapsed_ms):
            job.end_ms = start_ms + elapsed_ms + suspended_ms
    elif start_ms and end_ms:
        job.duration_ms = end_ms - start_ms - suspended_ms
        if end_ms < start_ms:
            intake.warn("jobs that end before they start: {}; if the clocks went back, give --time-zone")
    elif "elapsed" in row or "elapsedraw" in row:
        job.running = False


def _read_size(job: SlurmAllocation, row: Row, intake: Intake) -> None:
    """What it was given, or else what it asked for."""
    given, asked = (row.get(name, _tres, _NO_TRES) for name in ("alloctres", "reqtres"))
    job.hosts = intern(row.text("nodelist"))
    counts = (row.get(name, syntax.count, 0) for name in ("nnodes", "allocnodes"))
    listed = row.get("nodelist", _host_count, 0)
    job.nodes = next(filter(None, counts), 0) or given.nodes or listed or row.get("reqnodes", syntax.count, asked.nodes)
    job.nodes = max(1, job.nodes)
    if listed != job.nodes:
        job.hosts = ""
    counts = (row.get(name, syntax.count, 0) for name in ("ncpus", "alloccpus"))
    job.cpus = next(filter(None, counts), 0) or given.cpus or row.get("reqcpus", syntax.count, 0) or asked.cpus
    job.memory_mib = given.memory_mib or _asked_mib(row, job) or asked.memory_mib
    job.gpus, job.gpu_types = given.gpus or asked.gpus, given.gpu_types or asked.gpu_types
    older = row.get("allocgres", _tres_of_gres, _NO_TRES), row.get("reqgres", _tres_of_gres, _NO_TRES)
    job.gpus = job.gpus or older[0].gpus or older[1].gpus * job.nodes
    job.gpu_types = job.gpu_types or older[1].gpu_types or older[0].gpu_types
    job.any_gpu = bool(asked.gpus and not asked.gpu_types and "constraints" not in row)
    if job.duration_ms or job.running:
        if "constraints" in row:
            intake.warn("jobs whose Constraints are left out, but for the type of GPU that they got: {}")
        for name in given.others or asked.others or older[1].others:
            intake.warn(f"jobs whose {name} is left out: {{}}")


@lru_cache(maxsize=4096)
def _host_count(text: str) -> int:
    return len(syntax.hosts(text))


def _tres(text: str) -> _Tres:
    """'cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=8G,node=1'."""
    pairs = (item.partition("=") for item in text.split(","))
    row = Row({name: value for name, _, value in pairs if value}, {})
    typed = {name: row.need(name, syntax.count) for name in row.cells if name.startswith("gres/gpu:")}
    known = ("node", "cpu", "mem", "gres/gpu", *typed)
    return _Tres(
        row.get("node", syntax.count, 0),
        row.get("cpu", syntax.count, 0),
        row.get("mem", parse_memory_mib, 0),
        row.get("gres/gpu", syntax.count, sum(typed.values())),
        tuple(name.partition(":")[2] for name, number in typed.items() if number),
        tuple(name for name in row.cells if name not in known and not name.startswith(_MEASURES)),
    )


def _tres_of_gres(text: str) -> _Tres:
    """Before Slurm 20.11. ReqGRES is for each node, and AllocGRES for the job."""
    named = ((f"gres/{name}{kind and ':'}{kind}", number) for name, kind, number in syntax.gres(text))
    return _tres(",".join(f"{name}={number}" for name, number in named))


_NO_TRES = _tres("")


def _asked_mib(row: Row, job: SlurmAllocation) -> int:
    """Of the whole job. A last letter n means for each node, and c for each CPU."""
    text = row.text("reqmem", "0")
    mib = Row({"reqmem": text.rstrip("nc")}, {}).need("reqmem", parse_memory_mib)
    if mib >= _PER_CPU_FLAG:
        return (mib - _PER_CPU_FLAG) * job.cpus
    return mib * {"n": job.nodes, "c": job.cpus}.get(text[-1], 1)
