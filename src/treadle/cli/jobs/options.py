"""The request that a job's options make, once they have been read from the command line."""

import os
import sys
from pathlib import Path
from typing import Any

from treadle.client.submission import UNQUOTE, device_counts, submit_request
from treadle.model.errors import InputError
from treadle.protocol.submit import Submit


def request_for(command: tuple[str, ...], given: dict[str, Any]) -> Submit:
    request = submit_request(command, **as_keywords(given))
    if " " in request.program.argv[0] and lacks_command(request):
        raise InputError(f"no program has this name, spaces and all; {UNQUOTE}", request.program.argv[0])
    return request


def as_keywords(given: dict[str, Any]) -> dict[str, Any]:
    """`given` has what the flags said. A few keywords take the same in another form."""
    return given | {
        "each": _lines_of(given["each"]) if "each" in given else None,
        "inherit_env": "inherit_env" not in given,  # its flag is --clean-env
        "env": dict(map(_variable, given.get("env", ()))),
        "devices": device_counts(given.get("devices", ())),
    }


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not False and value not in (None, (), "")}


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not (equals or name in os.environ):
        raise InputError(f"{text!r} is neither NAME=VALUE nor a variable that is set", place="--env")
    return name, value if equals else os.environ[name]


def _lines_of(path: str) -> list[list[str]]:
    import shlex

    from treadle.config.files import decode

    content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    lines = []
    for number, line in enumerate(decode(content, Path(path)).splitlines(), 1):
        try:
            if line.strip() and not line.lstrip().startswith("#"):
                lines.append(shlex.split(line))
        except ValueError as error:
            raise InputError(str(error).lower(), path, f"line {number}") from None
    if not lines:
        raise InputError("it has no line of arguments", path)
    return lines


def lacks_command(request: Submit) -> bool:
    from shutil import which

    program = request.program
    name = program.argv[0]
    may_be_made = request.after or request.held
    folders = [str(Path(program.cwd, folder)) for folder in os.get_exec_path(program.env)]
    found = os.access(Path(program.cwd, name), os.F_OK) if "/" in name else which(name, path=os.pathsep.join(folders))
    return not (found or program.script is not None or program.image or may_be_made)
