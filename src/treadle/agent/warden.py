"""A process that holds a node's tasks to their lease. The agent starts it, and it needs nothing more of the agent."""

import os
import sys
import time

LONGEST_SLEEP_S = 10  # a lease may be shortened, and a sleep does not count time spent suspended
FROZEN_SLEEP_S = 1  # something may continue a stopped process
READY_S = 60  # until the end is this near, it loads nothing, and stays small


def uptime_ms() -> int:
    """Unlike the monotonic clock, this counts on while the machine is suspended."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 10**6


def lease_end_ms(home: str) -> int:
    try:
        return os.stat(f"{home}/lease").st_mtime_ns // 10**6
    except FileNotFoundError:
        return 0


def main(home: str) -> None:
    while True:
        end_ms = lease_end_ms(home)
        if end_ms - uptime_ms() < READY_S * 1000:
            from treadle.agent.expiry import enforce

            if lease_end_ms(home) <= uptime_ms():
                if not enforce(home):
                    return
                end_ms = uptime_ms() + FROZEN_SLEEP_S * 1000
        time.sleep(min(max((end_ms - uptime_ms()) / 1000, 0.05), LONGEST_SLEEP_S))


if __name__ == "__main__":
    main(sys.argv[1])
