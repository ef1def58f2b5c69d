"""Room on a node that is kept for someone: by a booking, or by a reservation for tasks that wait."""

from treadle.core.scheduler.amount import NOTHING, Amount
from treadle.core.scheduler.nodes import NodeState, Space
from treadle.core.scheduler.records import NEVER, Unit
from treadle.core.scheduler.requests import Request
from treadle.model.nodes import Booking
from treadle.model.resources import MILLI


class Booked:
    """A booking's part of one node: some devices with their part of its memory and CPUs, or with none named, all."""

    def __init__(self, booking: Booking, node_state: NodeState, devices: tuple[tuple[str, str], ...]) -> None:
        self.booking = booking
        self.user: str = booking.user
        self.start_ms: int = booking.start_ms
        self.node_state = node_state
        self.devices = devices

    def units(self) -> tuple[Unit, ...]:
        units = self.node_state.node.units
        return tuple([unit for unit in units if not self.devices or (unit.device.kind, unit.device.id) in self.devices])

    def bars(self, request: Request, now_ms: int) -> bool:
        return request.app.user != self.user and now_ms + request.span_ms > self.start_ms

    def withhold(self, space: Space) -> None:
        total, units = self.node_state.node.total, self.units()
        kept = Amount(total.memory_mib + 1, total.cpu_milli + 1)
        if self.devices:
            free_milli = sum([max(space.unit_milli[unit.index], 0) for unit in units])
            all_milli = total.get(units[0].resource) if units else MILLI
            kept = Amount(total.memory_mib * free_milli // all_milli, total.cpu_milli * free_milli // all_milli)
        space.withhold(kept, units)


class Reservation:
    """Room that is being gathered for a waiting request, as a claim on each of some nodes."""

    def __init__(self, request: Request, serial: int, made_ms: int) -> None:
        self.request = request
        self.serial = serial  # on one node, the older reservation is served first
        self.made_ms = made_ms
        self.claims: dict[NodeState, Claim] = {}  # in the order made
        self.slots = 0
        self.ready: dict[NodeState, None] = {}  # where its room is free now
        self.backfillable: dict[NodeState, None] = {}  # where others may still be let in
        self.behind_masters: dict[NodeState, None] = {}  # where it cannot be met until a master leaves
        self.gang_start_ms = -1  # worked out when it is needed

    def is_ready(self) -> bool:
        return len(self.ready) == len(self.claims) if self.request.gang else len(self.ready) > 0


class Claim:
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
            reservation.gang_start_ms = max([claim.ready_ms for claim in reservation.claims.values()])
        return reservation.gang_start_ms

    def withhold(self, space: Space) -> None:
        space.withhold(self.kept, self.closed)

    def can_backfill(self, request: Request, now_ms: int) -> bool:
        """Whether the request will be gone in time, or must run before a master that is in the way can leave."""
        behind = self.reservation.behind_masters
        if request.led and behind and (self.reservation.request.gang or self.node_state in behind):
            return True
        return request.span_ms < NEVER and now_ms + request.span_ms <= self.start_ms() < NEVER


def beside_bookings(space: Space, bookings: list[Booked], request: Request, now_ms: int) -> Space:
    for booked in bookings:
        if booked.bars(request, now_ms):
            booked.withhold(space)
    return space


class AvailabilityProfile:
    """Works out, for each claim on a node in turn, when it will be met and what must stay free until then."""

    def __init__(self, node_state: NodeState, bookings: list[Booked]) -> None:
        self._node_state = node_state
        self._bookings = bookings
        self._present = node_state.free()
        self._future = node_state.free()
        self._leaving = node_state.leaving()[::-1]
        self._assured_ms = max([0, *[each.free_by_ms for each in self._leaving if each.terminating]])
        self._future_ms = 0
        self._coming = Amount()  # given back by then, and not yet promised

    def assess(self, claim: Claim) -> None:
        node_state, reservation = self._node_state, claim.reservation
        ready = self._holds(claim, self._present, claim.slots if reservation.request.gang else 1)
        met = self._holds(claim, self._future, claim.slots)
        while not met and self._leaving:
            container = self._leaving.pop()
            self._future.add(container.size, container.units, 1)
            self._coming.add(container.size)
            self._future_ms = container.free_by_ms
            met = self._holds(claim, self._future, claim.slots)
        claim.ready_ms = self._future_ms if met else NEVER
        claim.assured = claim.ready_ms <= self._assured_ms
        behind_masters = not met and not self._holds(claim, node_state.beside_masters(), claim.slots)
        self._choose_room(claim, self._future if met else self._present)
        claim.kept = claim.size
        if met:
            claim.kept = claim.size.copy()
            claim.kept.memory_mib = max(0, claim.size.memory_mib - self._coming.memory_mib)
            claim.kept.cpu_milli = max(0, claim.size.cpu_milli - self._coming.cpu_milli)
            self._coming.add(claim.kept)
            self._coming.add(claim.size, -1)
        claim.withhold(self._present)
        self._future.withhold(claim.size, claim.closed)
        reservation.gang_start_ms = -1
        _mark(reservation.ready, node_state, ready)
        _mark(reservation.backfillable, node_state, met or behind_masters)
        _mark(reservation.behind_masters, node_state, behind_masters)

    def _usable(self, claim: Claim, space: Space) -> Space:
        return beside_bookings(space.copy(), self._bookings, claim.reservation.request, claim.reservation.made_ms)

    def _holds(self, claim: Claim, space: Space, slots: int) -> bool:
        pool = claim.reservation.request.shape.pool_of(self._node_state)
        usable = self._usable(claim, space) if self._bookings else space
        return pool is not None and pool.count(self._node_state, usable, slots) == slots

    def _choose_room(self, claim: Claim, then: Space) -> None:
        """Keeps the devices that will be freest by then, and of those the ones that are busiest now."""
        node_state = self._node_state
        claim.size, claim.closed = Amount(), ()
        pool = claim.reservation.request.shape.pool_of(node_state)
        if pool is None:
            return
        if pool.need.plain:
            claim.size.add(pool.need.size, claim.slots)
            return
        empty = self._usable(claim, node_state.whole())
        allowed = pool.units_allowed(node_state)
        units = [
            unit for unit in node_state.node.units if empty.unit_milli[unit.index] > 0 and allowed >> unit.index & 1
        ]
        needed: dict[Unit, None] = {}
        for _ in range(claim.slots):
            fit = pool.fit(node_state, empty)
            if fit is not None:
                empty.add(fit.size, fit.units, -1)
                claim.size.add(fit.size)
                needed.update(dict.fromkeys(fit.units))
        for resource in node_state.kind.with_units:
            count = len([unit for unit in needed if unit.resource == resource])
            indexes = [unit.index for unit in units if unit.resource == resource and pool.need.suits(unit)]
            ranked = sorted([(-then.unit_milli[index], self._present.unit_milli[index], index) for index in indexes])
            claim.closed += tuple([node_state.node.units[index] for _, _, index in ranked[:count]])


def _mark(node_states: dict[NodeState, None], node_state: NodeState, member: bool) -> None:
    if member:
        node_states[node_state] = None
    else:
        node_states.pop(node_state, None)
