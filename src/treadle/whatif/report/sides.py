"""Replays drawn side by side, on the same scales and in the same colours."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from msgspec import Struct

from treadle.replay.usage import Curve
from treadle.whatif.outcome import DRAWN_STEPS, Fate, Outcome
from treadle.whatif.report.charts import Chart, count_scale, distribution, stacked, time_scale, wait_scale
from treadle.words.amounts import duration
from treadle.words.summary import resource_word

COLOURS = 7  # as many as the style sheet has; further queues share a grey
OTHERS = "other queues"
MOST_CAUSES = 8
MOST_JOBS = 50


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


class Sides:
    def __init__(self, names: Sequence[str], outcomes: Sequence[Outcome]) -> None:
        self.names = names
        self.outcomes = outcomes
        self.resource = ", then ".join(
            dict.fromkeys(resource_word(each.summary.timeline.resource) for each in outcomes)
        )
        weights = Counter[str]()
        for outcome in outcomes:
            for queue, group in outcome.summary.queues.items():
                weights[queue] += round(1000 * (max(group.use.values(), default=0) + group.jobs / outcome.summary.jobs))
        self.colours = {queue: f"c{rank}" for rank, queue in enumerate(sorted(dict(weights.most_common(COLOURS))))}
        self.legend = self.colours | ({OTHERS: "other"} if len(weights) > COLOURS else {})
        self._fates = [fate for outcome in outcomes for fate in outcome.fates]
        self.time = time_scale(
            max(max(fate.finish_ms or 0, fate.start_ms or 0, fate.submit_ms) for fate in self._fates)
        )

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
            for fate in outcome.fates:
                waits[self._shown(fate.queue)].append(fate.wait_ms)
            lines = [
                distribution(name, colour, [ms for ms in waits[name] if ms is not None], len(waits[name]), x)
                for name, colour in self.legend.items()
                if name in waits
            ]
            yield Chart(x, count_scale(1, ".0%"), lines=lines)

    def causes(self) -> Iterator[list[Bar]]:
        sides, jobs = list(map(self._by_cause, self.outcomes)), len(self.outcomes[0].fates)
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

    def crowds(self) -> Iterator[Chart]:
        """How many jobs ran and how many had not yet started."""
        end_ms, sides = int(self.time.most), []
        step_ms = end_ms // DRAWN_STEPS + 1
        for outcome in self.outcomes:
            running, waiting = Curve(DRAWN_STEPS, step_ms), Curve(DRAWN_STEPS, step_ms)
            for submit_ms, start_ms, finish_ms in map(self._moments, outcome.fates):
                waiting.add(submit_ms, start_ms, 1)
                running.add(start_ms, finish_ms, 1)
            sides.append([[total / step_ms for total in curve.totals()] for curve in (running, waiting)])
        y = count_scale(max(max(_summed(side)) for side in sides))
        for ran, waited in sides:
            yield stacked([("running", "running", ran), ("waiting", "waiting", waited)], step_ms, self.time, y)

    def jobs(self) -> Iterator[list[Bar]]:
        """The same jobs on every side: of each equal batch, the one that did not finish or waited longest on any."""
        rows = list(zip(*(outcome.fates for outcome in self.outcomes), strict=True))
        batches = pairwise(sorted({len(rows) * number // MOST_JOBS for number in range(MOST_JOBS + 1)}))
        worst = [max(rows[first:end], key=lambda row: max(map(_plight, row))) for first, end in batches]
        for fates in zip(*worst, strict=True):
            yield list(map(self._job, fates))

    def _job(self, fate: Fate) -> Bar:
        submit, start, finish = map(self.time.at, self._moments(fate))
        waited = "never started" if fate.wait_ms is None else f"waited {duration(fate.wait_ms)}"
        ended = (
            f"{fate.state}: {fate.message}" if fate.turnaround_ms is None else f"took {duration(fate.turnaround_ms)}"
        )
        note = f"{fate.job} of {fate.user} in {fate.queue}: {waited}, {ended}"
        pieces = [Piece(submit, round(start - submit, 2), "waiting", note)] * (fate.wait_ms != 0)
        if fate.start_ms is not None:
            pieces.append(Piece(start, round(finish - start, 2), self.colours.get(fate.queue, "other"), note))
        return Bar(fate.job, pieces, duration(fate.wait_ms or 0) if fate.state == "finished" else fate.state)

    def _moments(self, fate: Fate) -> tuple[int, int, int]:
        end_ms = fate.submit_ms if fate.state == "rejected" else int(self.time.most)
        finish_ms = end_ms if fate.finish_ms is None else fate.finish_ms
        return fate.submit_ms, finish_ms if fate.start_ms is None else fate.start_ms, finish_ms

    def _shown(self, queue: str) -> str:
        return queue if queue in self.colours else OTHERS


def _plight(fate: Fate) -> tuple[bool, int, int]:
    return fate.state != "finished", fate.wait_ms or 0, fate.turnaround_ms or 0


def _summed(series: Iterable[Sequence[float]]) -> list[float]:
    return [sum(column) for column in zip(*series, strict=True)]
