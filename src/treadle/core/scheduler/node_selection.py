"""Node selection: filters nodes for one task or a whole gang, in the order that `node_index.Ranking` scores them."""

from typing import Final

from treadle.core.scheduler.backfill import Backfill
from treadle.core.scheduler.needs import ANY_UNIT, Fit
from treadle.core.scheduler.node_index import NodeFilter, Pool
from treadle.core.scheduler.nodes import NodeSpace, NodeState
from treadle.core.scheduler.records import NodeContainer
from treadle.core.scheduler.requests import RoomRequest
from treadle.core.scheduler.state import ClusterState

RACK_NODES: Final = 64  # a preferred rack with more nodes than this is not searched
SPARE_NODES: Final = 64  # more nodes that are looked at for a tighter fit, once a gang has enough
GANG_STARTS: Final = 32  # first nodes that are tried for a gang with affinity rules


class Assignment:
    """One task's node, with what it takes there."""

    def __init__(self, node_state: NodeState, fit: Fit) -> None:
        self.node_state = node_state
        self.fit = fit


class NodeSelector(NodeFilter):
    """One search, for one request in one pool."""

    def __init__(self, state: ClusterState, request: RoomRequest, pool: Pool, backfill: Backfill) -> None:
        self.state = state
        self.backfill = backfill
        self.request = request
        self.pool = pool
        self.assignments: list[Assignment] = []

    def find(self) -> list[Assignment]:
        """Looks first at room that is kept for it, and last at room that is kept for others."""
        reservations, request = self.state.reservations, self.request
        anything_kept = reservations.may_serve(request)
        if anything_kept and self._among(reservations.own_nodes(request)):
            return self.assignments
        if self.pool.has_room() and (self._near_preferred() or self.pool.search(self) is not None):
            return self.assignments
        if anything_kept:
            self._among(reservations.other_nodes(request))
        return self.assignments

    def accept(self, node_state: NodeState) -> bool:
        return self.consider(node_state, node_state.open)

    def consider(self, node_state: NodeState, space: NodeSpace) -> bool:
        request, state = self.request, self.state
        if not state.admits(request, node_state):
            return False
        if self.backfill.passed:
            if not self._fits(node_state, space):  # so it overtakes nobody here
                return False
            space = self.backfill.usable(node_state, request, space)
        fit = self.fit(node_state, space)
        if fit is None or (request.for_master and not state.guard.allows(request, node_state)):
            return False
        self.assignments.append(Assignment(node_state, fit))
        return True

    def fit(self, node_state: NodeState, space: NodeSpace) -> Fit | None:
        """Takes devices that its user has booked, if they will do."""
        pool = self.pool
        for booked in self.state.reservations.bookings_on(node_state):
            if booked.user == self.request.app.user and booked.devices:
                allowed = sum([1 << unit.index for unit in booked.units()]) or ANY_UNIT
                allowed &= pool.units_allowed(node_state)
                fit = pool.need.fit(node_state.kind, node_state.node.units, space, allowed, True)
                if fit is not None:
                    return fit
        return pool.fit(node_state, space, True)

    def _fits(self, node_state: NodeState, space: NodeSpace) -> bool:
        if self.pool.need.countable:
            return self.pool.fits(node_state, space)
        return self.fit(node_state, space) is not None

    def _among(self, node_states: list[NodeState]) -> bool:
        reservations, pool = self.state.reservations, self.pool
        for node_state in node_states:
            if pool.allows(node_state) and self.consider(node_state, reservations.space_for(node_state, self.request)):
                return True
        return False

    def _near_preferred(self) -> bool:
        preferred, layout = self.request.preferred, self.state.layout
        if preferred is None:
            return False
        host = layout.node_states.get(preferred.host)
        if host is not None and self.pool.allows(host) and self.accept(host):
            return True
        rack = layout.racks.get(preferred.rack if host is None else host.node.rack)
        if rack is not None and len(rack) <= RACK_NODES:
            for node_state in rack:
                if self.pool.allows(node_state) and self.accept(node_state):
                    return True
        return False


class NodeOffer:
    """How many of a gang's tasks one node has room for."""

    def __init__(self, node_state: NodeState, space: NodeSpace, slots: int) -> None:
        self.node_state = node_state
        self.space = space
        self.slots = slots


class GangSelector(NodeSelector):
    """Gathers nodes in the same order as for one task, and takes as few of them as it can."""

    def __init__(self, state: ClusterState, request: RoomRequest, pool: Pool, backfill: Backfill) -> None:
        super().__init__(state, request, pool, backfill)
        self._offers: dict[NodeState, NodeOffer] = {}
        self._slots = 0
        self._spare = 0

    def find(self) -> list[Assignment]:
        super().find()
        if self._slots < self.request.together:
            return []
        offers = list(self._offers.values())
        offers = [offers[index] for _, index in sorted([(-offer.slots, index) for index, offer in enumerate(offers)])]
        for first in range(min(len(offers), GANG_STARTS) if self.request.has_affinity else 1):
            assignments = self._fill(offers[first:] + offers[:first])
            if assignments:
                return assignments
        return []

    def consider(self, node_state: NodeState, space: NodeSpace) -> bool:
        request = self.request
        if not request.may_use(node_state):
            return False
        space = self.backfill.usable(node_state, request, space)
        slots = request.bundled(self.pool.count(node_state, space, request.most_on_a_node))
        known = self._offers[node_state].slots if node_state in self._offers else 0
        if slots <= known:
            return False
        self._offers[node_state] = NodeOffer(node_state, space, slots)
        self._slots += slots - known
        self._spare += int(self._slots >= request.together)
        return not request.has_affinity and (slots == request.together or self._spare > SPARE_NODES)

    def _fill(self, offers: list[NodeOffer]) -> list[Assignment]:
        request, affinity = self.request, self.state.affinity
        assignments: list[Assignment] = []
        trials: list[NodeContainer] = []
        while offers and len(assignments) < request.together:
            offer = offers.pop(self._next(offers, request.together - len(assignments)))
            space, before = offer.space.copy(), len(assignments)
            for _ in range(min(offer.slots, request.together - before)):
                fit = self.fit(offer.node_state, space)
                if fit is None or (request.has_affinity and not affinity.allows(request, offer.node_state.node)):
                    break
                space.add(fit.size, fit.units, -1)
                assignments.append(Assignment(offer.node_state, fit))
                if request.has_affinity:
                    trials.append(NodeContainer(request, offer.node_state.node, fit.size, fit.units, 0, 0))
                    affinity.count(trials[-1], 1)
            if len(assignments) - before < request.per_node:
                del assignments[before:]
        for trial in trials:
            affinity.count(trial, -1)
        return assignments if len(assignments) == request.together else []

    def _next(self, offers: list[NodeOffer], wanted: int) -> int:
        """The roomiest node, or the tightest that takes all the rest."""
        best = 0
        if not self.request.has_affinity and offers[0].slots > wanted:
            for index, offer in enumerate(offers):
                if wanted <= offer.slots < offers[best].slots:
                    best = index
        return best


def select_nodes(state: ClusterState, request: RoomRequest, pool: Pool, backfill: Backfill) -> list[Assignment]:
    if not state.reservations.may_serve(request) and (not pool.has_room() or backfill.rules_out(request, pool)):
        return []
    if request.gang:
        return GangSelector(state, request, pool, backfill).find()
    return NodeSelector(state, request, pool, backfill).find()
