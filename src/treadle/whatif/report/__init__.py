"""A replay, a comparison or a sweep as one page, which has no script and fetches nothing."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec import Struct

import treadle
from treadle.whatif import document as prose
from treadle.whatif.compare import Comparison
from treadle.whatif.compare import words as compared
from treadle.whatif.document import Line, Table
from treadle.whatif.measures import Goal, shown
from treadle.whatif.outcome import Outcome, in_detail, play_in_detail
from treadle.whatif.report import replayed
from treadle.whatif.report.sides import MOST_JOBS, Bar, Piece, Sides
from treadle.whatif.scenario import File, Replay, Scenario
from treadle.whatif.sweep import Sweep
from treadle.whatif.sweep import words as swept
from treadle.whatif.sweep.point import Point
from treadle.whatif.variant import Variant, read_variant
from treadle.whatif.workers import hired
from treadle.words.text import printable

# These keep any report under 5 MiB.
MOST_SIDES = 8
MOST_CONCLUSIONS = 30
MOST_POINTS = 200
LONGEST_TEXT = 400


class Page(Struct):
    title: str
    subtitle: str
    conclusions: list[tuple[str, list[Line]]]
    sides: Sides
    tables: list[tuple[str, list[Table]]]
    notes: list[Line]
    bars: tuple[str, list[Bar]] | None = None


def write_report(result: Replay | Comparison | Sweep, path: File) -> None:
    Path(path).write_text(render(result), encoding="utf-8")


def render(result: Replay | Comparison | Sweep) -> str:
    if isinstance(result, Comparison):
        page = _of_comparison(result)
    else:
        page = _of_sweep(result) if isinstance(result, Sweep) else _of_replay(result)
    page.conclusions += [("", [line]) for line in replayed.caution(page.sides.outcomes[0].summary)]
    templates = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_tamed,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(page=page, version=treadle.__version__, most_jobs=MOST_JOBS)


def _tamed(value: object) -> object:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return printable(value if len(value) <= LONGEST_TEXT else f"{value[:LONGEST_TEXT]}…")


def _of_replay(replay: Replay) -> Page:
    outcome = in_detail(replay)
    return Page(
        "Replay",
        prose.replayed(outcome.summary),
        [("", list(replayed.conclusion(outcome)))],
        Sides([""], [outcome]),
        [("Queues and users", replayed.tables(outcome.summary))],
        list(replayed.trust(outcome.summary)),
    )


def _of_comparison(comparison: Comparison) -> Page:
    variants, outcomes = comparison.variants[:MOST_SIDES], comparison.outcomes[:MOST_SIDES]
    if outcomes[0].waited_ms is None:
        outcomes = _played(comparison.scenario, variants)
    baseline, contrasts = outcomes[0].summary, comparison.contrasts[:MOST_CONCLUSIONS]
    notes = [*compared.footnotes(baseline, contrasts), *replayed.trust(baseline)]
    notes += [Line(f"Warning, with {each.variant}: {text}") for each in contrasts for text in each.warnings]
    if len(comparison.variants) > MOST_SIDES:
        part = f"the first {len(contrasts)} are listed, and the first {MOST_SIDES - 1} drawn"
        notes.insert(0, Line(f"Of {len(comparison.contrasts):,} variants, {part}."))
    return Page(
        "Comparison",
        f"Baseline: {prose.replayed(baseline)}",
        [(f"With {each.variant}", list(compared.conclusion(each))) for each in contrasts],
        _sides(variants, outcomes),
        [
            (f"Differences with {each.variant}", compared.tables(each, most_rows=20, wide=True))
            for each in contrasts[: MOST_SIDES - 1]
        ],
        notes,
    )


def _of_sweep(sweep: Sweep) -> Page:
    goal = sweep.goals[0] if sweep.goals else swept.USUAL[1]
    chosen = sweep.answers[: MOST_SIDES - 1] or [swept.best(sweep.points, goal)]
    variants = [Variant(), *(read_variant(sweep.scenario, point.changes) for point in chosen)]
    outcomes = _played(sweep.scenario, variants)
    listed = {point.name for point in (chosen + sweep.points)[:MOST_POINTS]}
    points = [point for point in sweep.points if point.name in listed]
    longest = max(swept.worst(goal, point.summary) or 0 for point in points) or 1
    bars = [_bar(point, goal, longest) for point in points]
    notes = list(replayed.trust(outcomes[0].summary))
    if len(points) < len(sweep.points):
        notes.insert(0, Line(f"Only {len(points)} of {len(sweep.points):,} replays are listed; --out has them all."))
    return Page(
        "Sweep",
        f"Baseline: {prose.replayed(outcomes[0].summary)}",
        [("", [*swept.conclusion(sweep.points, sweep.answers[:MOST_POINTS], sweep.goals), *swept.differences(points)])],
        _sides(variants, outcomes),
        [("Every replay", [swept.table(points, sweep.goals)])],
        notes,
        (f"The {swept.heading(goal)}, by {' and '.join(points[0].values())}", bars),
    )


def _bar(point: Point, goal: Goal, longest: float) -> Bar:
    figure = swept.worst(goal, point.summary)
    colour = "running" if point.met is None else "met" if point.met else "missed"
    piece = Piece(0, round(100 * (figure or 0) / longest, 2), colour, "; ".join(point.missed))
    words = filter(None, (shown(goal.key, figure), swept.unfinished(point.summary)))
    return Bar(" · ".join(point.values().values()), [piece], ", ".join(words))


def _played(scenario: Scenario, variants: list[Variant]) -> list[Outcome]:
    with hired(scenario) as crew:
        done = dict(crew.run(play_in_detail, variants))
    return [done[index] for index in range(len(variants))]


def _sides(variants: list[Variant], outcomes: list[Outcome]) -> Sides:
    return Sides([f"With {variant.name}" if variant.changes else "Baseline" for variant in variants], outcomes)
