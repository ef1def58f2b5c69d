"""The loop: grant what can be granted, reserve for what is overtaken, and preempt where that is due."""

from abc import ABC, abstractmethod

from treadle.core.scheduler.native.finder import Spot
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.preemption import Preemption
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.reserving import most_claims, reserve_first
from treadle.core.scheduler.native.walk import Walk
from treadle.core.scheduler.records import Container
from treadle.model.settings.scheduler import SchedulerSettings


class Asker(ABC):
    """Whoever makes the requests, and runs things in what is granted."""

    @abstractmethod
    def granted(self, request: Request, containers: list[Container]) -> None: ...

    @abstractmethod
    def preempt(self, container: Container) -> None:
        """Must tell the floor when to `expect` the room back."""


class Placer:
    def __init__(self, floor: Floor, settings: SchedulerSettings, asker: Asker) -> None:
        self._floor = floor
        self._asker = asker
        self.preemption = Preemption(floor, settings, asker.preempt)

    def place(self) -> None:
        """The preemptible tier comes last, so that nothing starts only to be stopped."""
        self._grant_all(False)
        while self.preemption.run():
            self._grant_all(False)
        if self._floor.preemptible_requests:
            self._grant_all(True)

    def _grant_all(self, idle_tier: bool) -> None:
        while self._step(idle_tier):
            pass

    def _step(self, idle_tier: bool) -> bool:
        """Makes one change, if there is any to make."""
        floor = self._floor
        floor.catch_up()
        if not self._worth_a_walk():
            return False
        walk = Walk(floor)
        request = walk.run(idle_tier)
        if request is None:
            return self._settle_ripe()
        if walk.passed and not request.preemptible:
            for spot in walk.spots:
                if reserve_first(floor, walk.passed, request, spot.site):
                    return True
        self._grant(request, walk.spots)
        return True

    def _worth_a_walk(self) -> bool:
        for shape in self._floor.shapes.waiting:
            if shape.has_room():
                return True
        return bool(self._floor.shapes.waiting) and self._floor.keeper.may_let_in()

    def _settle_ripe(self) -> bool:
        """Room that has been gathered never stands idle: it is granted out of turn, or else let go."""
        keeper = self._floor.keeper
        for request, reservation in keeper.reservations.items():
            if reservation.is_ripe():
                walk = Walk(self._floor)
                if walk.attempt(request):
                    self._grant(request, walk.spots)
                else:
                    keeper.drop(next(claim for site, claim in reservation.claims.items() if site in reservation.ripe))
                return True
        return False

    def _grant(self, request: Request, spots: list[Spot]) -> None:
        floor = self._floor
        reservation = floor.keeper.reservations.get(request)
        if reservation is not None and not request.gang:
            if spots[0].site in reservation.claims:
                floor.keeper.claim(reservation, spots[0].site, -1)
            elif reservation.slots == most_claims(floor, request):
                floor.keeper.trim(reservation, reservation.slots - 1)
        containers = []
        for spot in spots:
            containers.append(floor.ledger.grant(request, spot.site.node, spot.fit.size, spot.fit.units))
            floor.enter(request, containers[-1], spot.site)
        if reservation is not None or not request.pending:
            floor.note_pending(request)
        self._asker.granted(request, containers)
