"""One walk through the waiting requests, in the policy's order, to the first that can start. It changes nothing."""

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.native.finder import Spot, find_spots
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.policy import Taker
from treadle.core.scheduler.records import NEVER, Applicant, Ask
from treadle.core.scheduler.share.paths import within
from treadle.model.reasons import JOBS, Limited


class Shortage:
    """A limit of a queue or user that a request would fit under, if others gave some back."""

    def __init__(self, floor: Floor, request: Request, limited: Limited) -> None:
        self.request = request
        self.resource: str = limited.resource
        self.lacking: int = limited.used + limited.asked - limited.limit
        self._queue: str = limited.name if limited.scope == "queue" else request.applicant.queue
        self._user = "" if limited.scope == "queue" else request.applicant.user
        self._floor = floor
        self._over_ms = -1

    def covers(self, applicant: Applicant) -> bool:
        return within(applicant.queue, self._queue) and (not self._user or self._user == applicant.user)

    def holds_back(self, request: Request) -> bool:
        """Later requests must not keep using up what comes back. Those whose master waits for them still run."""
        if request.led or not self.covers(request.applicant) or not self._floor.starves(self.request, request):
            return False
        if not request.size.get(self.resource) and not request.shape.need.varies:
            return False
        return request.span_ms == NEVER or not self._floor.cluster.now_ms + request.span_ms <= self.over_ms() < NEVER

    def over_ms(self) -> int:
        if self._over_ms < 0:
            self._over_ms, lacking = NEVER, self.lacking
            inside = [each for each in self._floor.timed if self.covers(each.applicant)]
            for free_by_ms, amount in sorted([(each.free_by_ms, each.size.get(self.resource)) for each in inside]):
                lacking -= amount
                if lacking <= 0:
                    self._over_ms = free_by_ms
                    break
        return self._over_ms


def shortage_of(floor: Floor, request: Request, limited: Limited) -> Shortage | None:
    if limited.scope not in ("queue", "user") or limited.resource == JOBS or request.preemptible:
        return None
    if request.applicant.used.get(limited.resource) + limited.asked > limited.limit or not request.shape.is_possible():
        return None
    return Shortage(floor, request, limited)


class Walk(Taker):
    def __init__(self, floor: Floor) -> None:
        self._floor = floor
        self._idle_tier = False
        self.passed: list[Request] = []  # for want of room
        self.shortages: list[Shortage] = []
        self.limited: Limited | None = None  # what stopped the last request that was tried
        self.chosen: Request | None = None
        self.spots: list[Spot] = []

    def run(self, idle_tier: bool = True) -> Request | None:
        """Preemptible jobs get only what nobody else can use."""
        if not self._floor.policy.offer(self) and idle_tier and self._floor.preemptible_requests:
            self._idle_tier = True
            self._floor.policy.offer(self)
        return self.chosen

    def take(self, ask: Ask) -> bool:
        assert isinstance(ask, Request)
        if ask.preemptible != self._idle_tier:
            return False
        if self.shortages and self.shortage_before(ask) is not None:
            return False
        if self.attempt(ask):
            return True
        shortage = None if self.limited is None else shortage_of(self._floor, ask, self.limited)
        if shortage is not None:
            self.shortages.append(shortage)
        return False

    def shortage_before(self, request: Request) -> Shortage | None:
        for shortage in self.shortages:
            if shortage.request is not request and shortage.holds_back(request):
                return shortage
        return None

    def attempt(self, request: Request) -> bool:
        floor = self._floor
        self.limited = None
        lacks_room = False
        for pool in request.shape.pools():
            limited = floor.policy.limit(request, request.least, pool.partition)
            if limited is None:
                if request.for_master and not floor.guard.has_use(request):
                    return False
                spots = find_spots(floor, request, pool)
                lacks_room = lacks_room or not spots
                if spots and request.shape.need.varies:
                    limited = floor.policy.limit(request, _sum_of(spots), pool.partition)
                if spots and limited is None:
                    self.chosen, self.spots = request, spots
                    return True
            if self.limited is None and pool.partition == request.partition:
                self.limited = limited
        if lacks_room and not request.preemptible:
            self.passed.append(request)
        return False


def _sum_of(spots: list[Spot]) -> Amount:
    total = Amount()
    for spot in spots:
        total.add(spot.fit.size)
    return total
