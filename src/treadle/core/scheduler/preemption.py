"""Preemption: who may take room from others, on which nodes, and which victims stop.

A request may preempt to get its queue's guarantee, lower priorities in its own queue, or any preemptible job.
One that waits for devices may also reclaim those that have been idle too long.
"""

from collections.abc import Callable
from itertools import combinations
from math import comb
from typing import Final

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.idle_containers import holds_devices_for, lacks_devices
from treadle.core.scheduler.node_index import Pool
from treadle.core.scheduler.nodes import NodeSpace, NodeState
from treadle.core.scheduler.policy import Visitor
from treadle.core.scheduler.records import NEVER, NodeContainer, ResourceAsk
from treadle.core.scheduler.requests import Requester, RoomRequest
from treadle.core.scheduler.reservations import beside_bookings
from treadle.core.scheduler.shortages import Shortage, shortage_of
from treadle.core.scheduler.state import ClusterState
from treadle.model.facts import MemoFact
from treadle.model.resources import CPU, MEMORY
from treadle.model.settings.scheduler import SchedulerSettings

MAX_SETS: Final = 1000  # sets of victims of one size that are tried on a node; with more, the greedy choice stands

Victim = list[NodeContainer]  # what stops as one: a container, a gang, or a master with its tasks
Cost = tuple[int, int, int, int]
ENOUGH_NODES: Final = 64  # once one victim will do, no more nodes than this are compared
MEMO: Final = "preemption"
CHEAP_WORK: Final = 2000
WORK_PER_MS: Final = 10  # a longer search than CHEAP_WORK earns a pause, so that large clusters are not scanned on end


def is_preemptible(container: NodeContainer) -> bool:
    return isinstance(container.ask, RoomRequest) and container.ask.preemptible


def is_cheap(container: NodeContainer) -> bool:
    return container.reclaimable or is_preemptible(container)


def victim_of(container: NodeContainer) -> Victim:
    """Whatever stops with this container, itself included."""
    ask = container.ask
    assert isinstance(ask, RoomRequest)
    if not ask.gang and (not ask.for_master or ask.app.spec.keeps_tasks):
        return [container]
    along = [each for each in ask.app.containers if ask.for_master or each.ask is ask]
    return [each for _, each in sorted([(each.serial, each) for each in along])]


def cost_of(containers: list[NodeContainer], now_ms: int) -> Cost:
    """Lower is better: fewest that are not cheap, then fewest in all, lowest priorities, and least work lost.

    A reclaimable container loses less than no work: the longer it has been idle, the less.
    """
    return (
        len([each for each in containers if not is_cheap(each)]),
        len(containers),
        sum([each.app.priority + each.app.own_priority for each in containers]),
        sum([each.idle_since_ms - now_ms if each.reclaimable else now_ms - each.granted_ms for each in containers]),
    )


def cheapest(
    victims: list[Victim],
    suffices: Callable[[list[NodeContainer]], bool],
    permitted: Callable[[list[NodeContainer]], bool],
    now_ms: int,
) -> list[NodeContainer] | None:
    """The cheapest victims that suffice. Starts from all, spares the costliest that it can, then tries other sets."""
    victims = [victim for _, _, victim in sorted([(cost_of(each, now_ms), -each[0].serial, each) for each in victims])]
    if not suffices(_joined(victims)):
        return None
    needed = victims
    for victim in reversed(victims):
        others = [other for other in needed if other is not victim]
        if suffices(_joined(others)):
            needed = others
    best = _joined(needed) if permitted(_joined(needed)) else None
    for count in range(1, len(victims) + 1):
        if comb(len(victims), count) > MAX_SETS or (best is not None and count > len(best)):
            break
        for chosen in combinations(victims, count):
            containers = _joined(list(chosen))
            cheaper = best is None or cost_of(containers, now_ms) < cost_of(best, now_ms)
            if cheaper and suffices(containers) and permitted(containers):
                best = containers
    return best


def _joined(victims: list[Victim]) -> list[NodeContainer]:
    return list({container: None for victim in victims for container in victim})


class PreemptionPlan:
    """Chooses the nodes and victims for one request, comparing nodes by `cost_of` their victims."""

    def __init__(self, state: ClusterState, request: RoomRequest, by_priority: bool, owed: bool) -> None:
        self.request = request
        self.victims: list[NodeContainer] = []
        self.slots: dict[NodeState, int] = {}
        self.work = 0  # nodes and containers looked at
        self._state = state
        self._by_priority = by_priority
        self._owed = owed
        self._leaving = [each for _, each in sorted([(each.serial, each) for each in state.terminating])]

    def plan(self, pool: Pool, shortage: Shortage | None) -> bool:
        """Whether stopping victims would get it within its limits and give it room. A gang adds nodes one by one."""
        self.victims, self.slots = [], {}
        if shortage is not None and not self._free_allowance(shortage):
            return False
        node_states = [node_state for node_state in pool.node_states() if self._would_take(node_state)]
        step = self.request.per_node or 1
        for _ in range(self.request.together // step):
            if not self._add_cheapest(pool, node_states, step):
                return False
        return bool(self.victims) or any(self._state.node_state_of(each) in self.slots for each in self._leaving)

    def _would_take(self, node_state: NodeState) -> bool:
        request, state = self.request, self._state
        return state.admits(request, node_state) and (not request.for_master or state.guard.allows(request, node_state))

    def _stays(self, container: NodeContainer) -> bool:
        """Whether it is neither being stopped, nor among this plan's victims."""
        return not container.terminating and container not in self.victims

    def _free_allowance(self, shortage: Shortage) -> bool:
        """Chooses victims, largest first, until the request is within its queue's or user's limit."""
        resource = shortage.resource
        coming = sum([each.size.get(resource) for each in self._leaving if shortage.covers(each.app)])
        lacking = shortage.lacking - coming
        running = [each for node in self._state.cluster.nodes.values() for each in node.containers]
        self.work += len(running)
        of_devices = resource not in (MEMORY, CPU)
        inside = [each for each in running if shortage.covers(each.app)]
        inside = [each for each in inside if self._ranks_below(each) or (of_devices and self.reclaims(each))]
        order = [(not is_cheap(each), -each.size.get(resource), -each.serial, each) for each in inside]
        for _, _, _, container in sorted(order):
            if lacking > 0 and container.size.get(resource) and self._stays(container):
                victim = [each for each in victim_of(container) if self._stays(each)]
                self.victims += victim
                lacking -= sum([each.size.get(resource) for each in victim])
        return lacking <= 0 and bool(self.victims)

    def _add_cheapest(self, pool: Pool, node_states: list[NodeState], step: int) -> bool:
        best: tuple[Cost, NodeState, list[NodeContainer]] | None = None
        compared = 0
        for node_state in node_states:
            wanted = self.slots.get(node_state, 0) + step
            victims = self._victims_on(node_state, pool, wanted) if wanted <= self.request.most_on_a_node else None
            if victims is None:
                continue
            cost = cost_of(victims, self._state.cluster.now_ms)
            if best is None or cost < best[0]:
                best = (cost, node_state, victims)
            compared += 1
            if not victims or (compared >= ENOUGH_NODES and len(best[2]) == 1):
                break
        if best is None:
            return False
        self.slots[best[1]] = self.slots.get(best[1], 0) + step
        self.victims += best[2]
        return True

    def _victims_on(self, node_state: NodeState, pool: Pool, wanted: int) -> list[NodeContainer] | None:
        self.work += 1 + len(node_state.node.containers)
        request, now_ms = self.request, self._state.cluster.now_ms
        staying = [each for each in node_state.node.containers if self._stays(each)]
        bookings = self._state.reservations.bookings_on(node_state)
        booking_users = [booked.user for booked in bookings if booked.bars(request, now_ms)]
        exposed = [
            victim_of(each)
            for each in staying
            if each.app.user not in booking_users and self._may_stop(each, self._leaving + self.victims)
        ]
        if not exposed and len(staying) == len(node_state.node.containers) and not request.gang and not self.victims:
            return None
        if not self._could_keep(node_state, wanted):
            return None
        space = self._space_to_come(node_state)

        def suffices(victims: list[NodeContainer]) -> bool:
            after = space.copy()
            for victim in victims:
                if victim.node is node_state.node and self._stays(victim):
                    after.add(victim.size, victim.units, 1)
            return pool.count(node_state, after, wanted) == wanted

        if suffices([]):
            return []
        if self._state.idle.any_for(request) and not lacks_devices(pool, node_state, space, wanted):
            exposed = [victim for victim in exposed if self._may_preempt(victim[0], self._leaving + self.victims)]
        distinct = list({victim[0]: victim for victim in exposed}.values())
        return cheapest(distinct, suffices, self._permitted, now_ms)

    def _could_keep(self, node_state: NodeState, wanted: int) -> bool:
        """Whether the node could ever hold these, with the tasks that earlier preemptions made room for."""
        reservations, request = self._state.reservations, self.request
        for part in reservations.on_node(node_state):
            if part.reservation.request is request and part.assured and not request.gang:
                if request.has_affinity:
                    return False
                wanted += part.slots
        return reservations.capacity(node_state, request, self._state.cluster.now_ms, wanted) == wanted

    def _space_to_come(self, node_state: NodeState) -> NodeSpace:
        reservations, request = self._state.reservations, self.request
        space = node_state.free()
        for container in node_state.node.containers:
            if not self._stays(container):
                space.add(container.size, container.units, 1)
        beside_bookings(space, reservations.bookings_on(node_state), request, self._state.cluster.now_ms)
        for part in reservations.on_node(node_state):
            holder = part.reservation.request
            if (part.assured and not request.gang) if holder is request else not reservations.outranks(request, holder):
                space.withhold(part.size, part.closed)
        return space

    def _permitted(self, victims: list[NodeContainer]) -> bool:
        others = self._leaving + self.victims
        for victim in victims:
            first_of_its_gang = victim_of(victim)[0] is victim
            if first_of_its_gang and not victim.terminating and not self._may_stop(victim, others):
                return False
            others.append(victim)
        return True

    def reclaims(self, container: NodeContainer) -> bool:
        """Whether it may be stopped as idle. One that is preemptible is better off preempted, and queued again."""
        if not container.reclaimable or is_preemptible(container) or container.ask.for_master:
            return False
        return holds_devices_for(container, self.request) and all(each.reclaimable for each in victim_of(container))

    def _may_stop(self, container: NodeContainer, others: list[NodeContainer]) -> bool:
        return self.reclaims(container) or self._may_preempt(container, others)

    def _may_preempt(self, container: NodeContainer, others: list[NodeContainer]) -> bool:
        if self._ranks_below(container):
            return True
        if not self._owed or container.ask.for_master or container.app is self.request.app:
            return False
        return self._state.policy.may_lose(container, others, self.request)

    def _ranks_below(self, container: NodeContainer) -> bool:
        if is_preemptible(container):
            return True
        ours, theirs = self.request.app, container.app
        same_queue = theirs.queue == ours.queue and not container.ask.for_master
        return self._by_priority and same_queue and ours.outranks(theirs)


def promised_to(state: ClusterState, queue: str) -> ResourceSum:
    """The room that preemptions under way will give to the queue."""
    promised = ResourceSum()
    for request, reservation in state.reservations.by_request.items():
        for part in reservation.parts.values() if request.app.queue == queue else ():
            if part.assured:
                promised.add(part.size)
    return promised


class Preemptor(Visitor):
    """Visits the waiting requests, and has victims stopped for the first that may preempt and could then start."""

    def __init__(self, state: ClusterState, settings: SchedulerSettings) -> None:
        self._state = state
        self._by_priority: bool = settings.preempt_for_priority
        self._for_guarantees: bool = settings.preempt_for_guarantees or state.policy.preempts()
        self._plan: PreemptionPlan | None = None
        self._done: dict[RoomRequest, None] = {}  # for this run
        self._work = 0
        self._paused_until_ms = 0
        self._put_off = False
        self._written = (0, False)

    def run(self, requester: Requester) -> bool:
        """Returns whether any container was told to stop."""
        state, now_ms = self._state, self._state.cluster.now_ms
        by_priority = self._by_priority and state.reservations.ranked_queues > 0
        wanted = self._for_guarantees or bool(state.preemptible) or by_priority or bool(state.idle.reclaimable)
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

    def take(self, ask: ResourceAsk) -> bool:
        assert isinstance(ask, RoomRequest)
        request = None if ask.preemptible else self._first_in_need(ask)
        if request is None:
            return False
        state, app = self._state, request.app
        size = promised_to(state, app.queue)
        size.add(request.least)
        owed = self._for_guarantees and state.policy.owed(request, size)
        priority = (app.priority, app.own_priority)
        by_priority = self._by_priority and min(state.priorities[app.queue]) < priority
        outranks_some = by_priority or bool(state.preemptible) or state.idle.any_for(request)
        if not (owed or outranks_some) or (request.for_master and not state.guard.tasks_fit(request)):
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
            elif pool.partition == request.partition and outranks_some:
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

    def _first_in_need(self, first: RoomRequest) -> RoomRequest | None:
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
            if isinstance(ask, RoomRequest) and self._provided_for(ask) < ask.pending:
                return None if ask in self._done else ask
        return None

    def _provided_for(self, request: RoomRequest) -> int:
        reservation = self._state.reservations.by_request.get(request)
        return sum([part.slots for part in reservation.parts.values() if part.assured]) if reservation else 0

    def _carry_out(self, plan: PreemptionPlan, requester: Requester) -> None:
        state, reservations, request = self._state, self._state.reservations, plan.request
        provided = self._provided_for(request)
        if plan.slots and request in reservations.by_request:
            for part in list(reservations.by_request[request].parts.values()):
                if part.slots and (request.gang or not part.assured):
                    reservations.drop(part)
        for node_state, slots in plan.slots.items():
            for part in reservations.on_node(node_state).copy():
                if part.reservation.request is not request and reservations.outranks(request, part.reservation.request):
                    reservations.drop(part)
            reservations.reserve(reservations.reservation(request), node_state, slots)
        for victim in plan.victims:
            if plan.reclaims(victim):
                requester.reclaim(victim, request)
            else:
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
