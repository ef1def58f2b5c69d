"""A job's output. Logs stay on their nodes, and are fetched at the pace of whoever reads them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from treadle.core import events
from treadle.manager.agents import NODE_RETURN_S
from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.launches import output_files
from treadle.manager.leader import Manager
from treadle.manager.operations.jobs import endpoint, reason, telling_element, view
from treadle.manager.operations.lookup import find, find_all, find_own, is_array
from treadle.manager.operations.registry import operation
from treadle.manager.records import Allocation, NodeRecord
from treadle.model.errors import Refused
from treadle.protocol import agent
from treadle.protocol.client import ReadLogs
from treadle.protocol.errors import Unavailable
from treadle.protocol.request import POLL_MS
from treadle.protocol.views import Output
from treadle.words.amounts import duration

LOCAL_ABSENCE_S = 5  # a client on one of the cluster's machines that hangs up is gone
ABSENCE_S = 60  # one elsewhere may only have lost its tunnel
GLANCE_S = 0.5
READER_BYTES = 2**20  # about what one reader may have in flight, however many tasks it follows
SMALLEST_READ_BYTES = 4096

Offsets = tuple[int, int]  # in stdout and stderr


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
        self._last_words = manager.allocations.last_words.of
        self._began_ms = manager.now_ms()
        self._files: dict[tuple[int, str], tuple[str, int]] = {}  # by task and path: on which node, and how far, read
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
                    note = f"job {job.id} waits: {why}" if why and why != said else ""
                    output = Output(note=note, caught_up=not self._pumps)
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
        manager, settings = self._manager, self._manager.site.settings.manager
        return allocation.finish_ms is None or (
            allocation.node in manager.records(NodeRecord)
            and allocation.exit_code is not None
            and 1000 * manager.agents.absent_s(allocation.node) < settings.lease_ms + settings.margin_ms
        )

    def _unread(self, tails: agent.Tails, at: Sequence[int]) -> tuple[list[bytes], bool]:
        """What each has from that offset on, and whether the task wrote more. After a gap comes a whole line."""
        behind = [offset - tail.offset for tail, offset in zip(tails, at, strict=True)]
        unread = [
            tail.data[count:] if count >= 0 else tail.data.partition(b"\n")[2] or tail.data
            for tail, count in zip(tails, behind, strict=True)
        ]
        return unread, min(behind) < 0 or bool(self._job.extension)  # whose tasks may have other log files

    def _is_kept(self, allocation: Allocation, *at: int) -> bool:
        """Whether the manager has all of its output from those offsets on."""
        words = self._last_words(allocation.attempt)
        return words is not None and words.final and not self._unread(words.tails, at)[1]

    def _without_node(self, allocation: Allocation, at: Offsets, trouble: str, *, waits: bool) -> list[Output]:
        """Says what the trouble is, and gives what the manager has of the output from those offsets on."""
        say = partial(Output, self._index_of(allocation), allocation.attempt.number)
        words = self._last_words(allocation.attempt)
        (stdout, stderr), has_gap = self._unread(words.tails, at) if words else ((b"", b""), False)
        if not words or not (words.final or stdout or stderr):
            file = output_files(self._job, allocation)[0]
            where = f"; it was written to {file}" if file and file not in trouble else ""
            return [say(note=trouble + where, missing=not waits)]
        age = duration((self._manager.now_ms() - words.heard_ms) // 1000 * 1000)
        kept = "its end" if has_gap else "its output"
        note = f"{trouble}; the manager has kept {kept}" + ("" if words.final else f", as it was {age} ago")
        if waits and has_gap:
            return [say(note=note, preview=stdout + stderr)]
        stdout_end, stderr_end = (
            max(read, tail.offset + len(tail.data)) for read, tail in zip(at, words.tails, strict=True)
        )
        missing = has_gap or not (waits or words.final)
        return [say(note=note, missing=missing), say(stdout, stderr, (stdout_end, stderr_end))]

    def _unrepeated(self, allocation: Allocation, at: Offsets, got: agent.OutputChunk) -> Iterator[bytes]:
        """An attempt whose end went unnoted, as under release 0.1.0, has been read on into the later ones' output."""
        was_over = allocation.finish_ms is not None and allocation.finish_ms < self._began_ms
        for stream, (data, start) in enumerate(zip((got.stdout, got.stderr), got.file_starts, strict=True)):
            if start is None:
                yield data
                continue
            key = allocation.attempt.task, output_files(self._job, allocation)[stream]
            node, read_to = self._files.get(key, ("", 0))
            if not start and node != allocation.node:  # each node may have its own file of that name
                read_to = 0
            if was_over:
                self._files[key] = allocation.node, max(read_to, start + at[stream] + len(data))
            yield data[max(0, read_to - start - at[stream]) :]

    async def _read(self, allocation: Allocation, *, follow: bool) -> AsyncIterator[Output]:
        agents, index, node = self._manager.agents, self._index_of(allocation), allocation.node
        say = partial(Output, index, allocation.attempt.number)
        stdout_at, stderr_at = self._offsets.get((index, allocation.attempt.number), (0, 0))
        told, file_offsets = False, self._file_offsets.pop((index, allocation.attempt.number), {})
        caught_up = False
        while True:
            if not self._manager.allocations.is_in_reach(allocation):
                if node in agents.links and not (follow and allocation.finish_ms is None):
                    return  # it has yet to start
                waits = follow and self._may_return(allocation) and not self._is_kept(allocation, stdout_at, stderr_at)
                if agents.absent_s(node) > NODE_RETURN_S and not (waits and told):
                    told = True
                    trouble = (
                        f"waiting for {node}, which has task {index}'s output and is out of reach"
                        if waits
                        else f"task {index}'s output is on {node}, which is out of reach"
                    )
                    for output in self._without_node(allocation, (stdout_at, stderr_at), trouble, waits=waits):
                        stdout_at, stderr_at = output.offsets or (stdout_at, stderr_at)
                        yield output
                    if not waits:
                        return
                await self._job.change(GLANCE_S)
                continue
            told = False
            most_bytes = min(agent.LARGEST_READ_BYTES, max(SMALLEST_READ_BYTES, READER_BYTES // (1 + len(self._pumps))))
            wait_ms = 0 if not follow else 60_000 if caught_up else round(1000 * GLANCE_S)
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
                runs = allocation.finish_ms is None and allocation.kill_ms is None
                if runs or allocation.exit_code is not None or self._last_words(allocation.attempt):  # or it never ran
                    trouble = f"task {index}'s output cannot be read: {error}"
                    for output in self._without_node(allocation, (stdout_at, stderr_at), trouble, waits=False):
                        yield output
                return
            assert isinstance(got, agent.OutputChunk)
            stdout, stderr = self._unrepeated(allocation, (stdout_at, stderr_at), got)
            stdout_at += len(got.stdout) + got.stdout_shift
            stderr_at += len(got.stderr) + got.stderr_shift
            if got.stdout or got.stderr:
                yield say(stdout, stderr, (stdout_at, stderr_at))
            for piece in got.pieces:
                file_offsets[piece.name] = piece.next_offset
                yield say(piece.data, file=piece.name, file_offset=piece.next_offset)
            if max(got.stdout_shift, got.stderr_shift) > 0:
                advice = "its file has it all" if self._job.submission.stdout else "--output FILE would keep it all"
                yield say(note=f"some of task {index}'s output passed node.logs.limit; {advice}", missing=True)
            got_bytes = max(len(got.stdout), len(got.stderr), sum(len(piece.data) for piece in got.pieces))
            if got.ended or (not follow and got_bytes < (most_bytes if allocation.finish_ms is None else 1)):
                return
            if not (got_bytes or caught_up):
                caught_up = True
                yield Output(caught_up=True)
