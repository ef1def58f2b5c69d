"""Holds a job that was backfilled to the time limit on which it was let in."""

from treadle.core.jobs.job import JobRecord
from treadle.core.scheduler.records import NEVER
from treadle.core.scheduler.requests import Request
from treadle.core.scheduler.scheduling_pass import SchedulingPass
from treadle.core.scheduler.state import ClusterState
from treadle.model.errors import Refused
from treadle.words.amounts import duration


def check_extension(state: ClusterState, job: JobRecord, limit_ms: int) -> None:
    """Refuses a longer limit if a task would then delay a job that it overtook."""
    containers = [attempt.container for attempt in job.attempts_in_order() if attempt.container is not None]
    if not containers:
        return
    state.catch_up()
    scheduling_pass = SchedulingPass(state)
    scheduling_pass.run()
    short = [(each.request, each.over_ms()) for each in scheduling_pass.shortages if each.covers(job.app)]
    promises: list[tuple[int, str]] = []  # the longest limit that keeps each, and to which job it was made
    for container in containers:
        claims = state.reservations.claims_on(state.node_state_of(container))
        waiting: list[tuple[Request, int]] = [(claim.reservation.request, claim.start_ms()) for claim in claims]
        for request, start_ms in waiting + short:
            other = request.app
            overtaken = other is not job.app and (other.submit_ms, other.serial) < (
                container.granted_ms,
                job.serial,
            )
            if overtaken and container.free_by_ms <= start_ms < NEVER:
                promises.append((job.limit_ms + start_ms - container.free_by_ms, other.id))
    if promises and limit_ms > min(promises)[0]:
        longest_ms, other_id = min(promises)
        raise Refused(
            f"job {job.id} started while job {other_id} waited, and would now delay it; its limit may be at most"
            f" {duration(longest_ms)}, unless an admin changes it"
        )
