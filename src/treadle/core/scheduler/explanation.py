"""Why a request waits. It asks the same code that placement asks, and changes nothing."""

from msgspec.structs import replace

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.availability import UNSURE_MS
from treadle.core.scheduler.node_index import Pool
from treadle.core.scheduler.node_selection import select_nodes
from treadle.core.scheduler.nodes import NodeState
from treadle.core.scheduler.records import SchedulerNode
from treadle.core.scheduler.requests import RoomRequest, Shape
from treadle.core.scheduler.reservations import NodeBooking, NodeReservation
from treadle.core.scheduler.scheduling_pass import SchedulingPass
from treadle.core.scheduler.state import ClusterState
from treadle.model.facts import Room
from treadle.model.reasons import (
    KeptFor,
    Limited,
    NoMatch,
    NoNodes,
    NoRoom,
    Pending,
    Reason,
    ResourceShortage,
    Unfit,
    over_nodes,
)
from treadle.model.resources import Resources


class ShapeRoom:
    """What the nodes have for requests of one shape, whatever their queue, priority or time limit."""

    def __init__(self, request: RoomRequest, state: ClusterState) -> None:
        self.large_enough: list[SchedulerNode] = []
        self.allowed = 0  # of those, by its affinity rules
        self.sizes: dict[Resources, ResourceSum] = {}  # what a task takes on each, where that varies
        self.most_free = ResourceSum()
        self.roomy: list[tuple[Pool, NodeState, int]] = []  # with the free slots of each
        self.free_slots = 0
        self.most_slots = 0
        shorts: list[ResourceShortage] = []
        for pool in request.shape.broad_pools():
            for node_state in pool.node_states():
                fit = pool.fit(node_state, node_state.whole()) if request.may_use(node_state) else None
                if fit is None:
                    continue
                self.large_enough.append(node_state.node)
                if pool.need.varies:
                    self.sizes[fit.size.frozen()] = fit.size
                if not request.has_affinity or state.affinity.allows(request, node_state.node):
                    shorts += self._add(request, pool, node_state)
        self.short = over_nodes(shorts)

    def _add(self, request: RoomRequest, pool: Pool, node_state: NodeState) -> list[ResourceShortage]:
        self.allowed += 1
        _widen(self.most_free, node_state)
        if request.gang:
            self.most_slots += request.slots_in(pool, node_state, node_state.whole())
        space, most = node_state.free(), min(request.together, request.most_on_a_node)
        slots = pool.fill(node_state, space, most)
        if request.bundled(slots):
            self.roomy.append((pool, node_state, slots))
            self.free_slots += slots
        return pool.shortfall(node_state, space) if slots < most else []


class Explainer:
    """Caches what the nodes have for each size and constraint. Discard it after any grant, release or other change."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        state.catch_up()
        self._pass = SchedulingPass(state)
        self._pass.run()
        self._about_room: dict[tuple[int, int, int, str, str], list[Reason]] = {}
        self._rooms: dict[tuple[object, ...], ShapeRoom] = {}
        self._about_nodes: dict[tuple[Shape, str], Reason] = {}
        self._with_own_nodes = {node_state.only_user for node_state in state.layout.node_states.values()}

    def why(self, request: RoomRequest) -> list[Reason]:
        state, app = self._state, request.app
        reservation = state.reservations.by_request.get(request)
        if reservation is not None and any(part.assured and part.ready_ms for part in reservation.parts.values()):
            return [Pending("preempting")]
        probe = SchedulingPass(state)
        probe.attempt(request)
        limited = probe.limited
        if request.shape.need.varies and probe.chosen is None:
            limited = self._limit_on_every_node(request) or limited
        reasons: list[Reason] = [limited] if limited else []
        key = (request.class_id, request.span_ms, request.expected_span_ms(), app.user, app.queue)
        if key not in self._about_room:
            self._about_room[key] = self._room_reasons(request)
        reasons += self._about_room[key]
        shortage = None if reasons else self._pass.shortage_before(request)
        if shortage is not None:
            reasons.append(KeptFor("job", shortage.request.app.id, _moment(shortage.over_ms())))
        return reasons or [KeptFor("tasks") if request.for_master else Pending("turn")]

    def kept_room(self, user: str) -> list[tuple[str, Room]]:
        """Room that is reserved ahead of a small new job of this user's, with the id of the job that it is for.

        Such a job goes before its user's large ones. It is taken to go after those that are overdue, and those of
        users who hold less.
        """
        state, backfill = self._state, self._pass.backfill
        share = state.share_of(user)
        for holder in backfill.passed:
            if state.share_of(holder.app.user) >= share and holder not in state.patience.overdue:
                continue
            shadow, kept = backfill.shadow(holder, holder), []
            for node_state, part in shadow.parts.items():
                shadow.withhold(part, node_state.free())  # which works out what the part keeps
                assert part.kept is not None
                devices = tuple([(unit.device.kind, unit.device.id) for unit in part.closed])
                kept.append((holder.app.id, Room(node_state.node.name, part.kept.frozen(), devices)))
            if kept:
                return kept
        return []

    def _limit_on_every_node(self, request: RoomRequest) -> Limited | None:
        """Placement learns of a limit on what the node settles, such as its GPUs' CPUs, only once there is room."""
        found: list[Limited] = []
        for each in self._room(request).sizes.values():
            size = ResourceSum()
            size.add(each, request.together)
            limited = self._state.policy.limit(request, size, request.partition)
            if limited is None:
                return None
            found.append(limited)
        return min(found, key=lambda limited: limited.asked) if found else None

    def _owner(self, request: RoomRequest) -> str:
        """Its user, where that has a bearing on which nodes it may use."""
        return request.app.user if request.app.user in self._with_own_nodes else ""

    def _room(self, request: RoomRequest) -> ShapeRoom:
        own = request.class_id if request.has_affinity or request.avoided else 0
        most = min(request.together, request.most_on_a_node)
        key = (request.shape, request.gang, request.together, request.per_node, most, own, self._owner(request))
        if key not in self._rooms:
            self._rooms[key] = ShapeRoom(request, self._state)
        return self._rooms[key]

    def _room_reasons(self, request: RoomRequest) -> list[Reason]:
        state = self._state
        for shape in [request.shape, *request.task_shapes]:
            if not shape.is_possible():
                return [self._no_node(shape, request)]
        room = self._room(request)
        if not room.large_enough:
            return [self._no_node(request.shape, request)]
        if room.free_slots >= request.together:
            kept = self._kept(request, room)
            if kept is not None:
                return [kept]
            laid_out = not (request.gang and request.has_affinity) or any(
                select_nodes(state, request, pool, self._pass.backfill) for pool in request.shape.pools()
            )
            if laid_out:
                return []
        reasons: list[Reason] = []
        if request.has_affinity and (ruled_out := state.affinity.ruled_out(request, room.large_enough)):
            reasons.append(NoMatch(len(room.large_enough), ruled_out))
        return [*reasons, self._no_room(request, room)] if room.allowed else reasons

    def _no_room(self, request: RoomRequest, room: ShapeRoom) -> NoRoom:
        need = request.shape.need
        return NoRoom(
            replace(need.resources, memory_mib=0) if need.memory_follows_cpus else need.resources,
            request.together,
            room.allowed,
            room.most_free.frozen(),
            room.short,
            len(self._state.layout.node_states) - room.allowed,
            self._where(request.shape),
            need.gpu_memory_mib,
            room.free_slots,
            room.most_slots,
        )

    def _where(self, shape: Shape) -> str:
        return "" if shape.where is None else self._state.layout.attributes.as_written(shape.where)

    def _kept(self, request: RoomRequest, room: ShapeRoom) -> KeptFor | None:
        """Whose the free room is, if too little of it is open to the request."""
        usable_slots = 0
        kept: KeptFor | None = None
        for pool, node_state, free in room.roomy:
            space = self._state.reservations.space_for(node_state, request)
            usable = request.slots_in(pool, node_state, self._pass.backfill.usable(node_state, request, space))
            usable_slots += usable
            if usable_slots >= request.together:
                return None
            if kept is None and usable < free:
                kept = self._kept_for(pool, node_state, request, free)
        return kept

    def _kept_for(self, pool: Pool, node_state: NodeState, request: RoomRequest, free: int) -> KeptFor | None:
        """The first booking or reservation that costs the request one of the node's free slots."""
        barring: list[NodeBooking | NodeReservation] = []
        self._state.reservations.space_for(node_state, request, barring)
        space = node_state.free()
        for kept in barring:
            if isinstance(kept, NodeBooking):
                kept.withhold(space)
                reason = KeptFor("booking", kept.booking.id, kept.booking.end_ms, kept.start_ms)
            else:
                space.withhold(kept.kept, kept.closed)
                reason = KeptFor("job", kept.reservation.request.app.id, _moment(kept.start_ms()))
            if pool.count(node_state, space, free) < free:
                return reason
        shadow = self._pass.backfill.barring(node_state, request)
        if shadow is None:
            return None
        return KeptFor("job", shadow.request.app.id, _moment(shadow.parts[node_state].start_ms))

    def _no_node(self, shape: Shape, request: RoomRequest) -> Reason:
        key = (shape, self._owner(request))
        if key not in self._about_nodes:
            self._about_nodes[key] = self._account_for_nodes(shape, request.app.user)
        return self._about_nodes[key]

    def _account_for_nodes(self, shape: Shape, user: str) -> Reason:
        layout = self._state.layout
        labelled = 0
        for _, mask in layout.partitions_for(shape.label):
            labelled |= mask
        counts: dict[Unfit, int] = {}
        too_small: list[ResourceShortage] = []
        out_of_use: list[ResourceShortage] = []
        drained_for = ""
        for node_state in layout.node_states.values():
            pool = shape.pool_of(node_state)
            unfit: Unfit = "constraint" if labelled >> node_state.rank & 1 else "label"
            if pool is not None:
                unfit = _unfit(pool, node_state, user)
                too_small += pool.shortfall(node_state, node_state.kind.whole) if unfit == "size" else []
                out_of_use += pool.shortfall(node_state, node_state.whole()) if unfit == "devices" else []
            if unfit == "drained":
                drained_for = drained_for or node_state.drain or ""
            counts[unfit] = counts.get(unfit, 0) + 1
        nodes, short = len(layout.node_states), over_nodes(out_of_use or too_small)
        by_constraint = "constraint" in counts or any(each.constrained for each in short)
        if shape.where is not None and by_constraint and set(counts) <= {"label", "constraint", "size"}:
            clauses, where = layout.attributes.ruled_out(shape.where), self._where(shape) if short else ""
            if "label" in counts:
                clauses += (("its label" if shape.label else "having no label", counts["label"]),)
            return NoMatch(nodes, clauses, counts.get("size", 0), short, where)
        return NoNodes(nodes, shape.label, "devices" in counts, tuple(counts.items()), short, drained_for)


def _unfit(pool: Pool, node_state: NodeState, user: str) -> Unfit:
    """Why a node of the pool cannot be used, given that it cannot. The most lasting cause counts."""
    if pool.fit(node_state, node_state.kind.whole) is None:
        return "size"
    if node_state.only_user and node_state.only_user != user:
        return "owner"
    if not node_state.node.up:
        return "down"
    return "devices" if node_state.accepting else "drained"


def _moment(at_ms: int) -> int | None:
    return at_ms if 1 < at_ms < UNSURE_MS else None


def _widen(most_free: ResourceSum, node_state: NodeState) -> None:
    free = node_state.usable()
    most_free.memory_mib = max(most_free.memory_mib, free.memory_mib)
    most_free.cpu_milli = max(most_free.cpu_milli, free.cpu_milli)
    for resource, milli in free.named_milli.items():
        most_free.named_milli[resource] = max(most_free.get(resource), milli)
