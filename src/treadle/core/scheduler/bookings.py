"""Bookings: choosing their devices, clearing the way when they begin, and forgetting them when they end."""

from treadle.core.scheduler.nodes import NodeState
from treadle.core.scheduler.records import NEVER, NodeContainer
from treadle.core.scheduler.reservations import NodeBooking
from treadle.core.scheduler.state import ClusterState
from treadle.model.errors import Refused, nearest_hint
from treadle.model.facts import BookingFact, Room
from treadle.model.nodes import Booking
from treadle.model.resources import MILLI, Resources


class Calendar:
    """The bookings, each with the nodes and devices that were chosen for it."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.facts: dict[str, BookingFact] = {}
        self.first_end_ms = NEVER
        self._obstacles: dict[NodeState, list[tuple[NodeContainer, Booking]]] = {}

    def plan(self, booking: Booking) -> BookingFact:
        """Chooses the room for a new booking, or raises Refused."""
        node_states = self._state.layout.node_states
        if booking.end_ms <= max(booking.start_ms, self._state.cluster.now_ms):
            raise Refused("the booking ends before it starts, or is already over")
        for name in booking.nodes:
            if name not in node_states:
                raise Refused(f"there is no node {name}{nearest_hint(name, node_states)}")
        named = [node_states[name] for name in dict.fromkeys(booking.nodes)]
        if booking.devices.named_milli:
            return BookingFact(booking.id, booking, self._choose_devices(booking, named or list(node_states.values())))
        if not named:
            raise Refused("a booking needs nodes or devices")
        for node_state in named:
            for booked in self._rivals(node_state, booking):
                if booked.user or booking.user:
                    raise Refused(f"{node_state.node.name} is in the booking {booked.booking.id} for part of that time")
        rooms = [Room(node_state.node.name, node_state.node.total.frozen()) for node_state in named]
        return BookingFact(booking.id, booking, tuple(rooms))

    def _rivals(self, node_state: NodeState, booking: Booking) -> list[NodeBooking]:
        others = self._state.reservations.bookings_on(node_state)
        return [each for each in others if each.start_ms < booking.end_ms and booking.start_ms < each.booking.end_ms]

    def _choose_devices(self, booking: Booking, node_states: list[NodeState]) -> tuple[Room, ...]:
        """Takes devices that nothing running stands in the way of, on as few nodes as it can."""
        chosen: dict[NodeState, list[int]] = {}
        for resource, milli in booking.devices.named_milli:
            wanted = -(-milli // MILLI)
            ranked = []
            for node_state in node_states:
                taken = [unit for rival in self._rivals(node_state, booking) for unit in rival.units()]
                usable = [unit for unit in node_state.node.units if unit.resource == resource and unit.usable]
                units = [unit for unit in usable if unit not in taken]
                busy = [unit for each in node_state.node.containers if _outstays(each, booking) for unit in each.units]
                clear = len([unit for unit in units if unit not in busy])
                fit = (not node_state.accepting, -min(clear, wanted), clear, node_state.rank)
                ranked += [(unit in busy, fit, unit.index, node_state) for unit in units]
            if len(ranked) < wanted:
                raise Refused(
                    f"the booking needs {wanted} {resource}, and only {len(ranked)} can be had for all that time"
                )
            for _, _, index, node_state in sorted(ranked)[:wanted]:
                chosen.setdefault(node_state, []).append(index)
        return tuple([_room(node_state, indexes) for node_state, indexes in chosen.items()])

    def enter(self, fact: BookingFact) -> None:
        self.facts[fact.key] = fact
        self.first_end_ms = min(self.first_end_ms, fact.booking.end_ms)
        for room in fact.rooms:
            node_state = self._state.layout.node_states[room.node]
            bookings = self._state.reservations.bookings.setdefault(node_state, [])
            earlier = len(
                [each for each in bookings if (each.start_ms, each.booking.id) < (fact.booking.start_ms, fact.key)]
            )
            bookings.insert(earlier, NodeBooking(fact.booking, node_state, room.devices))
            self._state.changed[node_state] = None
        self._state.checked_version = -1

    def remove(self, key: str) -> None:
        bookings = self._state.reservations.bookings
        for room in self.facts.pop(key).rooms:
            node_state = self._state.layout.node_states[room.node]
            bookings[node_state] = [booked for booked in bookings[node_state] if booked.booking.id != key]
            if not bookings[node_state]:
                del bookings[node_state]
                self._obstacles.pop(node_state, None)
            self._state.changed[node_state] = None
        self.first_end_ms = min([NEVER, *[fact.booking.end_ms for fact in self.facts.values()]])

    def in_the_way(self) -> list[tuple[NodeContainer, Booking]]:
        """Containers that began before a booking was made, and would still hold its room when it starts.

        Each comes with the first such booking. Only the nodes that have changed are looked at again.
        """
        state = self._state
        for node_state in [*state.unreviewed, *state.changed]:
            self._obstacles.pop(node_state, None)
            if obstacles := _obstacles(node_state, state.reservations.bookings_on(node_state)):
                self._obstacles[node_state] = obstacles
        state.unreviewed.clear()
        found = [(each.serial, each, booking) for on_node in self._obstacles.values() for each, booking in on_node]
        return [(container, booking) for _, container, booking in sorted(found)]


def _obstacles(node_state: NodeState, bookings: list[NodeBooking]) -> list[tuple[NodeContainer, Booking]]:
    """The bookings must be in order of starting."""
    found = []
    for container in node_state.node.containers if bookings else ():
        for booked in bookings:
            if container.terminating or container.free_by_ms <= booked.start_ms:
                break
            if _outstays(container, booked.booking) and _shares_room(container, booked):
                found.append((container, booked.booking))
                break
    return found


def _shares_room(container: NodeContainer, booked: NodeBooking) -> bool:
    return not booked.devices or any((unit.device.kind, unit.device.id) in booked.devices for unit in container.units)


def _outstays(container: NodeContainer, booking: Booking) -> bool:
    return bool(container.free_by_ms > booking.start_ms and container.app.user != booking.user)


def _room(node_state: NodeState, indexes: list[int]) -> Room:
    units = [node_state.node.units[index] for index in sorted(indexes)]
    amounts = {unit.resource: MILLI * len([each for each in units if each.resource == unit.resource]) for unit in units}
    devices = tuple([(unit.device.kind, unit.device.id) for unit in units])
    return Room(node_state.node.name, Resources.of(amounts), devices)
