"""Parallel steps: each waits for room in its job's allocations, runs a command there, and lasts while followed."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial

from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.limits import LARGEST_COMMAND_BYTES, LARGEST_INPUT_BYTES, command_bytes, require_within
from treadle.manager.operations.jobs import reason
from treadle.manager.operations.lookup import find_own
from treadle.manager.operations.output import ABSENCE_S, GLANCE_S, READER_BYTES, SMALLEST_READ_BYTES, stays_away
from treadle.manager.operations.registry import audit, operation
from treadle.manager.records import Allocation, NodeRecord, Step, StepPart
from treadle.model.devices import type_names
from treadle.model.errors import Refused
from treadle.model.facts import NodeFact
from treadle.model.resources import GPU, resource_name
from treadle.model.steps import MOST_STEPS, Claim, StepRoom, StepShape, fit
from treadle.protocol import agent
from treadle.protocol.errors import NotFound, NotSent, Unavailable
from treadle.protocol.request import POLL_MS
from treadle.protocol.steps import (
    FindHoldings,
    HeldNode,
    Holdings,
    RunStep,
    StepEvent,
    StepInput,
    StepOutput,
    StepPartEnded,
    StepPlaced,
    StepWaits,
    WriteStep,
)

NEARBY_ABSENCE_S = 10  # of a follower on one of the cluster's machines
LONGEST_ERRORS = 4000


@operation()
async def find_holdings(manager: Manager, caller: Caller, request: FindHoldings) -> Holdings:
    job = await find_own(manager, caller, request.job)
    if not (batch := job.submission.batch):
        raise Refused(f"job {job.id} is not a batch job, so it has no steps")
    with suppress(TimeoutError):
        async with asyncio.timeout(request.wait_ms / 1000):
            while not (job.ended or _held(job)):
                await job.change(GLANCE_S)
    held, spec, records = _held(job), job.fact.spec, manager.records(NodeRecord)
    return Holdings(
        *(job.id, spec.name, spec.user, job.fact.state, reason(manager, job) or job.fact.message, batch),
        partition=job.partition,
        array=(spec.element.array, spec.element.index) if spec.element else None,
        attempt=held[0].attempt.number if held else 0,
        nodes=tuple(
            HeldNode(each.node, records[each.node].address, *_counts(each), _gres(manager, each)) for each in held
        ),
        in_image=bool(job.submission.program.image),
    )


def _gres(manager: Manager, allocation: Allocation) -> dict[str, frozenset[str]]:
    devices = manager.records(NodeFact)[allocation.node].spec.devices
    held = [device for device in devices if (device.kind, device.id) in allocation.devices]
    gres = {}
    for resource, _ in allocation.size.named_milli:
        types = [frozenset(type_names(device.model)) for device in held if resource_name(device.kind) == resource]
        gres[resource.rpartition("/")[2]] = frozenset.intersection(*types) if types else frozenset()
    return gres


def _held(job: ManagedJob) -> list[Allocation]:
    """A batch job's allocations in order, or none if any is ending. One whose time is running out still counts."""
    held = sorted(job.running(), key=lambda allocation: allocation.attempt)
    return held if len(held) == job.fact.spec.task_count() and all(each.kill_ms is None for each in held) else []


def _counts(allocation: Allocation) -> tuple[int, int]:
    """Of its CPUs and its GPUs."""
    return allocation.whole_cpus, sum(resource_name(kind) == GPU for kind, _ in allocation.devices)


@operation()
async def run_step(manager: Manager, caller: Caller, request: RunStep) -> AsyncIterator[StepEvent]:
    job = await find_own(manager, caller, request.job)
    key, told_at = request.key, 0.0
    if key not in job.parallel_steps:
        _check(manager, job, request)
    while key not in job.parallel_steps and not _place(manager, caller, job, request):
        if time.monotonic() - told_at >= POLL_MS / 2000 or not told_at:
            told_at = time.monotonic()
            yield StepWaits()
        else:
            await job.change(POLL_MS / 2000)
        if key not in job.parallel_steps and _obstacle(manager, job, request):
            return  # it asks again, and is told why

    steps = job.parallel_steps[key]
    job.step_followers[key] += 1
    if abandonment := job.step_abandonments.pop(key, None):
        abandonment.cancel()
    events: asyncio.Queue[StepEvent] = asyncio.Queue(1)
    pumps: list[asyncio.Task[None]] = []
    try:
        await manager.journal.settled()
        pumps += (asyncio.create_task(_pump(manager, job, step, request, events)) for step in steps)
        parts = {step.attempt.task: step.part for step in steps if step.part}
        claims = tuple(Claim(node, part.tasks, part.cpus, part.gpus) for node, part in sorted(parts.items()))
        yield StepPlaced(parts[claims[0].node].id, claims)
        unended = len(steps)
        while unended:
            try:
                async with asyncio.timeout(POLL_MS / 1000):
                    event = await events.get()
            except TimeoutError:
                event = StepOutput()
            unended -= isinstance(event, StepPartEnded)
            yield event
    finally:
        for pump in pumps:
            pump.cancel()
        job.step_followers[key] -= 1
        if not job.step_followers[key]:
            del job.step_followers[key]
            _await_follower(manager, job, key, caller)


def await_step_followers(manager: Manager) -> None:
    """For a new leader."""
    for job in manager.jobs.values():
        for key in {step.part.key for step in job.running_parts.values() if step.part}:
            _await_follower(manager, job, key)


def _await_follower(manager: Manager, job: ManagedJob, key: str, caller: Caller | None = None) -> None:
    """Kills the step unless someone follows it again soon. `caller` is the last who did, if that is known."""
    steps = job.parallel_steps[key]
    absence_s = NEARBY_ABSENCE_S if caller and (caller.node or not caller.token) else ABSENCE_S

    def is_running() -> bool:
        return any(step.finish_ms is None for step in steps)

    async def abandon() -> None:
        if await stays_away(manager, job, caller, absence_s, is_running):
            manager.allocations.kill_steps(job, steps)
        del job.step_abandonments[key]

    if is_running():
        job.step_abandonments[key] = asyncio.create_task(abandon())


def _check(manager: Manager, job: ManagedJob, request: RunStep) -> None:
    require_within("the command", command_bytes(request.argv), LARGEST_COMMAND_BYTES)
    if obstacle := _obstacle(manager, job, request):
        raise obstacle
    if not fit(request.shape, [StepRoom.unclaimed(*_counts(allocation)) for allocation in _held(job)]):
        raise Refused(f"the step needs more than job {job.id} holds")


def _obstacle(manager: Manager, job: ManagedJob, request: RunStep) -> Refused | NotSent | None:
    """What keeps any new step from starting."""
    held = _held(job)
    if not (job.submission.batch and held and held[0].attempt.number == request.attempt):
        return Refused("Job/step already completing or completed")
    if job.submission.program.image:
        return Refused("a job in an image can have no parallel steps")
    if len(job.parallel_steps) >= MOST_STEPS:
        return Refused(f"a job may have at most {MOST_STEPS:,} steps")
    return NotSent(manager.read_only_reason) if manager.read_only_reason else None


def _place(manager: Manager, caller: Caller, job: ManagedJob, request: RunStep) -> bool:
    """Stores the step, if it has room."""
    held = _held(job)
    if not (claims := fit(request.shape, _rooms(job, held, request.shape))):
        return False
    part = partial(StepPart, len(job.parallel_steps), request.key, request.name, overlaps=request.shape.overlaps)
    parts = [(held[claim.node], part(claim.tasks, claim.cpus, claim.gpus)) for claim in claims]
    manager.allocations.add_parallel_step(request.command, parts)
    if caller.user != job.fact.spec.user:
        audit(manager, caller, request, "done")
    return True


def _rooms(job: ManagedJob, held: Sequence[Allocation], shape: StepShape) -> list[StepRoom]:
    cpus_taken: defaultdict[int, set[int]] = defaultdict(set)
    gpus_taken: defaultdict[int, set[int]] = defaultdict(set)
    for step in () if shape.overlaps else job.running_parts.values():
        if step.part and not step.part.overlaps:
            cpus_taken[step.attempt.task].update(step.part.cpus)
            gpus_taken[step.attempt.task].update(step.part.gpus)
    busy = {attempt.task for attempt, _ in job.running_parts}
    return [
        StepRoom(cpus, gpus, _without(cpus, cpus_taken[node]), _without(gpus, gpus_taken[node]), node not in busy)
        for node, (cpus, gpus) in enumerate(map(_counts, held))
    ]


def _without(count: int, taken: set[int]) -> tuple[int, ...]:
    return tuple([index for index in range(count) if index not in taken])


def _allocation_of(job: ManagedJob, step: Step) -> Allocation:
    latest = job.latest[step.attempt.task]
    earlier = (allocation for allocation in job.allocations if allocation.attempt == step.attempt)
    return latest if latest.attempt == step.attempt else next(earlier)


async def _pump(
    manager: Manager, job: ManagedJob, step: Step, request: RunStep, events: asyncio.Queue[StepEvent]
) -> None:
    """Starts the step on one node, which does no harm if it has begun, and passes on all that it writes."""
    allocations, allocation, node = manager.allocations, _allocation_of(job, step), step.attempt.task
    share_bytes = max(SMALLEST_READ_BYTES, READER_BYTES // len(job.parallel_steps[request.key]))
    start = partial(agent.StartStep, attempt=step.attempt, step=step.number, argv=request.argv, parallel=True)
    read = partial(agent.Read, attempt=step.attempt, step=step.number, wait_ms=60_000, most_bytes=share_bytes)
    offset, errors_offset, errors, started = request.offsets.get(node, 0), 0, "", False
    while True:
        if not allocations.is_in_reach(allocation):
            if allocation.finish_ms is not None:
                errors = f"{allocation.node} is out of reach"
                break
            await job.change(GLANCE_S)
            continue
        try:
            if not started and step.finish_ms is None:
                if step.cause:  # it has been killed, which its node will confirm
                    await job.change(GLANCE_S)
                    continue
                await allocations.call(allocation, start)
            started = True
            got = await allocations.call(allocation, partial(read, stdout_offset=offset, stderr_offset=errors_offset))
        except Unavailable:
            continue
        except Refused as error:
            if not started:
                allocations.step_not_started(allocation, step.number)
            errors = str(error)
            break
        assert isinstance(got, agent.OutputChunk)
        if got.stdout_shift:
            errors = "some of the step's output was dropped before it was read"
            break
        offset, errors_offset = offset + len(got.stdout), errors_offset + len(got.stderr) + got.stderr_shift
        errors = (errors + got.stderr.decode(errors="replace"))[-LONGEST_ERRORS:]
        if got.stdout:
            await events.put(StepOutput(node, got.stdout))
        if got.ended:
            break
    await events.put(StepPartEnded(node, step.cause, errors))


@operation()
async def write_step(manager: Manager, caller: Caller, request: WriteStep) -> list[bool]:
    for each in request.inputs:
        require_within("this piece of input", len(each.data), LARGEST_INPUT_BYTES)
    job = await find_own(manager, caller, request.job)
    steps = {step.attempt.task: step for step in job.parallel_steps.get(request.key, ())}
    if not steps or any(each.node not in steps for each in request.inputs):
        raise NotFound(f"job {job.id} has no such step")
    if request.kill:
        if manager.read_only_reason:
            raise NotSent(manager.read_only_reason)
        manager.allocations.kill_steps(job, steps.values())
    return await asyncio.gather(*(_write(manager, job, steps[each.node], each) for each in request.inputs))


async def _write(manager: Manager, job: ManagedJob, step: Step, given: StepInput) -> bool:
    write = partial(agent.Write, attempt=step.attempt, step=step.number, data=given.data, offset=given.offset)
    with suppress(TimeoutError, Unavailable, Refused):
        async with asyncio.timeout(POLL_MS / 1000):
            if step.finish_ms is None:
                await manager.allocations.call(_allocation_of(job, step), write)
                return True
    return step.finish_ms is not None
