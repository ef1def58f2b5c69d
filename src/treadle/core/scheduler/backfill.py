"""Backfill: before a later request overtakes one that does not fit, the one that waits gets a reservation.

Later requests may use the reserved room only if they are sure to end in time; see `NodeReservation.can_backfill`.
"""

from typing import Final

from treadle.core.scheduler.node_index import Pool
from treadle.core.scheduler.nodes import NodeSpace, NodeState
from treadle.core.scheduler.records import NEVER, Application
from treadle.core.scheduler.requests import RoomRequest
from treadle.core.scheduler.reservations import Reservation, beside_bookings
from treadle.core.scheduler.scheduling_pass import SchedulingPass
from treadle.core.scheduler.state import ClusterState

NODES_PER_SLOT: Final = 10  # a request may reserve one slot, and one more for each ten nodes
CANDIDATES: Final = 128  # nodes that are compared for one task's first reservation


class SlotProfile:
    """How many of a request's tasks one node will hold, as its containers reach their limits."""

    def __init__(
        self, state: ClusterState, request: RoomRequest, node_state: NodeState, pool: Pool, capacity: int
    ) -> None:
        self.node_state = node_state
        self.steps: list[tuple[int, int]] = []  # a moment, and the slots by then
        self._pool = pool
        self._request = request
        space = node_state.free()
        self._step(state, 0, space, capacity)
        for container in node_state.leaving() if state.timed else []:
            space.add(container.size, container.units, 1)
            self._step(state, container.free_by_ms, space, capacity)
        self.steps.append((NEVER, capacity))

    def _step(self, state: ClusterState, at_ms: int, space: NodeSpace, capacity: int) -> None:
        bookings = state.reservations.bookings_on(self.node_state)
        usable = beside_bookings(space.copy(), bookings, self._request, state.cluster.now_ms)
        self.steps.append((at_ms, self._request.bundled(self._pool.count(self.node_state, usable, capacity))))

    def slots_by(self, at_ms: int) -> int:
        return max([slots for step_ms, slots in self.steps if step_ms <= at_ms])

    def shortfall(self, slots: int) -> float:
        """The parts of the node that must still be given back, summed over resources."""
        node, fit = self.node_state.node, self._pool.fit(self.node_state, self.node_state.whole())
        assert fit is not None
        lacking = float(max(0, fit.size.memory_mib * slots - node.free.memory_mib)) / max(node.total.memory_mib, 1)
        lacking += float(max(0, fit.size.cpu_milli * slots - node.free.cpu_milli)) / max(node.total.cpu_milli, 1)
        for resource, milli in fit.size.named_milli.items():
            lacking += float(max(0, milli * slots - node.free.get(resource))) / node.total.get(resource)
        return lacking


def most_reserved_slots(state: ClusterState, request: RoomRequest) -> int:
    return min(request.pending, 1 + len(state.layout.node_states) // NODES_PER_SLOT)


def reserve_first(
    state: ClusterState, passed: list[RoomRequest], overtaker: RoomRequest, node_state: NodeState
) -> bool:
    """Lets the first request that starves and could use the node reserve room. Returns whether anything changed."""
    for request in passed:
        if not state.starves(request, overtaker):
            continue
        if not request.size.fits_in(node_state.kind.total) or not _capacity(state, request, node_state):
            continue
        reservations = state.reservations
        for part in reservations.on_node(node_state):
            holder = part.reservation.request
            if holder in passed or not reservations.outranks(request, holder):
                return False
        return _reserve(state, request, node_state)
    return False


def _reserve(state: ClusterState, request: RoomRequest, node_state: NodeState) -> bool:
    reservations = state.reservations
    reservation = reservations.by_request.get(request)
    held = _open_to_exchange(state, request, reservation)
    candidates = [*held, node_state]
    if reservation is None and (request.gang or state.timed):
        others = [each for pool in request.shape.broad_pools() for each in pool.node_states() if each is not node_state]
        compared = others if request.gang else others[:CANDIDATES]
        candidates += [each for each in compared if not reservations.on_node(each)]
    plan = _plan(state, request, candidates)
    if not plan or (reservation is not None and node_state not in plan):
        return False
    for part in reservations.on_node(node_state).copy() if node_state in plan else []:
        reservations.drop(part)
    reservation = reservations.reservation(request)
    for each, slots in plan.items():
        reservations.reserve(reservation, each, slots)
    for each, slots in held.items():
        reservations.reserve(reservation, each, -slots)
    return True


def _open_to_exchange(
    state: ClusterState, request: RoomRequest, reservation: Reservation | None
) -> dict[NodeState, int]:
    """The reserved slots that a better node may replace. None, while the request may simply reserve one more."""
    if reservation is None or (not request.gang and reservation.slots < most_reserved_slots(state, request)):
        return {}
    if request.gang:
        return {node_state: part.slots for node_state, part in reservation.parts.items()}
    return {next(reversed(reservation.parts)): 1}


def _plan(state: ClusterState, request: RoomRequest, candidates: list[NodeState]) -> dict[NodeState, int]:
    """Slots to reserve: on the nodes sure to have room soonest, and then those that lack least. None if it fits now."""
    profiles = []
    for node_state in candidates:
        pool, capacity = request.shape.pool_of(node_state), _capacity(state, request, node_state)
        if pool is not None and capacity:
            profiles.append(SlotProfile(state, request, node_state, pool, capacity))
    start_ms = _soonest(profiles, request.together)
    if start_ms <= 0:
        return {}
    ranked = []
    for index, profile in enumerate(profiles):
        slots = profile.slots_by(start_ms)
        ranked.append((-slots, profile.shortfall(slots), index))
    plan: dict[NodeState, int] = {}
    wanted = request.together
    for fewer, _, index in sorted(ranked):
        if wanted:
            plan[profiles[index].node_state] = min(wanted, -fewer)
            wanted -= min(wanted, -fewer)
    return plan


def _soonest(profiles: list[SlotProfile], wanted: int) -> int:
    """When there will be this many slots in all, or -1 if there never will."""
    gains = []
    for profile in profiles:
        before = 0
        for at_ms, slots in profile.steps:
            if slots > before:
                gains.append((at_ms, slots - before))
                before = slots
    for at_ms, gain in sorted(gains):
        wanted -= gain
        if wanted <= 0:
            return at_ms
    return -1


def _capacity(state: ClusterState, request: RoomRequest, node_state: NodeState) -> int:
    if not state.admits(request, node_state):
        return 0
    most = min(request.together, request.most_on_a_node)
    return state.reservations.capacity(node_state, request, state.cluster.now_ms, most)


def least_slack(state: ClusterState, app: Application) -> tuple[int, str] | None:
    """How many more milliseconds a backfilled job could run before it delays one that it overtook, and which."""
    if not app.containers:
        return None
    state.catch_up()
    scheduling_pass = SchedulingPass(state)
    scheduling_pass.run()
    under_limits = [(each.request, each.over_ms()) for each in scheduling_pass.shortages if each.covers(app)]
    slacks: list[tuple[int, str]] = []
    for container in app.containers:
        parts = state.reservations.on_node(state.node_state_of(container))
        waiting: list[tuple[RoomRequest, int]] = [(part.reservation.request, part.start_ms()) for part in parts]
        for request, start_ms in waiting + under_limits:
            other = request.app
            overtaken = other is not app and (other.submit_ms, other.serial) < (container.granted_ms, app.serial)
            if overtaken and container.free_by_ms <= start_ms < NEVER:
                slacks.append((start_ms - container.free_by_ms, other.id))
    return min(slacks) if slacks else None
