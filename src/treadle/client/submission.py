"""From a command and options as people write them, to a request for the manager."""

import os
import re
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from treadle.client.environment import inherited_variables
from treadle.model.errors import InputError, nearest_hint
from treadle.model.job import Dependency
from treadle.model.resources import GPU
from treadle.model.units import parse_duration_ms, parse_memory_mib, parse_milli
from treadle.protocol.client import Placing, Submit
from treadle.protocol.program import ASSIGNMENT, Program
from treadle.protocol.views import Job

Texts = str | Sequence[str]
JobRef = Job | str | int
MOST_INDEXES = 1_000_000
DEFAULT_NOTICE = "60s"
UNQUOTE = "do not quote a whole command as one word, or else give it to a shell: sh -c '...'"
_OUTCOMES: dict[str, Any] = {"": "success", "success": "success", "failure": "failure", "either": "either"}


def describe(
    command: str | Sequence[object],
    *,
    script: bytes | None = None,
    name: str = "",
    queue: str = "",
    priority: int | None = None,
    tasks: int | None = None,
    array: str | Iterable[int] = (),
    each: Iterable[Sequence[object]] = (),
    max_running: int | None = None,
    gang: bool = False,
    per_node: int | None = None,
    cpus: float | str | None = None,
    memory: int | str | None = None,
    gpus: float | str | None = None,
    gpu_memory: int | str | None = None,
    devices: Mapping[str, float | str] | None = None,
    spread: bool = False,
    where: Texts = (),
    prefer: Texts = (),
    tags: Texts = (),
    together: Texts = (),
    apart: Texts = (),
    max_per_node: int | None = None,
    hadoop_spec: str = "",
    after: JobRef | Sequence[JobRef] = (),
    hold: bool = False,
    retries: int = 0,
    time: float | str | None = None,
    preemptible: bool = False,
    signal: str = "",
    grace: float | str | None = None,
    requeue: bool = False,
    keep_running: bool = False,
    image: str = "",
    env: Mapping[str, str] | None = None,
    inherit_env: bool = True,
    chdir: str | os.PathLike[str] = "",
    output: str = "",
    error: str = "",
    port: bool = False,
    slurm: bool = False,
) -> Submit:
    """Takes the options of `treadle submit`. A command that is one string is given to `sh`."""
    words = ("sh", "-c", command) if isinstance(command, str) else tuple(map(str, command))
    assigned, argv = split_assignments(words) if script is None else ({}, words)
    indexes, cap = _parsed("--array", parse_array, array) if isinstance(array, str) else ([*array], None)
    warn_signal, notice_ms = _parsed("--signal", parse_signal, signal) if signal else (None, None)
    earlier = [after] if isinstance(after, Job | str | int) else after
    inherited = inherited_variables() if inherit_env else {}
    program = Program(
        argv,
        script,
        _whole_path(chdir),
        inherited | dict(env or {}) | assigned,
        _umask(),
        image,
        warn_signal=warn_signal,
        keep_running=keep_running,
    )
    return Submit(
        program,
        key=os.urandom(12).hex(),
        name=name,
        queue=queue,
        priority=priority,
        tasks=tasks,
        indexes=tuple(indexes),
        arguments=tuple(tuple(map(str, arguments)) for arguments in each),
        max_running=max_running or cap,
        gang=gang,
        per_node=per_node,
        memory_mib=_positive("--memory", parse_memory_mib, memory),
        cpu_milli=_positive("--cpus", parse_milli, cpus),
        devices_milli=devices_milli(gpus, devices or {}),
        gpu_memory_mib=_positive("--gpu-memory", parse_memory_mib, gpu_memory) or 0,
        spread_devices=spread,
        placing=Placing(
            texts(where), texts(prefer), texts(tags), texts(together), texts(apart), max_per_node, hadoop_spec
        ),
        after=tuple(_parsed("--after", _dependency, job_id(job)) for job in earlier),
        held=hold,
        retries=retries,
        time_limit_ms=duration_ms("--time", time),
        preemptible=preemptible,
        notice_ms=notice_ms,
        grace_ms=_parsed("--grace", parse_duration_ms, grace),
        requeue_on_timeout=requeue,
        stdout=output,
        stderr=error,
        port=port,
        slurm=slurm,
    )


def split_assignments(words: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Reads `NAME=VALUE ... COMMAND` as a shell does."""
    found = list(takewhile(bool, map(ASSIGNMENT.fullmatch, words)))
    if words and len(found) == len(words):
        raise InputError(f"there is no command after the variables; {UNQUOTE}")
    return {match[1]: match[2] for match in found if match}, tuple(words[len(found) :])


def job_id(job: JobRef) -> str:
    return job.id if isinstance(job, Job) else str(job)


def texts(given: Texts) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def device_counts(written: Iterable[str]) -> dict[str, float | str]:
    """From words such as 'nec.com/ve=2'. A kind by itself means one."""
    return {kind: count if equals else 1 for kind, equals, count in (text.partition("=") for text in written)}


def devices_milli(gpus: float | str | None, devices: Mapping[str, float | str]) -> dict[str, int]:
    if gpus is not None and GPU in devices:
        raise InputError("GPUs are asked for twice", place="--gpus")
    amounts = {kind: _parsed("--device", parse_milli, count) for kind, count in devices.items()}
    return amounts if gpus is None else amounts | {GPU: _parsed("--gpus", parse_milli, gpus)}


def duration_ms(option: str, given: float | str | None) -> int | None:
    return _positive(option, parse_duration_ms, given)


def parse_array(text: str) -> tuple[tuple[int, ...], int | None]:
    """'0-99', '1,5,10-20:2' or '0-99%4', as the indexes in order and the cap on how many run."""
    spans, percent, cap = text.replace(" ", "").partition("%")
    matches = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", span, re.ASCII) for span in spans.split(",")]
    if not all(matches) or (percent and not re.fullmatch("[1-9][0-9]{0,8}", cap)):
        raise InputError(f"{text!r} is not an array; write it like 0-99, 1,5,10-20:2 or 0-99%4")
    ranges = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1) or -1) for m in matches if m]
    if not all(ranges) or any(span.step < 0 for span in ranges):
        raise InputError(f"{text!r} has a range that does not rise")
    if sum(map(len, ranges)) > MOST_INDEXES:
        raise InputError(f"{text!r} has over {MOST_INDEXES:,} indexes")
    return tuple(sorted({index for span in ranges for index in span})), int(cap) if cap else None


def parse_signal(text: str) -> tuple[int, int]:
    """'USR1@120', as the signal's number and the notice."""
    name, _, notice = text.strip().upper().partition("@")
    known = {member.name.removeprefix("SIG"): member.value for member in signal.Signals}
    number = int(name) if name.isdecimal() and int(name) in known.values() else known.get(name.removeprefix("SIG"))
    if not number:
        raise InputError(f"{name!r} is not a signal{nearest_hint(name, known) or '; write it like USR1@120'}")
    return number, parse_duration_ms(notice or DEFAULT_NOTICE)


def _dependency(text: str) -> Dependency:
    job, _, outcome = text.strip().lower().partition(":")
    if not job.isdecimal() or outcome not in _OUTCOMES:
        raise InputError(f"{text!r} is not a job; write it like 12, 12:failure or 12:either")
    return Dependency(job, _OUTCOMES[outcome])


def _parsed(option: str, parse: Callable[[str], Any], given: object) -> Any:
    try:
        return None if given is None else parse(str(given))
    except InputError as error:
        raise InputError(error.cause, place=option) from None


def _positive(option: str, parse: Callable[[str], int], given: object) -> int | None:
    amount: int | None = _parsed(option, parse, given)
    if amount == 0:
        raise InputError("it must be more than 0", place=option)
    return amount


def _whole_path(folder: str | os.PathLike[str]) -> str:
    try:
        return str(Path(folder).absolute())
    except FileNotFoundError:
        raise InputError("the current folder has been deleted; go to another, or give --chdir a whole path") from None


def _umask() -> int:
    """Read without setting it, which other threads would notice."""
    with Path("/proc/self/status").open("rb") as status:
        return next(int(line.split()[1], 8) for line in status if line.startswith(b"Umask:"))
