"""The loop: grant what can be granted, take note of what is overtaken, and preempt where that is due."""

from treadle.core.scheduler.backfill import Shadows
from treadle.core.scheduler.node_selection import Assignment
from treadle.core.scheduler.preemption import Preemptor
from treadle.core.scheduler.records import NEVER, ResourceAsk
from treadle.core.scheduler.requests import Requester, RoomRequest
from treadle.core.scheduler.scheduling_pass import SchedulingPass
from treadle.core.scheduler.state import ClusterState
from treadle.model.settings.scheduler import SchedulerSettings


class FirstInLine(SchedulingPass):
    """Goes only as far as the first request that waits for room, or for a limit to allow it."""

    def take(self, ask: ResourceAsk) -> bool:
        return super().take(ask) or bool(self.backfill.passed or self.shortages)


class Placer:
    """Repeats scheduling passes until nothing more can start."""

    def __init__(self, state: ClusterState, settings: SchedulerSettings) -> None:
        self._state = state
        self._shadows = Shadows(state)
        self._backfill_ms = NEVER
        self._youngest: RoomRequest | None = None  # of those that this round has served
        self.preemption = Preemptor(state, settings)

    def wake_ms(self) -> int:
        return min(min(self._backfill_ms, self._state.patience.next_due_ms), self.preemption.wake_ms())

    def place(self, requester: Requester) -> None:
        """The preemptible tier comes last, so that nothing starts only to be stopped."""
        state = self._state
        state.patience.catch_up(state.cluster.now_ms)
        self._youngest = None
        self._grant_all(requester, False)
        while self._look_back():
            self._grant_all(requester, False)
        while self.preemption.run(requester):
            self._grant_all(requester, False)
        if state.preemptible_requests or state.reservations.by_request:  # one that is provided for bars nobody now
            self._grant_all(requester, True)

    def _grant_all(self, requester: Requester, preemptible_tier: bool) -> None:
        while self._step(requester, preemptible_tier):
            pass

    def _step(self, requester: Requester, preemptible_tier: bool) -> bool:
        """Makes one change, if there is any to make."""
        state = self._state
        state.catch_up()
        self._backfill_ms = NEVER
        if state.reservations.by_request and state.reservations.drop_unassured():
            return True
        if not self._worth_a_pass():
            return False
        scheduling_pass = SchedulingPass(state, self._shadows)
        request = scheduling_pass.run(preemptible_tier)
        if self._note_overtaken(scheduling_pass):
            return True
        if request is None:
            self._backfill_ms = scheduling_pass.wake_ms()
            return self._settle_ready(requester)
        self._grant(requester, request, scheduling_pass.assignments)
        return True

    def _worth_a_pass(self) -> bool:
        shapes = self._state.shapes
        return bool(shapes.waiting) and (shapes.may_have_room() or self._state.reservations.may_let_in())

    def _note_overtaken(self, scheduling_pass: SchedulingPass) -> bool:
        """Returns whether a request has become overdue, which changes the order."""
        state, overdue = self._state, False
        if state.profile.predicts:
            for shadow in scheduling_pass.backfill.shadows:
                overdue = state.patience.note(shadow.request, state.cluster.now_ms, shadow.starved) or overdue
            for shortage in scheduling_pass.shortages:
                if shortage.contested:
                    overdue = state.patience.note(shortage.request, state.cluster.now_ms, shortage.starved) or overdue
        return overdue

    def _look_back(self) -> bool:
        """The first request that is left waiting was also overtaken if the order put a younger one before it."""
        state, youngest = self._state, self._youngest
        self._youngest = None
        if youngest is None or not state.shapes.waiting or not state.profile.predicts:
            return False
        first = FirstInLine(state, self._shadows)
        first.run(False)
        blocked = [*first.backfill.passed, *[shortage.request for shortage in first.shortages]]
        if not blocked:
            return False
        request = blocked[0]
        twins = request.class_id == youngest.class_id and request.app.user == youngest.app.user
        if twins or request.app.serial >= youngest.app.serial:
            return False
        if not state.starves(request, youngest) or state.reservations.outranks(youngest, request):
            return False
        starved = False
        if request in state.patience.overtaken and not state.holds_less(youngest, request):
            if first.backfill.passed:
                starved = first.backfill.shadow(request, youngest).starved
            else:
                first.shortages[0].foresee()
                starved = first.shortages[0].starved
        return state.patience.note(request, state.cluster.now_ms, starved)

    def _settle_ready(self, requester: Requester) -> bool:
        """Room that a preemption has freed never stands idle: it is granted out of turn, or else let go."""
        reservations = self._state.reservations
        for request, reservation in reservations.by_request.items():
            if reservation.is_ready():
                scheduling_pass = SchedulingPass(self._state)
                if scheduling_pass.attempt(request):
                    self._grant(requester, request, scheduling_pass.assignments)
                else:
                    ready = [part for part in reservation.parts.values() if part.node_state in reservation.ready]
                    reservations.drop(ready[0])
                return True
        return False

    def _grant(self, requester: Requester, request: RoomRequest, assignments: list[Assignment]) -> None:
        state = self._state
        reservation = state.reservations.by_request.get(request)
        if reservation is not None and not request.gang and assignments[0].node_state in reservation.parts:
            state.reservations.reserve(reservation, assignments[0].node_state, -1)
        containers = []
        for assignment in assignments:
            node_state, fit = assignment.node_state, assignment.fit
            containers.append(state.ledger.grant(request, node_state.node, fit.size, fit.units))
            containers[-1].expected_ms = request.prediction.run_ms()
            state.enter(request, containers[-1], node_state)
        if state.patience.overtaken:
            state.patience.forget(request)
        if reservation is not None or not request.pending:
            state.note_pending(request)
        if not request.preemptible and (self._youngest is None or self._youngest.app.serial < request.app.serial):
            self._youngest = request
        requester.granted(request, containers)
