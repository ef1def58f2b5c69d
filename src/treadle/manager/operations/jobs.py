"""Job queries and job control: list, wait, kill, change and retry."""

import asyncio

from msgspec.structs import replace

from treadle.core import events
from treadle.manager import records, restoration
from treadle.manager.agents import NODE_RETURN_S
from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.launches import output_files
from treadle.manager.leader import Manager
from treadle.manager.operations.dependencies import look_up_again, outcomes
from treadle.manager.operations.forecasts import expected_times
from treadle.manager.operations.lookup import elements, find, find_all, find_own, is_array, with_shown_ids
from treadle.manager.operations.registry import operation
from treadle.manager.records import NodeRecord
from treadle.model.errors import InputError, Refused
from treadle.model.hostlist import compress
from treadle.model.idleness import idle_limit_ms
from treadle.model.notifications import parse_addresses
from treadle.model.resources import Resources
from treadle.protocol import views
from treadle.protocol.client import Change, Kill, ListJobs, ListRuns, Requeue, Retry, Selection, Wait
from treadle.protocol.errors import Forbidden
from treadle.whatif.forecast import Forecast
from treadle.words.idleness import idle_gpus
from treadle.words.reasons import brief

MOST_LISTED = 30_000  # by id


def view(manager: Manager, job: ManagedJob, *, with_reason: bool = True) -> views.Job:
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
        next((tasks.stated_size() for tasks in spec.stages[0]), spec.master or Resources()),
        spec.priority,
        spec.held,
        spec.time_limit_ms,
        fact.submit_ms,
        fact.start_ms,
        fact.finish_ms,
        job.tally.exit_code,
        (reason(manager, job) if with_reason else "") or fact.message,
        (*_cut_off(manager, job), *_idle_gpus(manager, job)) if fact.state == "running" else (),
        spec.element.id if spec.element else "",
        idle_limit_ms=None if job.ended else idle_limit_ms(spec, fact.queue, manager.site.settings),
        project=spec.project,
        wait_kind=wait_kind(manager, job),
    )


def wait_kind(manager: Manager, job: ManagedJob) -> views.WaitKind | None:
    if job.fact.state != "waiting":
        return None
    return "held" if job.fact.spec.held else "waiting" if manager.core.asks_for_room(job.id) else "deferred"


def reason(manager: Manager, job: ManagedJob) -> str:
    """Why its next task waits."""
    if job.ended or job.id not in manager.jobs or not job.tally.tasks.get("waiting"):
        return ""
    return "; ".join(brief(with_shown_ids(manager, each)) for each in manager.core.why(job.id))


def endpoint(manager: Manager, allocation: records.Allocation) -> str:
    node = manager.records(NodeRecord).get(allocation.node)
    host = node.address if node else allocation.node
    return f"{f'[{host}]' if ':' in host else host}:{allocation.port}" if allocation.port else ""


def _idle_gpus(manager: Manager, job: ManagedJob) -> tuple[str, ...]:
    holder = manager.core.idleness(job.id)
    return (f"it {idle_gpus(holder, manager.now_ms())}",) if holder else ()


def _cut_off(manager: Manager, job: ManagedJob) -> tuple[str, ...]:
    nodes = [node for node in {each.node for each in job.running()} if manager.agents.absent_s(node) > NODE_RETURN_S]
    named = f"node{'s' * (len(nodes) > 1)} {compress(sorted(nodes))}"
    return (f"it is cut off, as {named} cannot be reached; this is what was last heard",) if nodes else ()


@operation()
async def list_jobs(manager: Manager, caller: Caller, request: ListJobs) -> list[views.Job]:
    ids = tuple([job.id for name in request.which.ids for job in await find_all(manager, name)])
    if len(ids) > MOST_LISTED:
        raise Refused(f"these are {len(ids):,} jobs, and at most {MOST_LISTED:,} can be named at once")
    if request.wait_kind:
        ids = tuple([key for key in ids or manager.jobs if _waits_as(manager, key, request.wait_kind)])
        if not ids:
            return []
    await manager.journal.settled()
    which = replace(request.which, ids=ids)
    stored = await manager.site.store.select(which, request.limit, request.offset, request.search, request.loosely)
    wanted = request.expected and not all(job.ended for job in stored)
    times = await expected_times(manager, request.forecast_wait_ms / 1000) if wanted else Forecast()
    return [_with_expected(view(manager, manager.jobs.get(job.id, job)), times) for job in stored]


def _with_expected(job: views.Job, times: Forecast) -> views.Job:
    if job.finish_ms is not None:
        return job
    start_ms = times.starts_ms.get(job.id) if job.state == "waiting" else None
    end_ms = times.ends_ms.get(job.id)
    guess = job.id in times.guessed and (start_ms, end_ms) != (None, None)
    return replace(job, expected_start_ms=start_ms, expected_finish_ms=end_ms, expected_is_guess=guess)


def _waits_as(manager: Manager, job_id: str, kind: views.WaitKind) -> bool:
    return job_id in manager.jobs and wait_kind(manager, manager.jobs[job_id]) == kind


@operation()
async def list_runs(manager: Manager, caller: Caller, request: ListRuns) -> list[views.Run]:
    job = await find_own(manager, caller, request.job)
    return [run_view(manager, job, each) for each in sorted(job.allocations, key=lambda each: each.attempt)]


def run_view(manager: Manager, job: ManagedJob, allocation: records.Allocation) -> views.Run:
    steps = sorted(job.steps.get(allocation.attempt, {}).values(), key=lambda step: step.start_ms)
    return views.Run(
        job.index_of(allocation.attempt.task),
        allocation.attempt.number,
        allocation.node,
        allocation.size,
        tuple(map("=".join, allocation.devices)),
        allocation.start_ms,
        allocation.finish_ms,
        0 if allocation.cause == "done" and job.submission.batch else allocation.exit_code,  # it only held a node
        allocation.message,
        endpoint(manager, allocation),
        allocation.usage,
        allocation.cause,
        tuple(_step_view(step) for step in steps if step.number),
        *output_files(job, allocation),
    )


def _step_view(step: records.Step) -> views.StepView:
    shown = views.StepView(step.command, step.start_ms, step.finish_ms, step.exit_code, step.cause, usage=step.usage)
    if part := step.part:
        return replace(shown, id=part.id, name=part.name, tasks=part.tasks, cpus=len(part.cpus))
    return shown


@operation()
async def wait(manager: Manager, caller: Caller, request: Wait) -> views.Job:
    job = named = await find(manager, request.job)
    whole_array = request.job == named.id and is_array(named)
    deadline = asyncio.get_running_loop().time() + request.wait_ms / 1000
    while True:
        job = await telling_element(manager, named) if whole_array else job
        if job.ended or (left_s := deadline - asyncio.get_running_loop().time()) <= 0:
            return replace(view(manager, job), id=named.id)
        await job.change(left_s)


async def telling_element(manager: Manager, array: ManagedJob) -> ManagedJob:
    """The first that runs, or else waits, or else went wrong; or else the last."""
    for states in (("running",), ("waiting", "running"), ("failed", "killed")):
        for job in await elements(manager, array.id, states=states, limit=1):
            return job if job.fact.state in states else await telling_element(manager, array)
    return await find(manager, array.id)


@operation(changes=True)
async def kill(manager: Manager, caller: Caller, request: Kill) -> list[str]:
    live = [job for job in await chosen(manager, caller, request.which) if not job.ended]
    manager.apply_or_raise(*(events.KillJob(job.id, f"killed by {caller.user}") for job in live))
    return [job.fact.spec.shown_id for job in live]


@operation(changes=True)
async def change(manager: Manager, caller: Caller, request: Change) -> list[str]:
    limits_ms = (request.time_limit_ms, request.idle_limit_ms)
    changes = (request.held, request.priority, request.queue, *limits_ms, request.project)
    told = {name: value for name in ("notify", "mail_to") if (value := getattr(request, name)) is not None}
    if all(value is None for value in changes) and not told:
        raise InputError("say what to change")
    parse_addresses(request.mail_to or "")
    jobs = await chosen(manager, caller, request.which)
    over = [job for job in jobs if job.ended or job.fact.ending]
    for job in over if request.which.ids else ():
        if not job.fact.spec.element or len(over) == len(jobs):  # the rest of an array can still be changed
            raise Refused(f"job {job.fact.spec.shown_id} has ended")
    jobs = [job for job in jobs if not (job.ended or job.fact.ending)]
    if request.held is False:
        restoration.require_releasable(manager, caller, jobs)
    wanted = [events.ChangeJob(job.id, *changes, by_admin=caller.admin) for job in jobs]
    if any(value is not None for value in changes[1:]):  # the core never refuses a hold
        manager.try_out(*wanted)
    manager.apply_or_raise(*wanted)
    for job in jobs if told else ():
        job.amend(**told)
        manager.journal.batch.amend_submission(job)
    restoration.note_released(manager, jobs)
    return [job.fact.spec.shown_id for job in jobs]


@operation(changes=True)
async def requeue(manager: Manager, caller: Caller, request: Requeue) -> list[str]:
    """One that has ended runs again, and one that waits is left as it is."""
    jobs = await chosen(manager, caller, request.which)
    for job in jobs:
        if job.fact.spec.no_requeue or job.extension or job.attached:
            raise Refused(f"job {job.id} may not be requeued")
        if job.fact.ending:
            raise Refused(f"job {job.id} is ending; requeue it when it has ended")
    running = [job for job in jobs if any(request.attempt in (None, each.attempt.number) for each in job.running())]
    holds = [events.ChangeJob(job.id, held=True) for job in jobs if request.hold and not job.ended]
    manager.apply_or_raise(*holds, *(events.RequeueJob(job.id) for job in running if not job.ended))
    for job in [job for job in jobs if job.ended and request.attempt is None]:
        await _run_again(manager, caller, job.id, held=request.hold)
    return [job.fact.spec.shown_id for job in jobs]


@operation(changes=True)
async def retry(manager: Manager, caller: Caller, request: Retry) -> views.Job:
    """Each element of an array is run again whole."""
    jobs = await find_all(manager, request.job)
    for job in jobs:
        caller.require_owner(job)
        if not job.ended:
            raise Refused(f"job {job.id} has not ended")
    if not jobs[0].fact.spec.batch_script:
        return view(manager, await _run_again(manager, caller, jobs[0].id, failed_only=request.failed_only))
    due = [job for job in jobs if not request.failed_only or job.fact.state != "finished"]
    if not due:
        raise Refused(f"no task of job {request.job} failed")
    again = [await _run_again(manager, caller, job.id) for job in due]
    return replace(view(manager, again[0]), id=jobs[-1].id)


async def _run_again(
    manager: Manager, caller: Caller, job_id: str, failed_only: bool = False, held: bool = False
) -> ManagedJob:
    job = await find(manager, job_id, whole=True)
    awaited = await look_up_again(manager, job.fact.spec)
    job = await find(manager, job_id, whole=True)  # it may have been retried meanwhile
    if not job.ended:
        raise Refused(f"job {job.id} has not ended")
    require_repeatable_input(job)
    restoration.require_releasable(manager, caller, [job])
    storing_its_end = job.id in manager.jobs
    manager.jobs[job.id] = job
    try:
        again = events.RetryJob(job.fact, list(job.tasks.values()), failed_only, outcomes(manager, awaited))
        manager.apply_or_raise(again, *([events.ChangeJob(job.id, held=True)] if held else []))
    except Refused:
        if not storing_its_end:
            del manager.jobs[job.id]
        raise
    restoration.note_released(manager, [job])
    job.attached = False
    manager.journal.batch.detach(job)
    return job


def require_repeatable_input(job: ManagedJob) -> None:
    stdin = job.submission.program.stdin
    if stdin == "terminal" or (stdin == "pipe" and not job.submission.keyboard):
        needed = "its terminal" if stdin == "terminal" else "the input that `treadle run` gave it"
        raise Refused(f"job {job.id} needs {needed}; run it afresh")


async def chosen(manager: Manager, caller: Caller, which: Selection) -> list[ManagedJob]:
    """The jobs that a kill or a change is for. Refuses if any is not the caller's to control."""
    if which == Selection():
        raise InputError("name some jobs, or choose them by user, name, queue or state")
    if which.user not in ("", caller.user) and not caller.admin:
        raise Forbidden(f"only an admin may control {which.user}'s jobs")
    if which.ids:
        named = {job.id: job for name in which.ids for job in await find_all(manager, name)}
        jobs = [manager.jobs.get(job.id, job) for job in named.values()]
        for job in jobs:
            caller.require_owner(job)
    else:
        which = replace(which, user=which.user or caller.user)
        jobs = [job for job in manager.jobs.values() if not job.ended and caller.owns(job)]
    for part, values in which.filters().items():
        jobs = [
            job for job in jobs if getattr(job.fact if part in ("queue", "state") else job.fact.spec, part) in values
        ]
    return jobs
