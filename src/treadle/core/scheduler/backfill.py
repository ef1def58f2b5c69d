"""Backfill: a later request may overtake one that waits for room, if it is not expected to delay it.

The one that waits gets a shadow reservation, which follows from the availability profile, and is never stored.
"""

from typing import Final

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.availability import MOST_CACHED, UNSURE_MS, NodeProfile
from treadle.core.scheduler.node_index import NodeFilter, Pool
from treadle.core.scheduler.nodes import NodeSpace, NodeState
from treadle.core.scheduler.patience import PATIENCE_MS, Overtaken
from treadle.core.scheduler.records import NEVER, NodeContainer, Unit
from treadle.core.scheduler.requests import RoomRequest
from treadle.core.scheduler.reservations import room_for
from treadle.core.scheduler.state import ClusterState
from treadle.model.expressions import AffinityRule

NODES_PER_SLOT: Final = 10  # a job of many tasks may reserve one slot, and one more for each ten nodes
CANDIDATES: Final = 64  # nodes that are compared for a reservation, beyond two for each task of a gang


class ShadowPart:
    """A node that could hold a waiting request, and how much of it is reserved."""

    def __init__(self, node_state: NodeState, pool: Pool, profile: NodeProfile, slots_ms: list[int]) -> None:
        self.node_state = node_state
        self.version = node_state.version
        self.pool = pool
        self.profile = profile
        self.stale_ms = profile.stale_ms
        self.slots_ms = slots_ms
        self.slots = 0
        self.start_ms = NEVER  # the shadow time: when the request is expected to start here
        self.kept: ResourceSum | None = None  # with `closed`, what must stay free until then; found when first needed
        self.closed: tuple[Unit, ...] = ()
        self.open: NodeSpace | None = None  # the node's open room without those, which many requests ask about
        self.fleeting: list[NodeContainer] = []  # when last judged
        self.fleeting_slots = 0  # that there would be without those

    def slots_by(self, at_ms: int) -> int:
        slots = 0
        while slots < len(self.slots_ms) and self.slots_ms[slots] <= at_ms:
            slots += 1
        return slots


class ShadowReservation:
    """Where and when a waiting request will start. It has no parts if no end of a task would let it."""

    def __init__(self, state: ClusterState, request: RoomRequest, sure: bool) -> None:
        self.request = request
        self.parts: dict[NodeState, ShadowPart] = {}
        self.latest_ms = 0  # of their starts
        self.wake_ms = NEVER  # when it may change, though nothing happens
        self.starved = False  # only fleeting work is in its way
        self._state = state
        self._sure = sure
        self._behind_masters = False
        self.basis = _basis(state, request)
        self._stale_ms = NEVER
        self._compared = self._find_candidates(_looks_everywhere(state, request))
        self._candidates: list[ShadowPart] = []
        self._plan()

    def catch_up(self) -> None:
        """Looks again at the nodes that have changed. That is enough while its basis holds, and no room is kept."""
        now_ms, changed = self._state.cluster.now_ms, False
        for index, part in enumerate(self._compared):
            if part.version != part.node_state.version or part.stale_ms <= now_ms:
                self._compared[index], changed = self._part(part.pool, part.node_state), True
        if changed:
            for part in self.parts.values():
                part.slots, part.kept, part.open = 0, None, None
            self.parts, self._behind_masters = {}, False
            self._plan()

    def judge_wait(self) -> None:
        """Sets `starved` and `wake_ms`, which change as time passes."""
        state, request = self._state, self.request
        self.starved, self.wake_ms = False, self._stale_ms
        wait = state.patience.overtaken.get(request)
        if not self.parts or wait is None or not state.profile.predicts:
            return
        now_ms, slots, first_ms = state.cluster.now_ms, 0, NEVER
        for part in self._candidates:
            if wait.is_fleeting(part.profile.shortest_ms, part.profile.latest_ms, now_ms):  # or else none of them is
                self._find_fleeting(part, wait)
            elif part.fleeting:
                part.fleeting = []
            if part.fleeting:
                slots += part.fleeting_slots
                for container in part.fleeting:
                    first_ms = min(first_ms, container.granted_ms)
            elif request.gang:
                slots += part.slots_by(0)
            if slots >= request.together:
                self.starved, self.wake_ms = True, min(self.wake_ms, wait.lasting_from_ms(first_ms))
                return

    def _find_fleeting(self, part: ShadowPart, wait: Overtaken) -> None:
        fleeting: list[NodeContainer] = []
        for ending in part.profile.endings:
            if wait.is_fleeting(ending.container.expected_ms, ending.container.granted_ms, self._state.cluster.now_ms):
                fleeting.append(ending.container)
        if fleeting != part.fleeting:
            space = self._state.reservations.space_for(part.node_state, self.request)
            for container in fleeting:
                space.add(container.size, container.units, 1)
            part.fleeting, part.fleeting_slots = fleeting, self.request.slots_in(part.pool, part.node_state, space)

    def lets_in(self, request: RoomRequest, start_ms: int) -> bool:
        """Whether it may use the reserved room: it will end in time, or the room awaits masters and its own runs."""
        if request.has_master and self._behind_masters:
            return True
        span_ms = request.span_ms if self._sure or self.starved else self._state.profile.span_ms(request)
        return self._state.cluster.now_ms + span_ms <= start_ms < UNSURE_MS

    def withhold(self, part: ShadowPart, space: NodeSpace) -> NodeSpace:
        """The space without what must stay free, only to be read. What is given back in time need not stay free."""
        if part.open is not None and space is part.node_state.open:
            return part.open
        if part.kept is None:
            present = part.node_state.free()
            then, coming = present.copy(), ResourceSum()
            for ending in part.profile.endings:
                if ending.at_ms > part.start_ms:
                    break
                then.add(ending.container.size, ending.container.units, 1)
                coming.add(ending.container.size)
            empty = self._state.reservations.whole_for(part.node_state, self.request, self._state.cluster.now_ms)
            part.kept, part.closed = room_for(part.pool, part.node_state, part.slots, empty, present, then)
            part.kept.shrink(coming)
        rest = space.copy()
        rest.withhold(part.kept, part.closed)
        if space is part.node_state.open:
            part.open = rest
        return rest

    def _find_candidates(self, everywhere: bool) -> list[ShadowPart]:
        state, request = self._state, self.request
        candidates: list[ShadowPart] = []
        for pool in request.shape.broad_pools():
            for node_state in state.profile.members(pool):
                if not request.size.fits_in(node_state.kind.total) or not state.admits(request, node_state):
                    continue
                part = self._part(pool, node_state)
                if part.slots_ms:
                    candidates.append(part)
                    if len(candidates) >= CANDIDATES + 2 * request.together and not everywhere:
                        return candidates
        return candidates

    def _part(self, pool: Pool, node_state: NodeState) -> ShadowPart:
        availability = self._state.profile
        profile = availability.of(node_state, self._state.cluster.now_ms, self._sure)
        return ShadowPart(node_state, pool, profile, availability.slots_ms(self.request, pool, node_state, profile))

    def _plan(self) -> None:
        self._stale_ms = NEVER
        for part in self._compared:
            self._stale_ms = min(self._stale_ms, part.stale_ms)
        if self.request.gang:
            self._candidates = _soonest_domain(self.request, self._compared)
            self._plan_gang(self._candidates)
        else:
            self._candidates = [part for part in self._compared if part.slots_ms[0]]
            self._plan_tasks(self._candidates)

    def _plan_tasks(self, candidates: list[ShadowPart]) -> None:
        """A slot on each of the nodes that will have room soonest."""
        coming = [(part.slots_ms[0], index) for index, part in enumerate(candidates)]
        for start_ms, index in sorted(coming)[: _most_slots(self._state, self.request)]:
            self._reserve(candidates[index], 1, start_ms)

    def _plan_gang(self, candidates: list[ShadowPart]) -> None:
        """Takes the slots that are still to come before those that are free, which leaves the most for others."""
        start_ms, wanted = _soonest_ms(candidates, self.request.together), self.request.together
        if start_ms in (0, NEVER):
            return
        for part in candidates:
            wanted -= self._reserve(part, min(wanted, part.slots_by(start_ms) - part.slots_by(0)), start_ms)
        for part in [*self.parts.values(), *candidates]:
            wanted -= self._reserve(part, min(wanted, part.slots_by(start_ms) - part.slots), start_ms)

    def _reserve(self, part: ShadowPart, slots: int, start_ms: int) -> int:
        if slots:
            part.slots += slots
            part.start_ms = self.latest_ms = start_ms
            self.parts[part.node_state] = part
            if part.node_state.masters.memory_mib or part.node_state.masters.cpu_milli:
                beside = part.pool.count(part.node_state, part.node_state.beside_masters(), part.slots)
                self._behind_masters = self._behind_masters or beside < part.slots
        return slots


def _looks_everywhere(state: ClusterState, request: RoomRequest) -> bool:
    wait = state.patience.overtaken.get(request)
    return wait is not None and wait.since_ms + PATIENCE_MS <= state.cluster.now_ms


def _basis(state: ClusterState, request: RoomRequest) -> tuple[int, int, int, bool]:
    """What a shadow reservation rests on, besides the nodes that were compared."""
    return state.layout.version(), request.class_id, _most_slots(state, request), _looks_everywhere(state, request)


def _most_slots(state: ClusterState, request: RoomRequest) -> int:
    return min(request.pending, 1 + len(state.layout.node_states) // NODES_PER_SLOT)


def _soonest_ms(candidates: list[ShadowPart], wanted: int) -> int:
    slots_ms = [at_ms for part in candidates for at_ms in part.slots_ms]
    return sorted(slots_ms)[wanted - 1] if len(slots_ms) >= wanted else NEVER


def _soonest_domain(request: RoomRequest, candidates: list[ShadowPart]) -> list[ShadowPart]:
    """For a gang that keeps together, only the node or the rack that will hold it soonest."""
    rules = request.placement.affinity if request.placement else ()
    scopes = [rule.scope for rule in rules if isinstance(rule, AffinityRule) and rule.least and rule.among == "self"]
    if not scopes or not candidates:
        return candidates
    domains: dict[str, list[ShadowPart]] = {}
    for part in candidates:
        node = part.node_state.node
        domains.setdefault(node.name if "node" in scopes else node.rack, []).append(part)
    return domains[min([(_soonest_ms(parts, request.together), name) for name, parts in domains.items()])[1]]


class Shadows:
    """Keeps shadow reservations from pass to pass. An event changes few of the nodes that they compare."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._kept: dict[tuple[RoomRequest, bool], ShadowReservation] = {}

    def of(self, request: RoomRequest, sure: bool) -> ShadowReservation:
        state = self._state
        if state.reservations.bookings or state.reservations.by_request or request.has_affinity:
            shadow = ShadowReservation(state, request, sure)
        else:
            known = self._kept.get((request, sure))
            if known is None and len(self._kept) >= MOST_CACHED:
                del self._kept[next(iter(self._kept))]
            if known is None or known.basis != _basis(state, request):
                known = self._kept[request, sure] = ShadowReservation(state, request, sure)
            else:
                known.catch_up()
            shadow = known
        shadow.judge_wait()
        return shadow


class SlotCounter(NodeFilter):
    """Counts the slots of a pool that are free, and outside a reservation, until there are enough."""

    def __init__(self, pool: Pool, shadow: ShadowReservation | None, enough: int) -> None:
        self.slots = 0
        self._pool = pool
        self._shadow = shadow
        self._enough = enough

    def accept(self, node_state: NodeState) -> bool:
        space, shadow = node_state.open, self._shadow
        if shadow is not None and node_state in shadow.parts:
            space = shadow.withhold(shadow.parts[node_state], space)
        self.slots += self._pool.count(node_state, space, self._enough)
        return self.slots >= self._enough


class Backfill:
    """The requests that one pass has found no room for. A node is reserved for the first of them that could use it."""

    def __init__(self, state: ClusterState, shadows: Shadows) -> None:
        self.passed: list[RoomRequest] = []
        self.shadows: list[ShadowReservation] = []  # those that have been needed, and have parts
        self._state = state
        self._shadows = shadows
        self._expected: dict[RoomRequest, ShadowReservation] = {}
        self._sure: dict[RoomRequest, ShadowReservation] = {}
        self._most_slots: dict[ShadowReservation | None, dict[Pool, int]] = {}

    def reservation_on(self, node_state: NodeState, request: RoomRequest) -> ShadowReservation | None:
        """The reservation that the request must respect on this node, if there is one."""
        state = self._state
        own = state.reservations.by_request.get(request)
        if own is not None and node_state in own.parts:
            return None
        for holder in self.passed:
            if holder is request:
                break
            if _could_use(state, holder, node_state) and self._comes_first(holder, request):
                shadow = self.shadow(holder, request)
                if shadow.parts:
                    return shadow if node_state in shadow.parts else None
        return None

    def barring(self, node_state: NodeState, request: RoomRequest) -> ShadowReservation | None:
        """The same, if the request may not backfill it."""
        shadow = self.reservation_on(node_state, request)
        return None if shadow is None or shadow.lets_in(request, shadow.parts[node_state].start_ms) else shadow

    def usable(self, node_state: NodeState, request: RoomRequest, space: NodeSpace) -> NodeSpace:
        shadow = self.barring(node_state, request)
        return space if shadow is None else shadow.withhold(shadow.parts[node_state], space)

    def rules_out(self, request: RoomRequest, pool: Pool) -> bool:
        """Turns down at once most of what a search would, from counts that are made once in a pass."""
        if not self.passed:
            return False
        if request.together > 1 and self._has_too_few(pool, None, request.together):
            return True
        first = self.passed[0]
        if first is request or not self._comes_first(first, request):
            return False
        shadow = self.shadow(first, request)
        if not shadow.parts or shadow.lets_in(request, shadow.latest_ms):
            return False
        return self._has_too_few(pool, shadow, request.together)

    def _has_too_few(self, pool: Pool, shadow: ShadowReservation | None, wanted: int) -> bool:
        counts = self._most_slots.get(shadow)
        if counts is None:
            counts = self._most_slots[shadow] = {}
        if pool not in counts:
            counter = SlotCounter(pool, shadow, wanted)
            if pool.survey(counter) is not None:
                return False
            counts[pool] = counter.slots
        return counts[pool] < wanted

    def _comes_first(self, holder: RoomRequest, request: RoomRequest) -> bool:
        return self._state.starves(holder, request) and not self._state.reservations.outranks(request, holder)

    def shadow(self, holder: RoomRequest, overtaker: RoomRequest) -> ShadowReservation:
        """A holder of higher priority, or whose queue is owed its guarantee, is passed only by time limits."""
        same_queue = holder.app.queue == overtaker.app.queue
        sure = holder.app.outranks(overtaker.app) if same_queue else self._state.reservations.is_owed(holder)
        known = self._sure if sure else self._expected
        shadow = known.get(holder)
        if shadow is None:
            shadow = known[holder] = self._shadows.of(holder, sure)
            if shadow.parts:
                self.shadows.append(shadow)
        return shadow


def _could_use(state: ClusterState, request: RoomRequest, node_state: NodeState) -> bool:
    if request.shape.pool_of(node_state) is None or not request.size.fits_in(node_state.kind.total):
        return False
    if not state.admits(request, node_state):
        return False
    return state.reservations.capacity(node_state, request, state.cluster.now_ms, request.per_node or 1) > 0
