"""A replay's summary, for a person to read."""

from collections.abc import Iterator, Mapping
from math import ceil

from treadle.model.resources import CPU, GPU, Resources
from treadle.model.summary import JobStats, ReplayedAndRecorded, Summary, Timeline, UnfinishedJobs
from treadle.model.workload import UserCeiling
from treadle.words.amounts import amount, duration, resources
from treadle.words.text import aligned, counted, printable

MOST_ROWS = 12  # of a table; --json has them all
_BARS = " ▁▂▃▄▅▆▇█"
MOST_CEILINGS = 3  # --json has them all


def describe(summary: Summary) -> str:
    sections = (
        _headline(summary),
        _groups("Queue", summary.queues, summary.timeline.resource),
        _groups("User", summary.users, summary.timeline.resource),
        _trust(summary),
        _site_limits(summary),
        _timeline(summary.timeline),
        (["Assumed", *(f"  {note}" for note in summary.notes)] if summary.notes else []),
    )
    return "\n\n".join(filter(None, ("\n".join(printable(line).rstrip() for line in lines) for lines in sections)))


def left_out(by_cause: Mapping[str, int]) -> str:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in by_cause.items())
    return f"{counted(sum(by_cause.values()), 'task')} left out ({causes})"


def percent(part: float) -> str:
    return f"{part:.1%}" if 0 < part < 0.1 or 0.99 < part < 0.9995 else f"{part:.0%}"


def resource_word(resource: str) -> str:
    return resource.upper() if resource in (CPU, GPU) else resource


def where_replayed(summary: Summary) -> str:
    cluster = f"{counted(summary.nodes, 'node')} ({resources(Resources.of(summary.cluster))})"
    return f"on {cluster}, in {'YARN' if summary.mode == 'yarn' else summary.mode} mode"


def trouble_line(trouble: UnfinishedJobs) -> str:
    return f"{trouble.jobs:,} {trouble.state}, such as {trouble.example}: {trouble.message}"


def _headline(summary: Summary) -> Iterator[str]:
    overall = summary.overall
    work = f"{counted(summary.jobs, 'job')} of {counted(summary.tasks, 'task')}"
    yield f"Replayed {work} {where_replayed(summary)}."
    yield ""
    yield "Jobs      " + ", ".join(f"{count:,} {state}" for state, count in overall.states.items() if count)
    for trouble in summary.troubles[: MOST_ROWS // 2]:
        yield f"          {trouble_line(trouble)}"
    yield f"Makespan  {duration(summary.makespan_ms)}"
    yield "Use       " + ", ".join(f"{percent(part)} of {resource_word(name)}" for name, part in overall.use.items())
    if overall.preempted_seconds:
        yield f"Preempted {duration(overall.preempted_seconds * 1000)} of containers' work"
    if summary.idle_gpu_hours:
        taken = f"; taken back from {counted(summary.reclaimed_tasks, 'task')}" * bool(summary.reclaimed_tasks)
        yield f"Idle      {summary.idle_gpu_hours:,.1f} GPU-hours were held and not used{taken}"
    if summary.coverage is not None:
        yield f"Covers    {percent(summary.coverage)} of the recorded memory-seconds"


def _groups(title: str, groups: Mapping[str, JobStats], resource: str) -> Iterator[str]:
    largest = sorted(groups, key=lambda name: (-groups[name].use.get(resource, 0), -groups[name].jobs))[:MOST_ROWS]
    header = [
        title,
        "Jobs",
        "Median wait",
        "p95 wait",
        "Longest",
        "Mean turnaround",
        f"Use of {resource_word(resource)}",
    ]
    rows = [
        [name or "(none)", f"{group.jobs:,}", *_times(group), percent(group.use.get(resource, 0))]
        for name, group in groups.items()
        if name in largest
    ]
    yield from aligned([header, *rows], range(1, len(header)))
    if len(groups) > len(rows):
        yield f"and {len(groups) - len(rows):,} smaller; --json has them all"


def _times(group: JobStats) -> list[str]:
    """A dash where no job ran, as 0 s would suggest that none waited."""
    wait, finished = group.wait, group.states["finished"]
    waits = [duration(ms) if finished or wait.max_ms else "-" for ms in (wait.median_ms, wait.p95_ms, wait.max_ms)]
    return [*waits, duration(group.turnaround.mean_ms) if finished else "-"]


def _trust(summary: Summary) -> Iterator[str]:
    if not summary.recorded:
        return
    rows = [["Against the record", "Jobs", "Replayed", "Recorded", "Error"]]
    for measure, beside in (("wait", summary.recorded.wait), ("turnaround", summary.recorded.turnaround)):
        if beside:
            rows.append(_beside(f"mean {measure}", beside))
            rows.append([f"p95 {measure}", "", duration(beside.replayed.p95_ms), duration(beside.recorded.p95_ms), ""])
    by_queue = {queue: trust.turnaround for queue, trust in summary.recorded_by_queue.items() if trust.turnaround}
    if len(by_queue) > 1:
        largest = sorted(by_queue, key=lambda queue: -by_queue[queue].jobs)[:MOST_ROWS]
        rows += [_beside(f"mean turnaround in {queue}", by_queue[queue]) for queue in sorted(largest)]
    yield from aligned(rows, range(1, len(rows[0])))
    yield "A shorter wait here is an error, and no gain. To judge a change, use `treadle compare`."


def _beside(title: str, beside: ReplayedAndRecorded) -> list[str]:
    error = "" if beside.error is None else f"{beside.error:+.0%}"
    return [title, f"{beside.jobs:,}", duration(beside.replayed.mean_ms), duration(beside.recorded.mean_ms), error]


def _timeline(timeline: Timeline) -> Iterator[str]:
    sides = {"replayed": timeline.replayed, "recorded": timeline.recorded}
    tallest = max((part for side in sides.values() for parts in side.values() for part in parts), default=0)
    if not tallest:
        return
    every = timeline.recorded | timeline.replayed
    queues = sorted(sorted(every, key=lambda queue: -sum(every[queue]))[: MOST_ROWS // 2])
    width = max(len(printable(queue)) for queue in queues)
    scale = f"a step is {duration(timeline.step_ms)}, a full bar {percent(tallest)} of the cluster"
    yield f"Use of {resource_word(timeline.resource)} over time ({scale})"
    for queue in queues:
        for side, by_queue in sides.items():
            if queue in by_queue:
                bars = "".join(_BARS[ceil(part / tallest * (len(_BARS) - 1))] for part in by_queue[queue])
                yield f"{printable(queue):<{width}}  {side if timeline.recorded else ''} |{bars}|"


def _site_limits(summary: Summary) -> Iterator[str]:
    if not (found := summary.site_limits):
        return
    yield "The record suggests " + ("(applied)" if found.applied else "(not applied; add --site-limits)")
    for ceiling in found.ceilings[:MOST_CEILINGS]:
        waited = f"{counted(ceiling.held_jobs, 'job')} waited there beside free room"
        yield f"  {ceiling.user} was held to {_most(ceiling)} at once: {waited}."
    if others := found.ceilings[MOST_CEILINGS:]:
        yield f"  Ceilings for {counted(len(others), 'more user')}; --json has them all."
    if found.pauses:
        longest = max(found.pauses, key=lambda pause: pause.end_ms - pause.start_ms)
        total = duration(sum(pause.end_ms - pause.start_ms for pause in found.pauses))
        yield (
            f"  Nothing started on an idle cluster in {counted(len(found.pauses), 'period')}, {total} in all. "
            f"The longest, {duration(longest.end_ms - longest.start_ms)}, begins {duration(longest.start_ms)} in."
        )


def site_limits_in_brief(summary: Summary) -> Iterator[str]:
    """For a comparison or a report, whose reader may never see the summary."""
    if found := summary.site_limits:
        what = f"{counted(len(found.ceilings), 'ceiling')} for users and {counted(len(found.pauses), 'pause')}"
        remedy = "they are applied" if found.applied else "add --site-limits to apply them"
        yield f"The recorded waits suggest {what}; {remedy}."


def _most(ceiling: UserCeiling) -> str:
    jobs = [counted(ceiling.running_jobs, "job")] if ceiling.running_jobs else []
    return " and ".join(jobs + [amount(name, most) for name, most in ceiling.amounts.items()])
