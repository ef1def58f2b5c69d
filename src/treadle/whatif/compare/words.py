"""A comparison in words and tables, the same for the terminal and the report."""

from collections.abc import Iterator, Sequence

from treadle.model.summary import Summary
from treadle.whatif.compare.differences import Difference, Scope, VariantResult
from treadle.whatif.document import Phrase, TextTable, as_text, replayed, troubles
from treadle.whatif.measures import shown, title
from treadle.words.amounts import duration
from treadle.words.summary import site_limits_in_brief
from treadle.words.text import counted

WITHIN_ERROR = "~ marks a change that is smaller than the baseline's own error against the record."
NO_RECORD = "The trace records no starts or ends, so the baseline's own error is unknown."
NOTABLE_MS = 1000
NOTABLE_PART = 0.1
_HEADLINE = ("median_wait_ms", "p95_wait_ms", "mean_turnaround_ms")


def describe(baseline: Summary, results: Sequence[VariantResult]) -> str:
    parts: list[Sequence[Phrase] | TextTable] = []
    for each in results:
        parts.append([Phrase(f"With {each.variant}"), *(Phrase(f"  {line.text}") for line in conclusion(each))])
        parts += tables(each, most_rows=10, wide=False)
    return as_text([*parts, [Phrase(f"Baseline: {replayed(baseline)}"), *footnotes(baseline, results)]])


def conclusion(result: VariantResult) -> Iterator[Phrase]:
    if result.dropped:
        lost = counted(sum(trouble.jobs for trouble in result.dropped), "job")
        yield Phrase(f"{lost} would no longer finish. The figures leave that work out, which flatters them.", "bad")
        yield from troubles(result.dropped)
    if result.rescued:
        yield Phrase(f"{counted(result.rescued, 'job')} that did not finish would now.", "good")
    yield from (Phrase(f"Goal missed: {miss}.", "bad") for miss in result.missed)
    if result.goals and not result.missed:
        yield Phrase(f"Goal met: {'; '.join(result.goals)}.", "good")
    if result.sooner or result.later:
        jobs = counted(result.summary.jobs, "job")
        yield Phrase(f"Of {jobs}, {result.sooner:,} would finish sooner and {result.later:,} later.")
    elif not (result.dropped or result.rescued):
        yield Phrase("No job would finish sooner or later.")
    if result.summary.reclaimed_tasks or result.summary.idle_gpu_hours != result.idle_gpu_hours_before:
        before, after = result.idle_gpu_hours_before, result.summary.idle_gpu_hours
        taken = f"Idle GPUs would be taken back from {counted(result.summary.reclaimed_tasks, 'task')}"
        yield Phrase(f"{taken}; GPU-hours held idle go from {before:,.1f} to {after:,.1f}.", "good" * (after < before))
    if result.unfinished > NOTABLE_PART * result.summary.jobs:
        yield Phrase(f"The figures leave out {counted(result.unfinished, 'job')} that neither side finishes.", "bad")
    if result.guessed:
        yield Phrase(f"The length of {counted(result.guessed, 'job')} is a guess, as tasks of each never started.")
    queues = {row.name for row in result.differences if row.scope == "queue"}
    yield from _extremes(result, "queue" if len(queues) > 1 else "user")
    yield from result.diff.lines()


def _extremes(result: VariantResult, scope: Scope) -> Iterator[Phrase]:
    """Who gains most and who loses most: in waiting, or where that hardly changes, in turnaround."""
    named = None
    for direction, verb in ((-1, "gains"), (1, "loses"))[bool(result.dropped) :]:  # dropping work is no gain
        for measure in ("p95_wait_ms", "mean_turnaround_ms"):
            rows = [row for row in result.differences if (row.scope, row.measure) == (scope, measure)]
            if moved := [row for row in rows if _is_notable(row, direction) and row.name != named]:
                row = max(moved, key=lambda row: (not row.within_error, abs(row.change or 0)))
                named = row.name
                figures = f"{title(measure)} goes from {shown(measure, row.before)} to {shown(measure, row.after)}"
                doubt = ", which is within the baseline's error" if row.within_error else ""
                yield Phrase(f"{scope.capitalize()} {row.name} {verb} most: {figures}{doubt}.", _cell(row).tone)
                break


def _is_notable(row: Difference, direction: int) -> bool:
    """Leaves out changes under a second, which heartbeats' timing can cause, and those that rounding hides."""
    differs = shown(row.measure, row.before) != shown(row.measure, row.after)
    return differs and direction * (row.change or 0) >= NOTABLE_MS


def tables(result: VariantResult, most_rows: int, wide: bool) -> list[TextTable]:
    """Only a wide table has room for use and preempted work by queue and user."""
    overall = [
        row
        for row in result.differences
        if row.scope == "cluster"
        and not row.measure.startswith(("max_", "mean_wait"))
        and (row.before or row.after or row.measure in _HEADLINE)
    ]
    extra = [row.measure for row in overall if row.measure.startswith(("use_of_", "preempted"))] if wide else []
    rows = [
        [
            *map(Phrase, (title(row.measure), shown(row.measure, row.before), shown(row.measure, row.after))),
            _change(row),
        ]
        for row in overall
    ]
    found = [
        TextTable(["Whole cluster", "Baseline", "Variant", "Change"], rows),
        _groups(result, "queue", [*_HEADLINE, *extra], most_rows),
        _groups(result, "user", [*_HEADLINE, *extra], most_rows),
        _most_affected(result, most_rows // 2),
    ]
    return [table for table in found if table.rows]


def footnotes(baseline: Summary, results: Sequence[VariantResult]) -> Iterator[Phrase]:
    if baseline.recorded is None:
        yield Phrase(NO_RECORD)
    elif any(row.within_error for each in results for row in each.differences):
        yield Phrase(WITHIN_ERROR)
    yield from map(Phrase, site_limits_in_brief(baseline))
    if unfinished := baseline.jobs - baseline.overall.states["finished"]:
        yield Phrase(f"{counted(unfinished, 'job')} did not finish in the baseline; `treadle replay` says why.")


def _groups(result: VariantResult, scope: Scope, measures: list[str], most_rows: int) -> TextTable:
    by_name: dict[str, dict[str, Difference]] = {}
    for row in result.differences:
        if row.scope == scope:
            by_name.setdefault(row.name, {})[row.measure] = row
    names = sorted(by_name, key=lambda name: -max(abs(by_name[name][key].change or 0) for key in _HEADLINE))
    rows = [
        [
            Phrase(name or "(none)"),
            *(_cell(by_name[name][key]) if key in by_name[name] else Phrase("-") for key in measures),
        ]
        for name in sorted(names[:most_rows])
    ]
    more = f"and {len(names) - most_rows:,} that change less; --json has them all" if len(names) > most_rows else ""
    return TextTable([scope.capitalize(), *map(title, measures)], rows if len(names) > 1 else [], more)


def _most_affected(result: VariantResult, each_way: int) -> TextTable:
    losers = [job for job in result.most_affected if job.later_ms > 0][:each_way]
    gainers = [job for job in result.most_affected if job.later_ms < 0][-each_way:]
    rows = [
        [
            *map(Phrase, (job.job, job.user, job.queue, _arrow("wait", job.wait_before_ms, job.wait_after_ms))),
            Phrase(
                _arrow("turnaround", job.turnaround_before_ms, job.turnaround_after_ms),
                "bad" if job.later_ms > 0 else "good",
            ),
        ]
        for job in losers + gainers
    ]
    return TextTable(["Most affected jobs", "user", "queue", "wait", "turnaround"], rows, text_columns=3)


def _arrow(measure: str, before: float | None, after: float | None) -> str:
    first, second = shown(measure, before), shown(measure, after)
    return first if first == second else f"{first} → {second}"


def _cell(row: Difference) -> Phrase:
    judged = row.change and not row.within_error and not row.measure.startswith("use_of_")
    tone = ("bad" if (row.change or 0) > 0 else "good") if judged else ""
    text = _arrow(row.measure, row.before, row.after)
    return Phrase(f"~ {text}" if row.within_error else text, tone)


def _change(row: Difference) -> Phrase:
    if not row.change:
        return Phrase("")
    if row.measure.startswith("use_of_"):
        return Phrase(f"{row.change * 100:+.1f} points")
    text = f"{'+' if row.change > 0 else '-'}{duration(abs(row.change))}"
    part = f" ({row.change / row.before:+,.0%})" if row.before and round(100 * row.change / row.before) else ""
    return Phrase(f"{'~ ' * row.within_error}{text}{part}", _cell(row).tone)
