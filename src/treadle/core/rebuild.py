"""Brings a new core to the state that its facts describe."""

from msgspec.structs import replace

from treadle.core.jobs.admission import Admission
from treadle.core.jobs.controller import JobController
from treadle.core.scheduler.interface import Scheduler
from treadle.core.scheduler.records import devices_of
from treadle.core.scheduler.requests import RoomRequest
from treadle.model.attributes import AttributeWrite
from treadle.model.devices import Device
from treadle.model.facts import (
    ENDED,
    AttributesFact,
    BookingFact,
    Fact,
    JobFact,
    MemoFact,
    NodeFact,
    OvertakenFact,
    ReservationFact,
    RunTimeFact,
    SpendingFact,
    TaskFact,
)


def rebuild(facts: list[Fact], scheduler: Scheduler, admission: Admission, controller: JobController) -> None:
    """Enters nodes, jobs, running tasks, bookings, reservations and memos, each after what it needs."""
    jobs = {fact.key: fact for fact in facts if isinstance(fact, JobFact) and fact.state not in ENDED}
    tasks = [fact for fact in facts if isinstance(fact, TaskFact) and fact.job in jobs]
    nodes = [fact for fact in facts if isinstance(fact, NodeFact)]
    hosts = {fact.key: fact.attributes for fact in facts if isinstance(fact, AttributesFact)}
    if hosts:
        scheduler.attributes.apply(AttributeWrite("replace", hosts))
    scheduler.predictor.restore([fact for fact in facts if isinstance(fact, RunTimeFact)])
    nodes.sort(key=lambda node: node.rank)
    short_of_devices = _restore_nodes(scheduler, nodes, tasks)
    controller.retrier.blame.users = {node.key: node.blamed_by for node in nodes if node.blamed_by}
    for spending in [each for each in facts if isinstance(each, SpendingFact)]:
        controller.budgets.restore(spending)
    for fact in sorted(jobs.values(), key=lambda job: job.serial):
        admission.enter(fact, False).written = fact
    by_job: dict[str, list[TaskFact]] = {key: [] for key in jobs}
    for task in sorted(tasks, key=lambda each: each.serial):
        by_job[task.job].append(task)
        admission.restore_task(controller.jobs[task.job], task)
    for node in short_of_devices:
        scheduler.describe_node(node.spec, node.up, node.drain)
    for job in list(controller.jobs.values()):
        admission.await_others(job, {})
        if job.id in controller.jobs:
            admission.resume(job, by_job[job.id])
    controller.throttle_arrays()
    for booking in [each for each in facts if isinstance(each, BookingFact)]:
        scheduler.calendar.enter(booking)
    for reserved in sorted([each for each in facts if isinstance(each, ReservationFact)], key=lambda it: it.serial):
        if (request := _request(controller, reserved.key)) is not None:
            scheduler.restore_reservation(request, reserved)
    for overtaken in [each for each in facts if isinstance(each, OvertakenFact)]:
        if (request := _request(controller, overtaken.key)) is not None:
            scheduler.restore_overtaken(request, overtaken)
    for memo in [each for each in facts if isinstance(each, MemoFact)]:
        scheduler.restore_memo(memo)


def _request(controller: JobController, key: str) -> RoomRequest | None:
    """None if a change of settings has ended its job."""
    name, _, number = key.rpartition("/")
    return controller.jobs[name].group_numbered(int(number)).request if name in controller.jobs else None


def _restore_nodes(scheduler: Scheduler, nodes: list[NodeFact], tasks: list[TaskFact]) -> list[NodeFact]:
    """A device that has gone while a task holds it is put back for the moment. Returns the nodes of those."""
    held: dict[str, list[tuple[str, str]]] = {}
    for task in tasks:
        if task.state == "running":
            held.setdefault(task.room.node, []).extend(task.room.devices)
    short_of_devices = []
    for fact in nodes:
        present = devices_of(fact.spec)
        names = {(device.kind, device.id) for device in present}
        gone = [Device(kind, id_) for kind, id_ in dict.fromkeys(held.get(fact.key, [])) if (kind, id_) not in names]
        scheduler.restore_node(replace(fact, spec=replace(fact.spec, devices=(*present, *gone))) if gone else fact)
        if gone:
            short_of_devices.append(fact)
    return short_of_devices
