"""All the room that is kept, and who may use it meanwhile."""

from typing import Final

from treadle.core.scheduler.native.claims import Booked, Claim, Reservation, Survey, beside_bookings
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.sites import Site, Space
from treadle.core.scheduler.policy import Policy
from treadle.core.scheduler.records import NEVER

_NO_CLAIMS: Final[list[Claim]] = []
_NO_BOOKINGS: Final[list[Booked]] = []


class Keeper:
    def __init__(self, policy: Policy, changed: dict[Site, None]) -> None:
        self.reservations: dict[Request, Reservation] = {}  # oldest first
        self.bookings: dict[Site, list[Booked]] = {}
        self.rewritten: dict[Request, None] | None = None  # whose reservations have changed, if anyone asks
        self._claims: dict[Site, list[Claim]] = {}  # each oldest first
        self._policy = policy
        self._guarantees = policy.guarantees()
        self._changed = changed
        self.ranked_queues = 0  # in which priorities differ
        self.next_serial = 0

    def claims_on(self, site: Site) -> list[Claim]:
        return self._claims.get(site, _NO_CLAIMS)

    def bookings_on(self, site: Site) -> list[Booked]:
        return self.bookings.get(site, _NO_BOOKINGS)

    def reservation(self, request: Request) -> Reservation:
        """The request's reservation, made now if it has none."""
        reservation = self.reservations.get(request)
        if reservation is None:
            reservation = self.reservations[request] = Reservation(
                request, self.next_serial, self._policy.cluster.now_ms
            )
            self.next_serial += 1
        return reservation

    def claim(self, reservation: Reservation, site: Site, slots: int) -> None:
        """Keeps room for this many more tasks, or fewer. A reservation ends with its last claim."""
        claim = reservation.claims.get(site)
        if claim is None:
            claim = reservation.claims[site] = Claim(reservation, site)
            claims = self._claims.setdefault(site, [])
            claims.insert(len([other for other in claims if other.reservation.serial < reservation.serial]), claim)
        claim.slots += slots
        reservation.slots += slots
        reservation.gang_start_ms = -1
        self._changed[site] = None
        if self.rewritten is not None:
            self.rewritten[reservation.request] = None
        if claim.slots:
            return
        del reservation.claims[site]
        for sites in (reservation.ripe, reservation.ajar, reservation.behind_masters):
            sites.pop(site, None)
        self._claims[site].remove(claim)
        if not self._claims[site]:
            del self._claims[site]
        if not reservation.claims:
            del self.reservations[reservation.request]

    def drop(self, claim: Claim) -> None:
        """A gang has all of its claims or none."""
        reservation = claim.reservation
        for each in list(reservation.claims.values()) if reservation.request.gang else [claim]:
            self.claim(reservation, each.site, -each.slots)

    def trim(self, reservation: Reservation, slots: int) -> None:
        """Gives up the latest claims, down to this many slots."""
        while reservation.slots > slots:
            self.claim(reservation, next(reversed(reservation.claims)), -1)

    def survey(self, site: Site) -> Space:
        """Brings the node's claims up to date, and returns the room that is open to everyone."""
        if site not in self._claims and site not in self.bookings:
            return site.free_view()
        claims, bookings, space = self.claims_on(site), self.bookings_on(site), site.free()
        for booked in bookings:
            booked.withhold(space)
        survey = Survey(site, bookings)
        for claim in claims:
            survey.assess(claim)
            space.withhold(claim.kept, claim.closed)
        return space

    def space_for(self, site: Site, request: Request) -> Space:
        now_ms = self._policy.cluster.now_ms
        space = beside_bookings(site.free(), self.bookings_on(site), request, now_ms)
        for claim in self.claims_on(site):
            holder = claim.reservation.request
            if holder is request:
                break
            if not claim.lets_by(request, now_ms) and not self.outranks(request, holder):
                space.withhold(claim.kept, claim.closed)
        return space

    def capacity(self, site: Site, request: Request, at_ms: int, most: int) -> int:
        """How many of its tasks the request could keep room for here, were it to wait long enough."""
        pool = request.shape.pool_of(site) if request.may_use(site) else None
        if pool is None:
            return 0
        empty = beside_bookings(site.whole(), self.bookings_on(site), request, at_ms)
        return request.bundled(pool.count(site, empty, most))

    def outranks(self, request: Request, holder: Request) -> bool:
        """By priority within a queue, and between queues by being the only one that is owed."""
        if request.preemptible:
            return False
        if request.applicant.queue == holder.applicant.queue:
            return request.applicant.outranks(holder.applicant)
        policy = self._policy
        return self._guarantees and policy.owed(request, request.least) and not policy.owed(holder, holder.least)

    def may_let_in(self) -> bool:
        """Whether any kept room could be granted now."""
        if self.bookings or (self.reservations and self._any_may_outrank()):
            return True
        for reservation in self.reservations.values():  # noqa: SIM110 (a plain loop compiles to faster code)
            if reservation.ajar or reservation.ripe:
                return True
        return False

    def may_serve(self, request: Request) -> bool:
        """Whether the request could be granted any kept room."""
        if self.bookings or not self.reservations:
            return bool(self.bookings)
        if request.span_ms < NEVER or request.led or self._any_may_outrank():
            return True
        own = self.reservations.get(request)
        return own is not None and (request.gang or bool(own.ripe))

    def _any_may_outrank(self) -> bool:
        return self._guarantees or self.ranked_queues > 0

    def own_sites(self, request: Request) -> list[Site]:
        """Where room is kept for the request or its user."""
        sites: dict[Site, None] = {}
        reservation = self.reservations.get(request)
        if reservation is not None:
            sites.update(dict.fromkeys(reservation.claims) if request.gang else reservation.ripe)
        for site, bookings in self.bookings.items():
            if any(booked.user == request.applicant.user for booked in bookings):
                sites[site] = None
        return _fullest_first(sites, request)

    def other_sites(self, request: Request) -> list[Site]:
        """Where it may get at room that is kept for others."""
        sites = dict.fromkeys(self.bookings) if request.span_ms < NEVER else {}
        may_outrank = self.ranked_queues > 0 or (self._guarantees and self._policy.owed(request, request.least))
        for holder, reservation in self.reservations.items():
            stalled = request.led and holder.gang and bool(reservation.behind_masters)
            if stalled or (may_outrank and holder is not request and self.outranks(request, holder)):
                sites.update(dict.fromkeys(reservation.claims))
            elif request.span_ms < NEVER or request.led:
                sites.update(reservation.ajar)
        return _fullest_first(sites, request)


def _fullest_first(sites: dict[Site, None], request: Request) -> list[Site]:
    if not sites:
        return []
    fitting = [(site.node.free.cpu_milli, site.rank, site) for site in sites if request.size.fits_in(site.node.free)]
    return [site for _, _, site in sorted(fitting)]
