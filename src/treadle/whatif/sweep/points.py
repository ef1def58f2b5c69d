"""The replays of a sweep: whether each meets the goals, and their wording for the terminal and the report."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from treadle.model.summary import Summary
from treadle.whatif.diff import Diff
from treadle.whatif.document import Phrase, TextTable, as_text
from treadle.whatif.measures import Goal, overall_figures, shown, title
from treadle.words.summary import site_limits_in_brief
from treadle.words.text import counted

MOST_FILES = 10
USUAL = tuple(Goal("", key, None, None, "<", 0) for key in ("median_wait_ms", "p95_wait_ms", "mean_turnaround_ms"))


class Point(Struct, frozen=True):
    """One replay of a sweep. `treadle sweep --json` prints these values."""

    changes: tuple[str, ...]
    met: bool | None  # None without goals
    missed: list[str]
    summary: Summary
    diff: Diff

    @property
    def name(self) -> str:
        return " and ".join(self.changes)

    def values(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for key, _, value in (change.partition("=") for change in self.changes):
            found[key] = f"{found[key]} and {value}" if key in found else value
        return found


def judged(
    changes: tuple[str, ...], diff: Diff, summary: Summary, goals: Sequence[Goal], baseline: Summary | None
) -> Point:
    if not goals or baseline is None:
        return Point(changes, None, [], summary, diff)
    states = summary.overall.states
    missed = [f"{counted(states[state], 'job')} {state}" for state in ("rejected", "stuck") if states[state]]
    # Some jobs fail on any cluster, as when they outrun their time limits.
    if (more := states["failed"] - baseline.overall.states["failed"]) > 0:
        missed.append(f"{counted(more, 'more job')} failed")
    missed += [miss for goal in goals for miss in goal.misses(summary, baseline)]
    return Point(changes, not missed, missed, summary, diff)


def describe(points: Sequence[Point], answers: Sequence[Point], goals: Sequence[Goal]) -> str:
    return as_text([list(conclusion(points, answers, goals)), table(points, goals), list(differences(points))])


def conclusion(points: Sequence[Point], answers: Sequence[Point], goals: Sequence[Goal]) -> Iterator[Phrase]:
    wanted = "; ".join(goal.text for goal in goals)
    for answer in answers:
        figures = ", ".join(f"{heading(goal)} is {shown(goal.key, worst(goal, answer.summary))}" for goal in goals)
        yield Phrase(f"{answer.name} is the first to meet the goal ({wanted}): {figures}.", "good")
    if goals and not answers:
        nearest = best(points, goals[0])
        yield Phrase(f"None of the {len(points):,} tried meets the goal ({wanted}).", "bad")
        yield Phrase(f"The nearest is {nearest.name}: {'; '.join(nearest.missed)}.")
    if not goals:
        chosen = best(points, USUAL[1])
        figure = shown(USUAL[1].key, worst(USUAL[1], chosen.summary))
        among = " among those that finish most jobs" * any(_count_unfinished(point.summary) for point in points)
        yield Phrase(f"Of {len(points):,} tried, {chosen.name} is the first with the least p95 wait{among}: {figure}.")


def differences(points: Sequence[Point]) -> Iterator[Phrase]:
    """What the table's first columns do not show: the baseline's side, and what each file changes."""
    yield Phrase(f"The baseline has {points[0].diff.baseline_cluster}.")
    yield from map(Phrase, site_limits_in_brief(points[0].summary))
    by_files = {point.values().get("conf"): point for point in reversed(points)}
    if None not in by_files:
        for files in list(reversed(by_files))[:MOST_FILES]:
            yield Phrase(f"With {by_files[files].name}")
            yield from (Phrase(f"  {line.text}") for line in by_files[files].diff.settings_lines())
        return
    before = {each.key: each.before for point in points for each in point.diff.settings}
    yield Phrase("Settings that differ from it, and its values:" if before else "No setting differs from it.")
    yield from (Phrase(f"  {key}: {value or 'not set'}") for key, value in before.items())


def best(points: Sequence[Point], goal: Goal) -> Point:
    sign = 1 if "<" in goal.sign else -1
    return min(points, key=lambda point: (_count_unfinished(point.summary), sign * (worst(goal, point.summary) or 0)))


def worst(goal: Goal, summary: Summary) -> float | None:
    known = [figure for figure in goal.figures(summary).values() if figure is not None]
    return (max if "<" in goal.sign else min)(known, default=None)


def heading(goal: Goal) -> str:
    whose = f" in {goal.queue}" if goal.queue else f" for {goal.user}" if goal.user else ""
    return title(goal.key) + whose.replace(" each ", " the worst ")


def table(points: Sequence[Point], goals: Sequence[Goal]) -> TextTable:
    measures = {heading(goal): goal for goal in (*goals, *USUAL)}
    use = f"use_of_{points[0].summary.timeline.resource}"
    keys = list(points[0].values())
    resized = any(point.diff.cluster != point.diff.baseline_cluster for point in points)
    troubled = any(_count_unfinished(point.summary) for point in points)
    rows = [
        [
            *map(Phrase, point.values().values()),
            *[Phrase(str(point.diff.cluster))] * resized,
            *[Phrase("met", "good") if point.met else Phrase("missed", "bad")] * bool(goals),
            *[Phrase(unfinished(point.summary), "bad")] * troubled,
            *(Phrase(shown(goal.key, worst(goal, point.summary))) for goal in measures.values()),
            Phrase(shown(use, overall_figures(point.summary).get(use))),
        ]
        for point in points
    ]
    words = [
        *(key.removeprefix("yarn.scheduler.") for key in keys),
        *["cluster"] * resized,
        *["goal"] * bool(goals),
        *["unfinished"] * troubled,
    ]
    return TextTable([*words, *measures, title(use)], rows, text_columns=len(words))


def _count_unfinished(summary: Summary) -> int:
    return summary.jobs - summary.overall.states["finished"]


def unfinished(summary: Summary) -> str:
    states = summary.overall.states.items()
    return ", ".join(f"{count:,} {state}" for state, count in states if count and state != "finished")
