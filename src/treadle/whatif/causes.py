"""How long jobs waited on each cause, found by replaying again and asking the scheduler along the way."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from treadle.replay.record import JobRow, Record
from treadle.whatif.scenario import Replay, playback
from treadle.words.waiting import cause

LOOKS = 2000  # over all jobs
FEWEST_LOOKS = 20  # for each queue


def waited_by_queue(replay: Replay) -> dict[str, dict[str, int]]:
    """Milliseconds for which jobs had a task waiting, by queue and cause, from an even sample of that time."""
    spans: defaultdict[str, list[tuple[str, range]]] = defaultdict(list)
    for row, span in waiting_spans(replay.record).items():
        if span:
            spans[row.queue].append((row.recorded.spec.id, span))
    totals_ms = {queue: sum(len(span) for _, span in each) for queue, each in spans.items()}
    whole_ms = sum(totals_ms.values())
    steps_ms = {queue: max(1, min(whole_ms // LOOKS, ms // FEWEST_LOOKS)) for queue, ms in totals_ms.items()}
    looks = sorted((at_ms, job, queue) for queue in spans for at_ms, job in _every(steps_ms[queue], spans[queue]))
    waited_ms: defaultdict[str, Counter[str]] = defaultdict(Counter)
    again = playback(replay.settings, replay.workload, replay.mode)
    for at_ms, job, queue in looks:
        again.run(at_ms)
        if reasons := again.why(job):
            waited_ms[queue][cause(reasons)] += steps_ms[queue]
    return {queue: dict(causes) for queue, causes in waited_ms.items()}


def waiting_spans(record: Record) -> dict[JobRow, range]:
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
