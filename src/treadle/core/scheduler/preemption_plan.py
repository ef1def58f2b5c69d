"""Plans one preemption: which containers stop, so that one task or one gang can start."""

from typing import Final

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.claims import beside_bookings
from treadle.core.scheduler.nodes import NodeState, Space
from treadle.core.scheduler.pools import Pool
from treadle.core.scheduler.records import Container
from treadle.core.scheduler.requests import Request
from treadle.core.scheduler.scheduling_pass import Shortage
from treadle.core.scheduler.state import ClusterState
from treadle.core.scheduler.victims import Cost, cheapest, cost_of, is_preemptible, victim_of

ENOUGH_NODES: Final = 64  # once one victim will do, no more nodes than this are compared


class PreemptionPlan:
    """Compares nodes by what their victims would lose."""

    def __init__(self, state: ClusterState, request: Request, by_priority: bool, owed: bool) -> None:
        self.request = request
        self.victims: list[Container] = []
        self.slots: dict[NodeState, int] = {}
        self.work = 0  # nodes and containers looked at
        self._state = state
        self._by_priority = by_priority
        self._owed = owed
        self._leaving = [each for _, each in sorted([(each.serial, each) for each in state.terminating])]

    def plan(self, pool: Pool, shortage: Shortage | None) -> bool:
        """Nobody stops unless there is then both allowance and room. A gang takes the cheapest node again and again."""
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
        if not request.may_use(node_state) or (request.spaced and not state.tags.allows(request, node_state.node)):
            return False
        return not request.for_master or state.guard.allows(request, node_state)

    def _free_allowance(self, shortage: Shortage) -> bool:
        """Frees enough under a limit, the largest containers first."""
        resource = shortage.resource
        lacking = shortage.lacking - sum(
            [each.size.get(resource) for each in self._leaving if shortage.covers(each.app)]
        )
        running = [
            each for node_state in self._state.layout.node_states.values() for each in node_state.node.containers
        ]
        self.work += len(running)
        inside = [each for each in running if shortage.covers(each.app) and self._is_lesser(each)]
        order = [(not is_preemptible(each), -each.size.get(resource), -each.serial, each) for each in inside]
        for _, _, _, container in sorted(order):
            if (
                lacking > 0
                and container.size.get(resource)
                and not container.terminating
                and container not in self.victims
            ):
                victim = [each for each in victim_of(container) if each not in self.victims and not each.terminating]
                self.victims += victim
                lacking -= sum([each.size.get(resource) for each in victim])
        return lacking <= 0 and bool(self.victims)

    def _add_cheapest(self, pool: Pool, node_states: list[NodeState], step: int) -> bool:
        best: tuple[Cost, NodeState, list[Container]] | None = None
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

    def _victims_on(self, node_state: NodeState, pool: Pool, wanted: int) -> list[Container] | None:
        self.work += 1 + len(node_state.node.containers)
        request, now_ms = self.request, self._state.cluster.now_ms
        staying = [each for each in node_state.node.containers if not each.terminating and each not in self.victims]
        hosts = [
            booked.user for booked in self._state.reservations.bookings_on(node_state) if booked.bars(request, now_ms)
        ]
        exposed = [
            victim_of(each)
            for each in staying
            if each.app.user not in hosts and self._may_stop(each, self._leaving + self.victims)
        ]
        if not exposed and len(staying) == len(node_state.node.containers) and not request.gang and not self.victims:
            return None
        if not self._could_keep(node_state, wanted):
            return None
        space = self._space_to_come(node_state)

        def suffices(victims: list[Container]) -> bool:
            after = space.copy()
            for victim in victims:
                if victim.node is node_state.node and not victim.terminating and victim not in self.victims:
                    after.add(victim.size, victim.units, 1)
            return pool.count(node_state, after, wanted) == wanted

        if suffices([]):
            return []
        distinct = list({victim[0]: victim for victim in exposed}.values())
        return cheapest(distinct, suffices, self._permitted, now_ms)

    def _could_keep(self, node_state: NodeState, wanted: int) -> bool:
        """Whether the node could ever hold these, with the tasks that earlier raids made room for."""
        reservations, request = self._state.reservations, self.request
        for claim in reservations.claims_on(node_state):
            if claim.reservation.request is request and claim.assured and not request.gang:
                if request.spaced:
                    return False
                wanted += claim.slots
        return reservations.capacity(node_state, request, self._state.cluster.now_ms, wanted) == wanted

    def _space_to_come(self, node_state: NodeState) -> Space:
        reservations, request = self._state.reservations, self.request
        space = node_state.free()
        for container in node_state.node.containers:
            if container.terminating or container in self.victims:
                space.add(container.size, container.units, 1)
        beside_bookings(space, reservations.bookings_on(node_state), request, self._state.cluster.now_ms)
        for claim in reservations.claims_on(node_state):
            holder = claim.reservation.request
            if (
                (claim.assured and not request.gang)
                if holder is request
                else not reservations.outranks(request, holder)
            ):
                space.withhold(claim.size, claim.closed)
        return space

    def _permitted(self, victims: list[Container]) -> bool:
        others = self._leaving + self.victims
        for victim in victims:
            first_of_its_gang = victim_of(victim)[0] is victim
            if first_of_its_gang and not victim.terminating and not self._may_stop(victim, others):
                return False
            others.append(victim)
        return True

    def _may_stop(self, container: Container, others: list[Container]) -> bool:
        if self._is_lesser(container):
            return True
        if not self._owed or container.ask.for_master or container.app is self.request.app:
            return False
        return self._state.policy.may_lose(container, others, self.request)

    def _is_lesser(self, container: Container) -> bool:
        if is_preemptible(container):
            return True
        ours, theirs = self.request.app, container.app
        same_queue = theirs.queue == ours.queue and not container.ask.for_master
        return self._by_priority and same_queue and ours.outranks(theirs)


def promised_to(state: ClusterState, queue: str) -> Amount:
    """The room that preemptions under way will give to the queue."""
    promised = Amount()
    for request, reservation in state.reservations.by_request.items():
        for claim in reservation.claims.values() if request.app.queue == queue else ():
            if claim.assured:
                promised.add(claim.size)
    return promised
