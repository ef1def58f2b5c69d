"""Decides who may take room from others: for a guarantee, by priority, or from the preemptible tier."""

from collections.abc import Callable
from typing import Final

from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.pools import Pool
from treadle.core.scheduler.native.raid import Raid, promised_to
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.walk import shortage_of
from treadle.core.scheduler.policy import Taker
from treadle.core.scheduler.records import NEVER, Ask, Container
from treadle.model.facts import MemoFact
from treadle.model.settings.scheduler import SchedulerSettings

MEMO: Final = "preemption"
CHEAP_WORK: Final = 2000
WORK_PER_MS: Final = 10  # a longer search than CHEAP_WORK earns a pause, so that large clusters are not scanned on end


class Preemption(Taker):
    def __init__(self, floor: Floor, settings: SchedulerSettings, evict: Callable[[Container], None]) -> None:
        self._floor = floor
        self._evict = evict
        self._by_priority: bool = settings.preempt_for_priority
        self._for_guarantees: bool = settings.preempt_for_guarantees or floor.policy.preempts()
        self._raid: Raid | None = None
        self._done: dict[Request, None] = {}  # for this run
        self._work = 0
        self._paused_until_ms = 0
        self._put_off = False
        self._written = (0, False)

    def run(self) -> bool:
        """Returns whether any container was told to stop."""
        floor, now_ms = self._floor, self._floor.cluster.now_ms
        by_priority = self._by_priority and floor.keeper.ranked_queues > 0
        wanted = self._for_guarantees or bool(floor.preemptible) or by_priority
        self._put_off = wanted and bool(floor.shapes.waiting) and now_ms < self._paused_until_ms
        if not wanted or not floor.shapes.waiting or self._put_off:
            return False
        self._work, self._done = 0, {}
        stopped = False
        while floor.policy.offer(self):
            assert self._raid is not None
            self._carry_out(self._raid)
            stopped = stopped or bool(self._raid.victims)
        if self._work > CHEAP_WORK:
            self._paused_until_ms = now_ms + self._work // WORK_PER_MS
        return stopped

    def wake_ms(self) -> int:
        return self._paused_until_ms if self._put_off else NEVER

    def take(self, ask: Ask) -> bool:
        assert isinstance(ask, Request)
        request = None if ask.preemptible else self._first_in_need(ask)
        if request is None:
            return False
        floor, applicant = self._floor, request.applicant
        size = promised_to(floor, applicant.queue)
        size.add(request.least)
        owed = self._for_guarantees and floor.policy.owed(request, size)
        priority = (applicant.priority, applicant.own_priority)
        by_priority = self._by_priority and min(floor.priorities[applicant.queue]) < priority
        if not (owed or by_priority or floor.preemptible) or (request.for_master and not floor.guard.has_use(request)):
            return False
        raid = self._raid = Raid(floor, request, by_priority, owed)
        planned = False
        for pool in request.shape.broad_pools():
            limited = floor.policy.limit(request, size, pool.partition)
            if limited is None:
                planned = raid.plan(pool, None)
                if planned and pool.need.varies and self._is_limited_there(raid, pool):
                    planned = False
                    break
            elif pool.partition == request.partition and (by_priority or floor.preemptible):
                shortage = shortage_of(floor, request, limited)
                planned = shortage is not None and raid.plan(pool, shortage)
            if planned:
                break
        self._work += raid.work
        return planned

    def _is_limited_there(self, raid: Raid, pool: Pool) -> bool:
        """The node settles the size of some tasks. If a limit then stopped them, the victims would go for nothing."""
        size = promised_to(self._floor, raid.request.applicant.queue)
        for site, slots in raid.slots.items():
            fit = pool.fit(site, site.whole())
            if fit is not None:
                size.add(fit.size, slots)
        return self._floor.policy.limit(raid.request, size, pool.partition) is not None

    def _first_in_need(self, first: Request) -> Request | None:
        """A policy may offer only the first of a user's kindred requests, which may be provided for already."""
        if self._provided_for(first) < first.pending:
            return None if first in self._done else first
        ours = first.applicant
        kindred = [
            (ask.applicant.serial, ask.request, ask)
            for ask in first.shape.waiting
            if ask.kin == first.kin and ask.applicant.user == ours.user and ask.applicant.queue == ours.queue
        ]
        for _, _, ask in sorted(kindred):
            if isinstance(ask, Request) and self._provided_for(ask) < ask.pending:
                return None if ask in self._done else ask
        return None

    def _provided_for(self, request: Request) -> int:
        reservation = self._floor.keeper.reservations.get(request)
        return sum([claim.slots for claim in reservation.claims.values() if claim.assured]) if reservation else 0

    def _carry_out(self, raid: Raid) -> None:
        floor, keeper, request = self._floor, self._floor.keeper, raid.request
        provided = self._provided_for(request)
        if raid.slots and request in keeper.reservations:
            for claim in list(keeper.reservations[request].claims.values()):
                if claim.slots and (request.gang or not claim.assured):
                    keeper.drop(claim)
        for site, slots in raid.slots.items():
            for claim in keeper.claims_on(site).copy():
                if claim.reservation.request is not request and keeper.outranks(request, claim.reservation.request):
                    keeper.drop(claim)
            keeper.claim(keeper.reservation(request), site, slots)
        for victim in raid.victims:
            self._evict(victim)
        floor.catch_up()
        if self._provided_for(request) <= provided:
            self._done[request] = None

    def take_memos(self) -> list[MemoFact]:
        if self._written == (self._paused_until_ms, self._put_off):
            return []
        self._written = (self._paused_until_ms, self._put_off)
        return [MemoFact(MEMO, (self._paused_until_ms, int(self._put_off)))]

    def recall(self, memo: MemoFact) -> None:
        if memo.key == MEMO:
            self._paused_until_ms, self._put_off = self._written = (int(memo.figures[0]), bool(memo.figures[1]))
