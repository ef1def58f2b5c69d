"""A job's output and input. Logs stay on their nodes, and are fetched at the pace of whoever reads them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from treadle.core import events
from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.limits import LARGEST_COMMAND_BYTES, LARGEST_INPUT_BYTES, command_bytes, require_within
from treadle.manager.operations.jobs import endpoint, reason, telling_element, view
from treadle.manager.operations.lookup import find, find_all, find_own, is_array
from treadle.manager.operations.registry import operation
from treadle.manager.records import Allocation, NodeRecord
from treadle.model.errors import Refused
from treadle.protocol import agent, views
from treadle.protocol.client import Enter, ReadLogs, ReadSession, WriteSession
from treadle.protocol.errors import Unavailable
from treadle.protocol.request import POLL_MS
from treadle.protocol.views import Output

LOCAL_ABSENCE_S = 5  # a client on one of the cluster's machines that hangs up is gone
ABSENCE_S = 60  # one elsewhere may only have lost its tunnel
NODE_RETURN_S = 5  # how long the reader of an ended task waits for its node
GLANCE_S = 0.5
READER_BYTES = 2**20  # about what one reader may have in flight, however many tasks it follows
SMALLEST_READ_BYTES = 4096


def await_follower(manager: Manager, job: ManagedJob, caller: Caller | None = None) -> None:
    """Kills the job unless someone follows its output again soon. `caller` is the last who did, if that is known."""
    absence_s = LOCAL_ABSENCE_S if caller and not caller.token else ABSENCE_S

    async def abandon() -> None:
        if await stays_away(manager, job, caller, absence_s, lambda: job.attached and not job.followers):
            manager.apply(events.KillJob(job.id, "the client that ran it has gone"))

    job.attached = True
    job.abandonment = asyncio.create_task(abandon())


async def stays_away(
    manager: Manager, job: ManagedJob, caller: Caller | None, absence_s: int, is_missed: Callable[[], bool]
) -> bool:
    """Whether a client is still missed after it has had `absence_s` in which to return.

    It counts ticks, so that a stall of the manager's own is not held against the client.
    """

    def could_return() -> bool:
        """Not while the client's node or the job's is out of reach, or all are: the fault may be the manager's."""
        links, running = manager.agents.links, job.running()
        nodes = {caller.node if caller else "", *(allocation.node for allocation in running)}
        return manager.is_leader() and bool(links) and nodes & manager.records(NodeRecord).keys() <= links.keys()

    reachable_s = 0
    while is_missed() and not (job.ended or manager.read_only_reason):
        if reachable_s >= absence_s:
            return True
        await asyncio.sleep(1)
        reachable_s = reachable_s + 1 if could_return() else 0
    return False


@operation()
async def read_logs(manager: Manager, caller: Caller, request: ReadLogs) -> AsyncIterator[Output]:
    job = await find_own(manager, caller, request.job)
    whole_array = request.job == job.id and is_array(job)
    parts = (
        await find_all(manager, job.id if request.task is None else f"{job.id}_{request.task}") if whole_array else []
    )
    reader = None if whole_array else LogReader(manager, job, request)
    yield Output()
    for part in parts or [job]:  # the elements of an array come one after another, as its tasks
        whole = await find(manager, part.id, whole=True) if whole_array else job
        each = reader or LogReader(manager, whole, replace(request, task=None))
        async for output in each.follow(caller) if request.follow else each.so_far():
            yield output
    await manager.journal.settled()
    yield Output(job=replace(view(manager, await telling_element(manager, job) if whole_array else job), id=job.id))


class LogReader:
    """Serves one request for logs, merging the output that it reads from the nodes of a job's tasks."""

    def __init__(self, manager: Manager, job: ManagedJob, request: ReadLogs) -> None:
        self._manager = manager
        self._job = job
        self._task = None if request.task is None else job.task_at(request.task)
        self._script_only = job.fact.spec.batch_script  # its other tasks only hold room
        self._offsets = {(index, attempt): (stdout, stderr) for index, attempt, stdout, stderr in request.seen}
        self._file_offsets: defaultdict[tuple[int, int], dict[str, int]] = defaultdict(dict)
        for index, attempt, name, offset in request.seen_files:
            self._file_offsets[index, attempt][name] = offset
        self._missed_since: dict[str, float] = {}  # by node
        self._pumps: dict[int, asyncio.Task[None]] = {}  # by task
        self._outputs: asyncio.Queue[Output | None] = asyncio.Queue(1)

    async def so_far(self) -> AsyncIterator[Output]:
        for allocation in sorted(
            filter(self._wanted, self._job.allocations), key=lambda allocation: allocation.attempt
        ):
            async for output in self._read(allocation, follow=False):
                yield output

    async def follow(self, caller: Caller) -> AsyncIterator[Output]:
        job = self._job
        job.followers += 1
        if job.abandonment:
            job.abandonment.cancel()
        watcher = asyncio.create_task(self._watch())
        try:
            said = ""
            while True:
                try:
                    async with asyncio.timeout(POLL_MS / 1000 if said or job.allocations else GLANCE_S):
                        output = await self._outputs.get()
                except TimeoutError:
                    why = reason(self._manager, job) if job.fact.state == "waiting" else ""
                    output = Output(note=f"job {job.id} waits: {why}" if why and why != said else "")
                    said = why
                if output is None:
                    await watcher
                    return
                yield output
        finally:
            for task in (watcher, *self._pumps.values()):
                task.cancel()
            job.followers -= 1
            if job.attached and not job.followers and not job.ended:
                await_follower(self._manager, job, caller)

    def _wanted(self, allocation: Allocation) -> bool:
        return self._task in (None, allocation.attempt.task) and not (self._script_only and allocation.attempt.task)

    def _index_of(self, allocation: Allocation) -> int:
        element = self._job.fact.spec.element
        return element.index if element else self._job.index_of(allocation.attempt.task)

    async def _watch(self) -> None:
        """Reads the attempts that are over one after another, and those that go on side by side."""
        job, taken = self._job, 0
        try:
            while taken < len(job.allocations) or not self._over():
                if taken == len(job.allocations):
                    await job.change()
                    continue
                allocation, taken = job.allocations[taken], taken + 1
                if not self._wanted(allocation):
                    continue
                if earlier := self._pumps.get(allocation.attempt.task):
                    await earlier
                self._pumps[allocation.attempt.task] = pump = asyncio.create_task(self._pump(allocation))
                if allocation.finish_ms is not None:
                    await pump
            await asyncio.gather(*self._pumps.values())
        except Exception:
            await self._outputs.put(None)
            raise
        await self._outputs.put(None)

    def _over(self) -> bool:
        task = None if self._task is None else self._job.tasks.get(self._task)
        return self._job.ended or (task is not None and task.state not in ("waiting", "running"))

    async def _pump(self, allocation: Allocation) -> None:
        job = self._job
        say = partial(Output, self._index_of(allocation), allocation.attempt.number)
        name = (
            f"task {self._index_of(allocation)}"
            if job.fact.spec.task_count() > 1 and not self._script_only
            else f"job {job.id}"
        )
        while job.submission.port and not allocation.port and allocation.finish_ms is None:
            await job.change()
        if job.submission.port and allocation.finish_ms is None:
            await self._outputs.put(say(note=f"{name} can be reached at {endpoint(self._manager, allocation)}"))
        if allocation.attempt.number and (self._index_of(allocation), allocation.attempt.number) not in self._offsets:
            await self._outputs.put(say(offsets=(0, 0)))  # the reader hears of a new attempt, even of a silent one
        async for output in self._read(allocation, follow=True):
            await self._outputs.put(output)
        while allocation.finish_ms is None:
            await job.change()
        again = (
            job.latest[allocation.attempt.task] is not allocation
            or job.tasks[allocation.attempt.task].state == "waiting"
        )
        if again:
            cause = allocation.message or f"exit code {allocation.exit_code}"
            await self._outputs.put(say(note=f"{name} will run again: {cause}"))
        del self._pumps[allocation.attempt.task]

    def _may_return(self, allocation: Allocation) -> bool:
        """A node that reported the end is given as long as one that runs tasks."""
        node, settings = self._manager.records(NodeRecord).get(allocation.node), self._manager.site.settings.manager
        missed_ms = 1000 * (time.monotonic() - self._missed_since[allocation.node])
        return (
            node is not None and allocation.exit_code is not None and missed_ms < settings.lease_ms + settings.margin_ms
        )

    async def _read(self, allocation: Allocation, *, follow: bool) -> AsyncIterator[Output]:
        agents, index = self._manager.agents, self._index_of(allocation)
        say = partial(Output, index, allocation.attempt.number)
        stdout_at, stderr_at = self._offsets.get((index, allocation.attempt.number), (0, 0))
        told, file_offsets = False, self._file_offsets.pop((index, allocation.attempt.number), {})
        while True:
            if not self._manager.allocations.is_in_reach(allocation):
                if not (follow and allocation.finish_ms is None):
                    if allocation.node in agents.links:
                        return  # it has yet to start
                    missed_s = time.monotonic() - self._missed_since.setdefault(allocation.node, time.monotonic())
                    if missed_s > NODE_RETURN_S and follow and self._may_return(allocation):
                        if not told:
                            told = True
                            yield say(note=f"waiting for {allocation.node}, which has task {index}'s output")
                    elif missed_s > NODE_RETURN_S:
                        yield say(
                            note=f"task {index}'s output is on {allocation.node}, which is out of reach", missing=True
                        )
                        return
                await self._job.change(GLANCE_S)
                continue
            self._missed_since.pop(allocation.node, None)
            most_bytes = min(agent.LARGEST_READ_BYTES, max(SMALLEST_READ_BYTES, READER_BYTES // (1 + len(self._pumps))))
            wait_ms = 60_000 if follow else 0
            try:
                got = await self._manager.allocations.call(
                    allocation,
                    partial(
                        agent.Read,
                        attempt=allocation.attempt,
                        step=0,
                        stdout_offset=stdout_at,
                        stderr_offset=stderr_at,
                        wait_ms=wait_ms,
                        most_bytes=most_bytes,
                        file_offsets=file_offsets,
                    ),
                )
            except Unavailable:
                continue
            except Refused as error:
                if allocation.exit_code is not None or (
                    allocation.finish_ms is None and allocation.kill_ms is None
                ):  # or it never ran
                    yield say(note=f"task {index}'s output cannot be read: {error}", missing=True)
                return
            assert isinstance(got, agent.OutputChunk)
            stdout_at += len(got.stdout) + got.stdout_shift
            stderr_at += len(got.stderr) + got.stderr_shift
            if got.stdout or got.stderr:
                yield say(got.stdout, got.stderr, (stdout_at, stderr_at))
            for piece in got.pieces:
                file_offsets[piece.name] = piece.next_offset
                yield say(piece.data, file=piece.name, file_offset=piece.next_offset)
            if max(got.stdout_shift, got.stderr_shift) > 0:
                advice = "its file has it all" if self._job.submission.stdout else "--output FILE would keep it all"
                yield say(note=f"some of task {index}'s output passed node.logs.limit; {advice}", missing=True)
            got_bytes = max(len(got.stdout), len(got.stderr), sum(len(piece.data) for piece in got.pieces))
            if got.ended or (not follow and got_bytes < (most_bytes if allocation.finish_ms is None else 1)):
                return


@operation(changes=True)
async def enter(manager: Manager, caller: Caller, request: Enter) -> views.Session:
    require_within("the command", command_bytes(request.argv), LARGEST_COMMAND_BYTES)
    job = await find_own(manager, caller, request.job)
    latest = job.latest if request.task is None else {0: job.latest.get(job.task_at(request.task))}
    allocation = next(
        (allocation for _, allocation in sorted(latest.items()) if allocation and allocation.finish_ms is None), None
    )
    if not allocation:
        which = "no task" if request.task is None else f"no task {request.task}"
        raise Refused(f"job {job.id} has {which} running")
    number = await manager.allocations.start_step(allocation, request.argv, request.window)
    return views.Session(job.id, job.index_of(allocation.attempt.task), number)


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
