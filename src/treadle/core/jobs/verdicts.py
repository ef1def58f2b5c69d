"""What the end of an attempt means for its task."""

from treadle.core.events import Ended
from treadle.core.jobs.job import Attempt, Job
from treadle.model.facts import TaskState
from treadle.model.jobs import MASTER
from treadle.words.amounts import duration


def judge(job: Job, attempt: Attempt, ended: Ended, free_retries: int) -> TaskState:
    """Counts a failure or a mishap against the attempt, if it was one."""
    cause, batch = attempt.stop_cause, attempt.batch
    succeeded = ended.exit_code == 0 and not ended.mishap
    if job.ending is not None:
        return "done" if cause == "done" else "killed"
    if job.spec.open and attempt.task != MASTER:
        return "done" if cause == "done" or (cause is None and succeeded) else "failed" if cause is None else "killed"
    if cause is None and succeeded:
        return "waiting" if job.service and attempt.task != MASTER else "done"
    if cause in ("preempted", "drained", "gang") or (batch.request.gang and batch.waiting):
        return "waiting"
    if cause == "timeout" and job.spec.requeue_on_timeout:
        return "waiting"
    if cause == "timeout" and succeeded and not attempt.stopped:
        return "done"
    if cause == "device" or ended.mishap:
        attempt.mishaps += 1
        if attempt.mishaps <= free_retries:
            return "waiting"
    attempt.failures += 1
    batch.failures += 1
    return "waiting" if (batch.failures if batch.request.gang else attempt.failures) <= job.spec.retries else "failed"


def account_of(job: Job, attempt: Attempt, ended: Ended) -> str:
    """How the attempt ended, for people."""
    cause = attempt.stop_cause
    if cause == "timeout" and attempt.state != "done":
        return f"reached its time limit of {duration(job.limit_ms)}"
    if ended.message or attempt.state == "done":
        return ended.message
    if cause is None:
        return "was lost" if ended.exit_code is None else f"exited with code {ended.exit_code}"
    return {
        "preempted": "was preempted",
        "drained": "had to leave its node",
        "device": "lost a device, which failed",
        "gang": "was stopped with the rest of its job",
    }.get(cause, "was killed")
