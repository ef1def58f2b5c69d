"""Room that is kept on certain nodes, by a booking or for tasks that preempt, and who may use it meanwhile."""

from typing import Final

from treadle.core.scheduler.amount import NOTHING, ResourceSum
from treadle.core.scheduler.node_index import Pool, RoughSize
from treadle.core.scheduler.nodes import NodeSpace, NodeState
from treadle.core.scheduler.policy import Policy
from treadle.core.scheduler.records import NEVER, Unit
from treadle.core.scheduler.requests import RoomRequest
from treadle.model.facts import Fact, Gone, ReservationFact
from treadle.model.nodes import Booking
from treadle.model.resources import MILLI


class NodeBooking:
    """A booking's part of one node: some devices with their part of its memory and CPUs, or with none named, all."""

    def __init__(self, booking: Booking, node_state: NodeState, devices: tuple[tuple[str, str], ...]) -> None:
        self.booking = booking
        self.user: str = booking.user
        self.start_ms: int = booking.start_ms
        self.node_state = node_state
        self.devices = devices
        self._units: tuple[Unit, ...] = ()
        self._among: list[Unit] = []  # the node's list that those were picked from; a new description replaces it

    def units(self) -> tuple[Unit, ...]:
        units = self.node_state.node.units
        if units is not self._among:
            booked = [unit for unit in units if not self.devices or (unit.device.kind, unit.device.id) in self.devices]
            self._units, self._among = tuple(booked), units
        return self._units

    def bars(self, request: RoomRequest, now_ms: int) -> bool:
        return request.app.user != self.user and now_ms + request.span_ms > self.start_ms

    def withhold(self, space: NodeSpace) -> None:
        total, units = self.node_state.node.total, self.units()
        kept = ResourceSum(total.memory_mib + 1, total.cpu_milli + 1)
        if self.devices:
            free_milli = sum([max(space.unit_milli[unit.index], 0) for unit in units])
            all_milli = total.get(units[0].resource) if units else MILLI
            kept = ResourceSum(total.memory_mib * free_milli // all_milli, total.cpu_milli * free_milli // all_milli)
        space.withhold(kept, units)


class Reservation:
    """Room that a preemption is freeing for a waiting request, in parts on some nodes."""

    def __init__(self, request: RoomRequest, serial: int, made_ms: int) -> None:
        self.request = request
        self.serial = serial  # on one node, the older reservation is served first
        self.made_ms = made_ms
        self.parts: dict[NodeState, NodeReservation] = {}  # in the order made
        self.slots = 0
        self.ready: dict[NodeState, None] = {}  # where its room is free now
        self.backfillable: dict[NodeState, None] = {}  # where others may still be let in
        self.gang_start_ms = -1  # worked out when it is needed

    def is_ready(self) -> bool:
        return len(self.ready) == len(self.parts) if self.request.gang else len(self.ready) > 0


class NodeReservation:
    """A reservation's part of one node."""

    def __init__(self, reservation: Reservation, node_state: NodeState) -> None:
        self.reservation = reservation
        self.node_state = node_state
        self.slots = 0
        self.size = NOTHING
        self.kept = NOTHING  # less than `size` by what is sure to be given back in time
        self.closed: tuple[Unit, ...] = ()
        self.ready_ms = NEVER  # when the room is sure to be free
        self.assured = False  # the containers that are being stopped will free it

    def start_ms(self) -> int:
        reservation = self.reservation
        if not reservation.request.gang:
            return self.ready_ms
        if reservation.gang_start_ms < 0:
            reservation.gang_start_ms = max([part.ready_ms for part in reservation.parts.values()])
        return reservation.gang_start_ms

    def can_backfill(self, request: RoomRequest, now_ms: int) -> bool:
        """Whether it is sure to end before this room is needed."""
        return request.span_ms < NEVER and now_ms + request.span_ms <= self.start_ms() < NEVER


def beside_bookings(space: NodeSpace, bookings: list[NodeBooking], request: RoomRequest, now_ms: int) -> NodeSpace:
    for booked in bookings:
        if booked.bars(request, now_ms):
            booked.withhold(space)
    return space


class ReservedRoom:
    """Works out, for each reservation on a node in turn, when it will be met and what must stay free until then."""

    def __init__(self, node_state: NodeState, bookings: list[NodeBooking]) -> None:
        self._node_state = node_state
        self._bookings = bookings
        self._present = node_state.free()
        self._future = node_state.free()
        self._leaving = node_state.leaving()[::-1]
        self._assured_ms = max([0, *[each.free_by_ms for each in self._leaving if each.terminating]])
        self._future_ms = 0
        self._coming = ResourceSum()  # given back by then, and not yet promised

    def assess(self, part: NodeReservation) -> None:
        node_state, reservation = self._node_state, part.reservation
        ready = self._holds(part, self._present, part.slots if reservation.request.gang else 1)
        met = self._holds(part, self._future, part.slots)
        while not met and self._leaving:
            container = self._leaving.pop()
            self._future.add(container.size, container.units, 1)
            self._coming.add(container.size)
            self._future_ms = container.free_by_ms
            met = self._holds(part, self._future, part.slots)
        part.ready_ms = self._future_ms if met else NEVER
        part.assured = part.ready_ms <= self._assured_ms
        self._choose_room(part, self._future if met else self._present)
        part.kept = part.size
        if met:
            part.kept = part.size.copy()
            part.kept.shrink(self._coming)
            self._coming.add(part.kept)
            self._coming.add(part.size, -1)
        self._present.withhold(part.kept, part.closed)
        self._future.withhold(part.size, part.closed)
        reservation.gang_start_ms = -1
        _mark(reservation.ready, node_state, ready)
        _mark(reservation.backfillable, node_state, met)

    def _usable(self, part: NodeReservation, space: NodeSpace) -> NodeSpace:
        return beside_bookings(space.copy(), self._bookings, part.reservation.request, part.reservation.made_ms)

    def _holds(self, part: NodeReservation, space: NodeSpace, slots: int) -> bool:
        pool = part.reservation.request.shape.pool_of(self._node_state)
        usable = self._usable(part, space) if self._bookings else space
        return pool is not None and pool.count(self._node_state, usable, slots) == slots

    def _choose_room(self, part: NodeReservation, then: NodeSpace) -> None:
        node_state = self._node_state
        part.size, part.closed = ResourceSum(), ()
        pool = part.reservation.request.shape.pool_of(node_state)
        if pool is not None:
            empty = self._usable(part, node_state.whole())
            part.size, part.closed = room_for(pool, node_state, part.slots, empty, self._present, then)


def room_for(
    pool: Pool, node_state: NodeState, slots: int, empty: NodeSpace, present: NodeSpace, then: NodeSpace
) -> tuple[ResourceSum, tuple[Unit, ...]]:
    """What so many tasks will take: the devices that will be freest by then, and of those the busiest now."""
    size = ResourceSum()
    if pool.need.plain:
        size.add(pool.need.size, slots)
        return size, ()
    allowed = pool.units_allowed(node_state)
    units = [unit for unit in node_state.node.units if empty.unit_milli[unit.index] > 0 and allowed >> unit.index & 1]
    needed: dict[Unit, None] = {}
    for _ in range(slots):
        fit = pool.fit(node_state, empty)
        if fit is not None:
            empty.add(fit.size, fit.units, -1)
            size.add(fit.size)
            needed.update(dict.fromkeys(fit.units))
    closed: list[Unit] = []
    for resource in node_state.kind.with_units:
        count = len([unit for unit in needed if unit.resource == resource])
        indexes = [unit.index for unit in units if unit.resource == resource and pool.need.suits(unit)]
        ranked = sorted([(-then.unit_milli[index], present.unit_milli[index], index) for index in indexes])
        closed += [node_state.node.units[index] for _, _, index in ranked[:count]]
    return size, tuple(closed)


def _mark(node_states: dict[NodeState, None], node_state: NodeState, member: bool) -> None:
    if member:
        node_states[node_state] = None
    else:
        node_states.pop(node_state, None)


_NO_PARTS: Final[list[NodeReservation]] = []
_NO_BOOKINGS: Final[list[NodeBooking]] = []


class Reservations:
    """Reservations and bookings, by node. A request may backfill their room if it is sure to end in time."""

    def __init__(self, policy: Policy, changed: dict[NodeState, None]) -> None:
        self.by_request: dict[RoomRequest, Reservation] = {}  # oldest first
        self.bookings: dict[NodeState, list[NodeBooking]] = {}
        self.rewritten: dict[RoomRequest, None] | None = None  # whose reservations have changed, if anyone asks
        self._by_node: dict[NodeState, list[NodeReservation]] = {}  # each oldest first
        self._booked_room: dict[RoughSize, list[NodeState]] = {}  # until any node changes
        self._policy = policy
        self._guarantees = policy.guarantees()
        self._changed = changed
        self.ranked_queues = 0  # in which priorities differ
        self.next_serial = 0

    def on_node(self, node_state: NodeState) -> list[NodeReservation]:
        return self._by_node.get(node_state, _NO_PARTS)

    def bookings_on(self, node_state: NodeState) -> list[NodeBooking]:
        return self.bookings.get(node_state, _NO_BOOKINGS)

    def bookings_against(self, node_state: NodeState, request: RoomRequest) -> int:
        """A mask of the node's bookings that bar the request now."""
        mask = 0
        for position, booked in enumerate(self.bookings_on(node_state)):
            if booked.bars(request, self._policy.cluster.now_ms):
                mask |= 1 << position
        return mask

    def provides_for(self, request: RoomRequest) -> bool:
        """Whether room is being freed for all that it still wants."""
        reservation = self.by_request.get(request) if self.by_request else None
        return reservation is not None and reservation.slots == request.pending

    def reservation(self, request: RoomRequest) -> Reservation:
        """The request's reservation, made now if it has none."""
        reservation = self.by_request.get(request)
        if reservation is None:
            reservation = self.by_request[request] = Reservation(request, self.next_serial, self._policy.cluster.now_ms)
            self.next_serial += 1
        return reservation

    def reserve(self, reservation: Reservation, node_state: NodeState, slots: int) -> None:
        """Keeps room for this many more tasks, or fewer. A reservation ends with its last part."""
        part = reservation.parts.get(node_state)
        if part is None:
            part = reservation.parts[node_state] = NodeReservation(reservation, node_state)
            parts = self._by_node.setdefault(node_state, [])
            parts.insert(len([other for other in parts if other.reservation.serial < reservation.serial]), part)
        part.slots += slots
        reservation.slots += slots
        reservation.gang_start_ms = -1
        self._changed[node_state] = None
        if self.rewritten is not None:
            self.rewritten[reservation.request] = None
        if part.slots:
            return
        del reservation.parts[node_state]
        for node_states in (reservation.ready, reservation.backfillable):
            node_states.pop(node_state, None)
        self._by_node[node_state].remove(part)
        if not self._by_node[node_state]:
            del self._by_node[node_state]
        if not reservation.parts:
            del self.by_request[reservation.request]

    def drop(self, part: NodeReservation) -> None:
        """A gang has all of its parts or none."""
        reservation = part.reservation
        for each in list(reservation.parts.values()) if reservation.request.gang else [part]:
            self.reserve(reservation, each.node_state, -each.slots)

    def drop_unassured(self) -> bool:
        """Lets go of a part that the tasks being stopped will no longer free, as another has taken its room."""
        for reservation in self.by_request.values():
            for part in reservation.parts.values():
                if not part.assured:
                    self.drop(part)
                    return True
        return False

    def trim(self, reservation: Reservation, slots: int) -> None:
        """Gives up the latest parts, down to this many slots."""
        while reservation.slots > slots:
            self.reserve(reservation, next(reversed(reservation.parts)), -1)

    def take_facts(self) -> list[Fact]:
        """The facts of the reservations that have changed since the last call."""
        if not self.rewritten:
            return []
        facts: list[Fact] = []
        for request in self.rewritten:
            reservation = self.by_request.get(request)
            if reservation is None:
                facts.insert(0, Gone(request.key(), ReservationFact.tag()))  # before any new one with the same key
            else:
                slots = tuple([(node_state.node.name, part.slots) for node_state, part in reservation.parts.items()])
                facts.append(ReservationFact(request.key(), reservation.serial, reservation.made_ms, slots))
        self.rewritten.clear()
        return facts

    def profile(self, node_state: NodeState) -> NodeSpace:
        """Brings the node's reservations up to date, and returns the room that is open to everyone."""
        if self._booked_room:
            self._booked_room.clear()
        if node_state not in self._by_node and node_state not in self.bookings:
            return node_state.free_view()
        parts, bookings, space = self.on_node(node_state), self.bookings_on(node_state), node_state.free()
        for booked in bookings:
            booked.withhold(space)
        profile = ReservedRoom(node_state, bookings)
        for part in parts:
            profile.assess(part)
            space.withhold(part.kept, part.closed)
        return space

    def space_for(
        self, node_state: NodeState, request: RoomRequest, barring: list[NodeBooking | NodeReservation] | None = None
    ) -> NodeSpace:
        """The node's free room that the request may use. Whatever keeps the rest from it is added to `barring`."""
        now_ms, space = self._policy.cluster.now_ms, node_state.free()
        for booked in self.bookings_on(node_state):
            if booked.bars(request, now_ms):
                booked.withhold(space)
                if barring is not None:
                    barring.append(booked)
        for part in self.on_node(node_state):
            holder = part.reservation.request
            if holder is request:
                break
            if not part.can_backfill(request, now_ms) and not self.outranks(request, holder):
                space.withhold(part.kept, part.closed)
                if barring is not None:
                    barring.append(part)
        return space

    def capacity(self, node_state: NodeState, request: RoomRequest, at_ms: int, most: int) -> int:
        """How many of its tasks the request could keep room for here, were it to wait long enough."""
        pool = request.shape.pool_of(node_state) if request.may_use(node_state) else None
        if pool is None:
            return 0
        return request.bundled(pool.count(node_state, self.whole_for(node_state, request, at_ms), most))

    def whole_for(self, node_state: NodeState, request: RoomRequest, at_ms: int) -> NodeSpace:
        """The room that the request could use, were the node empty."""
        return beside_bookings(node_state.whole(), self.bookings_on(node_state), request, at_ms)

    def is_owed(self, request: RoomRequest) -> bool:
        return self._guarantees and self._policy.owed(request, request.least)

    def outranks(self, request: RoomRequest, holder: RoomRequest) -> bool:
        """Whether it may take the holder's room: by priority in one queue, or if only its queue is below guarantee."""
        if request.preemptible:
            return False
        if request.app.queue == holder.app.queue:
            return request.app.outranks(holder.app)
        return self.is_owed(request) and not self.is_owed(holder)

    def may_let_in(self) -> bool:
        """Whether any kept room could be granted now."""
        if self.bookings or (self.by_request and self._any_may_outrank()):
            return True
        for reservation in self.by_request.values():  # noqa: SIM110 (a plain loop compiles to faster code)
            if reservation.backfillable or reservation.ready:
                return True
        return False

    def may_serve(self, request: RoomRequest) -> bool:
        """Whether the request could be granted any kept room."""
        if self.bookings and self._booked_with_room(request):
            return True
        if not self.by_request:
            return False
        if request.span_ms < NEVER or self._any_may_outrank():
            return True
        own = self.by_request.get(request)
        return own is not None and (request.gang or bool(own.ready))

    def _booked_with_room(self, request: RoomRequest) -> list[NodeState]:
        """The nodes with bookings, but for most of those that have too little free."""
        rough = request.rough
        if rough not in self._booked_room:
            self._booked_room[rough] = [each for each in self.bookings if rough.need.size.fits_in(each.node.free)]
        return self._booked_room[rough]

    def _any_may_outrank(self) -> bool:
        return self._guarantees or self.ranked_queues > 0

    def own_nodes(self, request: RoomRequest) -> list[NodeState]:
        """Where room is kept for the request or its user."""
        node_states: dict[NodeState, None] = {}
        reservation = self.by_request.get(request)
        if reservation is not None:
            node_states.update(dict.fromkeys(reservation.parts) if request.gang else reservation.ready)
        for node_state in self._booked_with_room(request):
            if any(booked.user == request.app.user for booked in self.bookings[node_state]):
                node_states[node_state] = None
        return _fullest_first(node_states, request)

    def other_nodes(self, request: RoomRequest) -> list[NodeState]:
        """Where it may get at room that is kept for others."""
        node_states = dict.fromkeys(self._booked_with_room(request)) if request.span_ms < NEVER else {}
        may_outrank = self.ranked_queues > 0 or self.is_owed(request)
        for holder, reservation in self.by_request.items():
            if may_outrank and holder is not request and self.outranks(request, holder):
                node_states.update(dict.fromkeys(reservation.parts))
            elif request.span_ms < NEVER:
                node_states.update(reservation.backfillable)
        return _fullest_first(node_states, request)


def _fullest_first(node_states: dict[NodeState, None], request: RoomRequest) -> list[NodeState]:
    if not node_states:
        return []
    fitting = [
        (node_state.node.free.cpu_milli, node_state.rank, node_state)
        for node_state in node_states
        if request.size.fits_in(node_state.node.free)
    ]
    return [node_state for _, _, node_state in sorted(fitting)]
