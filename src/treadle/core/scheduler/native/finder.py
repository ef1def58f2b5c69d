"""Finds the place for one task, or for a whole gang."""

from typing import Final

from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.needs import ANY_UNIT, Fit
from treadle.core.scheduler.native.pools import Judge, Pool
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.sites import Site, Space
from treadle.core.scheduler.records import Container

RACK_NODES: Final = 64  # the most that are tried for a task that prefers their rack
SPARE_NODES: Final = 64  # that are looked at for a tighter gang, once there are enough
GANG_STARTS: Final = 32  # first nodes that are tried for a gang with rules of spacing


class Spot:
    def __init__(self, site: Site, fit: Fit) -> None:
        self.site = site
        self.fit = fit


class Finder(Judge):
    """One search, for one request in one pool."""

    def __init__(self, floor: Floor, request: Request, pool: Pool) -> None:
        self.floor = floor
        self.request = request
        self.pool = pool
        self.spots: list[Spot] = []

    def find(self) -> list[Spot]:
        """Looks first at room that is kept for it, and last at room that is kept for others."""
        keeper, request = self.floor.keeper, self.request
        anything_kept = keeper.may_serve(request)
        if anything_kept and self._among(keeper.own_sites(request)):
            return self.spots
        if self.pool.has_room() and (self._near_wish() or self.pool.search(self) is not None):
            return self.spots
        if anything_kept:
            self._among(keeper.other_sites(request))
        return self.spots

    def accept(self, site: Site) -> bool:
        return self.consider(site, site.open)

    def consider(self, site: Site, space: Space) -> bool:
        request, floor = self.request, self.floor
        if not request.may_use(site) or (request.spaced and not floor.tags.allows(request, site.node)):
            return False
        fit = self.fit(site, space)
        if fit is None or (request.for_master and not floor.guard.allows(request, site)):
            return False
        self.spots.append(Spot(site, fit))
        return True

    def fit(self, site: Site, space: Space) -> Fit | None:
        """Takes devices that its user has booked, if they will do."""
        pool = self.pool
        for booked in self.floor.keeper.bookings_on(site):
            if booked.user == self.request.applicant.user and booked.devices:
                allowed = sum([1 << unit.index for unit in booked.units()]) or ANY_UNIT
                fit = pool.need.fit(site.kind, site.node.units, space, allowed & pool.units_allowed(site), True)
                if fit is not None:
                    return fit
        return pool.fit(site, space, True)

    def _among(self, sites: list[Site]) -> bool:
        for site in sites:
            if self.pool.allows(site) and self.consider(site, self.floor.keeper.space_for(site, self.request)):
                return True
        return False

    def _near_wish(self) -> bool:
        wish, layout = self.request.wish, self.floor.layout
        if wish is None:
            return False
        host = layout.sites.get(wish.host)
        if host is not None and self.pool.allows(host) and self.accept(host):
            return True
        rack = layout.racks.get(wish.rack if host is None else host.node.rack)
        if rack is not None and len(rack) <= RACK_NODES:
            for site in rack:
                if self.pool.allows(site) and self.accept(site):
                    return True
        return False


class Offer:
    def __init__(self, site: Site, space: Space, slots: int) -> None:
        self.site = site
        self.space = space
        self.slots = slots


class GangFinder(Finder):
    """Gathers nodes in the same order as for one task, and takes as few of them as it can."""

    def __init__(self, floor: Floor, request: Request, pool: Pool) -> None:
        super().__init__(floor, request, pool)
        self._offers: dict[Site, Offer] = {}
        self._slots = 0
        self._spare = 0

    def find(self) -> list[Spot]:
        super().find()
        if self._slots < self.request.together:
            return []
        offers = list(self._offers.values())
        offers = [offers[index] for _, index in sorted([(-offer.slots, index) for index, offer in enumerate(offers)])]
        for first in range(min(len(offers), GANG_STARTS) if self.request.spaced else 1):
            spots = self._fill(offers[first:] + offers[:first])
            if spots:
                return spots
        return []

    def consider(self, site: Site, space: Space) -> bool:
        request = self.request
        if not request.may_use(site):
            return False
        slots = request.bundled(self.pool.count(site, space, request.most_on_a_node))
        known = self._offers[site].slots if site in self._offers else 0
        if slots <= known:
            return False
        self._offers[site] = Offer(site, space, slots)
        self._slots += slots - known
        self._spare += int(self._slots >= request.together)
        return not request.spaced and (slots == request.together or self._spare > SPARE_NODES)

    def _fill(self, offers: list[Offer]) -> list[Spot]:
        request, tags = self.request, self.floor.tags
        spots: list[Spot] = []
        trials: list[Container] = []
        while offers and len(spots) < request.together:
            offer = offers.pop(self._next(offers, request.together - len(spots)))
            space, before = offer.space.copy(), len(spots)
            for _ in range(min(offer.slots, request.together - before)):
                fit = self.fit(offer.site, space)
                if fit is None or (request.spaced and not tags.allows(request, offer.site.node)):
                    break
                space.add(fit.size, fit.units, -1)
                spots.append(Spot(offer.site, fit))
                if request.spaced:
                    trials.append(Container(request, offer.site.node, fit.size, fit.units, 0, 0))
                    tags.count(trials[-1], 1)
            if len(spots) - before < request.per_node:
                del spots[before:]
        for trial in trials:
            tags.count(trial, -1)
        return spots if len(spots) == request.together else []

    def _next(self, offers: list[Offer], wanted: int) -> int:
        """The roomiest node, or the tightest that takes all the rest."""
        best = 0
        if not self.request.spaced and offers[0].slots > wanted:
            for index, offer in enumerate(offers):
                if wanted <= offer.slots < offers[best].slots:
                    best = index
        return best


def find_spots(floor: Floor, request: Request, pool: Pool) -> list[Spot]:
    if not pool.has_room() and not floor.keeper.may_serve(request):
        return []
    return (GangFinder(floor, request, pool) if request.gang else Finder(floor, request, pool)).find()
