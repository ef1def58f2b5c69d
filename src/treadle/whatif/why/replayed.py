"""Why a job of a trace waited."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from time import monotonic

from msgspec.structs import replace

from treadle.model.errors import InputError, blaming, nearest_hint
from treadle.model.facts import Fact, Gone, NodeFact
from treadle.model.settings import Settings
from treadle.model.units import parse_duration_ms
from treadle.model.workload import MASTER_KIND, RecordedJob
from treadle.replay.native import NativeReplay
from treadle.replay.pooling import pooled
from treadle.replay.record import JobRow
from treadle.replay.spending import earlier_spending
from treadle.traces.builder import application_key
from treadle.traces.times import FIRST_DATE_MS, TimeParser
from treadle.whatif.outcome import waiting_spans
from treadle.whatif.queues import leaves
from treadle.whatif.scenario import Replay, Scenario, playback
from treadle.whatif.why.plans import Plan, PlanContext
from treadle.whatif.why.remedies import MOST_TRIALS, RemedySearch
from treadle.whatif.why.trials import OutOfTime, RebuildingRunner, ReplayingRunner, TrialRunner
from treadle.whatif.workers import Progress
from treadle.words.amounts import duration
from treadle.words.answer import Answer, Waited
from treadle.words.reasons import cause, headline, starts

MOST_LOOKS = 1000
NOTABLE_MS = 60_000
TRY_FOR = "60s"
AFTERMATH_MS = 30 * 86_400_000  # how far past the replay's end a trial may go
WHOLE_LIFE = "Time waited covers the job's whole life. Name another moment with --at."
UNSTARTED = "In the record it never starts. The replay ends the jobs that still run where the record does."
FROM_THE_START = "In YARN mode, each remedy is tried by replaying with it from the start of the trace."


def why(
    scenario: Scenario, job: str | int, at: str | None = None, progress: Progress = max, try_for: str = TRY_FOR
) -> Answer:
    """`at` is a date, or a time into the trace. By default it is when the job's longest cause of waiting began.

    Remedies are tried for `try_for` at most, as each trial can cost as much as the whole replay.
    """
    with blaming("--try-for"):
        try_ms = parse_duration_ms(try_for)
    ids = [each.spec.id for each in scenario.workload.jobs]
    job = _job_named(str(job), ids)
    asked_ms = None if at is None else _moment_ms(at, scenario)
    replay = scenario.run(lambda done: progress(done, len(ids)))
    row = replay.record.jobs[ids.index(job)]
    spec, submit_ms = row.recorded.spec, row.recorded.submit_ms
    if asked_ms is not None and asked_ms < submit_ms:
        raise InputError(f"job {job} is not submitted until {duration(submit_ms)} into the trace", "--at")
    if row.state == "rejected":
        return Answer(job, submit_ms, f"Job {job} of {spec.user} is rejected: {row.message}.")

    periods = _periods_by_cause(replay, row)
    totals = _totals(periods, periods[-1][1].stop if periods else 0)
    longest = (period for name, period in periods if name == totals[0].cause)
    now_ms = max(longest, key=len, default=range(submit_ms, 0)).start if asked_ms is None else asked_ms
    granted = sum(each.job is row and each.allocated_ms <= now_ms for each in replay.record.containers)
    runner = _runner(scenario, replay, row, now_ms, granted)
    horizon_ms = max(each.finish_ms or each.recorded.submit_ms for each in replay.record.jobs) + AFTERMATH_MS
    baseline = runner.trial(Plan())
    search = RemedySearch(runner, _context(replay, row, now_ms, granted), horizon_ms, baseline)
    moment = f"At {duration(now_ms)} into the trace, job {job}" if periods or at else f"Job {job}"
    recorded = _recorded_wait(row, replay)
    if not search.reasons:
        state = "has no task waiting" if periods or at else "never has a task waiting"
        failure = [f"It fails: {row.message}."] * (row.state == "failed")
        return Answer(job, now_ms, f"{moment} of {spec.user} {state}.", waited=totals, notes=failure + recorded)
    start_ms = search.start_ms()
    answer = Answer(
        job,
        now_ms,
        headline(moment, spec.user, row.queue, now_ms - submit_ms, started=bool(granted)),
        search.findings(search.reasons),
        totals if asked_ms is None else _totals(periods, now_ms),
        start_ms,
        "it never starts" if start_ms is None else f"{'its next task' if granted else 'it'} {starts(start_ms, now_ms)}",
        notes=[WHOLE_LIFE] * (at is None)
        + [FROM_THE_START] * (replay.mode == "yarn")
        + [UNSTARTED] * _never_started(row.recorded)
        + recorded,
        user=spec.user,
        idle_holders=baseline.idle_holders,
    )
    runner.deadline_s = monotonic() + try_ms / 1000
    try:
        for fuller in search.answers(answer):
            answer = fuller
            progress(search.trials, MOST_TRIALS)
    except OutOfTime:
        cut_short = (
            f"The trying stopped after {duration(try_ms)}. Give it longer with --try-for, or cut the trace with --from."
        )
        return replace(answer, notes=[*answer.notes, cut_short])
    return answer


def _recorded_wait(row: JobRow, replay: Replay) -> list[str]:
    """A note, where the job's wait in the replay is far from the recorded one."""
    job = row.recorded
    if job.recorded_start_ms is None or row.start_ms is None:
        return []
    recorded_ms, replayed_ms = job.recorded_start_ms - job.submit_ms, row.start_ms - job.submit_ms
    if abs(recorded_ms - replayed_ms) <= max(NOTABLE_MS, recorded_ms // 4):
        return []
    untried = replay.workload.site_limits and not replay.settings.replay.site_limits
    advice = " Try --site-limits, for the limits that the record suggests." if untried else ""
    return [f"In the record it waited {duration(recorded_ms)}, and in this replay {duration(replayed_ms)}.{advice}"]


def _never_started(job: RecordedJob) -> bool:
    kinds = {tasks.kind for _, tasks, _ in job.groups()}
    return job.recorded_start_ms is None and kinds == {MASTER_KIND}


def _job_named(name: str, ids: Sequence[str]) -> str:
    """A MapReduce job also goes by its application's id. A YARN id gets no typo hint, as all look alike."""
    key = application_key(name)
    for id in [name] if name in ids else (id for id in ids if key and application_key(id) == key):
        return id
    hint = "; it may be outside the trace, or have run no task" if key else nearest_hint(name, ids)
    raise InputError(f"no job {name} is replayed{hint or f'; the first is {ids[0]}'}")


def _moment_ms(text: str, scenario: Scenario) -> int:
    with blaming("--at"):
        moment_ms = TimeParser(scenario.settings().replay).parse_ms(text.strip())
    if moment_ms >= FIRST_DATE_MS > scenario.workload.baseline_ms:
        raise InputError("the trace has no dates; give a time from its start, such as 2h", "--at")
    return moment_ms - scenario.workload.baseline_ms if moment_ms >= FIRST_DATE_MS else moment_ms


def _periods_by_cause(replay: Replay, row: JobRow) -> list[tuple[str, range]]:
    """The job's causes of waiting, in order. It is asked whenever a container comes or goes, up to a limit."""
    span, record = waiting_spans(replay.record)[row], replay.record
    changes_ms = {ms for each in record.containers for ms in (each.allocated_ms, each.released_ms) if ms in span}
    changes_ms.update(ms for each in record.jobs if (ms := each.recorded.submit_ms) in span)
    looks_ms = sorted(changes_ms)[:: len(changes_ms) // MOST_LOOKS + 1]
    if replay.mode == "yarn":  # a master asks only at its next heartbeat
        looks_ms = sorted(
            {*looks_ms, *(ms for look in looks_ms if (ms := look + replay.settings.yarn.master_heartbeat_ms) in span)}
        )
    again = playback(replay.settings, replay.workload, replay.mode)
    periods: list[tuple[str, range]] = []
    for at_ms, next_ms in pairwise([*looks_ms, span.stop]):
        again.run(at_ms)
        if name := cause(again.why(row.recorded.spec.id)):
            goes_on = periods and periods[-1][0] == name and periods[-1][1].stop == at_ms
            periods.append((name, range(periods.pop()[1].start if goes_on else at_ms, next_ms)))
    return periods


def _totals(periods: list[tuple[str, range]], until_ms: int) -> list[Waited]:
    totals = Counter[str]()
    for name, period in periods:
        totals[name] += min(period.stop, until_ms) - min(period.start, until_ms)
    return [Waited(*each) for each in (+totals).most_common()]


def _runner(scenario: Scenario, replay: Replay, row: JobRow, now_ms: int, granted: int) -> TrialRunner:
    def read(overrides: Sequence[str]) -> Settings:
        return replace(scenario, overrides=(*scenario.overrides, *overrides)).settings()

    if replay.mode == "yarn":
        return ReplayingRunner(replay.settings, read, row.recorded, now_ms, replay.workload, granted)
    past = NativeReplay(replay.settings, replay.workload, int, keep_facts=True)
    past.run(now_ms)
    facts: list[Fact] = [
        *earlier_spending(replay.settings, replay.workload),
        *(fact for fact in past.core.take_facts() if not isinstance(fact, Gone)),
    ]
    return RebuildingRunner(
        replay.settings, read, row.recorded, now_ms, facts, past.work_left(), None, replay.workload.baseline_ms
    )


def _context(replay: Replay, row: JobRow, now_ms: int, granted: int) -> PlanContext:
    job = row.recorded
    others = [each.spec.priority or 0 for each in replay.workload.jobs if each is not job]
    nodes = (pooled(replay.settings, replay.workload) or replay.workload).nodes
    return PlanContext(
        "yarn" if replay.mode == "yarn" else "replay",
        replay.settings,
        job.spec,
        row.queue,
        now_ms,
        [NodeFact(node.name, node, rank, up=True) for rank, node in enumerate(nodes)],
        leaves(status.queue for status in replay.record.queues),
        max(others, default=0),
        started=bool(granted) and replay.mode == "native",
        longest_ms=job.longest_ms(),
    )
