"""The cluster's time. Limits, bookings, tokens and usage hang on it, so it does not follow a wall clock blindly."""

import time

from msgspec.structs import replace

from treadle.manager.records import Counters
from treadle.model.settings.manager import DAY_MS
from treadle.protocol import host
from treadle.words.amounts import duration

CLOCKS_AGREE_MS = 60_000
SLACK_MS = 5000  # a smaller error is not worth a step
HARMLESS_STEP_MS = 900_000
LONGEST_POWER_CUT_MS = 30 * DAY_MS  # that is believed of a machine with no other to ask
DOUBT_MS = 7 * DAY_MS  # for which a step forward may yet turn out to be wrong


def wall_ms() -> int:
    return time.time_ns() // 10**6


class Clock:
    """Milliseconds since 1970, carried on by clocks that nobody can set."""

    def __init__(self, stored: Counters, *, alone: bool) -> None:
        self._step = stored.clock_step
        self._peer_leads_ms: dict[str, int] = {}  # by node on another machine: its wall clock, less our monotonic one
        if stored.boot == host.boot_id():
            self._set(max(stored.now_ms, stored.boot_ms + host.since_boot_ms()))
        else:
            self._set(stored.now_ms or wall_ms())
            if 0 < self.error_ms() <= (LONGEST_POWER_CUT_MS if alone else HARMLESS_STEP_MS):
                self.step(self.error_ms())

    def now_ms(self) -> int:
        return self._offset_ms + time.monotonic_ns() // 10**6

    def sure_ms(self) -> int:
        """Without the latest step, while that is in doubt. What is deleted for its age cannot be brought back."""
        from_ms, to_ms = self._step
        return self.now_ms() - (max(0, to_ms - from_ms) if self.now_ms() < to_ms + DOUBT_MS else 0)

    def error_ms(self) -> int:
        """By how much this machine's wall clock is ahead."""
        return wall_ms() - self.now_ms()

    def slept_ms(self) -> int:
        """For how long the machine was suspended, since the last step."""
        return self._boot_ms + host.since_boot_ms() - self.now_ms()

    def note_peer(self, node: str, its_wall_ms: int) -> None:
        self._peer_leads_ms[node] = its_wall_ms - time.monotonic_ns() // 10**6

    def is_vouched_for(self) -> bool:
        """Whether another machine's wall clock, carried on from when it was last heard, agrees with this one's."""
        own_ms = wall_ms() - time.monotonic_ns() // 10**6
        return any(abs(lead_ms - own_ms) < CLOCKS_AGREE_MS for lead_ms in self._peer_leads_ms.values())

    def step(self, by_ms: int) -> None:
        if abs(by_ms) > HARMLESS_STEP_MS:
            self._step = (self.sure_ms(), self.now_ms() + by_ms)
        self._set(self.now_ms() + by_ms)

    def stored(self, counters: Counters) -> Counters:
        return replace(
            counters, now_ms=self.now_ms(), boot=host.boot_id(), boot_ms=self._boot_ms, clock_step=self._step
        )

    def warning(self) -> str:
        error_ms = self.error_ms()
        if abs(error_ms) <= HARMLESS_STEP_MS:
            return ""
        side = "ahead of" if error_ms > 0 else "behind"
        return (
            f"the clock of the manager's machine is {duration(abs(error_ms))} {side} the cluster's time;"
            " put it right, or if it is right, set manager.trust_clock and reload"
        )

    def _set(self, now_ms: int) -> None:
        self._offset_ms = now_ms - time.monotonic_ns() // 10**6
        self._boot_ms = now_ms - host.since_boot_ms()
