"""Tells whether the machine is going down."""

from contextlib import suppress

from treadle.agent.children import capture, tool
from treadle.model.errors import TreadleError

PATIENCE_S = 60  # systemd is at its busiest then


async def shutting_down() -> bool:
    with suppress(TreadleError, OSError):  # which includes no systemd, and no answer
        _, state = await capture([tool("systemctl"), "is-system-running"], PATIENCE_S, 100)
        return state.strip() == b"stopping"
    return False
