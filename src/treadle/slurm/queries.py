"""What the commands that list and control jobs share: their command lines, and asking the manager."""

import os
import pwd
import re
import signal
import sys
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import NoReturn

from treadle.client.connection import ManagerConnection
from treadle.client.homes import find_manager
from treadle.model.errors import InputError, TreadleError
from treadle.model.hostlist import expand
from treadle.protocol.accounting import DescribeJobs, RunRecord
from treadle.protocol.batch import CLUSTER_NAME
from treadle.protocol.client import Describe, ListNodes
from treadle.protocol.errors import TooFast, Unavailable
from treadle.protocol.request import Reply, Request
from treadle.protocol.views import Cluster
from treadle.slurm.getopt import Grammar, UsageError
from treadle.words.text import printable

RETRY_FOR_S = 4
RETRY_FOR_CHANGE_S = 25  # long enough for a standby to take over; twice this is within what submitit allows
REPLY_WITHIN_S = 4  # after the retries; Parsl gives up on a command after 10
MIN_JOB_AGE_S = 300  # for which squeue and scontrol still know a job that has ended
JOB_ID = r"[0-9]{1,18}(?:_(?:[0-9]{1,9}|\[[0-9,:%-]+\]))?"

# Slurm's states, with their codes. A filter may name any, though jobs here reach only some.
STATES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETING": "CG",
    "REQUEUED": "RQ",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "OUT_OF_MEMORY": "OOM",
    "SUSPENDED": "S",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "CONFIGURING": "CF",
    "RESIZING": "RS",
    "STOPPED": "ST",
    "REVOKED": "RV",
    "REQUEUE_HOLD": "RH",
    "SPECIAL_EXIT": "SE",
    "SIGNALING": "SI",
    "STAGE_OUT": "SO",
}
LIVE = frozenset({"PENDING", "RUNNING", "COMPLETING"})


def fail(text: str) -> NoReturn:
    """For an error that Slurm prints without the command's name."""
    sys.exit("\n".join(map(printable, text.split("\n"))))


def read_options(
    command: str, grammar: Sequence[str], words: Sequence[str], adding: Container[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """The options by long name, and the other words. The last value counts, except for those that are `adding`."""
    try:
        given, others = Grammar(*grammar, "help,usage").parse(words, permute=True)
    except UsageError as error:
        fail(f'{command}: {error}\nTry "{command} --help" for more information')
    options: dict[str, str] = {}
    for name, value in given:
        options[name] = f"{options[name]},{value}" if name in adding and name in options else value
    if "help" in options:
        print(f"Usage: {command} [OPTIONS]\nThis is Treadle's {command}. It has these of Slurm's options:")
        for option in grammar:
            flags = ", ".join(f"-{'-' * (len(name) > 1)}{name}" for name in option.rstrip("=?").split(","))
            print(f"  {flags}{ {'=': '=VALUE', '?': '[=VALUE]'}.get(option[-1], '') }")
        sys.exit(0)
    for name in set(listed(options.get("clusters", ""))) - {"all", "-1", CLUSTER_NAME}:
        raise InputError(f"No cluster {name!r} known; there is only {CLUSTER_NAME}")
    return options, others


def from_variables(command: str, **names: str) -> dict[str, str]:
    """The options that variables such as SQUEUE_SORT give. `names` has each option by its variable's ending."""
    values = {option: os.environ.get(f"{command.upper()}_{ending}") for ending, option in names.items()}
    return {option: value for option, value in values.items() if value}


def rounds(options: dict[str, str]) -> Iterator[None]:
    """Once, or with --iterate for ever, so many seconds apart."""
    if not re.fullmatch("[1-9][0-9]{0,8}", options.get("iterate", "1")):
        raise InputError(f"--iterate takes seconds, and not {options['iterate']!r}")
    yield
    while "iterate" in options:
        print(flush=True)
        time.sleep(int(options["iterate"]))
        yield


def listed(text: str) -> tuple[str, ...]:
    """The items between commas, other than commas in brackets."""
    return tuple(re.findall(r"(?:\[[^\[\]]*\]|[^,])+", text))


def job_ids(text: str) -> dict[str, set[str]]:
    """Each job or array of '12,13_[1-4],14.0,14.batch', with the steps named; '' stands for the job itself."""
    steps: dict[str, set[str]] = {}
    for item in listed(",".join(text.split())):
        if not (match := re.fullmatch(rf"({JOB_ID})(?:\.([0-9]{{1,9}}|batch|extern))?", item)):
            raise InputError(f"Invalid job id: {printable(item)}")
        steps.setdefault(match[1], set()).add(match[2] or "")
    return steps


def step_filter(ids: dict[str, set[str]]) -> Callable[[RunRecord], bool]:
    """Passes a record unless its job was named only by other steps."""

    def passes(record: RunRecord) -> bool:
        names = (record.id, record.element.id, record.element.array) if record.element else (record.id,)
        steps = {step for name in names for step in ids.get(name, ())}
        return not steps or not steps.isdisjoint(("", record.step))

    return passes


def states(text: str) -> set[str]:
    known = {name: state for state, code in STATES.items() for name in (state, code)}
    names = listed(text.upper())
    for name in set(names) - {*known, "ALL"}:
        raise InputError(f"Invalid job state specified: {printable(name.lower())}; there are {','.join(STATES)}")
    return set(STATES) if "ALL" in names else {known[name] for name in names}


def user_names(text: str) -> tuple[str, ...]:
    """Each may be given by its number."""
    names = []
    for name in listed(text):
        with suppress(KeyError, OverflowError):
            name = pwd.getpwuid(int(name)).pw_name if name.isdecimal() else name
        names.append(name)
    return tuple(names)


def job_filter(options: dict[str, str]) -> Callable[[RunRecord], bool]:
    """For the filters that the manager does not apply. Other users' options are unknown, so they never match."""
    partitions, hosts = set(listed(options.get("partition", ""))), set(expand(options.get("nodelist", "")))
    recorded = {name: listed(options[name]) for name in ("qos", "wckey") if name in options}
    accounts = set(listed(options.get("account", "").lower()))
    for host in hosts - {node.name for node in ask(ListNodes())} if hosts else ():
        raise InputError(f"Invalid node name {printable(host)}")

    def passes(record: RunRecord) -> bool:
        given = record.details.options if record.details else {}
        return (
            not (partitions and partitions.isdisjoint(record.partition.split(",")))
            and not (accounts and record.project.lower() not in accounts)
            and not (hosts and hosts.isdisjoint(record.nodes))
            and all(given.get(name) in values for name, values in recorded.items())
        )

    return passes


@cache
def connection() -> ManagerConnection:
    return ManagerConnection(*find_manager())


@cache
def cluster() -> Cluster:
    return ask(Describe())


def ask(request: Request[Reply], about: str = "jobs") -> Reply:
    """For a request that changes nothing."""
    with _worded_outage(about, RETRY_FOR_S):
        return connection().call(request, patient=True, until=time.monotonic() + RETRY_FOR_S)


def describe(request: DescribeJobs, retry_for_s: int = RETRY_FOR_S) -> list[RunRecord]:
    """All of the records, or an error: a job that is missing from a list would be taken to have ended."""
    with _worded_outage("jobs", retry_for_s):
        pause = connection().backoff(True, time.monotonic() + retry_for_s)
        while True:
            records = []
            try:
                for page in connection().stream(request):
                    signal.alarm(retry_for_s + REPLY_WITHIN_S)
                    records += page.records
                    if page.last:
                        return records
            except (Unavailable, TooFast) as outage:
                pause(outage)


def batch_script(job: RunRecord) -> bytes | None:
    """None if it has none, or is another user's."""
    from treadle.protocol.job_report import ShowJob

    return ask(ShowJob(job.element.id if job.element else job.id, limit=0)).script if job.details else None


def now_ms() -> int:
    return int(time.time() * 1000)


def recently_ms() -> int:
    return now_ms() - MIN_JOB_AGE_S * 1000


@contextmanager
def _worded_outage(about: str, retry_for_s: int) -> Iterator[None]:
    """batchspawner takes its server to be gone at any failure, unless that is worded in one of these two ways."""
    prefix = f"slurm_load_{about} error"
    signal.signal(signal.SIGALRM, lambda *_: fail(f"{prefix}: Socket timed out on send/recv operation"))
    signal.alarm(retry_for_s + REPLY_WITHIN_S)
    try:
        yield
    except InputError:
        raise
    except TreadleError as error:
        fail(f"{prefix}: Unable to contact slurm controller ({error})")
    finally:
        signal.alarm(0)
