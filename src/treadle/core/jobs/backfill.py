"""Holds a job that was backfilled to the time limit on which it was let in."""

from treadle.core.jobs.job import Job
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.walk import Walk
from treadle.core.scheduler.records import NEVER
from treadle.model.errors import Refused
from treadle.words.amounts import duration


def check_extension(floor: Floor, job: Job, limit_ms: int) -> None:
    """Refuses a longer limit if a task would then delay a job that it overtook."""
    containers = [attempt.container for attempt in job.attempts_in_order() if attempt.container is not None]
    if not containers:
        return
    floor.catch_up()
    walk = Walk(floor)
    walk.run()
    short = [(each.request, each.over_ms()) for each in walk.shortages if each.covers(job.applicant)]
    promises: list[tuple[int, str]] = []  # the longest limit that keeps each, and to which job it was made
    for container in containers:
        claims = floor.keeper.claims_on(floor.site_of(container))
        waiting: list[tuple[Request, int]] = [(claim.reservation.request, claim.start_ms()) for claim in claims]
        for request, start_ms in waiting + short:
            other = request.applicant
            overtaken = other is not job.applicant and (other.submit_ms, other.serial) < (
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
