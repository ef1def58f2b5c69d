"""Figures turned into shapes. Every coordinate is a percentage of its chart, which the page stretches to fit."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from math import ceil, log10

from msgspec import Struct

from treadle.words.amounts import duration

_SECOND, _MINUTE, _HOUR, _DAY = 1000, 60_000, 3_600_000, 86_400_000
_ROUND_TIMES_MS = (
    *(1, 10, 100, 500),
    *(count * unit for unit in (_SECOND, _MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 7, 14, 30, 100, 365)),
)
_ORDERS_OF_TIME_MS = (_SECOND, 10 * _SECOND, _MINUTE, 10 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 100 * _DAY)
MOST_TICKS = 5
LEAST_TICK_GAP = 14
CURVE_POINTS = 200


class Scale(Struct, frozen=True):
    most: float
    ticks: Mapping[float, str]
    logarithmic: bool = False  # above one second; below, it is nearly even, so that 0 has a place

    def at(self, value: float) -> float:
        if self.logarithmic:
            return round(100 * log10(1 + value / _SECOND) / log10(1 + self.most / _SECOND), 2)
        return round(100 * value / self.most, 2)


def time_scale(most_ms: int) -> Scale:
    most_ms = max(most_ms, 1)
    step_ms = next((ms for ms in _ROUND_TIMES_MS if most_ms <= ms * MOST_TICKS), most_ms // MOST_TICKS)
    return Scale(most_ms, {ms: duration(ms) for ms in range(0, most_ms + 1, step_ms)})


def wait_scale(most_ms: int) -> Scale:
    most_ms = next((ms for ms in _ORDERS_OF_TIME_MS if ms >= most_ms), most_ms)
    bare, ticks_ms = Scale(most_ms, {}, logarithmic=True), [0]
    for ms in reversed(_ORDERS_OF_TIME_MS):
        if ms <= most_ms and all(abs(bare.at(ms) - bare.at(other)) > LEAST_TICK_GAP for other in ticks_ms):
            ticks_ms.append(ms)
    return Scale(most_ms, {ms: duration(ms) for ms in sorted(ticks_ms)}, logarithmic=True)


def count_scale(most: float, form: str = ",") -> Scale:
    """With `form` '.0%' it is for parts of a whole."""
    unit = 100 if form.endswith("%") else 1
    steps = (digit * 10**power for power in range(19) for digit in (1, 2, 5))
    step = next(step for step in steps if most * unit <= step * MOST_TICKS + 0.1)
    count = max(1, ceil(round(most * unit / step, 1)))
    values = [number * step / unit if unit > 1 else number * step for number in range(count + 1)]
    return Scale(values[-1], {value: format(value, form) for value in values})


class Mark(Struct, frozen=True):
    name: str
    colour: str
    path: str


class Chart(Struct, frozen=True):
    x: Scale
    y: Scale
    areas: list[Mark] = []
    lines: list[Mark] = []


def stacked(layers: Iterable[tuple[str, str, Sequence[float]]], step: float, x: Scale, y: Scale) -> Chart:
    """Each layer is a name, a colour, and its height in each step."""
    areas: list[Mark] = []
    tops: list[float] = []
    for name, colour, heights in layers:
        tops = [top + height for top, height in zip(tops or [0.0] * len(heights), heights, strict=True)]
        steps = _stairs((x.at(number * step), y.at(top)) for number, top in enumerate([*tops, 0]))
        areas.insert(0, Mark(name, colour, f"M0 100{steps}Z"))  # each lies behind the one below it
    return Chart(x, y, areas)


def distribution(name: str, colour: str, values_ms: Iterable[int], count: int, x: Scale) -> Mark:
    """The part of `count` that is at or below each value."""
    places = sorted(map(x.at, values_ms))
    columns = [100 * number / CURVE_POINTS for number in range(CURVE_POINTS + 1)]
    heights = [round(100 * bisect_right(places, column) / count, 1) for column in columns]
    return Mark(name, colour, f"M0 {100 - heights[0]:g}{_stairs(zip(columns, heights, strict=True))}H100")


def _stairs(points: Iterable[tuple[float, float]]) -> str:
    moves, level = [], None
    for across, height in points:
        if height != level:
            moves.append(f"H{across:g}V{100 - height:.4g}")
            level = height
    return "".join(moves)
