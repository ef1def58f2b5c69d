"""Limits on how fast callers may go."""

import time

from treadle.protocol.errors import TooFast

BURST_S = 10
IDS_PER_SECOND = 1000  # across the cluster, which tells a restore how many ids to skip
ID_BURST = IDS_PER_SECOND * BURST_S
MOST_OPEN_REQUESTS = 500  # of one user


class Pace:
    """Allows a steady rate, and `BURST_S` seconds' worth at once."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._paid_until = 0.0

    def spend(self, per_second: int) -> None:
        now = time.monotonic()
        paid_until = max(self._paid_until, now) + 1 / per_second
        if paid_until > now + BURST_S:
            raise TooFast(f"too many {self._what}; the limit is {per_second:,} a second")
        self._paid_until = paid_until
