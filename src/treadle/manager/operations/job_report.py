"""Shows a job's record to its owner, and submits it again."""

from collections import Counter
from collections.abc import Sequence
from posixpath import join

from msgspec.structs import replace

from treadle.manager.consumption import consumption, suggestions
from treadle.manager.identity import LOG_IN, Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.operations.jobs import require_repeatable_input, run_view, view
from treadle.manager.operations.lookup import find_all, find_own
from treadle.manager.operations.registry import operation
from treadle.manager.operations.submit import submit
from treadle.manager.records import Allocation
from treadle.manager.resubmission import changed, option_words
from treadle.model.errors import Refused
from treadle.model.facts import NodeFact
from treadle.protocol import views
from treadle.protocol.errors import Forbidden
from treadle.protocol.job_report import JobReport, Resubmit, ShowJob

MOST_MEASURED = 1000  # of an array's elements, as each must be read from the store
PAGE_JOBS = 200
_MOST_TELLING_FIRST = ("failed", "running", "killed", "finished", "waiting")


@operation()
async def show_job(manager: Manager, caller: Caller, request: ShowJob) -> JobReport:
    named = await find_all(manager, request.job)
    caller.require_owner(named[0])
    ranked = sorted(named, key=lambda job: _MOST_TELLING_FIRST.index(job.fact.state))
    jobs = await _whole(manager, ranked[:MOST_MEASURED])
    first, asked = jobs[0], jobs[0].submission
    attempts = [(job, allocation) for job in jobs for allocation in job.allocations]
    used = consumption(
        [allocation for _, allocation in attempts],
        *(manager.records(NodeFact), first.fact.spec.time_limit_ms, manager.now_ms(), manager.agents.ping_ms),
    )
    chosen = sorted(attempts, key=lambda pair: _rank(pair[1]))[: request.limit]
    runs = [_run(manager, job, allocation, in_array=len(named) > 1) for job, allocation in chosen]
    is_all = len(runs) == len(attempts) and len(named) == 1 and (asked.batch or first.fact.spec.task_count() == 1)
    runs.sort(key=lambda run: (run.task, run.attempt))
    cwd, shown = asked.program.cwd, {job.id for job in ranked[: request.limit]} if len(named) > 1 else ()
    files = {(run.stdout, run.stderr) for run in runs if is_all and not (asked.batch and run.task)}
    patterns = (pattern and join(cwd, pattern) for pattern in (asked.stdout, asked.stderr or asked.stdout))
    stdout, stderr = files.pop() if len(files) == 1 else patterns
    succeeded = all(job.fact.state == "finished" for job in named)
    return JobReport(
        _as_one(manager, request.job, named) if len(named) > 1 else view(manager, first),
        *(asked.program.argv, asked.program.script, cwd, stdout, stderr),
        options=tuple(option_words(asked)),
        batch=asked.batch is not None,
        used=used,
        suggestions=[] if first.extension else suggestions(jobs, used, succeeded=succeeded),
        runs=runs,
        more_runs=len(attempts) - len(runs),
        elements=[view(manager, job, with_reason=False) for job in named if job.id in shown],
    )


async def _whole(manager: Manager, jobs: Sequence[ManagedJob]) -> list[ManagedJob]:
    found = {job.id: manager.jobs[job.id] for job in jobs if job.id in manager.jobs}
    stored = [job.id for job in jobs if job.id not in found]
    for first in range(0, len(stored), PAGE_JOBS):
        found |= {job.id: job for job in await manager.site.store.whole_jobs(stored[first : first + PAGE_JOBS])}
    if len(found) < len(jobs):
        raise Refused("the job has just been deleted, as it is older than manager.history")
    return [found[job.id] for job in jobs]


def _rank(allocation: Allocation) -> int:
    return 1 if allocation.finish_ms is None else 2 if allocation.succeeded else 0


def _run(manager: Manager, job: ManagedJob, allocation: Allocation, *, in_array: bool) -> views.Run:
    run, element = run_view(manager, job, allocation), job.fact.spec.element
    return replace(run, task=element.index) if in_array and element else run


def _as_one(manager: Manager, name: str, elements: Sequence[ManagedJob]) -> views.Job:
    """An array is in the state of its first element that runs, or else waits, or else went wrong."""
    order = ("running", "waiting", "failed", "killed", "finished")
    telling = view(manager, min(elements, key=lambda job: order.index(job.fact.state)))
    return replace(
        telling,
        element=name,
        tasks=dict(Counter(job.fact.state for job in elements)),
        start_ms=min((job.fact.start_ms for job in elements if job.fact.start_ms), default=None),
        finish_ms=telling.finish_ms and max(job.fact.finish_ms or 0 for job in elements),
    )


@operation(changes=True)
async def resubmit(manager: Manager, caller: Caller, request: Resubmit) -> views.Job:
    """Not for admins: they would run another's command, with that user's variables, as themselves."""
    named = await find_all(manager, request.job)
    element = named[0].fact.spec.element
    job = await find_own(manager, caller, element.id if element else named[0].id)
    if job.fact.spec.user != caller.user:
        raise Forbidden(
            f"only {job.fact.spec.user} may submit job {request.job} again; an admin can `treadle retry` it"
        )
    if caller.only_jobs is not None:
        raise Forbidden(f"{caller.via} may not submit for {caller.user}; {LOG_IN}")
    if job.extension or (job.submission.batch and job.submission.program.script is None):
        raise Refused(f"job {request.job} has no command of its own, so only the client that made it can do so again")
    require_repeatable_input(job)
    indexes = tuple(each.fact.spec.element.index for each in named if each.fact.spec.element)
    return await submit(manager, caller, changed(job.submission, indexes, request))
