"""The availability profile: when running tasks will give their room back, node by node, and what will then fit."""

from typing import Final

from treadle.core.scheduler.node_index import Pool
from treadle.core.scheduler.nodes import NodeSpace, NodeState
from treadle.core.scheduler.records import NEVER, NodeContainer
from treadle.core.scheduler.requests import RoomRequest
from treadle.core.scheduler.reservations import Reservations

YEAR_MS: Final = 365 * 86_400_000  # what plain EASY takes for no limit
UNSURE_MS: Final = NEVER // 2  # added to an end that is only expected, where only limits count
MARGIN: Final = 2  # a task that has started is given this many times its prediction
LEAST_SPAN_MS: Final = 60_000
OVERRUN: Final = 4  # and this many times more, whenever it has outlived that
MOST_CACHED: Final = 256


class NodeProfile:
    """One node's containers, in order of ending. It holds until the node changes, or one of them outlives its end."""

    def __init__(self, version: int, endings: list[tuple[int, int, NodeContainer]], stale_ms: int) -> None:
        self.version = version
        self.endings = endings  # when, the serial, and the container
        self.stale_ms = stale_ms
        self.shortest_ms = YEAR_MS  # of their expected run times
        self.latest_ms = 0  # of their starts
        for _, _, container in endings:
            self.shortest_ms = min(self.shortest_ms, container.expected_ms)
            self.latest_ms = max(self.latest_ms, container.granted_ms)
        self.slots: dict[tuple[Pool, int, int, int], list[int]] = {}


class AvailabilityProfile:
    """Is worked out only for the nodes that are asked about. `sure` asks by time limits, and not by predictions."""

    def __init__(self, reservations: Reservations, predicts: bool) -> None:
        self.predicts = predicts  # or else it is plain EASY's, which knows only limits
        self._reservations = reservations
        self._expected: dict[NodeState, NodeProfile] = {}
        self._sure: dict[NodeState, NodeProfile] = {}
        self._members: dict[Pool, list[NodeState]] = {}

    def forget(self) -> None:
        """The cluster's layout has changed."""
        self._expected, self._sure, self._members = {}, {}, {}

    def members(self, pool: Pool) -> list[NodeState]:
        members = self._members.get(pool)
        if members is None:
            if len(self._members) >= MOST_CACHED:
                self._members.clear()
            members = self._members[pool] = pool.node_states()
        return members

    def span_ms(self, request: RoomRequest) -> int:
        """How long one of its tasks is expected to hold room."""
        return request.expected_span_ms() if self.predicts else min(request.span_ms, YEAR_MS)

    def end_ms(self, container: NodeContainer, now_ms: int) -> int:
        """When its room is expected back. This errs on the late side, which keeps less room idle."""
        if not self.predicts:
            years = (now_ms - container.granted_ms) // YEAR_MS + 1
            return min(container.free_by_ms, container.granted_ms + years * YEAR_MS)
        span_ms = max(LEAST_SPAN_MS, MARGIN * container.expected_ms)
        while container.granted_ms + span_ms <= now_ms:
            span_ms *= OVERRUN
        return min(container.free_by_ms, container.granted_ms + span_ms)

    def of(self, node_state: NodeState, now_ms: int, sure: bool) -> NodeProfile:
        profiles = self._sure if sure else self._expected
        profile = profiles.get(node_state)
        if profile is None or profile.version != node_state.version or profile.stale_ms <= now_ms:
            endings, stale_ms = [], NEVER
            for container in node_state.node.containers:
                end_ms = self.end_ms(container, now_ms)
                if end_ms < container.free_by_ms:
                    stale_ms = min(stale_ms, end_ms)
                    end_ms = min(container.free_by_ms, UNSURE_MS + end_ms) if sure else end_ms
                endings.append((max(end_ms, 1), container.serial, container))
            endings.sort()
            profile = profiles[node_state] = NodeProfile(node_state.version, endings, stale_ms)
        return profile

    def slots_ms(self, request: RoomRequest, pool: Pool, node_state: NodeState, profile: NodeProfile) -> list[int]:
        """When the node will have room for each of the tasks that start together; 0 if it has now."""
        reservations, most = self._reservations, min(request.together, request.most_on_a_node)
        if reservations.on_node(node_state):
            return _slots_ms(request, pool, node_state, profile, reservations.space_for(node_state, request), most)
        key = (pool, most, request.per_node, reservations.bookings_against(node_state, request))
        slots_ms = profile.slots.get(key)
        if slots_ms is None:
            if len(profile.slots) >= MOST_CACHED:
                profile.slots.clear()
            space = reservations.space_for(node_state, request)
            slots_ms = profile.slots[key] = _slots_ms(request, pool, node_state, profile, space, most)
        return slots_ms


def _slots_ms(
    request: RoomRequest, pool: Pool, node_state: NodeState, profile: NodeProfile, space: NodeSpace, most: int
) -> list[int]:
    slots_ms = [0] * request.bundled(pool.count(node_state, space, most))
    for end_ms, _, container in profile.endings:
        if len(slots_ms) == most:
            break
        space.add(container.size, container.units, 1)
        for _ in range(len(slots_ms), request.bundled(pool.count(node_state, space, most))):
            slots_ms.append(end_ms)
    return slots_ms
