"""A small process that freezes a node's tasks when its lease expires, even if the agent is dead or paused."""

import sys
import time
from importlib import import_module

from treadle.agent.expiry import enforce, lease_end_ms, uptime_ms

LONGEST_SLEEP_S = 10  # a lease may be shortened, and a sleep does not count time spent suspended
FROZEN_SLEEP_S = 1  # something may continue a stopped process
READY_S = 60  # until the end is this near, it loads nothing, and stays small


def main(home: str) -> None:
    while True:
        end_ms = lease_end_ms(home)
        if end_ms - uptime_ms() < READY_S * 1000:
            import_module("treadle.agent.freezer")  # ahead of need
            if lease_end_ms(home) <= uptime_ms():
                if not enforce(home):
                    return
                end_ms = uptime_ms() + FROZEN_SLEEP_S * 1000
        time.sleep(min(max((end_ms - uptime_ms()) / 1000, 0.05), LONGEST_SLEEP_S))


if __name__ == "__main__":
    main(sys.argv[1])
