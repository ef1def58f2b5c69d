"""Clearing a reserved node for the container that waits there."""

from functools import cmp_to_key

from treadle.core.scheduler.capacity.preemption.round import Round, newest_first
from treadle.core.scheduler.capacity.preemption.stakes import Stake
from treadle.core.scheduler.capacity.vector import Vector
from treadle.core.scheduler.records import Container


class ByGuarantee:
    """Takes from queues that hold more than their ideal, on the cheapest nodes first."""

    def __init__(self, turn: Round) -> None:
        turn.assess(with_reserved=True, balancing=False)
        self.turn = turn
        self.debts = {turn.stakes[leaf][name]: debt for leaf in turn.leaves for name, debt in turn.debts(leaf).items()}

    def choose(self, reservations: list[Container]) -> None:
        turn, calculator = self.turn, self.turn.calculator
        costs: dict[Container, float] = {}
        for reservation in reservations:
            victims, enough = self._victims(reservation, False)
            if enough:
                cost = calculator.zero
                for victim in victims:
                    cost = cost.plus(turn.size_of(victim))
                costs[reservation] = calculator.ratio(cost, turn.size_of(reservation))
        for reservation in sorted(costs, key=lambda each: costs[each]):
            victims, enough = self._victims(reservation, True)
            for victim in victims:
                if enough:
                    turn.choose(victim)
                else:  # the round's allowance is not given back
                    self.debts[turn.stake_of(victim)] = self.debts[turn.stake_of(victim)].plus(turn.size_of(victim))

    def _victims(self, reservation: Container, paying: bool) -> tuple[list[Container], bool]:
        """Those that are not yet chosen, and whether they make room."""
        turn, calculator = self.turn, self.turn.calculator
        wanted, room = turn.size_of(reservation), calculator.vector(reservation.node.free)
        victims: list[Container] = []
        if calculator.fits(wanted, room):
            return victims, False
        for container in newest_first(list(reservation.node.containers)):
            stake, size = turn.stake_of(container), turn.size_of(container)
            debt = self.debts.get(stake)
            if debt is None or container.ask.for_master or not calculator.fits(size, debt.capped(turn.allowance)):
                continue
            if paying:
                self.debts[stake], turn.allowance = debt.minus(size), turn.allowance.minus(size)
            if not turn.has(container):
                victims.append(container)
            room = room.plus(size)
            if calculator.fits(wanted, room):
                return victims, True
        return victims, False


class ByPriority:
    """Takes from queues of lower priority, for one that is short of its guarantee."""

    def __init__(self, turn: Round) -> None:
        self.turn = turn

    def choose(self, reservations: list[Container], made_by_ms: int) -> None:
        turn, calculator = self.turn, self.turn.calculator
        promised: dict[Stake, Vector] = {}
        for reservation in self._in_order(reservations):
            stake = turn.stake_of(reservation)
            coming = promised.get(stake, calculator.zero)
            held = stake.used.minus(stake.account.reserved).plus(coming)
            if reservation.granted_ms > made_by_ms or not calculator.exceeds(turn.cluster, stake.guarantee, held):
                continue
            victims = self._victims(reservation)
            if victims is not None:
                promised[stake] = coming.plus(turn.size_of(reservation))
                for victim in victims:
                    turn.choose(victim)
                    turn.allowance = turn.allowance.minus(turn.size_of(victim))

    def _victims(self, reservation: Container) -> list[Container] | None:
        turn, calculator = self.turn, self.turn.calculator
        wanted, room = turn.size_of(reservation), calculator.vector(reservation.node.free)
        allowance = turn.allowance
        victims: list[Container] = []
        for container in self._in_order(list(reservation.node.containers)):
            size = turn.size_of(container)
            if calculator.fits(wanted, room):
                break
            if container.ask.for_master or self._lead(reservation, container) <= 0:
                continue
            if not calculator.exceeds(turn.cluster, size, allowance):
                allowance, room = allowance.minus(size), room.plus(size)
                victims.append(container)
        return victims if calculator.fits(wanted, room) else None

    def _lead(self, one: Container, other: Container) -> int:
        """In priority, where the paths to their queues part."""
        ours, theirs = self.turn.books.leaf_of(one.applicant), self.turn.books.leaf_of(other.applicant)
        for index in range(1, min(len(ours.lineage), len(theirs.lineage)) + 1):
            if ours.lineage[-index] is not theirs.lineage[-index]:
                return ours.lineage[-index].settings.priority - theirs.lineage[-index].settings.priority
        return 0

    def _in_order(self, containers: list[Container]) -> list[Container]:
        return sorted(containers, key=cmp_to_key(self._compare))

    def _compare(self, one: Container, other: Container) -> int:
        return self._lead(other, one) or one.granted_ms - other.granted_ms
