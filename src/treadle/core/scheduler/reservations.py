"""All the room that is kept, and who may use it meanwhile."""

from typing import Final

from treadle.core.scheduler.claims import AvailabilityProfile, Booked, Claim, Reservation, beside_bookings
from treadle.core.scheduler.nodes import NodeState, Space
from treadle.core.scheduler.policy import Policy
from treadle.core.scheduler.records import NEVER
from treadle.core.scheduler.requests import Request
from treadle.model.facts import Fact, Gone, ReservationFact

_NO_CLAIMS: Final[list[Claim]] = []
_NO_BOOKINGS: Final[list[Booked]] = []


class Reservations:
    """Reservations and bookings, by node. A request may backfill their room if it is sure to end in time."""

    def __init__(self, policy: Policy, changed: dict[NodeState, None]) -> None:
        self.by_request: dict[Request, Reservation] = {}  # oldest first
        self.bookings: dict[NodeState, list[Booked]] = {}
        self.rewritten: dict[Request, None] | None = None  # whose reservations have changed, if anyone asks
        self._claims: dict[NodeState, list[Claim]] = {}  # each oldest first
        self._policy = policy
        self._guarantees = policy.guarantees()
        self._changed = changed
        self.ranked_queues = 0  # in which priorities differ
        self.next_serial = 0

    def claims_on(self, node_state: NodeState) -> list[Claim]:
        return self._claims.get(node_state, _NO_CLAIMS)

    def bookings_on(self, node_state: NodeState) -> list[Booked]:
        return self.bookings.get(node_state, _NO_BOOKINGS)

    def reservation(self, request: Request) -> Reservation:
        """The request's reservation, made now if it has none."""
        reservation = self.by_request.get(request)
        if reservation is None:
            reservation = self.by_request[request] = Reservation(request, self.next_serial, self._policy.cluster.now_ms)
            self.next_serial += 1
        return reservation

    def claim(self, reservation: Reservation, node_state: NodeState, slots: int) -> None:
        """Keeps room for this many more tasks, or fewer. A reservation ends with its last claim."""
        claim = reservation.claims.get(node_state)
        if claim is None:
            claim = reservation.claims[node_state] = Claim(reservation, node_state)
            claims = self._claims.setdefault(node_state, [])
            claims.insert(len([other for other in claims if other.reservation.serial < reservation.serial]), claim)
        claim.slots += slots
        reservation.slots += slots
        reservation.gang_start_ms = -1
        self._changed[node_state] = None
        if self.rewritten is not None:
            self.rewritten[reservation.request] = None
        if claim.slots:
            return
        del reservation.claims[node_state]
        for node_states in (reservation.ready, reservation.backfillable, reservation.behind_masters):
            node_states.pop(node_state, None)
        self._claims[node_state].remove(claim)
        if not self._claims[node_state]:
            del self._claims[node_state]
        if not reservation.claims:
            del self.by_request[reservation.request]

    def drop(self, claim: Claim) -> None:
        """A gang has all of its claims or none."""
        reservation = claim.reservation
        for each in list(reservation.claims.values()) if reservation.request.gang else [claim]:
            self.claim(reservation, each.node_state, -each.slots)

    def trim(self, reservation: Reservation, slots: int) -> None:
        """Gives up the latest claims, down to this many slots."""
        while reservation.slots > slots:
            self.claim(reservation, next(reversed(reservation.claims)), -1)

    def take_facts(self) -> list[Fact]:
        """Of the reservations that have changed since the last call."""
        if not self.rewritten:
            return []
        facts: list[Fact] = []
        for request in self.rewritten:
            reservation = self.by_request.get(request)
            if reservation is None:
                facts.insert(0, Gone(request.key(), ReservationFact.tag()))  # before any new one with the same key
            else:
                slots = tuple([(node_state.node.name, claim.slots) for node_state, claim in reservation.claims.items()])
                facts.append(ReservationFact(request.key(), reservation.serial, reservation.made_ms, slots))
        self.rewritten.clear()
        return facts

    def profile(self, node_state: NodeState) -> Space:
        """Brings the node's claims up to date, and returns the room that is open to everyone."""
        if node_state not in self._claims and node_state not in self.bookings:
            return node_state.free_view()
        claims, bookings, space = self.claims_on(node_state), self.bookings_on(node_state), node_state.free()
        for booked in bookings:
            booked.withhold(space)
        profile = AvailabilityProfile(node_state, bookings)
        for claim in claims:
            profile.assess(claim)
            claim.withhold(space)
        return space

    def kept_from(self, node_state: NodeState, request: Request) -> list[Booked | Claim]:
        """The bookings and reservations on the node whose room the request may not use."""
        now_ms = self._policy.cluster.now_ms
        kept: list[Booked | Claim] = [booked for booked in self.bookings_on(node_state) if booked.bars(request, now_ms)]
        for claim in self.claims_on(node_state):
            holder = claim.reservation.request
            if holder is request:
                break
            if not claim.can_backfill(request, now_ms) and not self.outranks(request, holder):
                kept.append(claim)
        return kept

    def space_for(self, node_state: NodeState, request: Request) -> Space:
        """The node's free room that the request may use."""
        space = node_state.free()
        for kept in self.kept_from(node_state, request):
            kept.withhold(space)
        return space

    def capacity(self, node_state: NodeState, request: Request, at_ms: int, most: int) -> int:
        """How many of its tasks the request could keep room for here, were it to wait long enough."""
        pool = request.shape.pool_of(node_state) if request.may_use(node_state) else None
        if pool is None:
            return 0
        empty = beside_bookings(node_state.whole(), self.bookings_on(node_state), request, at_ms)
        return request.bundled(pool.count(node_state, empty, most))

    def outranks(self, request: Request, holder: Request) -> bool:
        """By priority within a queue, and between queues by being the only one that is owed."""
        if request.preemptible:
            return False
        if request.app.queue == holder.app.queue:
            return request.app.outranks(holder.app)
        policy = self._policy
        return self._guarantees and policy.owed(request, request.least) and not policy.owed(holder, holder.least)

    def may_let_in(self) -> bool:
        """Whether any kept room could be granted now."""
        if self.bookings or (self.by_request and self._any_may_outrank()):
            return True
        for reservation in self.by_request.values():  # noqa: SIM110 (a plain loop compiles to faster code)
            if reservation.backfillable or reservation.ready:
                return True
        return False

    def may_serve(self, request: Request) -> bool:
        """Whether the request could be granted any kept room."""
        if self.bookings or not self.by_request:
            return bool(self.bookings)
        if request.span_ms < NEVER or request.led or self._any_may_outrank():
            return True
        own = self.by_request.get(request)
        return own is not None and (request.gang or bool(own.ready))

    def _any_may_outrank(self) -> bool:
        return self._guarantees or self.ranked_queues > 0

    def own_nodes(self, request: Request) -> list[NodeState]:
        """Where room is kept for the request or its user."""
        node_states: dict[NodeState, None] = {}
        reservation = self.by_request.get(request)
        if reservation is not None:
            node_states.update(dict.fromkeys(reservation.claims) if request.gang else reservation.ready)
        for node_state, bookings in self.bookings.items():
            if any(booked.user == request.app.user for booked in bookings):
                node_states[node_state] = None
        return _fullest_first(node_states, request)

    def other_nodes(self, request: Request) -> list[NodeState]:
        """Where it may get at room that is kept for others."""
        node_states = dict.fromkeys(self.bookings) if request.span_ms < NEVER else {}
        may_outrank = self.ranked_queues > 0 or (self._guarantees and self._policy.owed(request, request.least))
        for holder, reservation in self.by_request.items():
            stalled = request.led and holder.gang and bool(reservation.behind_masters)
            if stalled or (may_outrank and holder is not request and self.outranks(request, holder)):
                node_states.update(dict.fromkeys(reservation.claims))
            elif request.span_ms < NEVER or request.led:
                node_states.update(reservation.backfillable)
        return _fullest_first(node_states, request)


def _fullest_first(node_states: dict[NodeState, None], request: Request) -> list[NodeState]:
    if not node_states:
        return []
    fitting = [
        (node_state.node.free.cpu_milli, node_state.rank, node_state)
        for node_state in node_states
        if request.size.fits_in(node_state.node.free)
    ]
    return [node_state for _, _, node_state in sorted(fitting)]
