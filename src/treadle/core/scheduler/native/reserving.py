"""Keeps large tasks from starving: before room goes to a later request, the first one passed over reserves some."""

from typing import Final

from treadle.core.scheduler.native.claims import Reservation, beside_bookings
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.pools import Pool
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.sites import Site, Space
from treadle.core.scheduler.records import NEVER

NODES_PER_CLAIM: Final = 10  # one request of many tasks may keep room on one node in so many
CANDIDATES: Final = 128  # nodes that are compared for one task's first claim


class Prospect:
    """How many of a request's tasks one node will hold, as its containers reach their limits."""

    def __init__(self, floor: Floor, request: Request, site: Site, pool: Pool, capacity: int) -> None:
        self.site = site
        self.steps: list[tuple[int, int]] = []  # a moment, and the slots by then
        self._request = request
        self._pool = pool
        space = site.free()
        self._step(floor, 0, space, capacity)
        for container in site.leaving() if floor.timed else []:
            space.add(container.size, container.units, 1)
            self._step(floor, container.free_by_ms, space, capacity)
        self.steps.append((NEVER, capacity))

    def _step(self, floor: Floor, at_ms: int, space: Space, capacity: int) -> None:
        usable = beside_bookings(space.copy(), floor.keeper.bookings_on(self.site), self._request, floor.cluster.now_ms)
        self.steps.append((at_ms, self._request.bundled(self._pool.count(self.site, usable, capacity))))

    def slots_by(self, at_ms: int) -> int:
        return max([slots for step_ms, slots in self.steps if step_ms <= at_ms])

    def shortfall(self, slots: int) -> float:
        """The parts of the node that must still be given back, summed over resources."""
        node, fit = self.site.node, self._pool.fit(self.site, self.site.whole())
        assert fit is not None
        lacking = float(max(0, fit.size.memory_mib * slots - node.free.memory_mib)) / max(node.total.memory_mib, 1)
        lacking += float(max(0, fit.size.cpu_milli * slots - node.free.cpu_milli)) / max(node.total.cpu_milli, 1)
        for resource, milli in fit.size.named_milli.items():
            lacking += float(max(0, milli * slots - node.free.get(resource))) / node.total.get(resource)
        return lacking


def most_claims(floor: Floor, request: Request) -> int:
    return min(request.pending, 1 + len(floor.layout.sites) // NODES_PER_CLAIM)


def reserve_first(floor: Floor, passed: list[Request], overtaker: Request, site: Site) -> bool:
    """Lets the first request that starves and could use the node reserve room. Returns whether anything changed."""
    for request in passed:
        if not floor.starves(request, overtaker):
            continue
        if not request.size.fits_in(site.kind.total) or not _capacity(floor, request, site):
            continue
        keeper = floor.keeper
        for claim in keeper.claims_on(site):
            holder = claim.reservation.request
            if holder in passed or not keeper.outranks(request, holder):
                return False
        return _reserve(floor, request, site)
    return False


def _reserve(floor: Floor, request: Request, site: Site) -> bool:
    keeper = floor.keeper
    reservation = keeper.reservations.get(request)
    held = _open_to_exchange(floor, request, reservation)
    candidates = [*held, site]
    if reservation is None and (request.gang or floor.timed):
        others = [other for pool in request.shape.broad_pools() for other in pool.sites() if other is not site]
        candidates += [
            other for other in (others if request.gang else others[:CANDIDATES]) if not keeper.claims_on(other)
        ]
    plan = _plan(floor, request, candidates)
    if not plan or (reservation is not None and site not in plan):
        return False
    for claim in keeper.claims_on(site).copy() if site in plan else []:
        keeper.drop(claim)
    reservation = keeper.reservation(request)
    for each, slots in plan.items():
        keeper.claim(reservation, each, slots)
    for each, slots in held.items():
        keeper.claim(reservation, each, -slots)
    return True


def _open_to_exchange(floor: Floor, request: Request, reservation: Reservation | None) -> dict[Site, int]:
    """The claims that a better node may take the place of. None, while the request may simply have one more."""
    if reservation is None or (not request.gang and reservation.slots < most_claims(floor, request)):
        return {}
    if request.gang:
        return {site: claim.slots for site, claim in reservation.claims.items()}
    return {next(reversed(reservation.claims)): 1}


def _plan(floor: Floor, request: Request, candidates: list[Site]) -> dict[Site, int]:
    """The nodes that are sure to have room soonest, and of those the nearest to it. Nothing, if there is room now."""
    prospects = []
    for site in candidates:
        pool, capacity = request.shape.pool_of(site), _capacity(floor, request, site)
        if pool is not None and capacity:
            prospects.append(Prospect(floor, request, site, pool, capacity))
    start_ms = _soonest(prospects, request.together)
    if start_ms <= 0:
        return {}
    ranked = []
    for index, prospect in enumerate(prospects):
        slots = prospect.slots_by(start_ms)
        ranked.append((-slots, prospect.shortfall(slots), index))
    plan: dict[Site, int] = {}
    wanted = request.together
    for fewer, _, index in sorted(ranked):
        if wanted:
            plan[prospects[index].site] = min(wanted, -fewer)
            wanted -= min(wanted, -fewer)
    return plan


def _soonest(prospects: list[Prospect], wanted: int) -> int:
    """When there will be this many slots in all, or -1 if there never will."""
    gains = []
    for prospect in prospects:
        before = 0
        for at_ms, slots in prospect.steps:
            if slots > before:
                gains.append((at_ms, slots - before))
                before = slots
    for at_ms, gain in sorted(gains):
        wanted -= gain
        if wanted <= 0:
            return at_ms
    return -1


def _capacity(floor: Floor, request: Request, site: Site) -> int:
    if request.spaced and not floor.tags.allows(request, site.node):
        return 0
    return floor.keeper.capacity(site, request, floor.cluster.now_ms, min(request.together, request.most_on_a_node))
