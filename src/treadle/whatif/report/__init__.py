"""A replay, a comparison or a sweep as one page, which has no script and fetches nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec import Struct

import treadle
from treadle.model.summary import JobStats, Summary
from treadle.whatif.compare import Comparison
from treadle.whatif.compare import words as compared
from treadle.whatif.document import Phrase, TextTable, replayed, troubles
from treadle.whatif.measures import Goal, figures, shown, title
from treadle.whatif.outcome import Outcome, outcome_of, play_all
from treadle.whatif.report.charts import MOST_JOBS, Bar, Panels, Piece
from treadle.whatif.report.tables import column_widths_em, name_pieces, pieces, too_narrow_for
from treadle.whatif.scenario import File, Replay
from treadle.whatif.sweep import Sweep
from treadle.whatif.sweep import points as swept
from treadle.whatif.sweep.points import Point
from treadle.whatif.variant import Variant, read_variant
from treadle.words.amounts import duration
from treadle.words.summary import percent, resource_word, site_limits_in_brief
from treadle.words.text import counted, printable

# These keep any report under 5 MiB.
MOST_PANELS = 8
MOST_CONCLUSIONS = 30
MOST_POINTS = 200
LONGEST_TEXT = 400
MOST_ROWS = 40
LARGE_ERROR = 0.25


class Page(Struct):
    """What page.html draws."""

    title: str
    subtitle: str
    conclusions: list[tuple[str, list[Phrase]]]
    panels: Panels
    tables: list[tuple[str, list[TextTable]]]
    notes: list[Phrase]
    bars: tuple[str, list[Bar]] | None = None


def write_report(result: Replay | Comparison | Sweep, path: File) -> None:
    Path(path).write_text(render(result), encoding="utf-8")


def render(result: Replay | Comparison | Sweep, source: str = "", reword: Callable[[str], str] = str) -> str:
    """`source` says where the jobs came from. Each conclusion and note passes through `reword`."""
    if isinstance(result, Comparison):
        page = _of_comparison(result)
    else:
        page = _of_sweep(result) if isinstance(result, Sweep) else _of_replay(result)
    page.conclusions += [("", [line]) for line in _caution(page.panels.outcomes[0].summary)]
    templates = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable_and_short,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        reword=reword,
        pieces=pieces,
        name_pieces=name_pieces,
        column_widths_em=column_widths_em,
        too_narrow_for=too_narrow_for,
    )
    template = templates.get_template("page.html")
    return template.render(page=page, source=source, version=treadle.__version__, most_jobs=MOST_JOBS)


def _printable_and_short(value: object) -> object:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return printable(value if len(value) <= LONGEST_TEXT else f"{value[:LONGEST_TEXT]}…")


def _of_replay(replay: Replay) -> Page:
    outcome = outcome_of(replay, detailed=True)
    return Page(
        "Replay",
        replayed(outcome.summary),
        [("", list(_conclusion(outcome)))],
        Panels([""], [outcome]),
        [("Queues and users", [_groups("Queue", outcome.summary.queues), _groups("User", outcome.summary.users)])],
        list(_trust(outcome.summary)),
    )


def _of_comparison(comparison: Comparison) -> Page:
    variants, outcomes = comparison.variants[:MOST_PANELS], comparison.outcomes[:MOST_PANELS]
    if outcomes[0].waited_ms is None:
        outcomes = play_all(comparison.scenario, variants, detailed=True)
    baseline, results = outcomes[0].summary, comparison.results[:MOST_CONCLUSIONS]
    notes = [*compared.footnotes(baseline, results), *_trust(baseline)]
    notes += [Phrase(f"Warning, with {each.variant}: {text}") for each in results for text in each.warnings]
    if len(comparison.variants) > MOST_PANELS:
        part = f"the first {len(results)} are listed, and the first {MOST_PANELS - 1} drawn"
        notes.insert(0, Phrase(f"Of {len(comparison.results):,} variants, {part}."))
    return Page(
        "Comparison",
        f"Baseline: {replayed(baseline)}",
        [(f"With {each.variant}", list(compared.conclusion(each))) for each in results],
        _panels(variants, outcomes),
        [
            (f"Differences with {each.variant}", compared.tables(each, most_rows=20, wide=True))
            for each in results[: MOST_PANELS - 1]
        ],
        notes,
    )


def _of_sweep(sweep: Sweep) -> Page:
    goal = sweep.goals[0] if sweep.goals else swept.USUAL[1]
    chosen = sweep.answers[: MOST_PANELS - 1] or [swept.best(sweep.points, goal)]
    variants = [Variant(), *(read_variant(sweep.scenario, point.changes) for point in chosen)]
    outcomes = play_all(sweep.scenario, variants, detailed=True)
    listed = {point.name for point in (chosen + sweep.points)[:MOST_POINTS]}
    points = [point for point in sweep.points if point.name in listed]
    longest = max(swept.worst(goal, point.summary) or 0 for point in points) or 1
    bars = [_bar(point, goal, longest) for point in points]
    notes = list(_trust(outcomes[0].summary))
    if len(points) < len(sweep.points):
        notes.insert(0, Phrase(f"Only {len(points)} of {len(sweep.points):,} replays are listed; --out has them all."))
    return Page(
        "Sweep",
        f"Baseline: {replayed(outcomes[0].summary)}",
        [("", [*swept.conclusion(sweep.points, sweep.answers[:MOST_POINTS], sweep.goals), *swept.differences(points)])],
        _panels(variants, outcomes),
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


def _panels(variants: list[Variant], outcomes: list[Outcome]) -> Panels:
    return Panels([f"With {variant.name}" if variant.changes else "Baseline" for variant in variants], outcomes)


def _conclusion(outcome: Outcome) -> Iterator[Phrase]:
    summary, overall = outcome.summary, outcome.summary.overall
    finished = overall.states["finished"]
    if finished < summary.jobs:
        yield Phrase(f"{summary.jobs - finished:,} of {counted(summary.jobs, 'job')} did not finish.", "bad")
        yield from troubles(summary.troubles)
    use = ", ".join(f"{percent(part)} of {resource_word(name)}" for name, part in overall.use.items())
    if finished:
        yield Phrase(f"{counted(finished, 'job')} finished in {duration(summary.makespan_ms)}, using {use}.")
    if overall.wait.max_ms:
        median, p95 = (duration(ms) for ms in (overall.wait.median_ms, overall.wait.p95_ms))
        yield Phrase(f"The median wait was {median}, and the 95th percentile {p95}.")
        if len(summary.queues) > 1:
            name, group = max(summary.queues.items(), key=lambda item: (item[1].wait.p95_ms, item[1].wait.max_ms))
            yield Phrase(f"Queue {name} waited longest, with a 95th percentile of {duration(group.wait.p95_ms)}.")
    elif finished:
        yield Phrase("No job waited to start.", "good")
    causes = sum(map(Counter, (outcome.waited_ms or {}).values()), Counter[str]())
    for cause, waited_ms in causes.most_common(1):
        yield Phrase(f"The main cause of tasks' waiting, with {percent(waited_ms / causes.total())} of it: {cause}.")


def _caution(summary: Summary) -> Iterator[Phrase]:
    """A reader who stops at the conclusion must still learn that the replay is far from what happened."""
    beside = summary.recorded and summary.recorded.turnaround
    if beside and abs(beside.error or 0) > LARGE_ERROR:
        ours, theirs = duration(beside.replayed.mean_ms), duration(beside.recorded.mean_ms)
        yield Phrase(
            f"Take care: mean turnaround is {ours} when replayed, and was {theirs} on the real cluster.", "bad"
        )


def _trust(summary: Summary) -> Iterator[Phrase]:
    if summary.recorded:
        for measure, beside in (("wait", summary.recorded.wait), ("turnaround", summary.recorded.turnaround)):
            if beside:
                ours, theirs = duration(beside.replayed.mean_ms), duration(beside.recorded.mean_ms)
                yield Phrase(f"Mean {measure} is {ours} as replayed, and {theirs} as recorded.")
    yield from map(Phrase, site_limits_in_brief(summary))
    if summary.coverage is not None:
        yield Phrase(f"The replay covers {percent(summary.coverage)} of the recorded memory-seconds.")
    yield from map(Phrase, summary.notes)
    yield from (Phrase(f"Warning: {warning}") for warning in summary.warnings)


def _groups(heading: str, groups: Mapping[str, JobStats]) -> TextTable:
    largest = sorted(sorted(groups, key=lambda name: -groups[name].jobs)[:MOST_ROWS])
    values = {name: figures(groups[name]) for name in largest}
    keys = ["median_wait_ms", "p95_wait_ms", "max_wait_ms", "mean_turnaround_ms"]
    keys += [key for key in values[largest[0]] if key.startswith(("use_of_", "preempted"))]
    rows = [
        [
            Phrase(name or "(none)"),
            Phrase(f"{groups[name].jobs:,}"),
            *(Phrase(shown(key, values[name][key])) for key in keys),
        ]
        for name in largest
    ]
    more = f"and {len(groups) - len(rows):,} with fewer jobs" if len(groups) > len(rows) else ""
    return TextTable([heading, "jobs", *map(title, keys)], rows, more)
