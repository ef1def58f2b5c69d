"""Reading a configuration file, and saying where in it something stands."""

from pathlib import Path

from treadle.model.errors import InputError
from treadle.model.settings import Origin
from treadle.model.settings.yarn import YarnKey

MAX_FILE_MIB = 16
COMMAND_LINE = Origin("--set", 0)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_MIB * 2**20 + 1)
    except OSError as error:
        raise InputError(error.strerror or str(error), path) from None
    if len(content) > MAX_FILE_MIB * 2**20:
        raise InputError(f"is larger than the {MAX_FILE_MIB} MiB that a configuration file may be", path)
    return content


def decode(content: bytes, path: Path) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError("is not UTF-8 text; save it as UTF-8", path, f"line {line}") from None


def refusal(origin: Origin | None, key: str, cause: str) -> InputError:
    """The error for a key, with its file and line if it is set anywhere. Its text also serves as a warning."""
    if origin is None:
        return InputError(cause, place=key)
    return InputError(cause, origin.file, ": ".join(filter(None, (f"line {origin.line}" if origin.line else "", key))))


def unsafe_key(key: YarnKey) -> InputError:
    cause = f"{key.note}, so no manager or agent starts with this; to do without it, take it out of their files"
    return refusal(Origin(key.file, key.line), key.key, cause)
