"""A comparison in words and tables, the same for the terminal and the report."""

from collections.abc import Iterator, Sequence

from treadle.model.summary import Summary
from treadle.whatif.compare.contrast import Contrast, Difference, Scope
from treadle.whatif.document import Cell, Line, Table, as_text, replayed, troubles
from treadle.whatif.measures import shown, title
from treadle.words.amounts import duration
from treadle.words.site_limits import in_brief
from treadle.words.text import counted

WITHIN_ERROR = "~ marks a change that is smaller than the baseline's own error against the record."
NO_RECORD = "The trace records no starts or ends, so the baseline's own error is unknown."
NOTABLE_MS = 1000
NOTABLE_PART = 0.1
_HEADLINE = ("median_wait_ms", "p95_wait_ms", "mean_turnaround_ms")


def describe(baseline: Summary, contrasts: Sequence[Contrast]) -> str:
    parts: list[Sequence[Line] | Table] = []
    for each in contrasts:
        parts.append([Line(f"With {each.variant}"), *(Line(f"  {line.text}") for line in conclusion(each))])
        parts += tables(each, most_rows=10, wide=False)
    return as_text([*parts, [Line(f"Baseline: {replayed(baseline)}"), *footnotes(baseline, contrasts)]])


def conclusion(contrast: Contrast) -> Iterator[Line]:
    if contrast.dropped:
        lost = counted(sum(trouble.jobs for trouble in contrast.dropped), "job")
        yield Line(f"{lost} would no longer finish. The figures leave that work out, which flatters them.", "bad")
        yield from troubles(contrast.dropped)
    if contrast.rescued:
        yield Line(f"{counted(contrast.rescued, 'job')} that did not finish would now.", "good")
    yield from (Line(f"Goal missed: {miss}.", "bad") for miss in contrast.missed)
    if contrast.goals and not contrast.missed:
        yield Line(f"Goal met: {'; '.join(contrast.goals)}.", "good")
    if contrast.sooner or contrast.later:
        jobs = counted(contrast.summary.jobs, "job")
        yield Line(f"Of {jobs}, {contrast.sooner:,} would finish sooner and {contrast.later:,} later.")
    elif not (contrast.dropped or contrast.rescued):
        yield Line("No job would finish sooner or later.")
    if contrast.unfinished > NOTABLE_PART * contrast.summary.jobs:
        yield Line(f"The figures leave out {counted(contrast.unfinished, 'job')} that neither side finishes.", "bad")
    if contrast.guessed:
        yield Line(f"The length of {counted(contrast.guessed, 'job')} is a guess, as tasks of each never started.")
    queues = {row.name for row in contrast.differences if row.scope == "queue"}
    yield from _extremes(contrast, "queue" if len(queues) > 1 else "user")
    yield from contrast.diff.lines()


def _extremes(contrast: Contrast, scope: Scope) -> Iterator[Line]:
    """Who gains most and who loses most: in waiting, or where that hardly changes, in turnaround."""
    named = None
    for direction, verb in ((-1, "gains"), (1, "loses"))[bool(contrast.dropped) :]:  # dropping work is no gain
        for measure in ("p95_wait_ms", "mean_turnaround_ms"):
            rows = [row for row in contrast.differences if (row.scope, row.measure) == (scope, measure)]
            if moved := [row for row in rows if _is_notable(row, direction) and row.name != named]:
                row = max(moved, key=lambda row: (not row.within_error, abs(row.change or 0)))
                named = row.name
                figures = f"{title(measure)} goes from {shown(measure, row.before)} to {shown(measure, row.after)}"
                doubt = ", which is within the baseline's error" if row.within_error else ""
                yield Line(f"{scope.capitalize()} {row.name} {verb} most: {figures}{doubt}.", _cell(row).tone)
                break


def _is_notable(row: Difference, direction: int) -> bool:
    """Where a heartbeat happens to fall is no news, and nor is a change that rounding hides."""
    differs = shown(row.measure, row.before) != shown(row.measure, row.after)
    return differs and direction * (row.change or 0) >= NOTABLE_MS


def tables(contrast: Contrast, most_rows: int, wide: bool) -> list[Table]:
    """Only a wide table has room for use and preempted work by queue and user."""
    overall = [
        row
        for row in contrast.differences
        if row.scope == "cluster"
        and not row.measure.startswith(("max_", "mean_wait"))
        and (row.before or row.after or row.measure in _HEADLINE)
    ]
    extra = [row.measure for row in overall if row.measure.startswith(("use_of_", "preempted"))] if wide else []
    found = [
        Table(
            ["Whole cluster", "Baseline", "Variant", "Change"],
            [
                [
                    Cell(title(row.measure)),
                    *(Cell(shown(row.measure, side)) for side in (row.before, row.after)),
                    _change(row),
                ]
                for row in overall
            ],
        ),
        _groups(contrast, "queue", [*_HEADLINE, *extra], most_rows),
        _groups(contrast, "user", [*_HEADLINE, *extra], most_rows),
        _most_affected(contrast, most_rows // 2),
    ]
    return [table for table in found if table.rows]


def footnotes(baseline: Summary, contrasts: Sequence[Contrast]) -> Iterator[Line]:
    if baseline.recorded is None:
        yield Line(NO_RECORD)
    elif any(row.within_error for each in contrasts for row in each.differences):
        yield Line(WITHIN_ERROR)
    yield from map(Line, in_brief(baseline))
    if unfinished := baseline.jobs - baseline.overall.states["finished"]:
        yield Line(f"{counted(unfinished, 'job')} did not finish in the baseline; `treadle replay` says why.")


def _groups(contrast: Contrast, scope: Scope, measures: list[str], most_rows: int) -> Table:
    by_name: dict[str, dict[str, Difference]] = {}
    for row in contrast.differences:
        if row.scope == scope:
            by_name.setdefault(row.name, {})[row.measure] = row
    names = sorted(by_name, key=lambda name: -max(abs(by_name[name][key].change or 0) for key in _HEADLINE))
    rows = [
        [
            Cell(name or "(none)"),
            *(_cell(by_name[name][key]) if key in by_name[name] else Cell("-") for key in measures),
        ]
        for name in sorted(names[:most_rows])
    ]
    more = f"and {len(names) - most_rows:,} that change less; --json has them all" if len(names) > most_rows else ""
    return Table([scope.capitalize(), *map(title, measures)], rows if len(names) > 1 else [], more)


def _most_affected(contrast: Contrast, each_way: int) -> Table:
    losers = [job for job in contrast.most_affected if job.later_ms > 0][:each_way]
    gainers = [job for job in contrast.most_affected if job.later_ms < 0][-each_way:]
    rows = [
        [
            *map(Cell, (job.job, job.user, job.queue, _arrow("wait", job.wait_before_ms, job.wait_after_ms))),
            Cell(
                _arrow("turnaround", job.turnaround_before_ms, job.turnaround_after_ms),
                "bad" if job.later_ms > 0 else "good",
            ),
        ]
        for job in losers + gainers
    ]
    return Table(["Most affected jobs", "user", "queue", "wait", "turnaround"], rows, text_columns=3)


def _arrow(measure: str, before: float | None, after: float | None) -> str:
    first, second = shown(measure, before), shown(measure, after)
    return first if first == second else f"{first} → {second}"


def _cell(row: Difference) -> Cell:
    tone = (
        ""
        if row.within_error or not row.change or row.measure.startswith("use_of_")
        else "bad"
        if row.change > 0
        else "good"
    )
    text = _arrow(row.measure, row.before, row.after)
    return Cell(f"~ {text}" if row.within_error else text, tone)


def _change(row: Difference) -> Cell:
    if not row.change:
        return Cell("")
    if row.measure.startswith("use_of_"):
        return Cell(f"{row.change * 100:+.1f} points")
    text = f"{'+' if row.change > 0 else '-'}{duration(abs(row.change))}"
    part = f" ({row.change / row.before:+,.0%})" if row.before else ""
    return Cell(f"{'~ ' * row.within_error}{text}{part}", _cell(row).tone)
