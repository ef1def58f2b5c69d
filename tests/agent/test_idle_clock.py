"""Idle means measured as idle, without a break."""

import pytest

from treadle.agent.idle_clock import IdleClock
from treadle.model.devices import DeviceUse

IDLE = DeviceUse(0, 500)


@pytest.mark.parametrize(
    "third",
    [[IDLE, DeviceUse(1, 500)], [IDLE, DeviceUse(None, 500)], [IDLE, None], [], [IDLE, DeviceUse(0, 900)]],
    ids=["one works", "one does not tell", "one is not found", "frozen", "its memory changes"],
)
def test_any_doubt_starts_the_count_again(third):
    clock, both = IdleClock(), [IDLE, IDLE]
    samples = [both, both, third, both, both]
    assert [clock.sample(gpus, 1000 + 2 * n) for n, gpus in enumerate(samples)] == [0, 2000, 0, 0, 2000]


def test_time_in_which_nobody_looked_does_not_count():
    clock = IdleClock()
    assert [clock.sample([IDLE], now_s) for now_s in (0, 2, 3600, 3602)] == [0, 2000, 0, 2000]
