"""Why a request waits, found by putting to the same parts the questions that placement puts."""

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.pools import Pool
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.shapes import Shape
from treadle.core.scheduler.native.sites import Site
from treadle.core.scheduler.native.walk import Walk
from treadle.core.scheduler.records import NEVER, Node
from treadle.model.reasons import KeptFor, NoMatch, NoNodes, NoRoom, Pending, Reason


class Look:
    """What the nodes have for requests of one shape, whatever their queue, priority or time limit."""

    def __init__(self, request: Request, floor: Floor) -> None:
        self.large_enough: list[Node] = []
        self.most_free = Amount()
        self.roomy: list[tuple[Pool, Site, int]] = []  # with the free slots of each
        self.free_slots = 0
        for pool in request.shape.broad_pools():
            for site in pool.sites():
                if not request.may_use(site) or pool.fit(site, site.whole()) is None:
                    continue
                self.large_enough.append(site.node)
                _widen(self.most_free, site)
                free = request.bundled(pool.count(site, site.free(), request.together))
                if free and (not request.spaced or floor.tags.allows(request, site.node)):
                    self.roomy.append((pool, site, free))
                    self.free_slots += free


class Inquiry:
    """Good until anything changes. Kindred requests share one look at the nodes."""

    def __init__(self, floor: Floor) -> None:
        self._floor = floor
        floor.catch_up()
        self._walk = Walk(floor)
        self._walk.run()
        self._about_room: dict[tuple[int, str, str], list[Reason]] = {}
        self._looks: dict[tuple[object, ...], Look] = {}
        self._with_own_nodes = {site.only_user for site in floor.layout.sites.values()}

    def why(self, request: Request) -> list[Reason]:
        floor, applicant = self._floor, request.applicant
        reservation = floor.keeper.reservations.get(request)
        if reservation is not None and any(claim.assured and claim.ready_ms for claim in reservation.claims.values()):
            return [Pending("preempting")]
        probe = Walk(floor)
        probe.attempt(request)
        reasons: list[Reason] = [probe.limited] if probe.limited else []
        key = (request.kin, applicant.user, applicant.queue)
        if key not in self._about_room:
            self._about_room[key] = self._room_reasons(request)
        reasons += self._about_room[key]
        shortage = None if reasons else self._walk.shortage_before(request)
        if shortage is not None:
            reasons.append(KeptFor("job", shortage.request.applicant.id, _moment(shortage.over_ms())))
        return reasons or [KeptFor("tasks") if request.for_master else Pending("turn")]

    def _room_reasons(self, request: Request) -> list[Reason]:
        floor = self._floor
        for shape in [request.shape, *request.followers]:
            if not shape.is_possible():
                return [self._why_impossible(shape)]
        user = request.applicant.user if request.applicant.user in self._with_own_nodes else ""
        spacing = request.kin if request.spaced else 0
        key = (request.shape, request.together, request.per_node, request.bundled(request.together), spacing, user)
        if key not in self._looks:
            self._looks[key] = Look(request, floor)
        look = self._looks[key]
        large_enough, most_free, free_slots = look.large_enough, look.most_free, look.free_slots
        usable_slots = 0
        keeping: Site | None = None
        for pool, site, free in look.roomy:
            if usable_slots >= request.together:
                break
            usable = request.bundled(pool.count(site, floor.keeper.space_for(site, request), request.together))
            usable_slots += usable
            keeping = site if keeping is None and usable < free else keeping
        if not large_enough:
            return [NoNodes(len(floor.layout.sites), request.partition)]
        if keeping is not None and usable_slots < request.together <= free_slots:
            return [self._keeper_of(keeping, request)]
        reasons: list[Reason] = []
        if request.spaced and (ruled_out := floor.tags.ruled_out(request, large_enough)):
            reasons.append(NoMatch(len(large_enough), ruled_out))
            large_enough = [node for node in large_enough if floor.tags.allows(request, node)]
        if large_enough and (free_slots < request.together or (request.gang and request.spaced)):
            reasons.append(
                NoRoom(request.shape.need.resources, request.together, len(large_enough), most_free.frozen())
            )
        return reasons

    def _why_impossible(self, shape: Shape) -> Reason:
        layout = self._floor.layout
        for pool in shape.broad_pools():
            for site in pool.sites():
                if site.accepting and pool.fit(site, site.kind.whole) is not None:
                    return NoNodes(len(layout.sites), shape.label, but_for_devices=True)
        if shape.where is not None and layout.sites:
            ruled_out = layout.attributes.ruled_out(shape.where)
            able = [site for site in layout.sites.values() if layout.attributes.mask(shape.where) >> site.rank & 1]
            if ruled_out and (not able or all(site.accepting for site in able)):
                return NoMatch(len(layout.sites), (*ruled_out, ("its size", len(able))) if able else ruled_out)
        return NoNodes(len(layout.sites), shape.label)

    def _keeper_of(self, site: Site, request: Request) -> KeptFor:
        keeper = self._floor.keeper
        for booked in keeper.bookings_on(site):
            if booked.bars(request, self._floor.cluster.now_ms):
                return KeptFor("booking", booked.booking.id, booked.booking.end_ms)
        claim = keeper.claims_on(site)[0]
        return KeptFor("job", claim.reservation.request.applicant.id, _moment(claim.start_ms()))


def _moment(at_ms: int) -> int | None:
    return at_ms if 0 < at_ms < NEVER else None


def _widen(most_free: Amount, site: Site) -> None:
    free = site.usable()
    most_free.memory_mib = max(most_free.memory_mib, free.memory_mib)
    most_free.cpu_milli = max(most_free.cpu_milli, free.cpu_milli)
    for resource, milli in free.named_milli.items():
        most_free.named_milli[resource] = max(most_free.get(resource), milli)
