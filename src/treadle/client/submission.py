"""From a command and options as people write them, to a request for the manager."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from treadle.model.errors import InputError, nearest_hint
from treadle.model.job import OPTIONS, JobOptions, JobRef, Option, Placing, Quantity, Texts
from treadle.model.resources import GPU
from treadle.model.units import nonzero, parse_duration_ms, parse_milli
from treadle.protocol.program import ASSIGNMENT, PROVENANCE, Program, set_by_treadle
from treadle.protocol.submit import Submit

if TYPE_CHECKING:
    from treadle.protocol.job_report import Resubmit

T = TypeVar("T")
UNQUOTE = "do not quote a whole command as one word, or else give it to a shell: sh -c '...'"

# What Treadle, Slurm, torchrun and MPI tell a task about itself.
_OF_ONE_TASK = (
    r"TREADLE_(JOB|TASKS?|ATTEMPT|NODES?|DEVICES|WORK|PORT|MARK)"
    r"|((LOCAL|NODE|GROUP|ROLE)_)?(RANK|WORLD_SIZE)|ROLE_NAME|MASTER_(ADDR|PORT)"
    r"|PET_(NNODES|NODE_RANK|MASTER_ADDR|MASTER_PORT)|TORCHELASTIC_.*"
    r"|SLURM_(?!(CONF|CONF_SERVER|JWT|TIME_FORMAT)$).*|SLURMD_.*|SRUN_DEBUG"
    r"|PMI_.*|PMIX_(?!MCA_).*|OMPI_COMM_WORLD_.*"
    r"|.*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
)
_SCRATCH = ("TMPDIR", "TMP", "TEMP")


def submit_request(command: str | Sequence[object], **options: Unpack[JobOptions]) -> Submit:
    """A command that is one string is given to `sh`."""
    words = ("sh", "-c", command) if isinstance(command, str) else tuple(map(str, command))
    assigned, argv = split_assignments(words) if options.get("script") is None else ({}, words)
    # These depend on one another, or on this process. Every other option stands alone.
    devices = devices_milli(options.pop("gpus", None), options.pop("devices", None) or {})
    inherited = inherited_variables() if options.pop("inherit_env", True) else {}
    env = inherited | dict(options.pop("env", None) or {}) | assigned
    cwd = whole_path(options.pop("chdir", ""))

    parts = _request_parts(options)
    program = Program(argv, cwd=cwd, env=env, umask=current_umask(), **parts["program"])
    key = os.urandom(12).hex()
    return Submit(program, key, devices_milli=devices, placing=Placing(**parts["placing"]), **parts[""])


def resubmit_request(job: JobRef, arguments: Sequence[object], **options: Unpack[JobOptions]) -> "Resubmit":
    """Only the options that are given change anything."""
    from treadle.protocol.job_report import Resubmit

    devices = devices_milli(options.pop("gpus", None), options.pop("devices", None) or {})
    inherit_env, env, cwd = options.pop("inherit_env", True), options.pop("env", None), options.pop("chdir", "")
    joint = {"devices_milli": devices, "program.env": dict(env or {}), "program.cwd": cwd and whole_path(cwd)}
    parts = _request_parts(options)
    patch = {f"{part}.{name}".lstrip("."): value for part in parts for name, value in parts[part].items()}
    patch |= {path: value for path, value in joint.items() if value}
    words = (arguments,) if isinstance(arguments, str) else tuple(map(str, arguments))
    return Resubmit(job_id(job), os.urandom(12).hex(), patch, words, inherit_env)


def _request_parts(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The fields that the options set: of the request's program, of its placing, and under "" its own."""
    for keyword in options.keys() - OPTIONS.keys():
        raise InputError(f"a job has no such option{nearest_hint(keyword, OPTIONS)}", place=keyword)
    parts: dict[str, dict[str, Any]] = {"program": {}, "placing": {}, "": {}}
    for keyword, option in OPTIONS.items():  # in this order, so that `max_running` wins over an array's cap
        if (given := options.get(keyword)) is None:
            continue
        paths, value = option.sets.split(), _value(option, given)
        for path, each in zip(paths, value if len(paths) > 1 else [value], strict=True):
            part, _, name = path.rpartition(".")
            parts[part][name] = each
    return parts


def _value(option: Option, given: Any) -> Any:
    if option.repeats:
        several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return tuple(_parsed(option.long_flag, option.parse or str, job_id(each)) for each in several)
    return _parsed(option.long_flag, option.parse, given) if option.parse else given


def _parsed(flag: str, parse: Callable[[Any], T], given: object) -> T:
    try:
        return parse(given if isinstance(given, Iterable) else str(given))
    except InputError as error:
        raise InputError(error.cause, place=flag) from None


def split_assignments(words: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Reads `NAME=VALUE ... COMMAND` as a shell does."""
    found = list(takewhile(bool, map(ASSIGNMENT.fullmatch, words)))
    if words and len(found) == len(words):
        raise InputError(f"there is no command after the variables; {UNQUOTE}")
    return {match[1]: match[2] for match in found if match}, tuple(words[len(found) :])


def job_id(job: JobRef) -> str:
    return str(getattr(job, "id", job))


def texts(given: Texts) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def device_counts(written: Iterable[str]) -> dict[str, float | str]:
    """From words such as 'nec.com/ve=2'. A kind by itself means one."""
    return {kind: count if equals else 1 for kind, equals, count in (text.partition("=") for text in written)}


def devices_milli(gpus: Quantity, devices: Mapping[str, float | str]) -> dict[str, int]:
    if gpus is not None and GPU in devices:
        raise InputError("GPUs are asked for twice", place="--gpus")
    amounts = {kind: _parsed("--device", parse_milli, str(count)) for kind, count in devices.items()}
    return amounts if gpus is None else amounts | {GPU: _parsed("--gpus", parse_milli, str(gpus))}


def duration_ms(flag: str, given: Quantity) -> int | None:
    return None if given is None else _parsed(flag, nonzero(parse_duration_ms), str(given))


def inherited_variables() -> dict[str, str]:
    """The submitter's variables, but for the ticket and, inside another job, what was true only of that job's task."""
    env = {name: value for name, value in os.environ.items() if name and name != "TREADLE_MANAGER"}
    slurm_job = env.get("SLURM_JOB_ID", "")
    if not (slurm_job or env.keys() & {"TREADLE_JOB", PROVENANCE}):
        return env
    dropped = {PROVENANCE, *set_by_treadle(env), *filter(re.compile(_OF_ONE_TASK).fullmatch, env)}
    # A Slurm site's prolog may give each job a scratch folder, which goes when the job does.
    dropped |= {name for name in _SCRATCH if slurm_job in re.findall("[0-9]+", env.get(name, ""))}
    return {name: value for name, value in env.items() if name not in dropped}


def whole_path(folder: str | os.PathLike[str]) -> str:
    try:
        return str(Path(folder).absolute())
    except FileNotFoundError:
        raise InputError("the current folder has been deleted; go to another, or give --chdir a whole path") from None


def current_umask() -> int:
    """Read without setting it, which other threads would notice."""
    with Path("/proc/self/status").open("rb") as status:
        return next(int(line.split()[1], 8) for line in status if line.startswith(b"Umask:"))
