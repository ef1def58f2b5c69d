"""What a job runs, and what that turns out to use. Clients, the manager and agents all speak of these."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

# No path, argument or variable can hold a NUL.
Text = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
VariableName = Annotated[str, Meta(pattern=r"^[^\x00=]+$")]
Cells = Annotated[int, Meta(ge=0, le=10_000)]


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
    warn_signal: Annotated[int, Meta(ge=1, le=64)] | None = None
    keep_running: bool = False  # holds no lease: it outlives any outage, and is not retried for one


class Usage(Struct, frozen=True, omit_defaults=True):
    """What a container has really used. None is not measured."""

    peak_memory_mib: int | None = None
    cpu_ms: int | None = None
    gpu_percent: float | None = None  # the mean, over its GPUs and its life
    gpu_idle_ms: int = 0  # since any of its GPUs last worked
