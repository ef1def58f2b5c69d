"""Why a job waits: for its own reasons, or the scheduler's."""

from treadle.core.jobs.budgets import Budgets
from treadle.core.jobs.lifecycles import LiveJob
from treadle.core.jobs.tasks import TaskGroup
from treadle.core.scheduler.interface import Scheduler
from treadle.model.reasons import FailedOn, Pending, Reason


def why_job(job: LiveJob, scheduler: Scheduler, budgets: Budgets) -> list[Reason]:
    if job.ending is not None:
        return []
    reasons: list[Reason] = [Pending("held")] if job.spec.held else []
    if job.waiting_for:
        reasons.append(Pending("after", tuple([dependency.job for dependency in job.waiting_for])))
    over_budget = budgets.why(job)
    if over_budget is not None and job.out_of_budget and any(group.waiting for group in job.all_groups()):
        reasons.append(over_budget)
    if job.throttled and not reasons:
        reasons.append(Pending("max_running"))
    if reasons:
        return reasons
    origin_ms: int = job.spec.delay_origin_ms(job.submit_ms, job.start_ms)
    for group in job.next_to_start():
        if group.request.pending:
            if over_budget is not None and group.request.preemptible and not job.spec.preemptible:
                reasons.append(over_budget)
            if group.request.avoided:
                reasons.append(FailedOn(group.request.avoided, _failure(job, group)))
            reasons += scheduler.why(group.request)
        elif group.retries is not None and group.retries.backing_off:
            reasons.append(Pending("backoff"))
        elif group.waiting and max(origin_ms + group.tasks.delay_ms, job.not_before_ms) > scheduler.cluster.now_ms:
            reasons.append(Pending("delay"))
        elif group.waiting > group.tasks.withdrawn:
            reasons.append(Pending("max_running" if job.capped and group.independent else "stopping"))
    return list(dict.fromkeys(reasons))


def _failure(job: LiveJob, group: TaskGroup) -> str:
    for attempt in reversed(job.past.values()):
        fact = attempt.fact
        if attempt.group is group and attempt.failed_on and fact is not None and fact.message:
            return str(fact.message)
    return ""
