"""Signals that users send to their jobs, and to those jobs' parallel steps."""

import signal

from treadle.manager.allocations import only_holds_room
from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.operations.jobs import chosen
from treadle.manager.operations.registry import operation
from treadle.manager.records import Step
from treadle.model.errors import Refused
from treadle.protocol import agent
from treadle.protocol.client import SignalJob
from treadle.protocol.errors import NotFound


@operation(changes=True)
async def signal_job(manager: Manager, caller: Caller, request: SignalJob) -> list[str]:
    jobs = [job for job in await chosen(manager, caller, request.which) if job.running()]
    steps = {job: _running_parts(job, request.step) for job in jobs}
    if request.step is not None and not any(steps.values()):
        raise NotFound(f"step {request.step} is not running")
    orders = [order for job in jobs for order in _signal_orders(manager, job, steps[job], request)]
    for job in jobs:
        if request.signal == signal.SIGKILL and (request.step is not None or request.target in ("steps", "all")):
            manager.allocations.kill_steps(job, steps[job])
    for node, order in orders:
        manager.allocations.send_when_stored(node, [order])
    return [job.id for job in jobs if request.step is None or steps[job]]


def _running_parts(job: ManagedJob, step_id: int | None) -> list[Step]:
    return [step for step in job.running_parts.values() if step.part and step_id in (None, step.part.id)]


def _signal_orders(
    manager: Manager, job: ManagedJob, steps: list[Step], request: SignalJob
) -> list[tuple[str, agent.Signal]]:
    """Each with its node. A signal is not kept for a node that is out of reach, so then none is sent at all."""
    numbers = {step.attempt: step.number for step in steps}
    target = "program" if request.target == "steps" and not job.submission.batch else request.target
    orders = []
    for allocation in job.running():
        attempt = allocation.attempt
        if request.step is None and target != "steps" and not only_holds_room(job, allocation):
            order = agent.Signal(attempt, request.signal, target)
        elif attempt not in numbers or request.signal == signal.SIGKILL:  # which `kill_steps` sees to
            continue
        elif request.step is not None:
            order = agent.Signal(attempt, request.signal, "steps", numbers[attempt])
        elif target != "shell":
            order = agent.Signal(attempt, request.signal, "steps")
        else:
            continue
        if not manager.allocations.is_in_reach(allocation):
            raise Refused(f"job {job.id} cannot be signalled just now: it is out of reach on {allocation.node}")
        manager.agents.links[allocation.node].require_understood(order)
        orders.append((allocation.node, order))
    return orders
