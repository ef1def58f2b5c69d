"""Decides who may take room from others: for a guarantee, by priority, or from the preemptible tier."""

from typing import Final

from treadle.core.scheduler.policy import Visitor
from treadle.core.scheduler.pools import Pool
from treadle.core.scheduler.preemption_plan import PreemptionPlan, promised_to
from treadle.core.scheduler.records import NEVER, Ask
from treadle.core.scheduler.requests import Request, Requester
from treadle.core.scheduler.scheduling_pass import shortage_of
from treadle.core.scheduler.state import ClusterState
from treadle.model.facts import MemoFact
from treadle.model.settings.scheduler import SchedulerSettings

MEMO: Final = "preemption"
CHEAP_WORK: Final = 2000
WORK_PER_MS: Final = 10  # a longer search than CHEAP_WORK earns a pause, so that large clusters are not scanned on end


class Preemption(Visitor):
    """Visits the waiting requests, and has victims stopped for the first that may preempt and could then start."""

    def __init__(self, state: ClusterState, settings: SchedulerSettings) -> None:
        self._state = state
        self._by_priority: bool = settings.preempt_for_priority
        self._for_guarantees: bool = settings.preempt_for_guarantees or state.policy.preempts()
        self._plan: PreemptionPlan | None = None
        self._done: dict[Request, None] = {}  # for this run
        self._work = 0
        self._paused_until_ms = 0
        self._put_off = False
        self._written = (0, False)

    def run(self, requester: Requester) -> bool:
        """Returns whether any container was told to stop."""
        state, now_ms = self._state, self._state.cluster.now_ms
        by_priority = self._by_priority and state.reservations.ranked_queues > 0
        wanted = self._for_guarantees or bool(state.preemptible) or by_priority
        self._put_off = wanted and bool(state.shapes.waiting) and now_ms < self._paused_until_ms
        if not wanted or not state.shapes.waiting or self._put_off:
            return False
        self._work, self._done = 0, {}
        stopped = False
        while state.policy.offer(self):
            assert self._plan is not None
            self._carry_out(self._plan, requester)
            stopped = stopped or bool(self._plan.victims)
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
        state, app = self._state, request.app
        size = promised_to(state, app.queue)
        size.add(request.least)
        owed = self._for_guarantees and state.policy.owed(request, size)
        priority = (app.priority, app.own_priority)
        by_priority = self._by_priority and min(state.priorities[app.queue]) < priority
        if not (owed or by_priority or state.preemptible) or (request.for_master and not state.guard.has_use(request)):
            return False
        plan = self._plan = PreemptionPlan(state, request, by_priority, owed)
        planned = False
        for pool in request.shape.broad_pools():
            limited = state.policy.limit(request, size, pool.partition)
            if limited is None:
                planned = plan.plan(pool, None)
                if planned and pool.need.varies and self._is_limited_there(plan, pool):
                    planned = False
                    break
            elif pool.partition == request.partition and (by_priority or state.preemptible):
                shortage = shortage_of(state, request, limited)
                planned = shortage is not None and plan.plan(pool, shortage)
            if planned:
                break
        self._work += plan.work
        return planned

    def _is_limited_there(self, plan: PreemptionPlan, pool: Pool) -> bool:
        """The node settles the size of some tasks. If a limit then stopped them, the victims would go for nothing."""
        size = promised_to(self._state, plan.request.app.queue)
        for node_state, slots in plan.slots.items():
            fit = pool.fit(node_state, node_state.whole())
            if fit is not None:
                size.add(fit.size, slots)
        return self._state.policy.limit(plan.request, size, pool.partition) is not None

    def _first_in_need(self, first: Request) -> Request | None:
        """A policy may offer only the first of a user's equivalent requests, which may be provided for already."""
        if self._provided_for(first) < first.pending:
            return None if first in self._done else first
        ours = first.app
        members = [
            (ask.app.serial, ask.request, ask)
            for ask in first.shape.waiting
            if ask.class_id == first.class_id and ask.app.user == ours.user and ask.app.queue == ours.queue
        ]
        for _, _, ask in sorted(members):
            if isinstance(ask, Request) and self._provided_for(ask) < ask.pending:
                return None if ask in self._done else ask
        return None

    def _provided_for(self, request: Request) -> int:
        reservation = self._state.reservations.by_request.get(request)
        return sum([claim.slots for claim in reservation.claims.values() if claim.assured]) if reservation else 0

    def _carry_out(self, plan: PreemptionPlan, requester: Requester) -> None:
        state, reservations, request = self._state, self._state.reservations, plan.request
        provided = self._provided_for(request)
        if plan.slots and request in reservations.by_request:
            for claim in list(reservations.by_request[request].claims.values()):
                if claim.slots and (request.gang or not claim.assured):
                    reservations.drop(claim)
        for node_state, slots in plan.slots.items():
            for claim in reservations.claims_on(node_state).copy():
                if claim.reservation.request is not request and reservations.outranks(
                    request, claim.reservation.request
                ):
                    reservations.drop(claim)
            reservations.claim(reservations.reservation(request), node_state, slots)
        for victim in plan.victims:
            requester.preempt(victim)
        state.catch_up()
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
