"""Use and waiting work over time, as the outlines of SVG shapes."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

from treadle.protocol.overview import Load

STEPS = 200  # across the chart, each one unit wide
HEIGHT = 100
SHORTEST_MS = 120_000


class LoadChart(Struct, frozen=True):
    """`total`, `used` and `waiting` are SVG paths."""

    span_ms: int
    top_milli: int  # what the full height stands for
    total: str
    used: str
    waiting_top_milli: int
    waiting: str


def chart(loads: Sequence[Load], resource: str, period_ms: int) -> LoadChart:
    """`loads` ends with the present. If they span less than the period, they are stretched to the chart's width."""
    moments = [load.at_ms for load in loads]
    span_ms = min(period_ms, max(SHORTEST_MS, moments[-1] - moments[0]))
    indexes = [bisect_right(moments, moments[-1] - span_ms * step // STEPS) - 1 for step in reversed(range(STEPS))]
    total, used, waiting = (
        [getattr(loads[index], part).amounts().get(resource, 0) if index >= 0 else 0 for index in indexes]
        for part in ("total", "used", "waiting")
    )
    top, waiting_top = max(*total, *used), max(waiting)
    return LoadChart(span_ms, top, _area(total, top), _area(used, top), waiting_top, _area(waiting, waiting_top))


def _area(values: list[int], top: int) -> str:
    heights = [round(HEIGHT * (1 - value / (top or 1)), 1) for value in values]
    corners = [f"H{x}V{y:g}" for x, y in enumerate(heights) if not x or y != heights[x - 1]]
    return f"M0 {HEIGHT}{''.join(corners)}H{STEPS}V{HEIGHT}Z"
