"""One pass over the waiting requests, in the policy's order, to the first that can start. It changes nothing."""

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.node_selection import Assignment, select_nodes
from treadle.core.scheduler.paths import within
from treadle.core.scheduler.policy import Visitor
from treadle.core.scheduler.records import NEVER, Application, ResourceAsk
from treadle.core.scheduler.requests import RoomRequest
from treadle.core.scheduler.state import ClusterState
from treadle.model.reasons import JOBS, Limited


class Shortage:
    """A queue's or user's limit that blocks a request until other containers under that limit end."""

    def __init__(self, state: ClusterState, request: RoomRequest, limited: Limited) -> None:
        self.request = request
        self.resource: str = limited.resource
        self.lacking: int = limited.used + limited.asked - limited.limit
        self._queue: str = limited.name if limited.scope == "queue" else request.app.queue
        self._user = "" if limited.scope == "queue" else request.app.user
        self._state = state
        self._over_ms = -1

    def covers(self, app: Application) -> bool:
        return within(app.queue, self._queue) and (not self._user or self._user == app.user)

    def holds_back(self, request: RoomRequest) -> bool:
        """Whether a later request must wait, so that what is given back adds up. Tasks of running masters never do."""
        if request.has_master or not self.covers(request.app) or not self._state.starves(self.request, request):
            return False
        if not request.size.get(self.resource) and not request.shape.need.varies:
            return False
        return request.span_ms == NEVER or not self._state.cluster.now_ms + request.span_ms <= self.over_ms() < NEVER

    def over_ms(self) -> int:
        """When time limits will have freed enough."""
        if self._over_ms < 0:
            self._over_ms, lacking = NEVER, self.lacking
            inside = [each for each in self._state.timed if self.covers(each.app)]
            for free_by_ms, amount in sorted([(each.free_by_ms, each.size.get(self.resource)) for each in inside]):
                lacking -= amount
                if lacking <= 0:
                    self._over_ms = free_by_ms
                    break
        return self._over_ms


def shortage_of(state: ClusterState, request: RoomRequest, limited: Limited) -> Shortage | None:
    if limited.scope not in ("queue", "user") or limited.resource == JOBS or request.preemptible:
        return None
    if request.app.used.get(limited.resource) + limited.asked > limited.limit or not request.shape.is_possible():
        return None
    return Shortage(state, request, limited)


class SchedulingPass(Visitor):
    """Leaves the request that can start in `chosen`, and those that it overtakes in `passed`."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._preemptible_tier = False
        self.passed: list[RoomRequest] = []  # for want of room
        self.shortages: list[Shortage] = []
        self.limited: Limited | None = None  # what stopped the last request that was tried
        self.chosen: RoomRequest | None = None
        self.assignments: list[Assignment] = []

    def run(self, preemptible_tier: bool = True) -> RoomRequest | None:
        """Preemptible jobs get only what nobody else can use."""
        if not self._state.policy.offer(self) and preemptible_tier and self._state.preemptible_requests:
            self._preemptible_tier = True
            self._state.policy.offer(self)
        return self.chosen

    def take(self, ask: ResourceAsk) -> bool:
        assert isinstance(ask, RoomRequest)
        if ask.preemptible != self._preemptible_tier:
            return False
        if self.shortages and self.shortage_before(ask) is not None:
            return False
        if self.attempt(ask):
            return True
        shortage = None if self.limited is None else shortage_of(self._state, ask, self.limited)
        if shortage is not None:
            self.shortages.append(shortage)
        return False

    def shortage_before(self, request: RoomRequest) -> Shortage | None:
        for shortage in self.shortages:
            if shortage.request is not request and shortage.holds_back(request):
                return shortage
        return None

    def attempt(self, request: RoomRequest) -> bool:
        state = self._state
        self.limited = None
        lacks_room = False
        for pool in request.shape.pools():
            limited = state.policy.limit(request, request.least, pool.partition)
            if limited is None:
                if request.for_master and not state.guard.tasks_fit(request):
                    return False
                assignments = select_nodes(state, request, pool)
                lacks_room = lacks_room or not assignments
                if assignments and request.shape.need.varies:
                    limited = state.policy.limit(request, _sum_of(assignments), pool.partition)
                if assignments and limited is None:
                    self.chosen, self.assignments = request, assignments
                    return True
            if self.limited is None and pool.partition == request.partition:
                self.limited = limited
        if lacks_room and not request.preemptible:
            self.passed.append(request)
        return False


def _sum_of(assignments: list[Assignment]) -> ResourceSum:
    total = ResourceSum()
    for assignment in assignments:
        total.add(assignment.fit.size)
    return total
