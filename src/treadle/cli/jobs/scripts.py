"""Job scripts, and the options in their #TREADLE lines."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import which
from typing import Any

from treadle.cli.output import warn
from treadle.model.errors import InputError
from treadle.protocol.program import LARGEST_SCRIPT_BYTES

Given = dict[str, Any]  # the values of flags, by the client's keywords


def is_script(word: str) -> bool:
    """A text file, unless the word names a program on the PATH."""
    if not os.path.isfile(word) or ("/" not in word and which(word)):  # noqa: PTH113 (Path raises on a long name)
        return False
    with Path(word).open("rb") as file:
        start = file.read(1024)
    return b"\0" not in start or start.startswith((b"\xff\xfe", b"\xfe\xff"))


def merged(earlier: Given, later: Given) -> Given:
    """Later options win, but those that may be repeated add up."""
    repeated = {
        name: (*earlier[name], *value) for name, value in later.items() if name in earlier and type(value) is tuple
    }
    return earlier | later | repeated


def read_script(path: Path, parse: Callable[[list[str]], Given]) -> Given:
    """The script's options, with its text as `script`. `parse` reads words as the command's own options."""
    script = _content(path)
    own: Given = {}
    begun = False
    for number, line in enumerate(script.decode(errors="replace").split("\n"), 1):
        directive = re.match(r"\s*#TREADLE(?:\s+(.*))?$", line, re.IGNORECASE)
        if begun and (directive or line.startswith("#SBATCH")):
            warn(f"{path}: line {number}: ignored, as it comes after the first command")
        elif directive:
            with _errors_at(path, f"line {number}"):
                own = merged(own, parse(shlex.split(directive[1] or "", comments=True)))
        begun = begun or line.strip()[:1] not in ("", "#")
    return own | {"script": script}


def is_batch_script(script: bytes) -> bool:
    """Whether a line begins with #SBATCH, before the first command."""
    return bool(re.match(rb"(?:[^\S\n]*+(?:#.*+)?\n)*?#SBATCH", script))


def _content(path: Path) -> bytes:
    if path.stat().st_size > LARGEST_SCRIPT_BYTES:
        raise InputError(f"a script may have at most {LARGEST_SCRIPT_BYTES // 2**20} MiB", path)
    saved = path.read_bytes()
    if saved.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError("it is saved as UTF-16, which no shell reads; save it as UTF-8", path)
    script = saved.removeprefix(b"\xef\xbb\xbf")
    if b"\r" in script.partition(b"\n")[0]:
        script = re.sub(rb"\r\n?", b"\n", script)
    if not script.strip():
        raise InputError("the script is empty", path)
    if path.suffix == ".py" and not script.startswith(b"#!"):
        raise InputError(f"it has no #! line; add one, or use: treadle submit -- python {shlex.quote(str(path))}", path)
    if script != saved:
        warn(f"{path}: the job's copy has Unix line ends and no byte order mark")
    return script


@contextmanager
def _errors_at(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # shlex's, and InputError
        raise InputError(str(error), path, place) from None
