"""`sacct`: the record of jobs and their steps, from the manager's history."""

import sys
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from treadle.model.errors import InputError
from treadle.model.facts import JobState
from treadle.model.hostlist import compress
from treadle.model.resources import Resources
from treadle.protocol.accounting import DescribeJobs, RunRecord
from treadle.protocol.batch import CLUSTER_NAME
from treadle.slurm import queries
from treadle.slurm.columns import UNITS, Field, Fields, memory, moment, print_report, span, tres, whole
from treadle.slurm.job_fields import cpus, details, exit_status, option, owner, shown_id
from treadle.slurm.values import moment_ms

OPTIONS = (
    *("j,jobs=", "u,user,uid,users=", "a,allusers", "name=", "s,state=", "r,partition=", "N,nodelist="),
    *("A,account,accounts=", "q,qos=", "W,wckey,wckeys=", "S,starttime=", "E,endtime=", "X,allocations"),
    *("D,duplicates", "M,clusters=", "L,allclusters", "local", "o,format,fields=", "b,brief", "l,long", "n,noheader"),
    *("p,parsable", "P,parsable2", "delimiter=", "units=", "noconvert", "array", "e,helpformat"),
    "B,batch-script",
)
USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
LONG = (
    "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,"
    "AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,"
    "State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,"
    "MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,"
    "AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,"
    "TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,"
    "TRESUsageOutTot"
)
FORMATS = {"brief": "JobID,State,ExitCode", "long": LONG}  # by the option that chooses it
ENDS: dict[str, JobState] = {"COMPLETED": "finished", "CANCELLED": "killed"}


def main(words: list[str]) -> int:
    options, others = queries.read_options("sacct", OPTIONS, words, adding=("jobs", "format", "user", "state", "name"))
    if others:
        raise InputError(f"Unrecognized option: {others[0]}")
    unit = options.get("units", "M" if "noconvert" in options else "").upper()
    if unit not in ("", *UNITS):
        raise InputError(f"--units takes one of {UNITS}, and not {unit!r}")
    fields = _fields(unit)
    if "helpformat" in options:
        print("\n".join(sorted(field.title for field in fields.all)))
        return 0
    if "batch-script" in options:
        return _print_scripts(options)
    chosen = [text for name, text in FORMATS.items() if name in options] + [options.get("format", "")]
    from_variable = queries.from_variables("sacct", FORMAT="format").get("format")
    columns = fields.by_titles(",".join(filter(None, chosen)) or from_variable or USUAL)
    print_report(columns, _rows(options, any(column.field.title == "Reason" for column in columns)), options)
    return 0


def _print_scripts(options: dict[str, str]) -> int:
    if "jobs" not in options:
        raise InputError("--batch-script needs --jobs")
    for job in _rows(options | {"allocations": ""}, reasons=False):
        script = queries.batch_script(job) or b"NONE\n"
        sys.stdout.buffer.write(f"Batch Script for {shown_id(job)}\n{'-' * 80}\n".encode() + script + b"\n")
    return 0


def _rows(options: dict[str, str], reasons: bool) -> list[RunRecord]:
    ids, states = queries.job_ids(options.get("jobs", "")), queries.states(options.get("state", ""))
    since_ms, until_ms = _period(options, bool(ids), bool(states))
    users = queries.user_names(options.get("user", "")) if "allusers" not in options else ()
    if not (users or ids or "allusers" in options or queries.cluster().admin):
        users = (queries.cluster().user,)
    narrow = states.isdisjoint(queries.LIVE) and "duplicates" not in options
    request = DescribeJobs(
        *(tuple(ids), users, queries.listed(options.get("name", "")), until_ms, since_ms),
        ended_as=tuple({ENDS.get(state, "failed") for state in states}) if narrow else (),
        fold="array" not in options,
        reasons=reasons,
        earlier_runs="duplicates" in options,
        steps="allocations" not in options,
    )
    return [*filter(queries.step_filter(ids), _passing(queries.describe(request), options, states, since_ms, until_ms))]


def _period(options: dict[str, str], by_id: bool, by_state: bool) -> tuple[int, int | None]:
    """With the defaults that sacct's manual gives under 'Default time window'. No end is None."""
    now_ms = queries.now_ms()
    midnight_ms = int(time.mktime((*time.localtime()[:3], 0, 0, 0, 0, 0, -1))) * 1000
    since_ms = 0 if by_id else now_ms if by_state else midnight_ms
    if "starttime" in options:
        since_ms = _moment_ms(options["starttime"])
    if "endtime" not in options:
        return since_ms, since_ms if by_state and "starttime" in options else None
    until_ms = _moment_ms(options["endtime"]) + 999  # the whole of that second
    if until_ms < since_ms:
        raise InputError(f"Start time ({moment(since_ms)}) requested is after end time ({moment(until_ms)})")
    return since_ms, None if options["endtime"].lower() == "now" else until_ms


def _moment_ms(text: str) -> int:
    try:
        return moment_ms(text, past=True)
    except (ValueError, OverflowError):
        raise InputError(f"Invalid time specification: {text!r}; write it like 2026-01-31T09:00 or now-2days") from None


def _passing(
    records: list[RunRecord], options: dict[str, str], states: set[str], since_ms: int, until_ms: int | None
) -> Iterator[RunRecord]:
    """Steps go with their run. Slurm's accounts know no COMPLETING, and so neither do the tools that read them."""
    passes, kept = queries.job_filter(options), False
    for record in sorted(records, key=_order):
        row = replace(record, state="RUNNING") if record.state == "COMPLETING" else record
        if not row.step:
            held = _states_held(row, since_ms, float("inf") if until_ms is None else until_ms)
            kept = passes(row) and bool(held & states if states else held)
        if kept:
            yield row


def _order(job: RunRecord) -> tuple[int, int]:
    return (int(job.element.array), job.element.index) if job.element else (int(job.id), 0)


def _states_held(job: RunRecord, since_ms: int, until_ms: float) -> set[str]:
    """At any time in that period."""
    end_ms = job.finish_ms or float("inf")
    spans = [("PENDING", job.submit_ms, job.start_ms or end_ms), ("RUNNING", job.start_ms, end_ms)]
    spans.append((job.state, job.finish_ms, end_ms))
    return {state for state, first_ms, last_ms in spans if first_ms and first_ms <= until_ms and since_ms <= last_ms}


def _of_job(value: Callable[[RunRecord], object]) -> Callable[[RunRecord], object]:
    return lambda job: "" if job.step else value(job)


def _cpu_time(job: RunRecord) -> str:
    cpu_ms = details(job).usage.cpu_ms or 0
    clock = span(cpu_ms, padded=True)
    return clock if cpu_ms >= 3_600_000 or not cpu_ms else f"{clock[3:]}.{cpu_ms % 1000:03}"


def _fields(unit: str) -> Fields[RunRecord]:
    def amounts(job: RunRecord, size: Resources) -> str:
        billing = [] if job.step else [f"billing={whole(size.cpu_milli)}"]
        return ",".join(sorted(billing + tres(size, job.node_count, unit)))

    def peak(job: RunRecord) -> str:
        peak_mib = details(job).usage.peak_memory_mib
        return memory(peak_mib, unit or "K") if peak_mib is not None and (job.step or not job.batch) else ""

    def most(job: RunRecord) -> str:
        usage = details(job).usage
        peaks = {"gres/gpumem": usage.gpu_memory_mib, "mem": usage.peak_memory_mib} if peak(job) else {}
        return ",".join(f"{name}={memory(mib, unit or 'K')}" for name, mib in peaks.items() if mib is not None)

    def mean(job: RunRecord) -> str:
        percent = details(job).usage.gpu_percent
        return f"gres/gpuutil={percent:.0f}" if percent is not None and (job.step or not job.batch) else ""

    def exit_code(job: RunRecord) -> str:
        stopped = not job.step and job.state in ("CANCELLED", "TIMEOUT", "PREEMPTED", "REQUEUED")
        return "0:0" if stopped else "{}:{}".format(*exit_status(job))

    table: list[tuple[str, int, Callable[[RunRecord], object]]] = [
        ("JobID", -12, shown_id),
        ("JobIDRaw", -12, lambda job: f"{job.id}.{job.step}".rstrip(".")),
        ("JobName", 10, lambda job: job.name),
        ("User", 9, _of_job(lambda job: job.user)),
        ("UID", 6, _of_job(lambda job: owner(job).uid)),
        ("Group", 9, _of_job(lambda job: owner(job).group)),
        ("GID", 6, _of_job(lambda job: owner(job).gid)),
        ("Cluster", 10, lambda job: CLUSTER_NAME),
        ("Partition", 10, _of_job(lambda job: job.partition)),
        ("Priority", 10, _of_job(lambda job: job.priority)),
        ("State", 10, lambda job: job.state),
        ("Reason", 22, _of_job(lambda job: job.reason or "None")),
        ("ExitCode", 8, exit_code),
        ("Submit", 19, lambda job: moment(job.submit_ms)),
        ("Eligible", 19, lambda job: moment(job.eligible_ms)),
        ("Start", 19, lambda job: moment(job.start_ms, "None" if job.finish_ms else "Unknown")),
        ("End", 19, lambda job: moment(job.finish_ms)),
        ("Elapsed", 10, lambda job: span(_elapsed_s(job) * 1000, padded=True)),
        ("ElapsedRaw", 10, _elapsed_s),
        ("Reserved", 10, _of_job(lambda job: span(_waited_ms(job), padded=True))),
        ("Suspended", 10, lambda job: "00:00:00"),
        ("Timelimit", 10, _of_job(lambda job: span(job.time_limit_ms, padded=True))),
        ("TimelimitRaw", 10, _of_job(lambda job: -(-job.time_limit_ms // 60_000) if job.time_limit_ms else span(None))),
        ("NodeList", 15, lambda job: compress(job.nodes) or "None assigned"),
        ("NNodes", 8, lambda job: job.node_count),
        ("AllocNodes", 10, lambda job: len(job.nodes)),
        ("NTasks", 8, lambda job: job.tasks if job.step else ""),
        ("NCPUS", 10, cpus),
        ("AllocCPUS", 10, cpus),
        ("AllocTRES", 10, lambda job: amounts(job, job.granted) if job.nodes else ""),
        ("ReqMem", 10, _of_job(lambda job: memory(job.asked.memory_mib, unit))),
        ("ReqCPUS", 8, lambda job: cpus(job) if job.step else whole(job.asked.cpu_milli)),
        ("ReqNodes", 8, lambda job: job.node_count),
        ("ReqTRES", 10, _of_job(lambda job: amounts(job, job.asked))),
        ("CPUTime", 10, lambda job: span(cpus(job) * _elapsed_s(job) * 1000, padded=True)),
        ("CPUTimeRAW", 10, lambda job: cpus(job) * _elapsed_s(job)),
        ("TotalCPU", 10, _cpu_time),
        ("MaxRSS", 10, peak),
        ("TRESUsageInMax", 14, most),
        ("TRESUsageInAve", 14, mean),
        ("Account", 10, lambda job: job.project),
        ("QOS", 10, _of_job(option("qos", ""))),
        ("WCKey", 10, _of_job(option("wckey", ""))),
        ("Comment", 14, _of_job(option("comment", ""))),
        ("Constraints", 19, _of_job(option("constraint", ""))),
        ("Reservation", 20, _of_job(option("reservation", ""))),
        ("WorkDir", 20, _of_job(lambda job: details(job).folder)),
    ]
    # The rest are not measured. Slurm too leaves them empty where it gathers nothing.
    titles = dict.fromkeys((*LONG.split(","), "UserCPU", "SystemCPU"))
    rest = (Field[RunRecord].fixed("", title, width=10) for title in titles if title not in {row[0] for row in table})
    return Fields("job", *(Field("", title, value, width) for title, width, value in table), *rest)


def _elapsed_s(job: RunRecord) -> int:
    """The difference of its start and end, as those are shown."""
    start_ms = job.start_ms or 0
    return (start_ms + job.elapsed_ms) // 1000 - start_ms // 1000


def _waited_ms(job: RunRecord) -> int:
    return max(0, (job.start_ms or job.finish_ms or queries.now_ms()) - job.eligible_ms) if job.eligible_ms else 0
