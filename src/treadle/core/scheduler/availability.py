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
MOST_BEHIND: Final = 16


class ContainerEnd:
    def __init__(self, container: NodeContainer, at_ms: int) -> None:
        self.container = container
        self.serial = container.serial
        self.at_ms = at_ms


class NodeProfile:
    """One node's containers, in order of ending. A node may hold thousands, so only those that change are moved."""

    def __init__(self, node_state: NodeState, sure: bool) -> None:
        self.version = -1  # the node's, as of the last update
        self.changed = dict.fromkeys(node_state.node.containers)  # since then
        self.endings: list[ContainerEnd] = []
        self.stale_ms = NEVER  # when the first of them outlives its end
        self.shortest_ms = 0  # of their expected run times
        self.latest_ms = 0  # of their starts
        self.slots: dict[tuple[Pool, int, int, int], list[int]] = {}
        self._unsure_ms = UNSURE_MS if sure else 0
        self._ending_of: dict[NodeContainer, ContainerEnd] = {}

    def move(self, container: NodeContainer, end_ms: int) -> None:
        """Gives it a new end, or takes it out if it has left the node."""
        if container in self._ending_of:
            del self.endings[self._place_of(self._ending_of.pop(container))]
        if container in container.node.containers:
            ending = ContainerEnd(container, max(1, min(container.free_by_ms, end_ms + self._unsure_ms)))
            self.endings.insert(self._place_of(ending), ending)
            self._ending_of[container] = ending

    def note_overruns(self, now_ms: int) -> None:
        """Counts as changed those that have outlived their ends, and sets `stale_ms` by the others."""
        self.stale_ms = NEVER
        for ending in self.endings:
            if ending.at_ms < ending.container.free_by_ms:
                if ending.at_ms - self._unsure_ms > now_ms:
                    self.stale_ms = ending.at_ms - self._unsure_ms
                    return
                self.changed[ending.container] = None

    def sum_up(self, version: int) -> None:
        self.version, self.shortest_ms, self.latest_ms = version, YEAR_MS, 0
        self.slots.clear()
        for ending in self.endings:
            self.shortest_ms = min(self.shortest_ms, ending.container.expected_ms)
            self.latest_ms = max(self.latest_ms, ending.container.granted_ms)

    def _place_of(self, ending: ContainerEnd) -> int:
        low, high = 0, len(self.endings)
        while low < high:
            middle = (low + high) >> 1
            other = self.endings[middle]
            if other.at_ms < ending.at_ms or (other.at_ms == ending.at_ms and other.serial < ending.serial):
                low = middle + 1
            else:
                high = middle
        return low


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
        if profile is None:
            profile = profiles[node_state] = NodeProfile(node_state, sure)
        if profile.version != node_state.version or profile.stale_ms <= now_ms:
            if profile.stale_ms <= now_ms:
                profile.note_overruns(now_ms)
            for container in profile.changed:
                profile.move(container, self.end_ms(container, now_ms))
            profile.changed.clear()
            profile.note_overruns(now_ms)
            profile.sum_up(node_state.version)
        return profile

    def note_change(self, container: NodeContainer, node_state: NodeState) -> None:
        """It has come or gone, or has another limit. A profile that is long out of use is dropped."""
        if self._expected:
            _note_change(self._expected, container, node_state)
        if self._sure:
            _note_change(self._sure, container, node_state)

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


def _note_change(profiles: dict[NodeState, NodeProfile], container: NodeContainer, node_state: NodeState) -> None:
    profile = profiles.get(node_state)
    if profile is not None:
        profile.changed[container] = None
        if len(profile.changed) > len(profile.endings) + MOST_BEHIND:
            del profiles[node_state]


def _slots_ms(
    request: RoomRequest, pool: Pool, node_state: NodeState, profile: NodeProfile, space: NodeSpace, most: int
) -> list[int]:
    slots_ms = [0] * request.bundled(pool.count(node_state, space, most))
    for ending in profile.endings:
        if len(slots_ms) == most:
            break
        space.add(ending.container.size, ending.container.units, 1)
        for _ in range(len(slots_ms), request.bundled(pool.count(node_state, space, most))):
            slots_ms.append(ending.at_ms)
    return slots_ms
