"""When the node's lease ends, and the clock that it runs on."""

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
