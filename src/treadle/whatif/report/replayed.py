"""What a report says of one replay."""

from collections import Counter
from collections.abc import Iterator, Mapping

from treadle.model.summary import Group, Summary
from treadle.whatif.document import Cell, Line, Table, troubles
from treadle.whatif.measures import figures, shown, title
from treadle.whatif.outcome import Outcome
from treadle.words.amounts import duration
from treadle.words.site_limits import in_brief
from treadle.words.summary import percent, resource_word
from treadle.words.text import counted

MOST_ROWS = 40
LARGE_ERROR = 0.25


def conclusion(outcome: Outcome) -> Iterator[Line]:
    summary, overall = outcome.summary, outcome.summary.overall
    finished = overall.states["finished"]
    if finished < summary.jobs:
        yield Line(f"{summary.jobs - finished:,} of {counted(summary.jobs, 'job')} did not finish.", "bad")
        yield from troubles(summary.troubles)
    use = ", ".join(f"{percent(part)} of {resource_word(name)}" for name, part in overall.use.items())
    if finished:
        yield Line(f"{counted(finished, 'job')} finished in {duration(summary.makespan_ms)}, using {use}.")
    if overall.wait.max_ms:
        median, p95 = (duration(ms) for ms in (overall.wait.median_ms, overall.wait.p95_ms))
        yield Line(f"The median wait was {median}, and the 95th percentile {p95}.")
        if len(summary.queues) > 1:
            name, group = max(summary.queues.items(), key=lambda item: (item[1].wait.p95_ms, item[1].wait.max_ms))
            yield Line(f"Queue {name} waited longest, with a 95th percentile of {duration(group.wait.p95_ms)}.")
    elif finished:
        yield Line("No job waited to start.", "good")
    causes = sum(map(Counter, (outcome.waited_ms or {}).values()), Counter[str]())
    for cause, waited_ms in causes.most_common(1):
        yield Line(f"The main cause of tasks' waiting, with {percent(waited_ms / causes.total())} of it: {cause}.")


def caution(summary: Summary) -> Iterator[Line]:
    """A reader who stops at the conclusion must still learn that the replay is far from what happened."""
    beside = summary.recorded and summary.recorded.turnaround
    if beside and abs(beside.error or 0) > LARGE_ERROR:
        ours, theirs = duration(beside.replayed.mean_ms), duration(beside.recorded.mean_ms)
        yield Line(f"Take care: mean turnaround is {ours} when replayed, and was {theirs} on the real cluster.", "bad")


def tables(summary: Summary) -> list[Table]:
    return [_groups("Queue", summary.queues), _groups("User", summary.users)]


def trust(summary: Summary) -> Iterator[Line]:
    if summary.recorded:
        for measure, beside in (("wait", summary.recorded.wait), ("turnaround", summary.recorded.turnaround)):
            if beside:
                ours, theirs = duration(beside.replayed.mean_ms), duration(beside.recorded.mean_ms)
                yield Line(f"Mean {measure} is {ours} as replayed, and {theirs} as recorded.")
    yield from map(Line, in_brief(summary))
    if summary.coverage is not None:
        yield Line(f"The replay covers {percent(summary.coverage)} of the recorded memory-seconds.")
    yield from map(Line, summary.notes)
    yield from (Line(f"Warning: {warning}") for warning in summary.warnings)


def _groups(heading: str, groups: Mapping[str, Group]) -> Table:
    largest = sorted(sorted(groups, key=lambda name: -groups[name].jobs)[:MOST_ROWS])
    values = {name: figures(groups[name]) for name in largest}
    keys = ["median_wait_ms", "p95_wait_ms", "max_wait_ms", "mean_turnaround_ms"]
    keys += [key for key in values[largest[0]] if key.startswith(("use_of_", "preempted"))]
    rows = [
        [Cell(name or "(none)"), Cell(f"{groups[name].jobs:,}"), *(Cell(shown(key, values[name][key])) for key in keys)]
        for name in largest
    ]
    more = f"and {len(groups) - len(rows):,} with fewer jobs" if len(groups) > len(rows) else ""
    return Table([heading, "jobs", *map(title, keys)], rows, more)
