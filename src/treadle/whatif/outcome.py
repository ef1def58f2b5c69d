"""What a worker sends back of one replay: each job's end, and for a report, how long jobs waited on each cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from treadle.model.summary import Summary
from treadle.replay.record import JobRow, ReplayRecord
from treadle.replay.summary import summarise
from treadle.whatif.scenario import Replay, Scenario, playback
from treadle.whatif.variant import Variant
from treadle.whatif.workers import Progress, worker_pool
from treadle.words.reasons import cause

DRAWN_STEPS = 240
SAMPLES = 2000  # moments at which the scheduler is asked why a job waits
FEWEST_SAMPLES = 20  # for each queue


class JobOutcome(Struct, frozen=True, gc=False):
    job: str
    user: str
    queue: str
    state: str
    message: str
    submit_ms: int
    start_ms: int | None
    finish_ms: int | None

    @property
    def wait_ms(self) -> int | None:
        return None if self.start_ms is None else self.start_ms - self.submit_ms

    @property
    def turnaround_ms(self) -> int | None:
        return self.finish_ms - self.submit_ms if self.state == "finished" and self.finish_ms is not None else None


class Outcome(Struct, frozen=True):
    summary: Summary
    jobs: list[JobOutcome]  # in the workload's order
    waited_ms: dict[str, dict[str, int]] | None = None  # by queue and cause


def outcome_of(replay: Replay, detailed: bool = False) -> Outcome:
    """`detailed` adds what only a report shows. Finding the causes of waiting takes a second replay."""
    jobs = [
        JobOutcome(spec.id, spec.user, row.queue, row.state, row.message, submit_ms, row.start_ms, row.finish_ms)
        for row in replay.record.jobs
        for spec, submit_ms in [(row.recorded.spec, row.recorded.submit_ms)]
    ]
    if not detailed:
        return Outcome(replay.summary, jobs)
    timeline = summarise(replay.record, replay.workload, replay.mode, [], DRAWN_STEPS).timeline
    return Outcome(replace(replay.summary, timeline=timeline), jobs, waited_by_queue(replay))


def play_all(
    baseline: Scenario,
    variants: Sequence[Variant],
    detailed: bool,
    workers: int | None = None,
    progress: Progress = max,
) -> list[Outcome]:
    done: dict[int, Outcome] = {}
    with worker_pool(partial(_play, detailed), baseline, workers) as run_variants:
        progress(0, len(variants))
        for index, outcome in run_variants(variants):
            done[index] = outcome
            progress(len(done), len(variants))
    return [done[index] for index in range(len(variants))]


def _play(detailed: bool, scenario: Scenario) -> Outcome:
    return outcome_of(scenario.run(), detailed)


def waited_by_queue(replay: Replay) -> dict[str, dict[str, int]]:
    """Milliseconds for which jobs had a task waiting, by queue and cause, from an even sample of that time."""
    spans: defaultdict[str, list[tuple[str, range]]] = defaultdict(list)
    for row, span in waiting_spans(replay.record).items():
        if span:
            spans[row.queue].append((row.recorded.spec.id, span))
    totals_ms = {queue: sum(len(span) for _, span in each) for queue, each in spans.items()}
    whole_ms = sum(totals_ms.values())
    steps_ms = {queue: max(1, min(whole_ms // SAMPLES, ms // FEWEST_SAMPLES)) for queue, ms in totals_ms.items()}
    samples = sorted((at_ms, job, queue) for queue in spans for at_ms, job in _every(steps_ms[queue], spans[queue]))
    waited_ms: defaultdict[str, Counter[str]] = defaultdict(Counter)
    again = playback(replay.settings, replay.workload, replay.mode)
    for at_ms, job, queue in samples:
        again.run(at_ms)
        if reasons := again.why(job):
            waited_ms[queue][cause(reasons)] += steps_ms[queue]
    return {queue: dict(causes) for queue, causes in waited_ms.items()}


def waiting_spans(record: ReplayRecord) -> dict[JobRow, range]:
    """The milliseconds in which each job can have had a task waiting: up to its last grant, if it got them all."""
    last_grants_ms = {row.job: row.allocated_ms for row in record.containers}
    end_ms = max(max(row.finish_ms or 0, row.recorded.submit_ms) for row in record.jobs)
    ends_ms = {"rejected": 0, "stuck": end_ms + 1}
    return {
        row: range(row.recorded.submit_ms, ends_ms.get(row.state, last_grants_ms.get(row, row.finish_ms or 0)))
        for row in record.jobs
    }


def _every(step_ms: int, spans: Sequence[tuple[str, range]]) -> Iterator[tuple[int, str]]:
    """Moments that are `step_ms` apart when the spans are laid end to end."""
    offset_ms = step_ms // 2
    for job, span in spans:
        yield from ((at_ms, job) for at_ms in span[offset_ms::step_ms])
        offset_ms = (offset_ms - len(span)) % step_ms
