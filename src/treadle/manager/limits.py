"""Limits on how fast callers may go, and on how much they may send."""

import time
from collections.abc import Iterable

import msgspec

from treadle.model.errors import InputError
from treadle.protocol.client import Submit
from treadle.protocol.errors import TooFast
from treadle.protocol.program import LARGEST_SCRIPT_BYTES

BURST_S = 10
IDS_PER_SECOND = 1000  # across the cluster
MOST_OPEN_REQUESTS = 500  # of one user
MOST_OPEN_STEPS = 20_000  # of one user besides, as each parallel step keeps a request open while it waits or runs

# Linux's own limits, so no command that could start is refused. With a script's, they keep a launch under 7 MiB.
LONGEST_PATH_BYTES = 4095
LONGEST_WORD_BYTES = 128 * 2**10 - 1  # an argument, or NAME=VALUE
LARGEST_COMMAND_BYTES = 2 * 2**20  # arguments and variables together, with the usual stack of 8 MiB
_WORD_OVERHEAD_BYTES = 9  # its pointer and its NUL

LARGEST_PLACING_BYTES = 256 * 2**10
MOST_DEVICE_KINDS = 100
LARGEST_INPUT_BYTES = 2**20  # in one request


class RateLimiter:
    """A rate limiter. It allows a steady rate, and `BURST_S` seconds' worth at once."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._paid_until = 0.0

    def spend(self, per_second: int) -> None:
        now = time.monotonic()
        paid_until = max(self._paid_until, now) + 1 / per_second
        if paid_until > now + BURST_S:
            raise TooFast(f"too many {self._what}; the limit is {per_second:,} a second")
        self._paid_until = paid_until


def check_sizes(request: Submit) -> None:
    """Bounds all that a submission can put in a launch, but for what its patterns expand to."""
    program = request.program
    require_within("the script", len(program.script or b""), LARGEST_SCRIPT_BYTES)
    paths = {"the working folder": program.cwd, "--image": program.image}
    paths["--input"] = request.batch.stdin if request.batch else ""
    for what, path in (paths | {"--output": request.stdout, "--error": request.stderr}).items():
        require_within(what, len(path.encode()), LONGEST_PATH_BYTES)
    shared = command_bytes(program.argv) + sum(
        _word_bytes(f"the variable {name[:40]}", f"{name}={value}") for name, value in program.env.items()
    )
    longest = max(map(command_bytes, request.arguments), default=0)
    require_within("the command, with its variables,", shared + longest, LARGEST_COMMAND_BYTES)
    require_within("the placement", len(msgspec.json.encode(request.placing)), LARGEST_PLACING_BYTES)
    if len(request.devices_milli) > MOST_DEVICE_KINDS:
        raise InputError(f"a job may ask for at most {MOST_DEVICE_KINDS} kinds of device")


def command_bytes(argv: Iterable[str]) -> int:
    """As the kernel counts them. Refuses an argument that it would not take."""
    return sum(_word_bytes("an argument", word) for word in argv)


def require_within(what: str, size_bytes: int, limit_bytes: int) -> None:
    if size_bytes > limit_bytes:
        raise InputError(f"{what} has {size_bytes:,} bytes; the limit is {limit_bytes:,}")


def _word_bytes(what: str, word: str) -> int:
    require_within(what, size_bytes := len(word.encode()), LONGEST_WORD_BYTES)
    return size_bytes + _WORD_OVERHEAD_BYTES
