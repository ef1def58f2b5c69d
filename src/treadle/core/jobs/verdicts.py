"""What the end of an attempt means for its task."""

from treadle.core.events import Ended
from treadle.core.jobs.job import JobRecord, TaskAttempt
from treadle.core.jobs.retries import backoff_ms, could_run_without, with_node
from treadle.core.scheduler.records import Container
from treadle.model.facts import TaskState
from treadle.model.job import MASTER, Dependency
from treadle.words.amounts import duration


def judge(job: JobRecord, attempt: TaskAttempt, ended: Ended, granted: Container, free_retries: int) -> TaskState:
    """Counts a failure, its own or its node's, against the attempt, if it was one."""
    node_failed, not_started = ended.cause == "node_failure", ended.cause == "not_started"
    succeeded = ended.exit_code == 0 and not node_failed
    if ended.undisturbed and job.ending is None and (succeeded or attempt.stop_cause == "timeout"):
        attempt.stop_cause = "done" if attempt.stop_cause == "done" else None  # the order came too late to matter
    cause, group = attempt.stop_cause, attempt.group
    if job.ending is not None:
        return "done" if cause == "done" else "killed"
    if job.spec.open and attempt.task != MASTER:
        return "done" if cause == "done" or (cause is None and succeeded) else "failed" if cause is None else "killed"
    if cause is None and succeeded:
        return "waiting" if job.service and attempt.task != MASTER else "done"
    if cause in ("preempted", "drained", "gang") or (group.request.gang and group.waiting):
        return "waiting"
    if cause == "timeout" and job.spec.requeue_on_timeout:
        return "waiting"
    if cause == "timeout" and succeeded and not attempt.stopped:
        return "done"
    # A node that went down, and took the task with it, is as good as any once it is back.
    if cause is None and (not node_failed or (granted.node.up and ended.exit_code is None)):
        _avoid(attempt, granted.node.name, not_started or node_failed)
    may_start_elsewhere = not_started and could_run_without(group.request, attempt.unstarted_on)
    node_failure = cause == "device" or node_failed or may_start_elsewhere
    attempt.node_failures += int(node_failure)
    if not node_failure or attempt.node_failures > free_retries:
        attempt.failures += 1
        group.failures += 1
    failures = group.failures if group.request.gang else attempt.failures
    if wait_ms := backoff_ms(failures + attempt.node_failures):
        attempt.retry_ms = granted.granted_ms + wait_ms
    return "waiting" if failures <= job.spec.retries else "failed"


def _avoid(attempt: TaskAttempt, node: str, unstarted: bool) -> None:
    """Once it has been everywhere, it returns to where it ran before it returns to where it could not start."""
    if unstarted:
        attempt.unstarted_on = with_node(attempt.unstarted_on, node)
    attempt.failed_on = with_node(attempt.failed_on, node)
    for fewer in (with_node(attempt.unstarted_on, node), attempt.unstarted_on) if attempt.unstarted_on else ():
        if not could_run_without(attempt.group.request, attempt.failed_on):
            attempt.failed_on = fewer


def unmet_by(dependency: Dependency, succeeded: bool) -> str:
    """What the other job was to do, if it did otherwise."""
    if dependency.on != ("failure" if succeeded else "success"):
        return ""
    return "fail, and it succeeded" if succeeded else "succeed, and it did not"


def account_of(job: JobRecord, attempt: TaskAttempt, ended: Ended) -> str:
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
