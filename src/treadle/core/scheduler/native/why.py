"""Why a request waits, found by putting to the same parts the questions that placement puts."""

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.native.claims import beside_bookings
from treadle.core.scheduler.native.finder import find_spots
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.pools import Pool
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.shapes import Shape
from treadle.core.scheduler.native.shortfall import shortfall
from treadle.core.scheduler.native.sites import Site
from treadle.core.scheduler.native.walk import Walk
from treadle.core.scheduler.records import NEVER, Node
from treadle.model.reasons import (
    KeptFor,
    Limited,
    NoMatch,
    NoNodes,
    NoRoom,
    Pending,
    Reason,
    Short,
    Unfit,
    over_nodes,
)
from treadle.model.resources import Resources


class Look:
    """What the nodes have for requests of one shape, whatever their queue, priority or time limit."""

    def __init__(self, request: Request, floor: Floor) -> None:
        self.large_enough: list[Node] = []
        self.allowed = 0  # of those, by its rules of spacing
        self.sizes: dict[Resources, Amount] = {}  # what a task takes on each, where that varies
        self.most_free = Amount()
        self.roomy: list[tuple[Pool, Site, int]] = []  # with the free slots of each
        self.free_slots = 0
        self.most_slots = 0
        shorts: list[Short] = []
        for pool in request.shape.broad_pools():
            for site in pool.sites():
                fit = pool.fit(site, site.whole()) if request.may_use(site) else None
                if fit is None:
                    continue
                self.large_enough.append(site.node)
                if pool.need.varies:
                    self.sizes[fit.size.frozen()] = fit.size
                if not request.spaced or floor.tags.allows(request, site.node):
                    shorts += self._add(request, pool, site)
        self.short = over_nodes(shorts)

    def _add(self, request: Request, pool: Pool, site: Site) -> list[Short]:
        self.allowed += 1
        _widen(self.most_free, site)
        if request.gang:
            self.most_slots += request.bundled(pool.count(site, site.whole(), request.together))
        space, most, slots = site.free(), min(request.together, request.most_on_a_node), 0
        while slots < most and (fit := pool.fit(site, space)) is not None:
            space.add(fit.size, fit.units, -1)
            slots += 1
        if request.bundled(slots):
            self.roomy.append((pool, site, slots))
            self.free_slots += slots
        return shortfall(pool, site, space) if slots < most else []


class Inquiry:
    """Discard it after any change. Requests of the same size and constraints share one look at the nodes."""

    def __init__(self, floor: Floor) -> None:
        self._floor = floor
        floor.catch_up()
        self._walk = Walk(floor)
        self._walk.run()
        self._about_room: dict[tuple[int, str, str], list[Reason]] = {}
        self._looks: dict[tuple[object, ...], Look] = {}
        self._about_nodes: dict[tuple[Shape, str], Reason] = {}
        self._with_own_nodes = {site.only_user for site in floor.layout.sites.values()}

    def why(self, request: Request) -> list[Reason]:
        floor, applicant = self._floor, request.applicant
        reservation = floor.keeper.reservations.get(request)
        if reservation is not None and any(claim.assured and claim.ready_ms for claim in reservation.claims.values()):
            return [Pending("preempting")]
        probe = Walk(floor)
        probe.attempt(request)
        limited = probe.limited
        if request.shape.need.varies and probe.chosen is None:
            limited = self._limit_on_every_node(request) or limited
        reasons: list[Reason] = [limited] if limited else []
        key = (request.kin, applicant.user, applicant.queue)
        if key not in self._about_room:
            self._about_room[key] = self._room_reasons(request)
        reasons += self._about_room[key]
        shortage = None if reasons else self._walk.shortage_before(request)
        if shortage is not None:
            reasons.append(KeptFor("job", shortage.request.applicant.id, _moment(shortage.over_ms())))
        return reasons or [KeptFor("tasks") if request.for_master else Pending("turn")]

    def _limit_on_every_node(self, request: Request) -> Limited | None:
        """Placement learns of a limit on what the node settles, such as its GPUs' CPUs, only once there is room."""
        found: list[Limited] = []
        for each in self._look(request).sizes.values():
            size = Amount()
            size.add(each, request.together)
            limited = self._floor.policy.limit(request, size, request.partition)
            if limited is None:
                return None
            found.append(limited)
        return min(found, key=lambda limited: limited.asked) if found else None

    def _owner(self, request: Request) -> str:
        """Its user, where that has a bearing on which nodes it may use."""
        return request.applicant.user if request.applicant.user in self._with_own_nodes else ""

    def _look(self, request: Request) -> Look:
        own = request.kin if request.spaced or request.avoided else 0
        most = min(request.together, request.most_on_a_node)
        key = (request.shape, request.gang, request.together, request.per_node, most, own, self._owner(request))
        if key not in self._looks:
            self._looks[key] = Look(request, self._floor)
        return self._looks[key]

    def _room_reasons(self, request: Request) -> list[Reason]:
        floor = self._floor
        for shape in [request.shape, *request.followers]:
            if not shape.is_possible():
                return [self._no_node(shape, request)]
        look = self._look(request)
        if not look.large_enough:
            return [self._no_node(request.shape, request)]
        if look.free_slots >= request.together:
            kept = self._kept(request, look)
            if kept is not None:
                return [kept]
            laid_out = not (request.gang and request.spaced) or any(
                find_spots(floor, request, pool) for pool in request.shape.pools()
            )
            if laid_out:
                return []
        reasons: list[Reason] = []
        if request.spaced and (ruled_out := floor.tags.ruled_out(request, look.large_enough)):
            reasons.append(NoMatch(len(look.large_enough), ruled_out))
        return [*reasons, self._no_room(request, look)] if look.allowed else reasons

    def _no_room(self, request: Request, look: Look) -> NoRoom:
        need = request.shape.need
        return NoRoom(
            need.resources,
            request.together,
            look.allowed,
            look.most_free.frozen(),
            look.short,
            len(self._floor.layout.sites) - look.allowed,
            self._where(request.shape),
            need.gpu_memory_mib,
            look.free_slots,
            look.most_slots,
        )

    def _where(self, shape: Shape) -> str:
        return "" if shape.where is None else self._floor.layout.attributes.as_written(shape.where)

    def _kept(self, request: Request, look: Look) -> KeptFor | None:
        """Whose the free room is, if too little of it is open to the request."""
        usable_slots = 0
        kept: KeptFor | None = None
        for pool, site, free in look.roomy:
            usable = request.bundled(pool.count(site, self._floor.keeper.space_for(site, request), request.together))
            usable_slots += usable
            if usable_slots >= request.together:
                return None
            if kept is None and usable < free:
                kept = self._keeper_of(pool, site, request, free)
        return kept

    def _keeper_of(self, pool: Pool, site: Site, request: Request, free: int) -> KeptFor:
        """The first booking or reservation, in the order of `Keeper.space_for`, that costs the request a slot."""
        keeper, now_ms = self._floor.keeper, self._floor.cluster.now_ms
        space = site.free()
        for booked in keeper.bookings_on(site):
            if pool.count(site, beside_bookings(space, [booked], request, now_ms), free) < free:
                return KeptFor("booking", booked.booking.id, booked.booking.end_ms, booked.start_ms)
        for claim in keeper.claims_on(site):
            holder = claim.reservation.request
            if not claim.lets_by(request, now_ms) and not keeper.outranks(request, holder):
                space.withhold(claim.kept, claim.closed)
                if pool.count(site, space, free) < free:
                    return KeptFor("job", holder.applicant.id, _moment(claim.start_ms()))
        return KeptFor("job", keeper.claims_on(site)[0].reservation.request.applicant.id)

    def _no_node(self, shape: Shape, request: Request) -> Reason:
        key = (shape, self._owner(request))
        if key not in self._about_nodes:
            self._about_nodes[key] = self._account_for_nodes(shape, request.applicant.user)
        return self._about_nodes[key]

    def _account_for_nodes(self, shape: Shape, user: str) -> Reason:
        layout = self._floor.layout
        labelled = 0
        for _, mask in layout.partitions_for(shape.label):
            labelled |= mask
        counts: dict[Unfit, int] = {}
        too_small: list[Short] = []
        out_of_use: list[Short] = []
        drained_for = ""
        for site in layout.sites.values():
            pool = shape.pool_of(site)
            unfit: Unfit = "constraint" if labelled >> site.rank & 1 else "label"
            if pool is not None:
                unfit = _unfit(pool, site, user)
                too_small += shortfall(pool, site, site.kind.whole) if unfit == "size" else []
                out_of_use += shortfall(pool, site, site.whole()) if unfit == "devices" else []
            if unfit == "drained":
                drained_for = drained_for or site.drain or ""
            counts[unfit] = counts.get(unfit, 0) + 1
        short = over_nodes(out_of_use or too_small)
        by_constraint = "constraint" in counts or any(each.constrained for each in short)
        if (
            shape.where is not None
            and by_constraint
            and all(each in ("label", "constraint", "size") for each in counts)
        ):
            clauses, where = layout.attributes.ruled_out(shape.where), self._where(shape) if short else ""
            if "label" in counts:
                clauses += (("its label" if shape.label else "having no label", counts["label"]),)
            return NoMatch(len(layout.sites), clauses, counts.get("size", 0), short, where)
        return NoNodes(len(layout.sites), shape.label, "devices" in counts, tuple(counts.items()), short, drained_for)


def _unfit(pool: Pool, site: Site, user: str) -> Unfit:
    """Why a node of the pool cannot be used, given that it cannot. The most lasting cause counts."""
    if pool.fit(site, site.kind.whole) is None:
        return "size"
    if site.only_user and site.only_user != user:
        return "owner"
    if not site.node.up:
        return "down"
    return "devices" if site.accepting else "drained"


def _moment(at_ms: int) -> int | None:
    return at_ms if 0 < at_ms < NEVER else None


def _widen(most_free: Amount, site: Site) -> None:
    free = site.usable()
    most_free.memory_mib = max(most_free.memory_mib, free.memory_mib)
    most_free.cpu_milli = max(most_free.cpu_milli, free.cpu_milli)
    for resource, milli in free.named_milli.items():
        most_free.named_milli[resource] = max(most_free.get(resource), milli)
