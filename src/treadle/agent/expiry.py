"""When the node's lease expires, and what happens then. The lease watchdog imports this, so it must stay light.

A watchdog outlives an upgrade, and imports late. So `expiry.enforce` and `freezer.set_frozen` must keep their names.
"""

import os
import time


def uptime_ms() -> int:
    """Unlike the monotonic clock, this counts on while the machine is suspended."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 10**6


def lease_end_ms(home: str) -> int:
    try:
        return os.stat(f"{home}/lease").st_mtime_ns // 10**6
    except FileNotFoundError:
        return 0


def enforce(home: str) -> bool:
    """Freezes the tasks if the lease has expired, or else thaws them. Returns whether any still has processes.

    The agent and the watchdog may do this at once. Each reads the lease again when done, so the last leaves it right.
    """
    from treadle.agent.freezer import set_frozen

    frozen, found = None, False
    while (lapsed := lease_end_ms(home) <= uptime_ms()) != frozen:
        frozen, found = lapsed, set_frozen(home, lapsed)
    return found
