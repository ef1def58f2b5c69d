"""What `squeue` and `sacct` list."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from treadle.manager.accounting import records_of
from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.operations.forecasts import expected_times
from treadle.manager.operations.lookup import find_all
from treadle.manager.operations.registry import operation
from treadle.protocol.accounting import DescribeJobs, RunRecord, RunRecords
from treadle.protocol.errors import NotFound
from treadle.whatif.forecast import Forecast
from treadle.words.reasons import label

FORECAST_WAIT_S = 20
PAGE_JOBS = 200  # other requests are served between pages


@operation()
async def describe_jobs(manager: Manager, caller: Caller, request: DescribeJobs) -> AsyncGenerator[RunRecords, None]:
    times = await expected_times(manager, FORECAST_WAIT_S) if request.expected else Forecast()
    async for jobs in _pages(manager, request):
        records = [record for alike in jobs for record in _records(manager, caller, request, alike, times)]
        await manager.journal.settled()
        yield RunRecords(records)
        await asyncio.sleep(0)
    yield RunRecords([], last=True)


async def _pages(manager: Manager, request: DescribeJobs) -> AsyncIterator[list[list[ManagedJob]]]:
    """First the jobs in memory, and then those in the store, so that one which ends meanwhile is not missed."""
    candidates = await _named(manager, request.ids) if request.ids else list(manager.jobs.values())
    users, names = set(request.users), set(request.names)
    chosen = [job for job in candidates if _passes(job, request, users, names)]
    in_memory = {job.id: manager.jobs[job.id] for job in chosen if job.id in manager.jobs}
    groups = _folded(in_memory.values()) if request.fold else [[job] for job in in_memory.values()]
    for first in range(0, len(groups), PAGE_JOBS):
        yield groups[first : first + PAGE_JOBS]

    store, since_ms = manager.site.store, request.ended_since_ms
    if since_ms is None:
        return
    filters = {"owner": request.users, "name": request.names, "state": request.ended_as}
    ids = [job.id for job in chosen] if request.ids else await store.ended_since(since_ms, filters)
    ids = [job_id for job_id in ids if job_id not in in_memory]
    for first in range(0, len(ids), PAGE_JOBS):
        stored = await store.whole_jobs(ids[first : first + PAGE_JOBS])
        jobs = [manager.jobs.get(job.id, job) for job in stored]
        yield [[job] for job in jobs if _passes(job, request, users, names)]


async def _named(manager: Manager, names: Iterable[str]) -> list[ManagedJob]:
    jobs: dict[str, ManagedJob] = {}
    for name in dict.fromkeys(names):
        with suppress(NotFound):
            jobs |= {job.id: job for job in await find_all(manager, name)}
    return list(jobs.values())


def _passes(job: ManagedJob, request: DescribeJobs, users: set[str], names: set[str]) -> bool:
    fact, since_ms = job.fact, request.ended_since_ms
    if (users and fact.spec.user not in users) or (names and fact.spec.name not in names):
        return False
    if request.submitted_by_ms is not None and fact.submit_ms > request.submitted_by_ms:
        return False
    recent = since_ms is not None and (fact.finish_ms or 0) >= since_ms
    return not job.ended or (recent and fact.state in (request.ended_as or (fact.state,)))


def _folded(jobs: Iterable[ManagedJob]) -> list[list[ManagedJob]]:
    """Groups an array's elements that have yet to start, unless they have been changed in different ways."""
    groups: dict[object, list[ManagedJob]] = {}
    for job in jobs:
        key: object = job.id
        if (spec := job.fact.spec).element and _is_new(job):
            key = (spec.element.array, spec.held, spec.priority, spec.time_limit_ms, spec.project, job.fact.queue)
        groups.setdefault(key, []).append(job)
    return list(groups.values())


def _is_new(job: ManagedJob) -> bool:
    return not job.allocations and not job.ended


def _records(
    manager: Manager, caller: Caller, request: DescribeJobs, alike: list[ManagedJob], times: Forecast
) -> Iterator[RunRecord]:
    """Some of a group may have started since it was formed."""
    new = [job for job in alike if _is_new(job)]
    for job in [job for job in alike if not _is_new(job)] + new[:1]:
        private = caller.admin or caller.user == job.fact.spec.user
        parts = {"private": private, "earlier_runs": request.earlier_runs, "steps": request.steps}
        for record in records_of(job, manager.now_ms(), **parts):
            if record.state == "PENDING" and request.reasons:
                record = replace(record, reason=label(manager.core.why(job.id)))
            if record.state == "PENDING" and job.id in times.starts_ms:
                record = replace(record, start_ms=times.starts_ms[job.id], finish_ms=times.ends_ms.get(job.id))
            if len(new) > 1 and job is new[0]:
                indexes = sorted(each.fact.spec.element.index for each in new if each.fact.spec.element)
                record = replace(record, id=max((each.id for each in new), key=int), indexes=tuple(indexes))
            yield record
