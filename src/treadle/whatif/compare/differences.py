"""How one variant differs from the baseline. `treadle compare --json` prints these values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest
from typing import Literal

from msgspec import Struct

from treadle.model.summary import Summary, UnfinishedJobs
from treadle.model.workload import RecordedJob
from treadle.replay.summary import spread, troubles_of
from treadle.whatif.diff import Diff
from treadle.whatif.measures import STATISTICS, Figures, Goal, figures, overall_figures
from treadle.whatif.outcome import JobOutcome, Outcome
from treadle.whatif.queues import leaves
from treadle.whatif.variant import Variant
from treadle.words.text import counted

MOST_AFFECTED = 10  # of those that gain, and of those that lose
Scope = Literal["cluster", "queue", "user"]


class Difference(Struct, frozen=True):
    """One measure of the cluster, a queue or a user, in the baseline and in the variant."""

    scope: Scope
    name: str
    measure: str
    before: float | None
    after: float | None
    change: float | None
    error: float | None  # of the baseline against the record, in the same unit; None where nothing is recorded
    within_error: bool


class Affected(Struct, frozen=True):
    job: str
    user: str
    queue: str
    wait_before_ms: int
    wait_after_ms: int
    turnaround_before_ms: int
    turnaround_after_ms: int

    @property
    def later_ms(self) -> int:
        return self.turnaround_after_ms - self.turnaround_before_ms


class VariantResult(Struct, frozen=True):
    variant: str
    diff: Diff
    dropped: list[UnfinishedJobs]  # jobs that finish in the baseline, and not here
    rescued: int  # the other way round
    unfinished: int  # jobs that finish on neither side
    guessed: int  # jobs with tasks that never started in the record
    sooner: int  # jobs that finish in both, and here in less time
    later: int
    goals: list[str]
    missed: list[str]
    differences: list[Difference]
    most_affected: list[Affected]  # from the greatest loss to the greatest gain
    warnings: list[str]  # that the baseline does not have
    summary: Summary
    idle_gpu_hours_before: float = 0  # the baseline's


def variant_result(
    variant: Variant, before: Outcome, after: Outcome, recorded: list[RecordedJob], goals: list[Goal]
) -> VariantResult:
    assert variant.diff
    pairs = list(zip(before.jobs, after.jobs, strict=True))
    dropped = troubles_of(
        [(now.job, now.state, now.message) for was, now in pairs if was.state == "finished" != now.state]
    )
    affected = [each for (was, now), job in zip(pairs, recorded, strict=True) if (each := _affected(was, now, job))]
    losers, gainers = [each for each in affected if each.later_ms > 0], [each for each in affected if each.later_ms < 0]
    missed = [miss for goal in goals for miss in goal.misses(after.summary, before.summary)]
    if goals and dropped:
        missed.insert(0, f"{counted(sum(trouble.jobs for trouble in dropped), 'job')} would no longer finish")
    return VariantResult(
        variant=variant.name,
        diff=variant.diff,
        dropped=dropped,
        rescued=sum(now.state == "finished" != was.state for was, now in pairs),
        unfinished=sum("finished" not in (was.state, now.state) for was, now in pairs),
        guessed=sum(bool(job.unstarted_ms) for job in recorded),
        sooner=len(gainers),
        later=len(losers),
        goals=[goal.text for goal in goals],
        missed=missed,
        differences=list(_differences(before, after.summary, recorded)),
        most_affected=[
            *nlargest(MOST_AFFECTED, losers, key=lambda each: each.later_ms),
            *reversed(nlargest(MOST_AFFECTED, gainers, key=lambda each: -each.later_ms)),
        ],
        warnings=[warning for warning in after.summary.warnings if warning not in before.summary.warnings],
        summary=after.summary,
        idle_gpu_hours_before=before.summary.idle_gpu_hours,
    )


def _affected(was: JobOutcome, now: JobOutcome, recorded: RecordedJob) -> Affected | None:
    if was.turnaround_ms is None or now.turnaround_ms is None:
        return None
    waits_ms, after_ms = (was.wait_ms or 0, now.wait_ms or 0), now.turnaround_ms
    if recorded.unstarted_ms and after_ms == was.turnaround_ms:  # its record ends first, so only its start can move
        after_ms += waits_ms[1] - waits_ms[0]
    return Affected(now.job, now.user, now.queue, *waits_ms, was.turnaround_ms, after_ms)


def _differences(before: Outcome, after: Summary, recorded: list[RecordedJob]) -> Iterator[Difference]:
    members: defaultdict[tuple[Scope, str], list[tuple[JobOutcome, RecordedJob]]] = defaultdict(list)
    for outcome, job in zip(before.jobs, recorded, strict=True):
        members["cluster", ""].append((outcome, job))
        members["queue", outcome.queue].append((outcome, job))
        members["user", outcome.user].append((outcome, job))
    old, new = _by_group(before.summary), _by_group(after)
    for group in sorted(old | new):
        was, now, errors = old.get(group, {}), new.get(group, {}), _errors(members[group])
        for measure in was | now:
            first, second, error = was.get(measure), now.get(measure), errors.get(measure)
            change = None if first is None or second is None else round(second - first, 4)
            yield Difference(*group, measure, first, second, change, error, bool(change and abs(change) < (error or 0)))


def _by_group(summary: Summary) -> dict[tuple[Scope, str], Figures]:
    groups: dict[tuple[Scope, str], Figures] = {("cluster", ""): overall_figures(summary)}
    groups.update((("queue", name), figures(summary.cohorts[name])) for name in leaves(summary.cohorts))
    groups.update((("user", name), figures(group)) for name, group in summary.users.items())
    return groups


def _errors(jobs: Sequence[tuple[JobOutcome, RecordedJob]]) -> dict[str, int]:
    """How far each of the baseline's figures is from the recorded one, over the jobs that have both."""
    errors = {}
    for time, triples in {
        "wait": [(outcome.wait_ms, job.recorded_start_ms, job.submit_ms) for outcome, job in jobs],
        "turnaround": [(outcome.turnaround_ms, job.recorded_finish_ms, job.submit_ms) for outcome, job in jobs],
    }.items():
        both = [(ours, theirs - origin) for ours, theirs, origin in triples if ours is not None and theirs is not None]
        if both:
            replayed, real = (spread(list(side)) for side in zip(*both, strict=True))
            for statistic in STATISTICS:
                field = f"{statistic}_ms"
                errors[f"{statistic}_{time}_ms"] = abs(getattr(replayed, field) - getattr(real, field))
    return errors
