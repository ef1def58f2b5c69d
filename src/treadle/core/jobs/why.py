"""Why a job waits: for its own reasons, or the scheduler's."""

from treadle.core.jobs.batch import Batch
from treadle.core.jobs.job import Job
from treadle.core.scheduler.native.why import Inquiry
from treadle.model.reasons import FailedOn, Pending, Reason


def why_job(job: Job, inquiry: Inquiry, now_ms: int) -> list[Reason]:
    if job.ending is not None:
        return []
    reasons: list[Reason] = [Pending("held")] if job.spec.held else []
    if job.waiting_for:
        reasons.append(Pending("after", tuple([dependency.job for dependency in job.waiting_for])))
    if reasons:
        return reasons
    for batch in [job.master] if job.master and job.master.waiting else job.current():
        if batch.request.pending:
            if batch.request.avoided:
                reasons.append(FailedOn(batch.request.avoided, _failure(job, batch)))
            reasons += inquiry.why(batch.request)
        elif batch.retries is not None and batch.retries.backing_off:
            reasons.append(Pending("backoff"))
        elif batch.waiting and job.spec.delay_origin_ms(job.submit_ms, job.start_ms) + batch.tasks.delay_ms > now_ms:
            reasons.append(Pending("delay"))
        elif batch.waiting > batch.tasks.withdrawn:
            reasons.append(Pending("max_running" if job.capped and not batch.request.gang else "stopping"))
    return list(dict.fromkeys(reasons))


def _failure(job: Job, batch: Batch) -> str:
    for attempt in reversed(job.past.values()):
        fact = attempt.fact
        if attempt.batch is batch and attempt.failed_on and fact is not None and fact.message:
            return str(fact.message)
    return ""
