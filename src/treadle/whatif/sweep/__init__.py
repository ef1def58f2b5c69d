"""One trace, replayed over a grid of changes, or in search of the one that meets a goal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, product
from math import prod
from pathlib import Path

from msgspec import Struct

from treadle.model.errors import InputError
from treadle.model.summary import Summary
from treadle.replay.tables import write_table
from treadle.whatif.diff import Diff
from treadle.whatif.measures import Goal, overall_figures, read_goals
from treadle.whatif.scenario import File, Scenario
from treadle.whatif.sweep.axes import MOST_POINTS, Axis, Changes, Search, read_axis
from treadle.whatif.sweep.journal import SweepJournal
from treadle.whatif.sweep.points import Point, describe, judged
from treadle.whatif.variant import Variant, read_variant
from treadle.whatif.workers import Progress, RunVariants, worker_pool
from treadle.words.text import as_cell


class SweepJson(Struct):
    passed: bool
    answers: list[Changes]
    points: list[Point]


@dataclass(eq=False, repr=False)
class Sweep:
    """`rows()` go straight into a data frame."""

    scenario: Scenario
    goals: list[Goal]
    points: list[Point]  # all that were replayed, in the order of their values
    answers: list[Point]  # the first to meet the goals; in a search, the first for each point of the grid
    resumed: int  # replays that an earlier, interrupted run had finished

    @property
    def passed(self) -> bool:
        return bool(self.answers) or not self.goals

    def rows(self) -> list[dict[str, object]]:
        return [
            {
                **{key: _number_or_text(value) for key, value in point.values().items()},
                "cluster": str(point.diff.cluster),
                "settings": "; ".join(map(str, point.diff.settings)),
                "met": point.met,
                "missed": "; ".join(point.missed),
                **point.summary.overall.states,
                **overall_figures(point.summary),
                **{
                    goal.key + whose: figure
                    for goal in self.goals
                    for whose, figure in goal.figures(point.summary).items()
                },
            }
            for point in self.points
        ]

    def write(self, path: File) -> None:
        """The rows, as CSV."""
        rows = self.rows()
        columns = list(dict.fromkeys(chain(*rows)))
        cells = ([as_cell(cell) if isinstance(cell, str) else cell for cell in map(row.get, columns)] for row in rows)
        write_table(Path(path), " ".join(as_cell("_".join(column.split())) for column in columns), cells)

    def __str__(self) -> str:
        return describe(self.points, self.answers, self.goals)


def sweep(
    scenario: Scenario,
    *vary: Axis,
    find: Axis | None = None,
    goals: str | Sequence[str] = (),
    workers: int | None = None,
    dask: str | None = None,
    resume: File | None = None,
    progress: Progress = max,
) -> Sweep:
    """Tries every combination of `vary`, and in each searches `find`. `resume` is a folder for unfinished work."""
    wanted, axes = read_goals(goals), list(map(read_axis, vary))
    sought = [()] if find is None else read_axis(find)
    if find is None and not axes:
        raise InputError("there is nothing to sweep; give --vary or --find, such as --vary nodes=4..16:4")
    if find is not None and not wanted:
        raise InputError("--find needs a --goal, such as 'p95 wait < 5m'")
    if prod(map(len, axes)) > MOST_POINTS:
        raise InputError(f"the grid has {prod(map(len, axes)):,} points, and the limit is {MOST_POINTS:,}")
    searches = {tuple(chain(*combination)): Search(len(sought)) for combination in product(*axes)}
    points: dict[tuple[Changes, int], Point] = {}
    with worker_pool(_summary, scenario, workers, dask) as run_variants:
        replays = _Replays(scenario, run_variants, SweepJournal(resume, scenario), wanted, progress)
        while probes := [(fixed, probe) for fixed, search in searches.items() for probe in search.probes()]:
            replays.run([()] * bool(wanted) + [fixed + sought[probe] for fixed, probe in probes])
            for fixed, probe in probes:
                point = points[fixed, probe] = replays.point(fixed + sought[probe])
                searches[fixed].learn(probe, bool(point.met))
    replays.journal.discard()
    ranks = {fixed: rank for rank, fixed in enumerate(searches)}
    ordered = [points[key] for key in sorted(points, key=lambda key: (ranks[key[0]], key[1]))]
    answers = [points[fixed, search.found] for fixed, search in searches.items() if search.found is not None]
    return Sweep(scenario, wanted, ordered, answers[:1] if find is None else answers, replays.resumed)


@dataclass
class _Replays:
    """Runs each set of changes once, unless the journal has its result from an interrupted sweep."""

    baseline: Scenario
    run_variants: RunVariants[Summary]
    journal: SweepJournal
    goals: list[Goal]
    progress: Progress
    done: dict[Changes, Summary] = field(default_factory=dict)
    diffs: dict[Changes, Diff] = field(default_factory=dict)
    resumed: int = 0

    def point(self, changes: Changes) -> Point:
        return judged(changes, self.diffs[changes], self.done[changes], self.goals, self.done.get(()))

    def run(self, wanted: list[Changes]) -> None:
        variants = []
        for changes in dict.fromkeys(wanted):
            if changes not in self.done:
                variant = read_variant(self.baseline, changes)
                assert variant.diff
                self.diffs[changes] = variant.diff
                if summary := self.journal.recall(variant):
                    self._note(variant, summary)
                    self.resumed += 1
                else:
                    variants.append(variant)
        total = len(self.done) + len(variants)
        self.progress(len(self.done), total)
        for index, summary in self.run_variants(variants):
            self.journal.keep(variants[index], summary)
            self._note(variants[index], summary)
            self.progress(len(self.done), total)

    def _note(self, variant: Variant, summary: Summary) -> None:
        self.done[variant.changes] = summary
        for goal in () if variant.changes else self.goals:
            goal.check(summary)  # a misspelt name should not wait for the whole grid


def _summary(scenario: Scenario) -> Summary:
    return scenario.run().summary


def _number_or_text(value: str) -> object:
    for kind in (int, float):
        try:
            return kind(value)
        except ValueError:
            continue
    return value
