"""What a job runs. The submitter writes it, the manager keeps it, and agents carry it out."""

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
