"""A report's charts. Every coordinate is a percentage of its chart, which the page stretches to fit."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import ceil, log10

from msgspec import Struct

from treadle.replay.usage import Curve
from treadle.whatif.outcome import DRAWN_STEPS, JobOutcome, Outcome
from treadle.words.amounts import duration
from treadle.words.cluster import plural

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
COLOURS = 7  # as many as the style sheet has; further queues share a grey
OTHERS = "other queues"
MOST_CAUSES = 8
MOST_JOBS = 50


class Scale(Struct, frozen=True):
    """An axis, from 0 to `most`."""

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
    """An area or a line, as an SVG path."""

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


class Piece(Struct, frozen=True):
    """A part of a bar."""

    start: float
    width: float
    colour: str
    note: str


class Bar(Struct, frozen=True):
    name: str
    pieces: list[Piece]
    figure: str


class Panels:
    """Replays drawn side by side, on the same scales and in the same colours. Each method gives a panel for each."""

    def __init__(self, names: Sequence[str], outcomes: Sequence[Outcome]) -> None:
        self.names = names
        self.outcomes = outcomes
        self.resource = ", then ".join(dict.fromkeys(plural(each.summary.timeline.resource) for each in outcomes))
        weights = Counter[str]()
        for outcome in outcomes:
            for queue, group in outcome.summary.queues.items():
                weights[queue] += round(1000 * (max(group.use.values(), default=0) + group.jobs / outcome.summary.jobs))
        self.colours = {queue: f"c{rank}" for rank, queue in enumerate(sorted(dict(weights.most_common(COLOURS))))}
        self.legend = self.colours | ({OTHERS: "other"} if len(weights) > COLOURS else {})
        self._jobs = [job for outcome in outcomes for job in outcome.jobs]
        self.time = time_scale(max(max(job.finish_ms or 0, job.start_ms or 0, job.submit_ms) for job in self._jobs))

    def use(self) -> Iterator[Chart]:
        timelines = [outcome.summary.timeline for outcome in self.outcomes]
        y = count_scale(max(max(_summed(each.replayed.values()), default=0) for each in timelines), ".0%")
        for timeline in timelines:
            layers = defaultdict(list)
            for queue, parts in timeline.replayed.items():
                layers[self._shown(queue)].append(parts)
            ordered = [(name, colour, _summed(layers[name])) for name, colour in self.legend.items() if name in layers]
            yield stacked(ordered, timeline.step_ms, self.time, y)

    def waits(self) -> Iterator[Chart]:
        x = wait_scale(max(outcome.summary.overall.wait.max_ms for outcome in self.outcomes))
        for outcome in self.outcomes:
            waits = defaultdict(list)
            for job in outcome.jobs:
                waits[self._shown(job.queue)].append(job.wait_ms)
            lines = [
                distribution(name, colour, [ms for ms in waits[name] if ms is not None], len(waits[name]), x)
                for name, colour in self.legend.items()
                if name in waits
            ]
            yield Chart(x, count_scale(1, ".0%"), lines=lines)

    def causes(self) -> Iterator[list[Bar]]:
        sides, jobs = list(map(self._by_cause, self.outcomes)), len(self.outcomes[0].jobs)
        longest_ms = max((queues.total() for side in sides for queues in side.values()), default=0)
        for side in sides:
            bars = []
            for cause, queues in side.items():
                pieces, start = [], 0.0
                for name, colour in self.legend.items():
                    if width := round(100 * queues[name] / longest_ms, 2):
                        pieces.append(Piece(round(start, 2), width, colour, f"{name}: {duration(queues[name] / jobs)}"))
                        start += width
                bars.append(Bar(cause, pieces, duration(queues.total() / jobs)))
            yield bars

    def _by_cause(self, outcome: Outcome) -> dict[str, Counter[str]]:
        """By cause, longest first, and then by queue."""
        found: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for queue, causes in (outcome.waited_ms or {}).items():
            for cause, waited_ms in causes.items():
                found[cause][self._shown(queue)] += waited_ms
        ordered = sorted(found, key=lambda cause: -found[cause].total())
        rest = sum((found[cause] for cause in ordered[MOST_CAUSES:]), Counter[str]())
        return {cause: found[cause] for cause in ordered[:MOST_CAUSES]} | ({"other causes": rest} if rest else {})

    def job_counts(self) -> Iterator[Chart]:
        """How many jobs ran and how many had not yet started."""
        end_ms, sides = int(self.time.most), []
        step_ms = end_ms // DRAWN_STEPS + 1
        for outcome in self.outcomes:
            running, waiting = Curve(DRAWN_STEPS, step_ms), Curve(DRAWN_STEPS, step_ms)
            for submit_ms, start_ms, finish_ms in map(self._moments, outcome.jobs):
                waiting.add(submit_ms, start_ms, 1)
                running.add(start_ms, finish_ms, 1)
            sides.append([[total / step_ms for total in curve.totals()] for curve in (running, waiting)])
        y = count_scale(max(max(_summed(side)) for side in sides))
        for ran, waited in sides:
            yield stacked([("running", "running", ran), ("waiting", "waiting", waited)], step_ms, self.time, y)

    def jobs(self) -> Iterator[list[Bar]]:
        """Splits the jobs into equal batches, and draws the one of each that fared worst in any of the replays."""
        rows = list(zip(*(outcome.jobs for outcome in self.outcomes), strict=True))
        batches = pairwise(sorted({len(rows) * number // MOST_JOBS for number in range(MOST_JOBS + 1)}))
        worst = [max(rows[first:end], key=lambda row: max(map(_badness, row))) for first, end in batches]
        for jobs in zip(*worst, strict=True):
            yield list(map(self._job, jobs))

    def _job(self, job: JobOutcome) -> Bar:
        submit, start, finish = map(self.time.at, self._moments(job))
        waited = "never started" if job.wait_ms is None else f"waited {duration(job.wait_ms)}"
        ended = f"{job.state}: {job.message}" if job.turnaround_ms is None else f"took {duration(job.turnaround_ms)}"
        note = f"{job.job} of {job.user} in {job.queue}: {waited}, {ended}"
        pieces = [Piece(submit, round(start - submit, 2), "waiting", note)] * (job.wait_ms != 0)
        if job.start_ms is not None:
            pieces.append(Piece(start, round(finish - start, 2), self.colours.get(job.queue, "other"), note))
        return Bar(job.job, pieces, duration(job.wait_ms or 0) if job.state == "finished" else job.state)

    def _moments(self, job: JobOutcome) -> tuple[int, int, int]:
        end_ms = job.submit_ms if job.state == "rejected" else int(self.time.most)
        finish_ms = end_ms if job.finish_ms is None else job.finish_ms
        return job.submit_ms, finish_ms if job.start_ms is None else job.start_ms, finish_ms

    def _shown(self, queue: str) -> str:
        return queue if queue in self.colours else OTHERS


def _badness(job: JobOutcome) -> tuple[bool, int, int]:
    return job.state != "finished", job.wait_ms or 0, job.turnaround_ms or 0


def _summed(series: Iterable[Sequence[float]]) -> list[float]:
    return [sum(column) for column in zip(*series, strict=True)]
