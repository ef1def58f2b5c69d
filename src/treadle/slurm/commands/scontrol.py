"""`scontrol`: shows and changes jobs, nodes and partitions."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from treadle.model.errors import InputError, Refused
from treadle.model.hostlist import compress, expand
from treadle.protocol.accounting import DescribeJobs, RunRecord
from treadle.protocol.batch import CLUSTER_NAME, MOST_ELEMENTS
from treadle.protocol.client import Change, Drain, Reload, Requeue, Resume, Selection
from treadle.protocol.errors import NotFound
from treadle.protocol.partitions import ListPartitions
from treadle.slurm import VERSION, queries, show
from treadle.slurm.columns import moment
from treadle.slurm.mail import mail_events
from treadle.slurm.node_fields import load_hosts, load_partitions
from treadle.slurm.queries import fail
from treadle.slurm.values import matched, time_limit_ms
from treadle.words.text import natural_order, printable

OPTIONS = ("o,oneliner", "d,details", "a,all", "Q,quiet", "M,clusters,cluster=", "local")
Options = dict[str, str]


def main(words: list[str]) -> int:
    options, others = queries.read_options("scontrol", OPTIONS, words)
    keyword, *rest = others or [""]
    commands: dict[str, Callable[[list[str]], int]] = {
        "show": partial(_show, options),
        "update": _update,
        **dict.fromkeys(("hold", "uhold"), partial(_for_each_job, partial(_change, held=True))),
        "release": partial(_for_each_job, partial(_change, held=False)),
        "requeue": partial(_for_each_job, partial(_requeue, hold=False)),
        "requeuehold": partial(_for_each_job, partial(_requeue, hold=True)),
        "reconfigure": _reconfigure,
        "ping": _ping,
        "write": _write,
    }
    if not (name := _meant(keyword, commands)):
        fail(f"invalid keyword: {keyword}; there are {', '.join(commands)}")
    if bool(rest) == (name in ("reconfigure", "ping")):
        fail(f"too {'many' if rest else 'few'} arguments for keyword:{keyword}")
    return commands[name](rest)


def _meant(word: str, names: Iterable[str]) -> str:
    """The first that begins so, in any case, with at least three letters."""
    return next((name for name in names if len(word) > 2 and name.startswith(word.lower())), "")


def _ping(_: list[str]) -> int:
    state = "DOWN"
    with suppress(SystemExit):  # which is how an outage is reported
        queries.cluster()
        state = "UP"
    print(f"Slurmctld(primary) at {CLUSTER_NAME} is {state}")
    return int(state == "DOWN")


def _reconfigure(_: list[str]) -> int:
    for warning in queries.connection().call(Reload()):
        print(f"scontrol: {printable(warning)}", file=sys.stderr)
    return 0


def _write(words: list[str]) -> int:
    if not _meant(words[0], ["batch_script"]) or len(words) not in (2, 3):
        fail("invalid write argument; there is only `write batch_script JOB [FILE]`")
    name, file = words[1], words[2] if len(words) == 3 else f"slurm-{words[1]}.sh"
    try:
        script = queries.batch_script(_own_jobs(Selection((name,)))[0])
    except Refused as refusal:
        fail(f"job script retrieval failed: {refusal}")
    if script is None:
        fail(f"job script retrieval failed: job {name} has no script")
    if file == "-":
        sys.stdout.buffer.write(script)
        return 0
    try:
        Path(file).write_bytes(script)
    except OSError as error:
        fail(f"failed to open file `{file}`: {error.strerror}")
    print(printable(f"batch script for job {name} written to {file}"))
    return 0


# Showing.


def _show(options: Options, words: list[str]) -> int:
    entity, _, first = words[0].partition("=")
    names = ",".join(filter(None, (first, *words[1:])))
    shows: dict[str, Callable[[str, Options], None]] = {
        **dict.fromkeys(("jobs", "jobid"), _show_jobs),
        **dict.fromkeys(("nodes", "nodename"), _show_nodes),
        **dict.fromkeys(("partitions", "partitionname"), _show_partitions),
        "config": _show_config,
        "hostnames": lambda text, _: print(*_hosts(text), sep="\n"),
        "hostlist": lambda text, _: print(compress(_hosts(text))),
        "hostlistsorted": lambda text, _: print(compress(sorted(_hosts(text), key=natural_order))),
    }
    if not (name := _meant(entity, shows)):
        fail(f"invalid entity:{entity} for keyword:show; there are job, node, partition, config, hostnames, hostlist")
    shows[name](names, options)
    return 0


def _hosts(text: str) -> list[str]:
    if text.startswith("/"):
        raise InputError("a list of hosts cannot be read from a file; give the names themselves")
    if not (hosts := expand(text or os.environ.get("SLURM_JOB_NODELIST", os.environ.get("SLURM_NODELIST", "")))):
        raise InputError("host list is empty")
    return hosts


def _show_jobs(names: str, options: Options) -> None:
    request = DescribeJobs(tuple(queries.job_ids(names)), ended_since_ms=queries.recently_ms(), fold=True, reasons=True)
    jobs = sorted(queries.describe(request), key=lambda job: int(job.id))
    if not jobs and names:
        fail("slurm_load_jobs error: Invalid job id specified")
    if not jobs:
        print("No jobs in the system")
    for job in jobs:
        show.print_record(show.job_lines(job, detailed="details" in options), one_line="oneliner" in options)


def _show_nodes(names: str, options: Options) -> None:
    hosts, partitions = {host.node.name: host for host in load_hosts()}, load_partitions()
    for name in expand(names) or hosts:
        if name not in hosts:
            print(printable(f"Node {name} not found"))
            sys.exit(1)
        lines = show.node_lines(hosts[name], partitions, detailed="details" in options)
        show.print_record(lines, one_line="oneliner" in options)


def _show_partitions(name: str, options: Options) -> None:
    partitions = [line for line in load_partitions() if name in ("", line.partition.name)]
    if name and not partitions:
        print(printable(f"Partition {name} not found"))
        sys.exit(1)
    for line in partitions:
        show.print_record(show.partition_lines(line), one_line="oneliner" in options)


def _show_config(_: str, options: Options) -> None:
    """The settings by which tools decide what to do."""
    settings = {
        "AccountingStorageEnforce": "none",
        "AccountingStorageType": "accounting_storage/slurmdbd",  # that is, sacct works
        "ClusterName": CLUSTER_NAME,
        "GresTypes": "gpu",
        "JobRequeue": 1,
        "MaxArraySize": MOST_ELEMENTS,
        "MinJobAge": f"{queries.MIN_JOB_AGE_S} sec",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SLURM_VERSION": VERSION.split()[1],
    }
    print(f"Configuration data as of {moment(queries.now_ms())}")
    for name, value in settings.items():
        print(f"{name:23} = {value}")


# Changing.


def _for_each_job(act: Callable[[Selection, list[RunRecord]], None], words: list[str]) -> int:
    """Acts on each id, or on the caller's jobs of a name, and goes on after a failure."""
    exit_code = 0
    for word in words:
        key, _, value = word.rpartition("=")
        by_name = key.lower() in ("name", "jobname")
        for name in [value] if by_name else queries.listed(value if key.lower() in ("job", "jobid") else word):
            which = Selection(name=name) if by_name else Selection((name,))
            try:
                act(which, _own_jobs(which))
            except Refused as refusal:
                print(printable(f"{refusal} for job {name}"), file=sys.stderr)
                exit_code = 1
    return exit_code


def _own_jobs(which: Selection) -> list[RunRecord]:
    if which.name:
        request = DescribeJobs(users=(queries.cluster().user,), names=(which.name,), fold=True)
    else:
        request = DescribeJobs(which.ids, ended_since_ms=0, fold=True)
    well_formed = which.name or (which.ids and re.fullmatch(queries.JOB_ID, which.ids[0]))
    if not well_formed or not (jobs := queries.describe(request, queries.RETRY_FOR_CHANGE_S)):
        raise NotFound("Invalid job id specified")
    if not all(job.details for job in jobs):
        raise Refused("Access/permission denied")
    return jobs


def _change(which: Selection, jobs: list[RunRecord], extend_ms: int = 0, partition: str = "", **changes: Any) -> None:
    if not (live := [job for job in jobs if job.state in queries.LIVE]):
        raise Refused("Job has already finished")
    if extend_ms:
        limit_ms, *others = {job.time_limit_ms for job in live}
        if others or not limit_ms or limit_ms + extend_ms <= 0:
            raise Refused("Invalid time limit specification")
        changes["time_limit_ms"] = limit_ms + extend_ms
    if partition:
        changes["queue"] = _queue_for(partition, live)
    if "time_limit_ms" in changes and not queries.cluster().admin:
        names = queries.listed(partition or ",".join({job.partition for job in live}))
        limits_ms = [each.settings.max_time_ms for each in queries.ask(ListPartitions(names))]
        if any(limit_ms and limit_ms < changes["time_limit_ms"] for limit_ms in limits_ms):
            raise Refused("Requested time limit is invalid (missing or exceeds some limit)")
    queries.connection().call(Change(which, **changes))


def _queue_for(name: str, jobs: list[RunRecord]) -> str:
    """A job's queue can be changed, but not the nodes that it may use."""
    known = {each.name: each for each in queries.ask(ListPartitions((name, *{job.partition for job in jobs})))}
    if not (target := known.get(name)):
        raise Refused("Invalid partition name specified")
    others = [known.get(job.partition) for job in jobs if job.partition != name]
    alike = target.settings.queue == name and all(other and other.expression == target.expression for other in others)
    if not (target.implied or alike):
        raise Refused("Requested operation not supported: a job can move only to a queue over the same nodes")
    return name


def _requeue(which: Selection, jobs: list[RunRecord], *, hold: bool) -> None:
    if all(job.state == "PENDING" for job in jobs) and not hold:
        raise Refused("Job is pending execution")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it may be running inside the job that it stops
    job, *others = jobs
    attempt = job.restarts if job.batch and job.state in queries.LIVE and not others else None
    request = Requeue(which, hold, attempt)
    queries.connection().call(request, patient=True, until=time.monotonic() + queries.RETRY_FOR_CHANGE_S)


def _update(words: list[str]) -> int:
    if "=" not in words[0]:  # as in `update job 12`
        words = ["=".join(words[:2]), *words[2:]]
    given = {key.lower(): value for key, _, value in (word.partition("=") for word in words)}
    if ids := given.pop("jobid", "") or given.pop("job", ""):
        return _for_each_job(partial(_change, **_job_changes(given)), [ids])
    if not (names := expand(given.pop("nodename", "") or given.pop("node", ""))):
        fail("No valid entity in update command; give JobId= or NodeName=")
    _update_nodes(tuple(names), given)
    return 0


def _refuse_others(given: Options, known: tuple[str, ...]) -> None:
    for key in given.keys() - set(known):
        fail(f"Update of this parameter is not supported: {key}={given[key]}\nRequest aborted")
    if not given:
        fail("No changes specified")


def _job_changes(given: Options) -> dict[str, Any]:
    times = ("timelimit", "timelimit+", "timelimit-")
    _refuse_others(given, (*times, "priority", "nice", "partition", "account", "mailtype", "mailuser"))
    changes: dict[str, Any] = {}
    for key, value in given.items():
        try:
            changes |= _job_change(key, value)
        except ValueError:
            raise InputError(f"Invalid {key.rstrip('+-')} value: {value!r}") from None
    return changes


def _job_change(key: str, value: str) -> dict[str, Any]:
    if key == "partition":
        return {"partition": matched(".+", value)[0]}
    if key == "account":
        return {"project": value}
    if key in ("mailtype", "mailuser"):
        return {"notify": mail_events(value)} if key == "mailtype" else {"mail_to": value}
    if key in ("nice", "priority"):
        number = int(matched("[+-]?[0-9]{1,9}", value)[0])
        return {"priority": -number} if key == "nice" else {"priority": number} if number else {"held": True}
    sign, text = matched("([+-]?)(.+)", key.removeprefix("timelimit") + value).groups()
    if value == "-1" or not (limit_ms := time_limit_ms(text)):
        fail("scontrol: error: a job's time limit can be changed, but not taken away")
    return {"extend_ms": int(f"{sign}{limit_ms}")} if sign else {"time_limit_ms": limit_ms}


def _update_nodes(names: tuple[str, ...], given: Options) -> None:
    _refuse_others(given, ("state", "reason"))
    state = given.get("state", "").upper()
    if state in ("DRAIN", "DOWN") and not given.get("reason"):
        fail("You must specify a reason when DOWNING or DRAINING a node. Request denied")
    try:
        if state in ("DRAIN", "DOWN"):
            queries.connection().call(Drain(names, given["reason"], evict=state == "DOWN"))
        elif state in ("RESUME", "UNDRAIN", "IDLE"):
            queries.connection().call(Resume(names))
        else:
            fail(f"Invalid input: State={state}; there are DRAIN, DOWN, RESUME, UNDRAIN and IDLE\nRequest aborted")
    except Refused as refusal:
        fail(f"slurm_update error: {'Invalid node name specified' if isinstance(refusal, NotFound) else refusal}")
