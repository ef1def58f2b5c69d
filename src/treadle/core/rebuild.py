"""Brings a new core to the state that its facts describe."""

from collections.abc import Iterable

from msgspec.structs import replace

from treadle.core.jobs.desk import Desk
from treadle.core.jobs.runner import Runner
from treadle.core.scheduler.native.bookings import Calendar
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.records import devices_of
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
from treadle.model.jobs import MASTER


class Rebuild:
    def __init__(self, given: Iterable[Fact], floor: Floor, desk: Desk, runner: Runner, calendar: Calendar) -> None:
        facts = list(given)
        self._floor = floor
        self._runner = runner
        self.memos = [fact for fact in facts if isinstance(fact, MemoFact)]
        jobs = {fact.key: fact for fact in facts if isinstance(fact, JobFact) and fact.state not in ENDED}
        tasks = [fact for fact in facts if isinstance(fact, TaskFact) and fact.job in jobs]
        hosts = {fact.key: fact.attributes for fact in facts if isinstance(fact, AttributesFact)}
        if hosts:
            floor.layout.attributes.apply(AttributeWrite("replace", hosts))
        short_of_devices = self._nodes([fact for fact in facts if isinstance(fact, NodeFact)], tasks)
        for fact in sorted(jobs.values(), key=lambda job: job.serial):
            desk.enter(fact, False).written = fact
        by_job: dict[str, list[TaskFact]] = {key: [] for key in jobs}
        for task in sorted(tasks, key=lambda each: each.serial):
            by_job[task.job].append(task)
            desk.restore_task(runner.jobs[task.job], task)
        for node in short_of_devices:
            floor.describe(node.spec, node.up, node.drain)
        for job in list(runner.jobs.values()):
            desk.await_others(job, {})
            if job.id in runner.jobs:
                desk.resume(job, by_job[job.id])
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
            self._floor.ledger.next_rank = fact.rank
            if fact.blamed_by:
                self._runner.retrier.blame.users[fact.key] = fact.blamed_by
            self._floor.describe(
                replace(fact.spec, devices=(*present, *gone)) if gone else fact.spec, fact.up, fact.drain
            )
            if gone:
                short_of_devices.append(fact)
        return short_of_devices

    def _reservation(self, fact: ReservationFact) -> None:
        """One whose job or node is no more, as after a change of settings, is left out."""
        keeper, sites = self._floor.keeper, self._floor.layout.sites
        name, _, number = fact.key.rpartition("/")
        job = self._runner.jobs.get(name)
        if job is None or any(node not in sites for node, _ in fact.slots):
            return
        request = (job.batch_of(MASTER) if int(number) == MASTER else job.batches[int(number)]).request
        keeper.next_serial = fact.serial
        reservation = keeper.reservation(request)
        reservation.made_ms = fact.made_ms
        for node, slots in fact.slots:
            keeper.claim(reservation, sites[node], slots)
        keeper.trim(reservation, request.pending)
