"""Tells whether the machine is going down, or has been down."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from treadle.agent.children import capture, tool
from treadle.model.errors import TreadleError

PATIENCE_S = 5


async def shutting_down() -> bool:
    with suppress(TreadleError, OSError):  # which includes no systemd, and no answer
        _, state = await capture([tool("systemctl"), "is-system-running"], PATIENCE_S, 100)
        return state.strip() == b"stopping"
    return False


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
