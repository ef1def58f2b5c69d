"""What happens to nodes: joining, failing, draining, and being booked."""

from typing import Final

from treadle.core.changed_facts import ChangedFacts
from treadle.core.events import DrainNode
from treadle.core.jobs.controller import JobController
from treadle.core.jobs.retries import FAILURE_STREAK
from treadle.core.jobs.validation import check_devices
from treadle.core.scheduler.interface import Scheduler
from treadle.core.scheduler.records import NodeContainer, SchedulerNode, devices_of
from treadle.model.attributes import AttributeWrite
from treadle.model.errors import Refused, nearest_hint
from treadle.model.facts import AttributesFact, BookingFact, Gone, NodeFact
from treadle.model.nodes import Booking, NodeSpec
from treadle.words.text import counted

_FAILING: Final = f"{FAILURE_STREAK} tasks in a row failed here, while the same work succeeded on other nodes"
_SUSPECT: Final = f"{_FAILING}; all were one user's, so the next new job may try it"
_SETTLED_MS: Final = 60_000  # a task that has run for this long shows that its node works


class NodeController:
    """Applies events about nodes to the cluster's state, evicts what they displace, and writes the nodes' facts."""

    def __init__(self, scheduler: Scheduler, controller: JobController, journal: ChangedFacts) -> None:
        self._scheduler = scheduler
        self._nodes = scheduler.cluster.nodes
        self._calendar = scheduler.calendar
        self._blame = controller.retrier.blame
        self._controller = controller
        self._journal = journal

    def up(self, spec: NodeSpec) -> None:
        known = self._nodes.get(spec.name)
        if known is not None and known.up and known.spec == spec:
            return
        returned = known is not None and not known.up
        node = self._describe(spec, True, self._scheduler.drain_reason(known) if known else None)
        if returned:
            self._controller.reach_changed(_in_order(node))
        if self._scheduler.attributes.report(spec):
            self._write_attributes(spec.name)
        present = len(devices_of(spec)) if node.containers else 0
        for container in _in_order(node):
            if any(unit.index >= present or unit.device.failed for unit in container.units):
                self._controller.evict(container, "device")

    def down(self, name: str) -> None:
        node = self._nodes.get(name)
        if node is not None and node.up:
            self._describe(node.spec, False, self._scheduler.drain_reason(node))
            self._controller.reach_changed(_in_order(node))

    def drain(self, event: DrainNode) -> None:
        node = self._node(event.node)
        self._blame.clear(event.node)
        self._describe(node.spec, node.up, event.reason)
        for container in _in_order(node) if event.evict and event.reason is not None else []:
            self._controller.evict(container, "drained")

    def remove(self, name: str) -> None:
        node = self._node(name)
        if node.containers:
            raise Refused(f"{name} still holds {counted(len(node.containers), 'task')}; drain it first")
        self._scheduler.remove_node(node)
        self._blame.clear(name)
        self._journal.write(Gone(name, NodeFact.tag()))

    def weigh_blame(self) -> None:
        """Drains a node that keeps failing tasks which succeed elsewhere."""
        blame = self._blame
        for name in list(blame.changed):
            if name not in self._nodes:
                blame.clear(name)
                continue
            node, users = self._nodes[name], blame.users.get(name, ())
            drain = self._scheduler.drain_reason(node)
            if len(users) == FAILURE_STREAK and drain in (None, _SUSPECT) and self._may_take_out(node, users):
                drain = _SUSPECT if len(set(users)) == 1 else _FAILING
            self._describe(node.spec, node.up, drain)
        blame.changed.clear()

    def _may_take_out(self, node: SchedulerNode, users: tuple[str, ...]) -> bool:
        """One user's failures drain a node only while nobody else has a job: they may just lack a folder there."""
        settled_ms = self._scheduler.cluster.now_ms - _SETTLED_MS
        if any(container.granted_ms < settled_ms for container in node.containers):
            return False
        return len(set(users)) > 1 or all(job.app.user == users[0] for job in self._controller.jobs.values())

    def resume_suspects(self) -> None:
        """A new job may do well where one user's failed."""
        for name in list(self._blame.users):
            node = self._nodes.get(name)
            if node is not None and self._scheduler.drain_reason(node) == _SUSPECT:
                self._blame.clear(name, but=1)
                self._describe(node.spec, node.up, None)

    def write(self, write: AttributeWrite) -> None:
        for host in self._scheduler.attributes.apply(write):
            self._write_attributes(host)

    def book(self, booking: Booking) -> None:
        check_devices(booking.devices)
        known = self._calendar.facts.get(booking.id)
        if known is not None and known.booking != booking:
            raise Refused(f"there already is a booking {booking.id}")
        if known is None:
            fact = self._calendar.plan(booking)
            self._calendar.enter(fact)
            self._journal.write(fact)

    def unbook(self, booking: str) -> None:
        if booking not in self._calendar.facts:
            raise Refused(f"there is no booking {booking}")
        self._calendar.remove(booking)
        self._journal.write(Gone(booking, BookingFact.tag()))

    def keep_bookings(self) -> None:
        """Forgets those that are over, and evicts in time what would be in the way of the others."""
        now_ms = self._scheduler.cluster.now_ms
        for fact in list(self._calendar.facts.values()) if self._calendar.first_end_ms <= now_ms else []:
            if fact.booking.end_ms <= now_ms:
                self.unbook(fact.key)
        for container, booking in self._calendar.in_the_way():
            if self._eviction_ms(container, booking) <= now_ms:
                self._controller.evict(container, "preempted" if booking.user else "drained")

    def wake_ms(self) -> int:
        evictions = [self._eviction_ms(container, booking) for container, booking in self._calendar.in_the_way()]
        return min([self._calendar.first_end_ms, *evictions])

    def _eviction_ms(self, container: NodeContainer, booking: Booking) -> int:
        return booking.start_ms - self._controller.termination.lead_ms(self._controller.jobs[container.app.id])

    def _node(self, name: str) -> SchedulerNode:
        if name not in self._nodes:
            raise Refused(f"there is no node {name}{nearest_hint(name, self._nodes)}")
        return self._nodes[name]

    def _describe(self, spec: NodeSpec, up: bool, drain: str | None) -> SchedulerNode:
        node = self._scheduler.describe_node(spec, up, drain)
        self._journal.write(NodeFact(spec.name, spec, node.rank, up, drain, self._blame.users.get(spec.name, ())))
        return node

    def _write_attributes(self, host: str) -> None:
        if self._journal.kept:
            held = self._scheduler.attributes.of(host)
            self._journal.write(AttributesFact(host, held) if held else Gone(host, AttributesFact.tag()))


def _in_order(node: SchedulerNode) -> list[NodeContainer]:
    return [container for _, container in sorted([(each.serial, each) for each in node.containers])]
