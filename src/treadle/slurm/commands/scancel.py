"""`scancel`: ends jobs and steps, or sends them a signal."""

import signal
import sys

from treadle.model.errors import InputError, Refused
from treadle.model.units import parse_signal
from treadle.protocol.accounting import DescribeJobs, RunRecord
from treadle.protocol.client import Kill, Selection, SignalJob
from treadle.protocol.errors import NotFound
from treadle.protocol.program import SignalTarget
from treadle.slurm import queries
from treadle.slurm.job_fields import shown_id

FILTERS = ("u,user=", "me", "n,name,jobname=", "t,state=", "p,partition=", "w,nodelist=", "A,account=", "q,qos=")
OPTIONS = (*FILTERS, "wckey=", "s,signal=", "b,batch", "f,full", "M,clusters=", "Q,quiet", "v,verbose", "ctld")
CHOOSING = {"user", "me", "name", "state", "partition", "nodelist", "account", "qos", "wckey"}
VARIABLES = {name.upper(): name for name in CHOOSING - {"me", "nodelist"}}
IDS_AT_ONCE = 10_000
# Slurm's errors, with the exit codes that it gives for them.
UNKNOWN = "Invalid job id specified", 1
DENIED = "Access/permission denied", 210
WAITING = "Job can not be altered now, try again later", 228


def main(words: list[str]) -> int:
    given, others = queries.read_options("scancel", OPTIONS, words)
    options = queries.from_variables("scancel", **VARIABLES) | given
    ids = queries.job_ids(",".join(others))
    if not ids and not options.keys() & CHOOSING:
        raise InputError("No job identification provided")
    for name in options.keys() & CHOOSING - {"me"}:
        if not queries.listed(options[name]):  # as from an unset variable; it would choose every job
            raise InputError(f"--{name} is empty")
    number = _signal_number(options.get("signal", "KILL"))
    whole = [name for name, steps in ids.items() if "" in steps]
    exit_codes = [0]
    if number == signal.SIGKILL and (whole or not ids):
        exit_codes.append(_kill(_chosen(whole, options), options))
    elif whole or not ids:
        exit_codes += [_signal(name, "", number, options) for name in whole or [""]]
    for name, steps in ids.items():
        exit_codes += [_signal(name, step, number, options) for step in sorted(steps - {""})]
    return max(exit_codes)


def _signal_number(name: str) -> int:
    try:
        return parse_signal(name.replace("@", "?"))[0]
    except InputError:
        queries.fail(f"Unknown job signal: {name}")


def _chosen(ids: list[str], options: dict[str, str]) -> list[RunRecord]:
    """Without ids or a user, a filter chooses among the caller's own jobs; only root's chooses among everyone's."""
    users = queries.user_names(options.get("user", ""))
    if "me" in options or not (ids or users or queries.cluster().user == "root"):
        users = (queries.cluster().user,)
    states = queries.states(options.get("state", "all"))
    names = (options["name"],) if "name" in options else ()
    jobs = queries.describe(DescribeJobs(tuple(ids), users, names), queries.RETRY_FOR_CHANGE_S)
    return [job for job in filter(queries.job_filter(options), jobs) if job.state in states]


def _kill(jobs: list[RunRecord], options: dict[str, str]) -> int:
    """Those that wait go first, or they would start in the room of those that run."""
    own = [shown_id(job) for job in sorted(jobs, key=lambda job: job.state != "PENDING") if job.details]
    for name in own if "verbose" in options else ():
        print(f"scancel: Terminating job {name}", file=sys.stderr)
    for first in range(0, len(own), IDS_AT_ONCE):
        queries.connection().call(Kill(Selection(tuple(own[first : first + IDS_AT_ONCE]))))
    return max((_report(shown_id(job), *DENIED) for job in jobs if not job.details), default=0)


def _signal(name: str, step: str, number: int, options: dict[str, str]) -> int:
    """To one job or array, or else to all that the filters choose."""
    jobs = _chosen([name] if name else [], options)
    running = [job for job in jobs if job.state != "PENDING"]
    if denied := [job for job in jobs if not job.details]:
        return _report(shown_id(denied[0]), *DENIED)
    if not running:
        silent = not name or "quiet" in options or options.keys() & CHOOSING
        return 0 if silent else _report(name, *(WAITING if jobs else UNKNOWN))
    if step == "batch" and number == signal.SIGKILL:
        return _kill(running, options)
    target: SignalTarget = "all" if "full" in options else "shell" if "batch" in options or step else "steps"
    which = Selection(tuple(map(shown_id, running)))
    try:
        if step == "extern":
            raise NotFound(step)
        request = SignalJob(which, number, step=int(step)) if step.isdecimal() else SignalJob(which, number, target)
        queries.connection().call(request)
    except NotFound:
        return 0 if "quiet" in options else _report(f"{name}.{step}".rstrip("."), *UNKNOWN)
    except Refused as refusal:
        return _report(name, str(refusal), 1)
    return 0


def _report(name: str, error: str, exit_code: int) -> int:
    print(f"scancel: error: Kill job error on job id {name}: {error}", file=sys.stderr)
    return exit_code
