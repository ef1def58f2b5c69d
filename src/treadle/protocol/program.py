"""What a job runs, and what that turns out to use. Clients, the manager and agents all speak of these."""

import re
import zlib
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from treadle.model.bounds import Text

LARGEST_SCRIPT_BYTES = 4 * 2**20
HOST_KEY_SEED_BYTES = 32  # with which the input of a job's SSH server begins
PROVENANCE = "TREADLE_SET"
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)  # as a shell takes it, before a command

VariableName = Annotated[str, Meta(pattern=r"^[^\x00=]+$")]
Cells = Annotated[int, Meta(ge=0, le=10_000)]
SignalNumber = Annotated[int, Meta(ge=1, le=64)]
# Which of a container's processes get a signal:
#   program  those that handle it, as it would kill a shell; if none does, all
#   shell    the first alone, which for a batch job is its script's shell
#   steps    the tasks of its parallel steps, with their children
#   all      those tasks, and the first process with its children
SignalTarget = Literal["program", "shell", "steps", "all"]


class Window(Struct, frozen=True):
    """The size of a terminal."""

    rows: Cells = 24
    columns: Cells = 80


class Program(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    argv: tuple[Text, ...]  # with a script, the first is only its name
    script: bytes | None = None  # a copy, made at submission; without a #! line, sh runs it
    cwd: Text = "/"
    env: dict[VariableName, Text] = {}
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    image: Text = ""
    stdin: Literal["none", "pipe", "terminal"] = "none"  # a terminal also takes both outputs, as stdout
    window: Window | None = None
    warn_signal: SignalNumber | None = None
    keep_running: bool = False  # holds no lease: it outlives any outage, and is not retried for one
    warn_target: SignalTarget = "program"


class Usage(Struct, frozen=True, omit_defaults=True):
    """What a container has really used. None is not measured."""

    peak_memory_mib: int | None = None
    cpu_ms: int | None = None
    gpu_percent: float | None = None  # the mean, over its GPUs and its life
    gpu_idle_ms: int = 0  # for which all its GPUs have been measured as idle
    gpu_memory_mib: int | None = None  # the peak, on any one of its GPUs
    gpus_used: int | None = None  # how many of them were ever seen to work


def program_name(word: str) -> str:
    """All that other users may see of a command. Anything but a plain path could hold arguments, and so secrets."""
    plain = re.fullmatch(r"(?:[\w.+/-]*/)?([\w.+-]{1,255})", word) if len(word) <= 4096 else None
    return plain[1] if plain else "command"


def provenance(own: Mapping[str, str]) -> dict[str, str]:
    """A variable that names those which Treadle sets for a task, so that a job submitted there can leave them out."""
    return {PROVENANCE: ",".join(_fingerprint(name, value) for name, value in own.items())}


def set_by_treadle(env: Mapping[str, str]) -> set[str]:
    """The variables that still have the values which Treadle gave them."""
    listed = set(env.get(PROVENANCE, "").split(","))
    return {name for name, value in env.items() if _fingerprint(name, value) in listed}


def _fingerprint(name: str, value: str) -> str:
    return f"{name}:{zlib.crc32(value.encode(errors='surrogateescape')):x}"
