"""Brings a new core to the state that its facts describe."""

from collections.abc import Iterable

from msgspec.structs import replace

from treadle.core.jobs.admission import Admission
from treadle.core.jobs.controller import JobController
from treadle.core.scheduler.bookings import Calendar
from treadle.core.scheduler.records import devices_of
from treadle.core.scheduler.state import ClusterState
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
    ReservationFact,
    TaskFact,
)
from treadle.model.job import MASTER


class Rebuild:
    """Enters nodes, jobs, running tasks, bookings and reservations, in the order in which each needs the others."""

    def __init__(
        self,
        given: Iterable[Fact],
        state: ClusterState,
        admission: Admission,
        controller: JobController,
        calendar: Calendar,
    ) -> None:
        facts = list(given)
        self._state = state
        self._controller = controller
        self.memos = [fact for fact in facts if isinstance(fact, MemoFact)]
        jobs = {fact.key: fact for fact in facts if isinstance(fact, JobFact) and fact.state not in ENDED}
        tasks = [fact for fact in facts if isinstance(fact, TaskFact) and fact.job in jobs]
        hosts = {fact.key: fact.attributes for fact in facts if isinstance(fact, AttributesFact)}
        if hosts:
            state.layout.attributes.apply(AttributeWrite("replace", hosts))
        short_of_devices = self._nodes([fact for fact in facts if isinstance(fact, NodeFact)], tasks)
        for fact in sorted(jobs.values(), key=lambda job: job.serial):
            admission.enter(fact, False).written = fact
        by_job: dict[str, list[TaskFact]] = {key: [] for key in jobs}
        for task in sorted(tasks, key=lambda each: each.serial):
            by_job[task.job].append(task)
            admission.restore_task(controller.jobs[task.job], task)
        for node in short_of_devices:
            state.describe(node.spec, node.up, node.drain)
        for job in list(controller.jobs.values()):
            admission.await_others(job, {})
            if job.id in controller.jobs:
                admission.resume(job, by_job[job.id])
        for each in facts:
            if isinstance(each, BookingFact):
                calendar.enter(each)
        for reserved in sorted(
            [each for each in facts if isinstance(each, ReservationFact)], key=lambda each: each.serial
        ):
            self._reservation(reserved)

    def _nodes(self, nodes: list[NodeFact], tasks: list[TaskFact]) -> list[NodeFact]:
        """A device that has gone while a task holds it is put back for the moment. Returns the nodes of those."""
        held: dict[str, list[tuple[str, str]]] = {}
        for task in tasks:
            if task.state == "running":
                held.setdefault(task.room.node, []).extend(task.room.devices)
        short_of_devices = []
        for fact in sorted(nodes, key=lambda node: node.rank):
            present = devices_of(fact.spec)
            names = {(device.kind, device.id) for device in present}
            gone = [
                Device(kind, id_) for kind, id_ in dict.fromkeys(held.get(fact.key, [])) if (kind, id_) not in names
            ]
            self._state.ledger.next_rank = fact.rank
            if fact.blamed_by:
                self._controller.retrier.blame.users[fact.key] = fact.blamed_by
            self._state.describe(
                replace(fact.spec, devices=(*present, *gone)) if gone else fact.spec, fact.up, fact.drain
            )
            if gone:
                short_of_devices.append(fact)
        return short_of_devices

    def _reservation(self, fact: ReservationFact) -> None:
        """One whose job or node is no more, as after a change of settings, is left out."""
        reservations, node_states = self._state.reservations, self._state.layout.node_states
        name, _, number = fact.key.rpartition("/")
        job = self._controller.jobs.get(name)
        if job is None or any(node not in node_states for node, _ in fact.slots):
            return
        request = (job.group_of(MASTER) if int(number) == MASTER else job.groups[int(number)]).request
        reservations.next_serial = fact.serial
        reservation = reservations.reservation(request)
        reservation.made_ms = fact.made_ms
        for node, slots in fact.slots:
            reservations.claim(reservation, node_states[node], slots)
        reservations.trim(reservation, request.pending)
