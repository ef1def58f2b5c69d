"""The loop: grant what can be granted, reserve for what is overtaken, and preempt where that is due."""

from treadle.core.scheduler.backfill import most_reserved_slots, reserve_first
from treadle.core.scheduler.node_selection import Assignment
from treadle.core.scheduler.preemption import Preemptor
from treadle.core.scheduler.requests import Requester, RoomRequest
from treadle.core.scheduler.scheduling_pass import SchedulingPass
from treadle.core.scheduler.state import ClusterState
from treadle.model.settings.scheduler import SchedulerSettings


class Placer:
    """Repeats scheduling passes until nothing more can start."""

    def __init__(self, state: ClusterState, settings: SchedulerSettings) -> None:
        self._state = state
        self.preemption = Preemptor(state, settings)

    def place(self, requester: Requester) -> None:
        """The preemptible tier comes last, so that nothing starts only to be stopped."""
        self._grant_all(requester, False)
        while self.preemption.run(requester):
            self._grant_all(requester, False)
        if self._state.preemptible_requests:
            self._grant_all(requester, True)

    def _grant_all(self, requester: Requester, preemptible_tier: bool) -> None:
        while self._step(requester, preemptible_tier):
            pass

    def _step(self, requester: Requester, preemptible_tier: bool) -> bool:
        """Makes one change, if there is any to make."""
        state = self._state
        state.catch_up()
        if not self._worth_a_pass():
            return False
        scheduling_pass = SchedulingPass(state)
        request = scheduling_pass.run(preemptible_tier)
        if request is None:
            return self._settle_ready(requester)
        if scheduling_pass.passed and not request.preemptible:
            for assignment in scheduling_pass.assignments:
                if reserve_first(state, scheduling_pass.passed, request, assignment.node_state):
                    return True
        self._grant(requester, request, scheduling_pass.assignments)
        return True

    def _worth_a_pass(self) -> bool:
        for shape in self._state.shapes.waiting:
            if shape.has_room():
                return True
        return bool(self._state.shapes.waiting) and self._state.reservations.may_let_in()

    def _settle_ready(self, requester: Requester) -> bool:
        """Room that has been gathered never stands idle: it is granted out of turn, or else let go."""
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
        if reservation is not None and not request.gang:
            if assignments[0].node_state in reservation.parts:
                state.reservations.reserve(reservation, assignments[0].node_state, -1)
            elif reservation.slots == most_reserved_slots(state, request):
                state.reservations.trim(reservation, reservation.slots - 1)
        containers = []
        for assignment in assignments:
            node_state, fit = assignment.node_state, assignment.fit
            containers.append(state.ledger.grant(request, node_state.node, fit.size, fit.units))
            state.enter(request, containers[-1], node_state)
        if reservation is not None or not request.pending:
            state.note_pending(request)
        requester.granted(request, containers)
