"""Backfill under a queue's or user's limit: what is given back must add up for the request that it blocks."""

from treadle.core.scheduler.paths import within
from treadle.core.scheduler.records import NEVER, Application
from treadle.core.scheduler.requests import RoomRequest
from treadle.core.scheduler.state import ClusterState
from treadle.model.reasons import JOBS, Limited


class Shortage:
    """A limit that blocks a request until other containers under that limit end."""

    def __init__(self, state: ClusterState, request: RoomRequest, limited: Limited) -> None:
        self.request = request
        self.resource: str = limited.resource
        self.lacking: int = limited.used + limited.asked - limited.limit
        self.contested = False  # a later request could have used what is left
        self.starved = False  # this and `wake_ms` mean what they do in a shadow reservation
        self.wake_ms = NEVER
        self._left: int = limited.limit - limited.used
        self._queue: str = limited.name if limited.scope == "queue" else request.app.queue
        self._user = "" if limited.scope == "queue" else request.app.user
        self._state = state
        self._over_ms = -1

    def covers(self, app: Application) -> bool:
        return within(app.queue, self._queue) and (not self._user or self._user == app.user)

    def holds_back(self, request: RoomRequest) -> bool:
        """Whether a later request must wait. Tasks of running masters never do."""
        state = self._state
        if request.has_master or not self.covers(request.app) or not state.starves(self.request, request):
            return False
        if not request.size.get(self.resource) and not request.shape.need.varies:
            return False
        if request.least.get(self.resource) > max(self._left, 0):
            return True
        self.contested = True
        over_ms = self.over_ms()
        span_ms = request.span_ms if self.starved else state.profile.span_ms(request)
        return not state.cluster.now_ms + span_ms <= over_ms < NEVER

    def over_ms(self) -> int:
        """When enough is expected to have been given back."""
        if self._over_ms < 0:
            self.foresee()
        return self._over_ms

    def foresee(self) -> None:
        """Works out `over_ms`, `starved` and `wake_ms`."""
        state, now_ms = self._state, self._state.cluster.now_ms
        wait = state.patience.overtaken.get(self.request) if state.profile.predicts else None
        endings: list[tuple[int, int]] = []
        fleeting, first_ms = 0, NEVER
        for app in state.running_jobs(self._user):
            for container in app.containers if self.covers(app) else ():
                end_ms, amount = state.profile.end_ms(container, now_ms), container.size.get(self.resource)
                endings.append((end_ms, amount))
                if end_ms < container.free_by_ms:
                    self.wake_ms = min(self.wake_ms, end_ms)
                if wait is not None and wait.is_fleeting(container.expected_ms, container.granted_ms, now_ms):
                    fleeting, first_ms = fleeting + amount, min(first_ms, container.granted_ms)
        if wait is not None and fleeting >= self.lacking:
            self.starved = True
            self.wake_ms = min(self.wake_ms, wait.lasting_from_ms(first_ms))
        self._over_ms, lacking = NEVER, self.lacking
        for end_ms, amount in sorted(endings):
            lacking -= amount
            if lacking <= 0:
                self._over_ms = end_ms
                break


def shortage_of(state: ClusterState, request: RoomRequest, limited: Limited) -> Shortage | None:
    if limited.scope not in ("queue", "user") or limited.resource == JOBS or request.preemptible:
        return None
    if request.app.used.get(limited.resource) + limited.asked > limited.limit or not request.shape.is_possible():
        return None
    return Shortage(state, request, limited)
