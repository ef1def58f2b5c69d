"""Plans one preemption: which containers stop, so that one task or one gang can start."""

from typing import Final

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.native.claims import beside_bookings
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.pools import Pool
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.sites import Site, Space
from treadle.core.scheduler.native.victims import Cost, cheapest, cost_of, is_preemptible, victim_of
from treadle.core.scheduler.native.walk import Shortage
from treadle.core.scheduler.records import Container

ENOUGH_NODES: Final = 64  # once one victim will do, no more nodes than this are compared


class Raid:
    def __init__(self, floor: Floor, request: Request, by_priority: bool, owed: bool) -> None:
        self.request = request
        self.victims: list[Container] = []
        self.slots: dict[Site, int] = {}
        self.work = 0  # nodes and containers looked at
        self._floor = floor
        self._by_priority = by_priority
        self._owed = owed
        self._leaving = [each for _, each in sorted([(each.serial, each) for each in floor.doomed])]

    def plan(self, pool: Pool, shortage: Shortage | None) -> bool:
        """Nobody stops unless there is then both allowance and room. A gang takes the cheapest node again and again."""
        self.victims, self.slots = [], {}
        if shortage is not None and not self._free_allowance(shortage):
            return False
        sites = [site for site in pool.sites() if self._would_take(site)]
        step = self.request.per_node or 1
        for _ in range(self.request.together // step):
            if not self._add_cheapest(pool, sites, step):
                return False
        return bool(self.victims) or any(self._floor.site_of(each) in self.slots for each in self._leaving)

    def _would_take(self, site: Site) -> bool:
        request, floor = self.request, self._floor
        if not request.may_use(site) or (request.spaced and not floor.tags.allows(request, site.node)):
            return False
        return not request.for_master or floor.guard.allows(request, site)

    def _free_allowance(self, shortage: Shortage) -> bool:
        """Frees enough under a limit, the largest containers first."""
        resource = shortage.resource
        lacking = shortage.lacking - sum(
            [each.size.get(resource) for each in self._leaving if shortage.covers(each.applicant)]
        )
        running = [each for site in self._floor.layout.sites.values() for each in site.node.containers]
        self.work += len(running)
        inside = [each for each in running if shortage.covers(each.applicant) and self._is_lesser(each)]
        order = [(not is_preemptible(each), -each.size.get(resource), -each.serial, each) for each in inside]
        for _, _, _, container in sorted(order):
            if lacking > 0 and container.size.get(resource) and not container.doomed and container not in self.victims:
                victim = [each for each in victim_of(container) if each not in self.victims and not each.doomed]
                self.victims += victim
                lacking -= sum([each.size.get(resource) for each in victim])
        return lacking <= 0 and bool(self.victims)

    def _add_cheapest(self, pool: Pool, sites: list[Site], step: int) -> bool:
        best: tuple[Cost, Site, list[Container]] | None = None
        compared = 0
        for site in sites:
            wanted = self.slots.get(site, 0) + step
            victims = self._victims_on(site, pool, wanted) if wanted <= self.request.most_on_a_node else None
            if victims is None:
                continue
            cost = cost_of(victims, self._floor.cluster.now_ms)
            if best is None or cost < best[0]:
                best = (cost, site, victims)
            compared += 1
            if not victims or (compared >= ENOUGH_NODES and len(best[2]) == 1):
                break
        if best is None:
            return False
        self.slots[best[1]] = self.slots.get(best[1], 0) + step
        self.victims += best[2]
        return True

    def _victims_on(self, site: Site, pool: Pool, wanted: int) -> list[Container] | None:
        self.work += 1 + len(site.node.containers)
        request, now_ms = self.request, self._floor.cluster.now_ms
        staying = [each for each in site.node.containers if not each.doomed and each not in self.victims]
        hosts = [booked.user for booked in self._floor.keeper.bookings_on(site) if booked.bars(request, now_ms)]
        exposed = [
            victim_of(each)
            for each in staying
            if each.applicant.user not in hosts and self._may_stop(each, self._leaving + self.victims)
        ]
        if not exposed and len(staying) == len(site.node.containers) and not request.gang and not self.victims:
            return None
        if not self._could_keep(site, wanted):
            return None
        space = self._space_to_come(site)

        def suffices(victims: list[Container]) -> bool:
            after = space.copy()
            for victim in victims:
                if victim.node is site.node and not victim.doomed and victim not in self.victims:
                    after.add(victim.size, victim.units, 1)
            return pool.count(site, after, wanted) == wanted

        if suffices([]):
            return []
        distinct = list({victim[0]: victim for victim in exposed}.values())
        return cheapest(distinct, suffices, self._permitted, now_ms)

    def _could_keep(self, site: Site, wanted: int) -> bool:
        """Whether the node could ever hold these, with the tasks that earlier raids made room for."""
        keeper, request = self._floor.keeper, self.request
        for claim in keeper.claims_on(site):
            if claim.reservation.request is request and claim.assured and not request.gang:
                if request.spaced:
                    return False
                wanted += claim.slots
        return keeper.capacity(site, request, self._floor.cluster.now_ms, wanted) == wanted

    def _space_to_come(self, site: Site) -> Space:
        keeper, request = self._floor.keeper, self.request
        space = site.free()
        for container in site.node.containers:
            if container.doomed or container in self.victims:
                space.add(container.size, container.units, 1)
        beside_bookings(space, keeper.bookings_on(site), request, self._floor.cluster.now_ms)
        for claim in keeper.claims_on(site):
            holder = claim.reservation.request
            if (claim.assured and not request.gang) if holder is request else not keeper.outranks(request, holder):
                space.withhold(claim.size, claim.closed)
        return space

    def _permitted(self, victims: list[Container]) -> bool:
        others = self._leaving + self.victims
        for victim in victims:
            first_of_its_gang = victim_of(victim)[0] is victim
            if first_of_its_gang and not victim.doomed and not self._may_stop(victim, others):
                return False
            others.append(victim)
        return True

    def _may_stop(self, container: Container, others: list[Container]) -> bool:
        if self._is_lesser(container):
            return True
        if not self._owed or container.ask.for_master or container.applicant is self.request.applicant:
            return False
        return self._floor.policy.may_lose(container, others, self.request)

    def _is_lesser(self, container: Container) -> bool:
        if is_preemptible(container):
            return True
        ours, theirs = self.request.applicant, container.applicant
        same_queue = theirs.queue == ours.queue and not container.ask.for_master
        return self._by_priority and same_queue and ours.outranks(theirs)


def promised_to(floor: Floor, queue: str) -> Amount:
    """The room that preemptions under way will give to the queue."""
    promised = Amount()
    for request, reservation in floor.keeper.reservations.items():
        for claim in reservation.claims.values() if request.applicant.queue == queue else ():
            if claim.assured:
                promised.add(claim.size)
    return promised
