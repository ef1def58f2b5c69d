"""Finds jobs by the names that users give them: '12', and for arrays of jobs '12_3', '12_[1-4,7]' and '12_*'."""

import re
from collections.abc import Sequence

from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.model.reasons import Reason, with_job_names
from treadle.model.units import parse_array
from treadle.protocol.client import Selection
from treadle.protocol.errors import NotFound

_ID = "[1-9][0-9]{0,17}"
_NAME = re.compile(rf"({_ID})(?:_(?:\*|\[(.+)\]|([0-9]{{1,9}})))?")


async def find(manager: Manager, name: str, *, whole: bool = False) -> ManagedJob:
    """One job, even where its id is its array's too. If it has ended, only `whole` brings its submission and tasks."""
    job_id = (await find_all(manager, name))[0].id if re.fullmatch("[0-9]+_[0-9]+", name) else name
    store, found = manager.site.store, None
    if job_id not in manager.jobs and re.fullmatch(_ID, job_id):
        found = (
            await store.whole_job(job_id) if whole else next(iter(await store.select(Selection((job_id,)), 1)), None)
        )
    if job := manager.jobs.get(job_id, found):
        return job
    raise NotFound(f"there is no job {name}")


async def find_own(manager: Manager, caller: Caller, name: str) -> ManagedJob:
    job = await find(manager, name, whole=True)
    caller.require_owner(job)
    return job


async def find_all(manager: Manager, name: str) -> list[ManagedJob]:
    """One job, or elements of an array, in order. An array's bare id stands for all of it."""
    if not (match := _NAME.fullmatch(name)):
        raise NotFound(f"there is no job {name}")
    if name in manager.jobs and not is_array(manager.jobs[name]):
        return [manager.jobs[name]]
    spans = parse_array(indexes)[0] if (indexes := match[2] or match[3]) else [range(10**15 + 1)]
    within = range(min(span[0] for span in spans), max(span[-1] for span in spans) + 1)
    stored = await elements(manager, match[1], within)
    found = [job for job in stored if (at := job.fact.spec.element) and any(at.index in span for span in spans)]
    if not found and name != match[1]:
        raise NotFound(f"there is no job {name}")
    return found or [await find(manager, name)]


async def elements(
    manager: Manager, array: str, within: range = range(10**15 + 1), states: Sequence[str] = (), limit: int = 10**9
) -> list[ManagedJob]:
    await manager.journal.settled()
    stored = await manager.site.store.elements(int(array), within, states, limit)
    if any(not job.ended and job.id not in manager.jobs for job in stored):  # it ended while the store was read
        return await elements(manager, array, within, states, limit)
    return [manager.jobs.get(job.id, job) for job in stored]


def is_array(job: ManagedJob) -> bool:
    """Whether its id is also that of its array."""
    return job.fact.spec.element is not None and job.fact.spec.element.array == job.id


def with_shown_ids(manager: Manager, reason: Reason) -> Reason:
    return with_job_names(reason, lambda job: manager.jobs[job].fact.spec.shown_id if job in manager.jobs else job)


def names_array(name: str, found: Sequence[ManagedJob]) -> str:
    """The core's name for an array, if `name` stands for the whole of one."""
    element = found[0].fact.spec.element
    return element.all if element and name in (element.array, element.all) else ""
