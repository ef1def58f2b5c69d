"""`sacct --json`, and slurmrestd's replies of the same form. Each job becomes the row that `sacct` would print."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct, convert, field

from treadle.model.errors import InputError
from treadle.traces.readers.slurm.accounting import COLUMNS, HOW, add_rows
from treadle.traces.rows import Row
from treadle.traces.source import Source
from treadle.traces.trace import MAX_TIME_MS, Trace

_NO_VALUE = 0xFFFFFFFE  # and above, in a field of 32 bits
_PER_CPU_FLAG = 1 << 63
_READ = (
    "Of sacct's JSON, only a job's id, name, user, account, partition, nodes, times, CPUs, memory and GPUs are read."
)


class _NumberObject(Struct):
    """A number, as Slurm has written more and more of them since 23.02."""

    set: bool = True
    infinite: bool = False
    number: int = 0


Number = int | _NumberObject | None


class _Times(Struct):
    submission: Number = None
    eligible: Number = None
    start: Number = None
    end: Number = None
    elapsed: Number = None
    suspended: Number = None
    limit: Number = None  # in minutes


class _TresCount(Struct):
    type: str = ""
    name: str | None = None
    count: int = 0


class _TresLists(Struct):
    allocated: list[_TresCount] | None = None
    requested: list[_TresCount] | None = None


class _Required(Struct):
    cpus: Number = field(default=None, name="CPUs")
    memory: Number = None
    memory_per_cpu: Number = None
    memory_per_node: Number = None


class _Array(Struct):
    job_id: Number = None
    task_id: Number = None


class _Association(Struct):
    user: str | None = None


class _SacctJob(Struct):
    job_id: int
    time: _Times | None = None
    name: str | None = None
    user: str | None = None
    account: str | None = None
    cluster: str | None = None
    partition: str | None = None
    nodes: str | None = None
    constraints: str | None = None
    allocation_nodes: Number = None
    association: _Association = field(default_factory=_Association)
    array: _Array = field(default_factory=_Array)
    required: _Required = field(default_factory=_Required)
    tres: _TresLists = field(default_factory=_TresLists)


def read(source: Source, trace: Trace) -> None:
    trace.note(_READ)
    add_rows(_rows(source), set(COLUMNS), trace)


def _rows(source: Source) -> Iterator[Row]:
    for keys in source.items("jobs"):
        job = convert(keys, _SacctJob, strict=False)
        if not (times := job.time):
            raise InputError(f"this looks like squeue's list, which has no history; {HOW}")
        array, task = _number(job.array.job_id), _number(job.array.task_id)
        cells = {
            "jobid": f"{array}_{task}" if array and task is not None else job.job_id,
            "jobname": job.name,
            "user": job.user or job.association.user,
            "account": job.account,
            "cluster": job.cluster,
            "partition": job.partition,
            "nodelist": job.nodes != "None assigned" and job.nodes,
            "constraints": job.constraints,
            "submit": _date(times.submission),
            "eligible": _date(times.eligible),
            "start": _date(times.start),
            "end": _date(times.end),
            "elapsedraw": _number(times.elapsed),
            "suspended": _number(times.suspended),
            "timelimitraw": _number(times.limit),
            "nnodes": _number(job.allocation_nodes),
            "reqcpus": _number(job.required.cpus),
            "reqmem": _memory(job.required),
            "alloctres": _tres(job.tres.allocated),
            "reqtres": _tres(job.tres.requested),
        }
        yield Row({name: str(cell) for name, cell in cells.items() if cell}, {})


def _number(given: Number) -> int | None:
    if isinstance(given, _NumberObject):
        given = given.number if given.set and not given.infinite else None
    return given if given is not None and 0 <= given < _NO_VALUE else None


def _date(given: Number) -> str | None:
    seconds = _number(given)
    return datetime.fromtimestamp(seconds, UTC).isoformat() if seconds and seconds * 1000 < MAX_TIME_MS else None


def _tres(amounts: list[_TresCount] | None) -> str:
    known = (each for each in amounts or () if 0 < each.count < 1 << 62)
    return ",".join(f"{each.type}{f'/{each.name}' if each.name else ''}={each.count}" for each in known)


def _memory(required: _Required) -> str | None:
    per_cpu_mib, per_node_mib = _number(required.memory_per_cpu), _number(required.memory_per_node)
    if isinstance(required.memory, int) and required.memory & _PER_CPU_FLAG:
        per_cpu_mib = _number(required.memory % _PER_CPU_FLAG)
    per_node_mib = per_node_mib or _number(required.memory)
    return f"{per_cpu_mib}Mc" if per_cpu_mib else f"{per_node_mib}Mn" if per_node_mib else None
