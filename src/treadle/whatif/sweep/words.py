"""A sweep in words and a table, the same for the terminal and the report."""

from collections.abc import Iterator, Sequence

from treadle.model.summary import Summary
from treadle.whatif.document import Cell, Line, Table, as_text
from treadle.whatif.measures import Goal, overall_figures, shown, title
from treadle.whatif.sweep.point import Point
from treadle.words.site_limits import in_brief

MOST_FILES = 10
USUAL = tuple(Goal("", key, None, None, "<", 0) for key in ("median_wait_ms", "p95_wait_ms", "mean_turnaround_ms"))


def describe(points: Sequence[Point], answers: Sequence[Point], goals: Sequence[Goal]) -> str:
    return as_text([list(conclusion(points, answers, goals)), table(points, goals), list(differences(points))])


def conclusion(points: Sequence[Point], answers: Sequence[Point], goals: Sequence[Goal]) -> Iterator[Line]:
    wanted = "; ".join(goal.text for goal in goals)
    for answer in answers:
        figures = ", ".join(f"{heading(goal)} is {shown(goal.key, worst(goal, answer.summary))}" for goal in goals)
        yield Line(f"{answer.name} is the first to meet the goal ({wanted}): {figures}.", "good")
    if goals and not answers:
        nearest = best(points, goals[0])
        yield Line(f"None of the {len(points):,} tried meets the goal ({wanted}).", "bad")
        yield Line(f"The nearest is {nearest.name}: {'; '.join(nearest.missed)}.")
    if not goals:
        chosen = best(points, USUAL[1])
        figure = shown(USUAL[1].key, worst(USUAL[1], chosen.summary))
        among = " among those that finish most jobs" * any(_count_unfinished(point.summary) for point in points)
        yield Line(f"Of {len(points):,} tried, {chosen.name} is the first with the least p95 wait{among}: {figure}.")


def differences(points: Sequence[Point]) -> Iterator[Line]:
    """What the table's first columns do not show: the baseline's side, and what each file changes."""
    yield Line(f"The baseline has {points[0].diff.baseline_cluster}.")
    yield from map(Line, in_brief(points[0].summary))
    by_files = {point.values().get("conf"): point for point in reversed(points)}
    if None not in by_files:
        for files in list(reversed(by_files))[:MOST_FILES]:
            yield Line(f"With {by_files[files].name}")
            yield from (Line(f"  {line.text}") for line in by_files[files].diff.settings_lines())
        return
    before = {each.key: each.before for point in points for each in point.diff.settings}
    yield Line("Settings that differ from it, and its values:" if before else "No setting differs from it.")
    yield from (Line(f"  {key}: {value or 'not set'}") for key, value in before.items())


def best(points: Sequence[Point], goal: Goal) -> Point:
    sign = 1 if "<" in goal.sign else -1
    return min(points, key=lambda point: (_count_unfinished(point.summary), sign * (worst(goal, point.summary) or 0)))


def worst(goal: Goal, summary: Summary) -> float | None:
    known = [figure for figure in goal.figures(summary).values() if figure is not None]
    return (max if "<" in goal.sign else min)(known, default=None)


def heading(goal: Goal) -> str:
    whose = f" in {goal.queue}" if goal.queue else f" for {goal.user}" if goal.user else ""
    return title(goal.key) + whose.replace(" each ", " the worst ")


def table(points: Sequence[Point], goals: Sequence[Goal]) -> Table:
    measures = {heading(goal): goal for goal in (*goals, *USUAL)}
    use = f"use_of_{points[0].summary.timeline.resource}"
    keys = list(points[0].values())
    resized = any(point.diff.cluster != point.diff.baseline_cluster for point in points)
    troubled = any(_count_unfinished(point.summary) for point in points)
    rows = [
        [
            *map(Cell, point.values().values()),
            *[Cell(str(point.diff.cluster))] * resized,
            *[Cell("met", "good") if point.met else Cell("missed", "bad")] * bool(goals),
            *[Cell(unfinished(point.summary), "bad")] * troubled,
            *(Cell(shown(goal.key, worst(goal, point.summary))) for goal in measures.values()),
            Cell(shown(use, overall_figures(point.summary).get(use))),
        ]
        for point in points
    ]
    words = [
        *(key.removeprefix("yarn.scheduler.") for key in keys),
        *["cluster"] * resized,
        *["goal"] * bool(goals),
        *["unfinished"] * troubled,
    ]
    return Table([*words, *measures, title(use)], rows, text_columns=len(words))


def _count_unfinished(summary: Summary) -> int:
    return summary.jobs - summary.overall.states["finished"]


def unfinished(summary: Summary) -> str:
    states = summary.overall.states.items()
    return ", ".join(f"{count:,} {state}" for state, count in states if count and state != "finished")
