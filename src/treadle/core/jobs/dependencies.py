"""What news of one job, or of a whole array, means for a job that waits for it."""

from typing import Literal

from msgspec.structs import replace

from treadle.core.jobs.job import JobRecord
from treadle.model.job import Dependency

# An array has "started" when all its elements have. It has "succeeded" when all have ended: each failure is told first.
News = Literal["started", "succeeded", "failed", "element failed"]


def take_news(job: JobRecord, other: str, news: News, at_ms: int) -> str:
    """Drops the dependencies that are settled. Returns what the other was to do, if the job can now never run."""
    left: list[Dependency] = []
    met_groups: set[int] = set()
    missed: list[Dependency] = []
    for each in job.waiting_for:
        if each.job != other or (news == "started" and each.on != "start"):
            left.append(each)
        elif news == "element failed" and each.on != "success":
            left.append(replace(each, on="either") if each.on == "failure" else each)
        elif unmet_by(each, news == "succeeded"):
            missed.append(each)
        else:
            met_groups.add(each.any_of)
            job.not_before_ms = max(job.not_before_ms, at_ms + each.delay_ms if each.delay_ms else 0)
    job.waiting_for = tuple([each for each in left if not each.any_of or each.any_of not in met_groups])
    still_possible = met_groups | {each.any_of for each in left}
    fatal = [each for each in missed if not each.any_of or each.any_of not in still_possible]
    return unmet_by(fatal[0], news == "succeeded") if fatal else ""


def unmet_by(dependency: Dependency, succeeded: bool) -> str:
    """What the other job was to do, if it did otherwise."""
    if dependency.on != ("failure" if succeeded else "success"):
        return ""
    return "fail, and it succeeded" if succeeded else "succeed, and it did not"
