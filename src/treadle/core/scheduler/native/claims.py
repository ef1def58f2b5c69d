"""Room on a node that is kept for someone: by a booking, or by a reservation for tasks that wait."""

from treadle.core.scheduler.amount import NOTHING, Amount
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.sites import Site, Space
from treadle.core.scheduler.records import NEVER, Unit
from treadle.model.nodes import Booking
from treadle.model.resources import MILLI


class Booked:
    """A booking's part of one node: some devices with their part of its memory and CPUs, or with none named, all."""

    def __init__(self, booking: Booking, site: Site, devices: tuple[tuple[str, str], ...]) -> None:
        self.booking = booking
        self.user: str = booking.user
        self.start_ms: int = booking.start_ms
        self.site = site
        self.devices = devices

    def units(self) -> tuple[Unit, ...]:
        units = self.site.node.units
        return tuple([unit for unit in units if not self.devices or (unit.device.kind, unit.device.id) in self.devices])

    def bars(self, request: Request, now_ms: int) -> bool:
        return request.applicant.user != self.user and now_ms + request.span_ms > self.start_ms

    def withhold(self, space: Space) -> None:
        total, units = self.site.node.total, self.units()
        kept = Amount(total.memory_mib + 1, total.cpu_milli + 1)
        if self.devices:
            free_milli = sum([max(space.unit_milli[unit.index], 0) for unit in units])
            all_milli = total.get(units[0].resource) if units else MILLI
            kept = Amount(total.memory_mib * free_milli // all_milli, total.cpu_milli * free_milli // all_milli)
        space.withhold(kept, units)


class Reservation:
    def __init__(self, request: Request, serial: int, made_ms: int) -> None:
        self.request = request
        self.serial = serial  # on one node, the older reservation is served first
        self.made_ms = made_ms
        self.claims: dict[Site, Claim] = {}  # in the order made
        self.slots = 0
        self.ripe: dict[Site, None] = {}  # where its room is free now
        self.ajar: dict[Site, None] = {}  # where others may still be let in
        self.behind_masters: dict[Site, None] = {}  # where it cannot be met until a master leaves
        self.gang_start_ms = -1  # worked out when it is needed

    def is_ripe(self) -> bool:
        return len(self.ripe) == len(self.claims) if self.request.gang else len(self.ripe) > 0


class Claim:
    """A reservation's part of one node."""

    def __init__(self, reservation: Reservation, site: Site) -> None:
        self.reservation = reservation
        self.site = site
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

    def lets_by(self, request: Request, now_ms: int) -> bool:
        """Whether the request will be gone in time, or must run before a master that is in the way can leave."""
        behind = self.reservation.behind_masters
        if request.led and behind and (self.reservation.request.gang or self.site in behind):
            return True
        return request.span_ms < NEVER and now_ms + request.span_ms <= self.start_ms() < NEVER


def beside_bookings(space: Space, bookings: list[Booked], request: Request, now_ms: int) -> Space:
    for booked in bookings:
        if booked.bars(request, now_ms):
            booked.withhold(space)
    return space


class Survey:
    """Works out, for each claim on a node in turn, when it will be met and what must stay free until then."""

    def __init__(self, site: Site, bookings: list[Booked]) -> None:
        self._site = site
        self._bookings = bookings
        self._present = site.free()
        self._future = site.free()
        self._leaving = site.leaving()[::-1]
        self._assured_ms = max([0, *[each.free_by_ms for each in self._leaving if each.doomed]])
        self._future_ms = 0
        self._coming = Amount()  # given back by then, and not yet promised

    def assess(self, claim: Claim) -> None:
        site, reservation = self._site, claim.reservation
        ripe = self._holds(claim, self._present, claim.slots if reservation.request.gang else 1)
        met = self._holds(claim, self._future, claim.slots)
        while not met and self._leaving:
            container = self._leaving.pop()
            self._future.add(container.size, container.units, 1)
            self._coming.add(container.size)
            self._future_ms = container.free_by_ms
            met = self._holds(claim, self._future, claim.slots)
        claim.ready_ms = self._future_ms if met else NEVER
        claim.assured = claim.ready_ms <= self._assured_ms
        behind_masters = not met and not self._holds(claim, site.beside_masters(), claim.slots)
        self._choose_room(claim, self._future if met else self._present)
        claim.kept = claim.size
        if met:
            claim.kept = claim.size.copy()
            claim.kept.memory_mib = max(0, claim.size.memory_mib - self._coming.memory_mib)
            claim.kept.cpu_milli = max(0, claim.size.cpu_milli - self._coming.cpu_milli)
            self._coming.add(claim.kept)
            self._coming.add(claim.size, -1)
        self._present.withhold(claim.kept, claim.closed)
        self._future.withhold(claim.size, claim.closed)
        reservation.gang_start_ms = -1
        _mark(reservation.ripe, site, ripe)
        _mark(reservation.ajar, site, met or behind_masters)
        _mark(reservation.behind_masters, site, behind_masters)

    def _usable(self, claim: Claim, space: Space) -> Space:
        return beside_bookings(space.copy(), self._bookings, claim.reservation.request, claim.reservation.made_ms)

    def _holds(self, claim: Claim, space: Space, slots: int) -> bool:
        pool = claim.reservation.request.shape.pool_of(self._site)
        usable = self._usable(claim, space) if self._bookings else space
        return pool is not None and pool.count(self._site, usable, slots) == slots

    def _choose_room(self, claim: Claim, then: Space) -> None:
        """Keeps the devices that will be freest by then, and of those the ones that are busiest now."""
        site = self._site
        claim.size, claim.closed = Amount(), ()
        pool = claim.reservation.request.shape.pool_of(site)
        if pool is None:
            return
        if pool.need.plain:
            claim.size.add(pool.need.size, claim.slots)
            return
        empty = self._usable(claim, site.whole())
        allowed = pool.units_allowed(site)
        units = [unit for unit in site.node.units if empty.unit_milli[unit.index] > 0 and allowed >> unit.index & 1]
        needed: dict[Unit, None] = {}
        for _ in range(claim.slots):
            fit = pool.fit(site, empty)
            if fit is not None:
                empty.add(fit.size, fit.units, -1)
                claim.size.add(fit.size)
                needed.update(dict.fromkeys(fit.units))
        for resource in site.kind.with_units:
            count = len([unit for unit in needed if unit.resource == resource])
            indexes = [unit.index for unit in units if unit.resource == resource and pool.need.suits(unit)]
            ranked = sorted([(-then.unit_milli[index], self._present.unit_milli[index], index) for index in indexes])
            claim.closed += tuple([site.node.units[index] for _, _, index in ranked[:count]])


def _mark(sites: dict[Site, None], site: Site, member: bool) -> None:
    if member:
        sites[site] = None
    else:
        sites.pop(site, None)
