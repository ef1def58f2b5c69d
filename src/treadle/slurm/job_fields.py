"""What squeue and scontrol show of a job, and the parts of that which sacct shares."""

import grp
import pwd
import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from math import prod
from typing import NamedTuple

from treadle.model.hostlist import compress, ranges
from treadle.model.job import Dependency
from treadle.model.resources import Resources
from treadle.protocol.accounting import JobDetails, RunRecord
from treadle.protocol.batch import CLUSTER_NAME
from treadle.slurm.columns import Field, Fields, Figure, billed_tres, memory, moment, span, whole
from treadle.slurm.queries import STATES, now_ms

NULL = "(null)"
_NO_DETAILS = JobDetails()
_END_REASONS = {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory"}
_DEPENDENCIES = {"success": "afterok", "failure": "afternotok", "either": "afterany", "start": "after"}


class Owner(NamedTuple):
    """A job's user as this machine knows them, or else as nobody."""

    uid: int = 65534
    gid: int = 65534
    group: str = "nobody"


@cache
def _owner(user: str) -> Owner:
    try:
        entry = pwd.getpwnam(user)
        return Owner(entry.pw_uid, entry.pw_gid, grp.getgrgid(entry.pw_gid).gr_name)
    except KeyError:
        return Owner()


def owner(job: RunRecord) -> Owner:
    return _owner(job.user)


def details(job: RunRecord) -> JobDetails:
    return job.details or _NO_DETAILS


def option(name: str, default: str = NULL) -> Callable[[RunRecord], str]:
    return lambda job: details(job).options.get(name) or default


def indexes(job: RunRecord) -> str:
    """'3', or for several '0-9%2', '0-20:2' or '1,4-5'."""
    if not job.element or not job.indexes:
        return str(job.element.index) if job.element else "N/A"
    step, *other_steps = {later - earlier for earlier, later in pairwise(job.indexes)}
    even = step > 1 and not other_steps and len(job.indexes) > 10
    text = f"{job.indexes[0]}-{job.indexes[-1]}:{step}" if even else ranges(map(str, job.indexes))
    return f"{text}%{job.element.max_running}" if job.element.max_running else text


def shown_id(job: RunRecord) -> str:
    """'12', '12_3' or '12_[4-9%2]', and for a step '12.0'."""
    name = job.id
    if job.element:
        name = f"{job.element.array}_[{indexes(job)}]" if job.indexes else job.element.id
    return f"{name}.{job.step}" if job.step else name


def size(job: RunRecord) -> Resources:
    return job.granted if job.nodes else job.asked


def cpus(job: RunRecord) -> int:
    return whole(size(job).cpu_milli)


def exit_status(job: RunRecord) -> tuple[int, int]:
    """Its own exit code, and the signal that ended it."""
    if job.state == "OUT_OF_MEMORY":
        return 0, 125
    return (0, job.exit_code - 128) if 128 < job.exit_code <= 128 + 64 else (job.exit_code, 0)


def reason(job: RunRecord) -> str:
    return job.reason or _END_REASONS.get(job.state, "None")


def end_ms(job: RunRecord) -> int | None:
    """When it ended, or at the latest will."""
    return job.finish_ms or (job.start_ms and job.time_limit_ms and job.start_ms + job.time_limit_ms)


def min_memory(job: RunRecord) -> Figure:
    """For each CPU, if it was asked for so, and otherwise for each node."""
    return memory(
        size(job).memory_mib // max(1, cpus(job) if "mem-per-cpu" in details(job).options else job.node_count)
    )


def _min_cpus(job: RunRecord) -> int:
    """Of each node, as far as the options say."""
    given = (details(job).options.get(name, "") for name in ("cpus-per-task", "ntasks-per-node"))
    return prod(int(text) for text in given if re.fullmatch("[0-9]{1,9}", text))


def _gres_per_node(job: RunRecord) -> str:
    options = details(job).options
    if options.keys() & {"gpus", "gpus-per-task"} and not options.keys() & {"gres", "gpus-per-node"}:
        return "N/A"
    counts = [f"{name}:{whole(milli // job.node_count)}" for name, milli in size(job).named_milli]
    given = [*filter(None, options.get("gres", "").split(","))]
    given += [f"gpu:{options['gpus-per-node']}"] if "gpus-per-node" in options else []
    return ",".join(f"gres:{each}" for each in given or counts) or "N/A"


def _gpus(name: str) -> Callable[[RunRecord], str]:
    return lambda job: f"gres:gpu:{given}" if (given := details(job).options.get(name)) else "N/A"


def _dependency(each: Dependency) -> str:
    delay = f"+{each.delay_ms // 60_000}" if each.delay_ms else ""
    return f"{_DEPENDENCIES[each.on]}:{each.job}{delay}(unfulfilled)"


def _dependencies(job: RunRecord) -> str:
    left = details(job).waiting_for
    return ("?" if any(each.any_of for each in left) else ",").join(map(_dependency, left)) or NULL


def _nodes(job: RunRecord) -> str:
    return compress(job.nodes)


def _nodes_or_reason(job: RunRecord) -> str:
    return f"({reason(job)})" if job.state == "PENDING" or job.state in _END_REASONS else _nodes(job)


def _time_left(job: RunRecord) -> Figure:
    return span(job.time_limit_ms and max(0, job.time_limit_ms - job.elapsed_ms // 1000 * 1000))


def _wait_s(job: RunRecord) -> int:
    return max(0, (job.start_ms or job.finish_ms or now_ms()) - job.submit_ms) // 1000


_COMMON: tuple[Field[RunRecord], ...] = (
    Field("j name stepname", "NAME", lambda job: job.name),
    Field("l timelimit", "TIME_LIMIT", lambda job: span(job.time_limit_ms)),
    Field("M timeused", "TIME", lambda job: span(job.elapsed_ms)),
    Field("N nodelist nodes", "NODELIST", _nodes),
    Field("P partition", "PARTITION", lambda job: job.partition),
    Field("S starttime", "START_TIME", lambda job: moment(job.start_ms, "N/A")),
    Field("u username", "USER", lambda job: job.user),
    Field("U userid", "UID", lambda job: owner(job).uid),
    Field("arrayjobid F", "ARRAY_JOB_ID", lambda job: job.element.array if job.element else job.id),
    Field("arraytaskid K", "ARRAY_TASK_ID", indexes),
    Field("C numcpus", "CPUS", cpus),
    Field("cluster", "CLUSTER", lambda job: CLUSTER_NAME),
)
STEP_FIELDS = Fields(
    "job step",
    Field("i stepid", "STEPID", shown_id),
    Field("A numtasks", "TASKS", lambda step: step.tasks),
    Field("jobid", "JOBID", lambda step: step.id),
    Field("stepstate", "STATE", lambda step: step.state),
    *_COMMON,
)
JOB_FIELDS = Fields(
    "job",
    Field("i jobarrayid", "JOBID", shown_id),
    Field("A jobid", "JOBID", lambda job: job.id),
    *_COMMON,
    # Its state.
    Field("t statecompact", "ST", lambda job: STATES[job.state]),
    Field("T state", "STATE", lambda job: job.state),
    Field("r reason", "REASON", reason),
    Field("R reasonlist", "NODELIST(REASON)", _nodes_or_reason),
    Field("B batchhost", "EXEC_HOST", lambda job: job.nodes[0] if job.nodes else "n/a"),
    Field("Y schednodes", "SCHEDNODES", lambda job: NULL),
    Field("E dependency", "DEPENDENCY", _dependencies),
    Field("exit_code", "EXIT_CODE", lambda job: exit_status(job)[0] * 256 + exit_status(job)[1]),
    Field("restartcnt", "RESTART_COUNT", lambda job: job.restarts),
    Field("requeue", "REQUEUE", lambda job: int(job.requeues)),
    Field("batchflag", "BATCH_FLAG", lambda job: int(job.batch)),
    Field("p priority", "PRIORITY", lambda job: Figure(f"{job.priority / (2**32 - 1):.14f}", job.priority)),
    Field("Q prioritylong", "PRIORITY", lambda job: job.priority),
    # Its times.
    Field("V submittime", "SUBMIT_TIME", lambda job: moment(job.submit_ms)),
    Field("eligibletime", "ELIGIBLE_TIME", lambda job: moment(job.eligible_ms, "N/A")),
    Field("e endtime", "END_TIME", lambda job: moment(end_ms(job), "NONE" if job.nodes else "N/A")),
    Field("L timeleft", "TIME_LEFT", _time_left),
    Field("pendingtime", "PENDING_TIME", _wait_s),
    # Its size.
    Field("D numnodes", "NODES", lambda job: job.node_count),
    Field("numtasks", "TASKS", lambda job: job.tasks),
    Field("c mincpus", "MIN_CPUS", _min_cpus),
    Field("cpus-per-task", "CPUS_PER_TASK", option("cpus-per-task", "1")),
    Field("m minmemory", "MIN_MEMORY", min_memory),
    Field("d mintmpdisk", "MIN_TMP_DISK", option("tmp", "0")),
    Field("b tres-per-node gres", "TRES_PER_NODE", _gres_per_node),
    Field("tres-per-job", "TRES_PER_JOB", _gpus("gpus")),
    Field("tres-per-task", "TRES_PER_TASK", _gpus("gpus-per-task")),
    Field("tres-alloc tres", "TRES_ALLOC", lambda job: billed_tres(size(job), job.node_count)),
    # Its owner, and what they gave.
    Field("g groupname", "GROUP", lambda job: owner(job).group),
    Field("G groupid", "GROUP", lambda job: owner(job).gid),
    Field("a account", "ACCOUNT", lambda job: job.project or NULL),
    Field("q qos", "QOS", option("qos")),
    Field("k comment", "COMMENT", option("comment")),
    Field("w wckey", "WCKEY", option("wckey")),
    Field("f feature", "FEATURES", option("constraint")),
    Field("v reservation", "RESERVATION", option("reservation")),
    Field("W licenses", "LICENSES", option("licenses")),
    Field("y nice", "NICE", option("nice", "0")),
    Field("n reqnodes", "REQ_NODES", option("nodelist", "")),
    Field("x excnodes", "EXC_NODES", option("exclude", "")),
    Field("h oversubscribe", "OVER_SUBSCRIBE", lambda job: "NO" if "exclusive" in details(job).options else "OK"),
    Field("o command", "COMMAND", lambda job: details(job).command or NULL),
    Field("Z workdir", "WORK_DIR", lambda job: details(job).folder or NULL),
    Field("stdin", "STDIN", option("input", "/dev/null")),
    Field("stdout", "STDOUT", lambda job: details(job).stdout or NULL),
    Field("stderr", "STDERR", lambda job: details(job).stderr or details(job).stdout or NULL),
)
