"""Job queries and job control: list, wait, kill, change and retry."""

import asyncio
import re
from contextlib import suppress

from msgspec.structs import replace

from treadle.core import events
from treadle.manager import records, restoration
from treadle.manager.identity import Caller
from treadle.manager.job import Job
from treadle.manager.leader import Manager
from treadle.manager.operations.registry import operation
from treadle.manager.records import NodeRecord
from treadle.model.errors import InputError, Refused
from treadle.model.resources import Resources
from treadle.protocol import views
from treadle.protocol.client import Change, Kill, ListJobs, ListRuns, Retry, Selection, Wait
from treadle.protocol.errors import Forbidden, NotFound
from treadle.words.amounts import duration
from treadle.words.reasons import brief
from treadle.words.text import counted


async def find(manager: Manager, job_id: str, *, whole: bool = False) -> Job:
    """An ended job comes without its submission, tasks and runs, unless `whole` is set."""
    store, found = manager.site.store, None
    if job_id not in manager.jobs and re.fullmatch("[1-9][0-9]{0,17}", job_id):
        found = (
            await store.whole_job(job_id) if whole else next(iter(await store.select(Selection((job_id,)), 1)), None)
        )
    if job := manager.jobs.get(job_id, found):
        return job
    raise NotFound(f"there is no job {job_id}")


async def find_own(manager: Manager, caller: Caller, job_id: str) -> Job:
    job = await find(manager, job_id, whole=True)
    caller.require_owner(job)
    return job


def view(manager: Manager, job: Job, *, with_reason: bool = True) -> views.Job:
    fact, spec = job.fact, job.fact.spec
    tasks = {state: count for state, count in job.tally.tasks.items() if count}
    if job.ended and "waiting" in tasks:
        tasks["skipped"] = tasks.pop("waiting")
    return views.Job(
        job.id,
        spec.name,
        spec.user,
        fact.queue,
        fact.state,
        tasks,
        next((tasks.size for tasks in spec.stages[0]), spec.master or Resources()),
        spec.priority,
        spec.held,
        spec.time_limit_ms,
        fact.submit_ms,
        fact.start_ms,
        fact.finish_ms,
        job.tally.exit_code,
        (reason(manager, job) if with_reason else "") or fact.message,
        _idle_gpus(job) if fact.state == "running" else (),
    )


def reason(manager: Manager, job: Job) -> str:
    """Why its next task waits."""
    if job.ended or job.id not in manager.jobs or not job.tally.tasks.get("waiting"):
        return ""
    return "; ".join(map(brief, manager.core.why(job.id)))


def endpoint(manager: Manager, allocation: records.Allocation) -> str:
    node = manager.records(NodeRecord).get(allocation.node)
    host = node.address if node else allocation.node
    return f"{f'[{host}]' if ':' in host else host}:{allocation.port}" if allocation.port else ""


def _idle_gpus(job: Job) -> tuple[str, ...]:
    idle = [allocation.usage.gpu_idle_ms for allocation in job.running()]
    idle = [idle_ms for idle_ms in idle if idle_ms >= views.IDLE_MS]
    return (f"the GPUs of {counted(len(idle), 'task')} have been idle for {duration(min(idle))}",) if idle else ()


@operation()
async def list_jobs(manager: Manager, caller: Caller, request: ListJobs) -> list[views.Job]:
    for job_id in request.which.ids:
        await find(manager, job_id)
    await manager.journal.settled()
    stored = await manager.site.store.select(request.which, request.limit, request.offset, request.search)
    return [view(manager, manager.jobs.get(job.id, job)) for job in stored]


@operation()
async def list_runs(manager: Manager, caller: Caller, request: ListRuns) -> list[views.Run]:
    job = await find_own(manager, caller, request.job)
    return [
        views.Run(
            job.index_of(allocation.attempt.task),
            allocation.attempt.number,
            allocation.node,
            allocation.size,
            tuple(map("=".join, allocation.devices)),
            allocation.start_ms,
            allocation.finish_ms,
            allocation.exit_code,
            allocation.message,
            endpoint(manager, allocation),
            allocation.usage,
            allocation.cause,
            tuple(
                _step_view(step)
                for step in sorted(job.steps.get(allocation.attempt, {}).values(), key=lambda step: step.start_ms)
                if step.number
            ),
        )
        for allocation in sorted(job.allocations, key=lambda allocation: allocation.attempt)
    ]


def _step_view(step: records.Step) -> views.StepView:
    shown = views.StepView(step.command, step.start_ms, step.finish_ms, step.exit_code, step.cause)
    if part := step.part:
        return replace(shown, id=part.id, name=part.name, tasks=part.tasks, cpus=len(part.cpus))
    return shown


@operation()
async def wait(manager: Manager, caller: Caller, request: Wait) -> views.Job:
    job = await find(manager, request.job)
    with suppress(TimeoutError):
        async with asyncio.timeout(request.wait_ms / 1000):
            while not job.ended:
                await job.change()
    return view(manager, job)


@operation(changes=True)
async def kill(manager: Manager, caller: Caller, request: Kill) -> list[str]:
    live = [job.id for job in await chosen(manager, caller, request.which) if not job.ended]
    manager.demand(*(events.KillJob(job_id, f"killed by {caller.user}") for job_id in live))
    return live


@operation(changes=True)
async def change(manager: Manager, caller: Caller, request: Change) -> list[str]:
    changes = (request.held, request.priority, request.queue, request.time_limit_ms)
    if all(value is None for value in changes):
        raise InputError("say what to change")
    jobs = await chosen(manager, caller, request.which)
    for job in jobs if request.which.ids else ():
        if job.ended or job.fact.ending:
            raise Refused(f"job {job.id} has ended")
    jobs = [job for job in jobs if not job.fact.ending]
    if request.held is False:
        restoration.require_releasable(manager, caller, jobs)
    wanted = [events.ChangeJob(job.id, *changes, caller.admin) for job in jobs]
    only_holding = all(value is None for value in changes[1:])  # which the core never refuses
    (manager.demand if only_holding else manager.demand_all)(*wanted)
    restoration.note_released(manager, jobs)
    return [job.id for job in jobs]


@operation(changes=True)
async def retry(manager: Manager, caller: Caller, request: Retry) -> views.Job:
    job = await find_own(manager, caller, request.job)
    succeeded = {}
    for dependency in job.fact.spec.after:
        with suppress(NotFound):
            succeeded[dependency.job] = (await find(manager, dependency.job)).fact.state == "finished"
    job = await find(manager, request.job, whole=True)  # it may have been retried meanwhile
    if not job.ended:
        raise Refused(f"job {job.id} has not ended")
    stdin = job.submission.program.stdin
    if stdin == "terminal" or (stdin == "pipe" and not job.submission.keyboard):
        needed = "its terminal" if stdin == "terminal" else "the input that `treadle run` gave it"
        raise Refused(f"job {job.id} needs {needed}; run it afresh")
    restoration.require_releasable(manager, caller, [job])
    storing_its_end = job.id in manager.jobs
    manager.jobs[job.id] = job
    try:
        manager.demand(events.RetryJob(job.fact, list(job.tasks.values()), request.failed_only, succeeded))
    except Refused:
        if not storing_its_end:
            del manager.jobs[job.id]
        raise
    restoration.note_released(manager, [job])
    job.attached = False
    manager.journal.batch.detach(job)
    return view(manager, job)


async def chosen(manager: Manager, caller: Caller, which: Selection) -> list[Job]:
    """The jobs that a kill or a change is for. Refuses if any is not the caller's to control."""
    if which == Selection():
        raise InputError("name some jobs, or choose them by user, name, queue or state")
    if which.user not in ("", caller.user) and not caller.admin:
        raise Forbidden(f"only an admin may steer {which.user}'s jobs")
    if which.ids:
        jobs = [await find(manager, job_id) for job_id in dict.fromkeys(which.ids)]
        for job in jobs:
            caller.require_owner(job)
    else:
        which = replace(which, user=which.user or caller.user)
        jobs = [job for job in manager.jobs.values() if not job.ended]
    for part, values in which.filters().items():
        jobs = [
            job for job in jobs if getattr(job.fact if part in ("queue", "state") else job.fact.spec, part) in values
        ]
    return jobs
