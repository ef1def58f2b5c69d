"""Commands that are started inside a running task, and the input of any task."""

import asyncio
from contextlib import suppress

from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.limits import LARGEST_COMMAND_BYTES, LARGEST_INPUT_BYTES, command_bytes, require_within
from treadle.manager.operations.lookup import find_own
from treadle.manager.operations.registry import operation
from treadle.manager.records import Allocation
from treadle.model.errors import Refused
from treadle.protocol import agent, views
from treadle.protocol.client import Enter, OpenSsh, ReadSession, WriteSession
from treadle.protocol.errors import Forbidden
from treadle.protocol.request import POLL_MS


@operation(changes=True)
async def enter(manager: Manager, caller: Caller, request: Enter) -> views.Session:
    require_within("the command", command_bytes(request.argv), LARGEST_COMMAND_BYTES)
    job = await find_own(manager, caller, request.job)
    allocation = _running(job, request.task)
    number = await manager.allocations.start_step(allocation, request.argv, request.window)
    return views.Session(job.id, job.index_of(allocation.attempt.task), number)


@operation(changes=True)
async def open_ssh(manager: Manager, caller: Caller, request: OpenSsh) -> views.Session:
    """Not for admins, whose forwarded keys and ports would be open to the job's owner."""
    job = await find_own(manager, caller, request.job)
    if caller.user != job.fact.spec.user:
        raise Forbidden(f"only {job.fact.spec.user} may ssh into job {request.job}; an admin can use `treadle exec`")
    allocation = _running(job, request.task)
    number = await manager.allocations.start_step(allocation, ("treadle-sshd",), None, ssh=True)
    return views.Session(job.id, job.index_of(allocation.attempt.task), number)


def _running(job: ManagedJob, index: int | None) -> Allocation:
    """Of that task, or else of the first that runs."""
    latest = job.latest if index is None else {0: job.latest.get(job.task_at(index))}
    allocation = next(
        (allocation for _, allocation in sorted(latest.items()) if allocation and allocation.finish_ms is None), None
    )
    if not allocation:
        raise Refused(f"job {job.id} has {'no task' if index is None else f'no task {index}'} running")
    return allocation


@operation()
async def read_session(manager: Manager, caller: Caller, request: ReadSession) -> views.SessionOutput:
    session = request.session
    job = await find_own(manager, caller, session.job)
    allocation = job.latest.get(job.task_at(session.task))
    if not allocation:
        raise Refused(f"task {session.task} of job {job.id} has not started")
    offsets = (request.stdout_offset, request.stderr_offset)
    got = await manager.allocations.call(
        allocation, lambda call: agent.Read(call, allocation.attempt, session.number, *offsets, POLL_MS)
    )
    assert isinstance(got, agent.OutputChunk)
    return views.SessionOutput(got.stdout, got.stderr, got.ended, got.exit_code)


@operation()
async def write_session(manager: Manager, caller: Caller, request: WriteSession) -> bool:
    require_within("this piece of input", len(request.data), LARGEST_INPUT_BYTES)
    session = request.session
    job = await find_own(manager, caller, session.job)
    if job.ended:
        raise Refused(f"job {job.id} has ended")
    allocation = job.latest.get(job.task_at(session.task))
    wanted = request.attempt
    if allocation and wanted is not None and wanted < allocation.attempt.number + (allocation.finish_ms is not None):
        raise Refused(f"attempt {wanted} has ended")
    if (
        not allocation
        or allocation.finish_ms is not None
        or wanted not in (None, allocation.attempt.number)
        or not manager.allocations.is_in_reach(allocation)
    ):
        await job.change(POLL_MS / 1000)
        return False
    if not (request.data or request.close or request.window):
        return True
    given = (request.data, request.close, request.window, request.offset)
    with suppress(TimeoutError):
        async with asyncio.timeout(POLL_MS / 1000):
            await manager.allocations.call(
                allocation, lambda call: agent.Write(call, allocation.attempt, session.number, *given)
            )
            return True
    return False
