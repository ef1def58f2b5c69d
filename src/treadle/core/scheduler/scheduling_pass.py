"""One pass over the waiting requests, in the policy's order, to the first that can start. It changes nothing."""

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.backfill import Backfill, Shadows
from treadle.core.scheduler.node_selection import Assignment, select_nodes
from treadle.core.scheduler.policy import Visitor
from treadle.core.scheduler.records import NEVER, Application, ResourceAsk
from treadle.core.scheduler.requests import RoomRequest
from treadle.core.scheduler.shortages import Shortage, shortage_of
from treadle.core.scheduler.state import ClusterState
from treadle.model.reasons import Limited


class SchedulingPass(Visitor):
    """Leaves the request that can start in `chosen`, and those that it overtakes in `backfill` and `shortages`."""

    def __init__(self, state: ClusterState, shadows: Shadows | None = None) -> None:
        self._state = state
        self._preemptible_tier = False
        self._overdue = state.patience.overdue
        self._overdue_tried: set[RoomRequest] = set()
        self.backfill = Backfill(state, shadows or Shadows(state))
        self.shortages: list[Shortage] = []
        self.limited: Limited | None = None  # what stopped the last request that was tried
        self.chosen: RoomRequest | None = None
        self.assignments: list[Assignment] = []

    def run(self, preemptible_tier: bool = True) -> RoomRequest | None:
        """Preemptible jobs get only what nobody else can use."""
        if self._state.policy.offer(self) or self._take_overdue(None):
            return self.chosen
        if preemptible_tier and self._state.preemptible_requests:
            self._preemptible_tier = True
            self._state.policy.offer(self)
        return self.chosen

    def take(self, ask: ResourceAsk) -> bool:
        assert isinstance(ask, RoomRequest)
        if ask.preemptible != self._preemptible_tier:
            return False
        if not self._overdue:
            return self._take(ask)
        return self._take_overdue(ask) or (ask not in self._overdue_tried and self._take(ask))

    def _take_overdue(self, offered: RoomRequest | None) -> bool:
        """Overdue requests go before any that does not outrank them."""
        while len(self._overdue_tried) < len(self._overdue):
            request = self._overdue[len(self._overdue_tried)]
            if offered is not None and self._state.reservations.outranks(offered, request):
                break
            self._overdue_tried.add(request)
            if self._take(request):
                return True
        return False

    def _take(self, request: RoomRequest) -> bool:
        if self.shortages and self.shortage_before(request) is not None:
            return False
        if self.attempt(request):
            return True
        shortage = None if self.limited is None else shortage_of(self._state, request, self.limited)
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
        if self._only_lacks_room(request):
            self._pass_over(request)
            return False
        lacks_room = False
        for pool in request.shape.pools():
            limited = state.policy.limit(request, request.least, pool.partition)
            if limited is None:
                if request.for_master and not state.guard.tasks_fit(request):
                    return False
                assignments = select_nodes(state, request, pool, self.backfill)
                lacks_room = lacks_room or not assignments
                if assignments and request.shape.need.varies:
                    limited = state.policy.limit(request, _sum_of(assignments), pool.partition)
                if assignments and limited is None:
                    self.chosen, self.assignments = request, assignments
                    return True
            if self.limited is None and pool.partition == request.partition:
                self.limited = limited
        if lacks_room:
            self._pass_over(request)
        return False

    def _only_lacks_room(self, request: RoomRequest) -> bool:
        """Turns down most of a backlog at a glance: no node has room for its rough size, and no limit applies."""
        if request.rough.has_room() or request.for_master:
            return False
        return not self._state.reservations.may_serve(request) and not self._state.policy.may_limit(request)

    def _pass_over(self, request: RoomRequest) -> None:
        if not request.preemptible and not self._state.reservations.provides_for(request):
            self.backfill.passed.append(request)

    def wake_ms(self) -> int:
        """When a task in the way outlives its expected end, after which others may backfill."""
        wake_ms = NEVER
        for shadow in self.backfill.shadows:
            wake_ms = min(wake_ms, shadow.wake_ms)
        for shortage in self.shortages:
            wake_ms = min(wake_ms, shortage.wake_ms)
        return wake_ms


def _sum_of(assignments: list[Assignment]) -> ResourceSum:
    total = ResourceSum()
    for assignment in assignments:
        total.add(assignment.fit.size)
    return total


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
        node_state, overtaker = state.node_state_of(container), container.ask
        assert isinstance(overtaker, RoomRequest)
        waiting = [(part.reservation.request, part.start_ms()) for part in state.reservations.on_node(node_state)]
        shadow = scheduling_pass.backfill.reservation_on(node_state, overtaker)
        if shadow is not None:
            waiting.append((shadow.request, shadow.parts[node_state].start_ms))
        for request, start_ms in waiting + under_limits:
            other = request.app
            overtaken = other is not app and (other.submit_ms, other.serial) < (container.granted_ms, app.serial)
            if overtaken and container.free_by_ms <= start_ms < NEVER:
                slacks.append((start_ms - container.free_by_ms, other.id))
    return min(slacks) if slacks else None
