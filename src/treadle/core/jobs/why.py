"""Why a job waits: for its own reasons, or the scheduler's."""

from treadle.core.jobs.job import JobRecord
from treadle.core.jobs.task_group import TaskGroup
from treadle.core.scheduler.explanation import Explainer
from treadle.model.reasons import FailedOn, Pending, Reason


def why_job(job: JobRecord, explainer: Explainer, now_ms: int) -> list[Reason]:
    if job.ending is not None:
        return []
    reasons: list[Reason] = [Pending("held")] if job.spec.held else []
    if job.waiting_for:
        reasons.append(Pending("after", tuple([dependency.job for dependency in job.waiting_for])))
    if reasons:
        return reasons
    for group in [job.master] if job.master and job.master.waiting else job.current():
        if group.request.pending:
            if group.request.avoided:
                reasons.append(FailedOn(group.request.avoided, _failure(job, group)))
            reasons += explainer.why(group.request)
        elif group.retries is not None and group.retries.backing_off:
            reasons.append(Pending("backoff"))
        elif group.waiting and job.spec.delay_origin_ms(job.submit_ms, job.start_ms) + group.tasks.delay_ms > now_ms:
            reasons.append(Pending("delay"))
        elif group.waiting > group.tasks.withdrawn:
            reasons.append(Pending("max_running" if job.capped and not group.request.gang else "stopping"))
    return list(dict.fromkeys(reasons))


def _failure(job: JobRecord, group: TaskGroup) -> str:
    for attempt in reversed(job.past.values()):
        fact = attempt.fact
        if attempt.group is group and attempt.failed_on and fact is not None and fact.message:
            return str(fact.message)
    return ""
