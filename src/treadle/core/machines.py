"""What happens to nodes: joining, failing, draining, and being booked."""

from typing import Final

from treadle.core.events import DrainNode
from treadle.core.jobs.blame import ENOUGH
from treadle.core.jobs.controller import JobController
from treadle.core.jobs.validation import check_devices
from treadle.core.journal import ChangedFacts
from treadle.core.scheduler.bookings import Calendar
from treadle.core.scheduler.nodes import NodeState
from treadle.core.scheduler.records import NEVER, Container, devices_of
from treadle.core.scheduler.state import ClusterState
from treadle.model.attributes import AttributeWrite
from treadle.model.errors import Refused, nearest_hint
from treadle.model.facts import AttributesFact, BookingFact, Gone, NodeFact
from treadle.model.nodes import Booking, NodeSpec
from treadle.words.text import counted

_FAILING: Final = f"{ENOUGH} tasks in a row failed here, while the same work succeeded on other nodes"
_SUSPECT: Final = f"{_FAILING}; all were one user's, so the next new job may try it"
_SETTLED_MS: Final = 60_000  # a task that has run for this long speaks for its node


class Machines:
    """Applies events about nodes to the cluster's state, evicts what they displace, and writes the nodes' facts."""

    def __init__(self, state: ClusterState, controller: JobController, journal: ChangedFacts) -> None:
        self.calendar = Calendar(state)
        self._state = state
        self._controller = controller
        self._journal = journal

    def up(self, spec: NodeSpec) -> None:
        known = self._state.layout.node_states.get(spec.name)
        if known is not None and known.node.up and known.node.spec == spec:
            return
        returned = known is not None and not known.node.up
        node_state = self._describe(spec, True, known.drain if known else None)
        if returned:
            self._controller.reach_changed(_in_order(node_state))
        if self._state.layout.attributes.report(spec):
            self._write_attributes(spec.name)
        present = len(devices_of(spec)) if node_state.node.containers else 0
        for container in _in_order(node_state):
            if any(unit.index >= present or unit.device.failed for unit in container.units):
                self._controller.evict(container, "device")

    def down(self, name: str) -> None:
        node_state = self._state.layout.node_states.get(name)
        if node_state is not None and node_state.node.up:
            self._describe(node_state.node.spec, False, node_state.drain)
            self._controller.reach_changed(_in_order(node_state))

    def drain(self, event: DrainNode) -> None:
        node_state = self._node_state(event.node)
        self._controller.retrier.blame.clear(event.node)
        self._describe(node_state.node.spec, node_state.node.up, event.reason)
        for container in _in_order(node_state) if event.evict and event.reason is not None else []:
            self._controller.evict(container, "drained")

    def remove(self, name: str) -> None:
        node_state = self._node_state(name)
        if node_state.node.containers:
            raise Refused(f"{name} still holds {counted(len(node_state.node.containers), 'task')}; drain it first")
        for booked in self._state.reservations.bookings_on(node_state):
            raise Refused(f"{name} is in the booking {booked.booking.id}; cancel that first")
        self._controller.retrier.blame.clear(name)
        self._state.remove(node_state)
        self._journal.write(Gone(name, NodeFact.tag()))

    def weigh_blame(self) -> None:
        """Drains a node that keeps failing tasks which succeed elsewhere."""
        blame, node_states = self._controller.retrier.blame, self._state.layout.node_states
        for name in list(blame.changed):
            if name not in node_states:
                blame.clear(name)
                continue
            node_state, users = node_states[name], blame.users.get(name, ())
            drain = node_state.drain
            if len(users) == ENOUGH and (drain is None or drain == _SUSPECT) and self._may_take_out(node_state, users):
                drain = _SUSPECT if len(set(users)) == 1 else _FAILING
            self._describe(node_state.node.spec, node_state.node.up, drain)
        blame.changed.clear()

    def _may_take_out(self, node_state: NodeState, users: tuple[str, ...]) -> bool:
        """One user's tasks may need a folder that only some nodes have, and that must cost nobody else a node."""
        settled_ms = self._state.cluster.now_ms - _SETTLED_MS
        if any(container.granted_ms < settled_ms for container in node_state.node.containers):
            return False
        return len(set(users)) > 1 or all(job.app.user == users[0] for job in self._controller.jobs.values())

    def give_another_chance(self) -> None:
        """A new job may do well where one user's failed."""
        for name in list(self._controller.retrier.blame.users):
            node_state = self._state.layout.node_states.get(name)
            if node_state is not None and node_state.drain == _SUSPECT:
                self._controller.retrier.blame.clear(name, but=1)
                self._describe(node_state.node.spec, node_state.node.up, None)

    def write(self, write: AttributeWrite) -> None:
        for host in self._state.layout.attributes.apply(write):
            self._write_attributes(host)

    def book(self, booking: Booking) -> None:
        check_devices(booking.devices)
        known = self.calendar.facts.get(booking.id)
        if known is not None and known.booking != booking:
            raise Refused(f"there already is a booking {booking.id}")
        if known is None:
            fact = self.calendar.plan(booking)
            self.calendar.enter(fact)
            self._journal.write(fact)

    def unbook(self, booking: str) -> None:
        if booking not in self.calendar.facts:
            raise Refused(f"there is no booking {booking}")
        self.calendar.remove(booking)
        self._journal.write(Gone(booking, BookingFact.tag()))

    def keep_bookings(self) -> None:
        """Forgets those that are over, and evicts in time what would be in the way of the others."""
        now_ms = self._state.cluster.now_ms
        for fact in list(self.calendar.facts.values()):
            if fact.booking.end_ms <= now_ms:
                self.unbook(fact.key)
        for container, booking in self.calendar.in_the_way():
            if self._eviction_ms(container, booking) <= now_ms:
                self._controller.evict(container, "preempted" if booking.user else "drained")

    def wake_ms(self) -> int:
        ends = [fact.booking.end_ms for fact in self.calendar.facts.values()]
        evictions = [self._eviction_ms(container, booking) for container, booking in self.calendar.in_the_way()]
        return min([NEVER, *ends, *evictions])

    def _eviction_ms(self, container: Container, booking: Booking) -> int:
        return booking.start_ms - self._controller.termination.lead_ms(self._controller.jobs[container.app.id])

    def _node_state(self, name: str) -> NodeState:
        node_states = self._state.layout.node_states
        if name not in node_states:
            raise Refused(f"there is no node {name}{nearest_hint(name, node_states)}")
        return node_states[name]

    def _describe(self, spec: NodeSpec, up: bool, drain: str | None) -> NodeState:
        node_state = self._state.describe(spec, up, drain)
        self._journal.write(
            NodeFact(
                spec.name, spec, node_state.rank, up, drain, self._controller.retrier.blame.users.get(spec.name, ())
            )
        )
        return node_state

    def _write_attributes(self, host: str) -> None:
        if self._journal.kept:
            held = self._state.layout.attributes.of(host)
            self._journal.write(AttributesFact(host, held) if held else Gone(host, AttributesFact.tag()))


def _in_order(node_state: NodeState) -> list[Container]:
    return [container for _, container in sorted([(each.serial, each) for each in node_state.node.containers])]
