"""Turns what agents measure of idle GPUs into spans for history, and into events for the core."""

from treadle.core import events
from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation
from treadle.manager.state_machine import StateMachine
from treadle.model.idleness import IDLE_MS, idle_limit_ms

MOST_SPANS = 100  # of one allocation; past this, the shortest go
SAME_SPAN_MS = 10_000  # samples and reports take time, so one span seems to begin a little later in some reports
STORED_EVERY_MS = 3_600_000


def measured(state: StateMachine, job: ManagedJob, allocation: Allocation, idle_ms: int) -> list[events.Event]:
    """Call before `allocation.usage` is replaced. Returns what the core is to hear."""
    attempt, now_ms, before_ms = allocation.attempt, state.now_ms(), allocation.usage.gpu_idle_ms
    known_ms = job.tasks[attempt.task].idle_since_ms
    if not idle_ms and known_ms is None:
        return []
    since_ms: int | None = None
    limit_ms = idle_limit_ms(job.fact.spec, job.fact.queue, state.site.settings) or IDLE_MS
    if idle_ms >= min(IDLE_MS, limit_ms, state.site.settings.notifications.idle_after_ms):
        since_ms = now_ms - idle_ms
        if known_ms is not None and idle_ms >= before_ms and since_ms <= known_ms + SAME_SPAN_MS:
            since_ms = known_ms
        spans = [(start, min(end, since_ms)) for start, end in allocation.idle_spans_ms if start < since_ms]
        if len(spans) >= MOST_SPANS:
            spans.remove(min(spans, key=lambda span: span[1] - span[0]))
        allocation.idle_spans_ms = (*spans, (since_ms, now_ms))
    if since_ms != known_ms or idle_ms // STORED_EVERY_MS > before_ms // STORED_EVERY_MS:
        state.journal.batch.put_allocation(allocation)
    return [events.Idle(attempt.job, attempt.task, attempt.number, since_ms)] if since_ms != known_ms else []
