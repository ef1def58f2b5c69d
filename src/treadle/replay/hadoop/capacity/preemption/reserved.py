"""Clearing a reserved node for the container that waits there."""

from functools import cmp_to_key

from treadle.core.policies.capacity.vector import Vector
from treadle.core.scheduler.records import Container
from treadle.replay.hadoop.capacity.preemption.ideal_allocation import QueueAllocation
from treadle.replay.hadoop.capacity.preemption.round import Round, newest_first


class ByGuarantee:
    """Takes from queues that hold more than their ideal, on the cheapest nodes first."""

    def __init__(self, turn: Round) -> None:
        turn.assess(with_reserved=True, balancing=False)
        self.turn = turn
        self.debts = {
            turn.allocations[leaf][name]: debt for leaf in turn.leaves for name, debt in turn.debts(leaf).items()
        }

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
                    self.debts[turn.allocation_of(victim)] = self.debts[turn.allocation_of(victim)].plus(
                        turn.size_of(victim)
                    )

    def _victims(self, reservation: Container, paying: bool) -> tuple[list[Container], bool]:
        """Those that are not yet chosen, and whether they make room."""
        turn, calculator = self.turn, self.turn.calculator
        wanted, room = turn.size_of(reservation), calculator.vector(reservation.node.free)
        victims: list[Container] = []
        if calculator.fits(wanted, room):
            return victims, False
        for container in newest_first(list(reservation.node.containers)):
            allocation, size = turn.allocation_of(container), turn.size_of(container)
            debt = self.debts.get(allocation)
            if debt is None or container.ask.for_master or not calculator.fits(size, debt.capped(turn.allowance)):
                continue
            if paying:
                self.debts[allocation], turn.allowance = debt.minus(size), turn.allowance.minus(size)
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
        promised: dict[QueueAllocation, Vector] = {}
        for reservation in self._in_order(reservations):
            allocation = turn.allocation_of(reservation)
            coming = promised.get(allocation, calculator.zero)
            held = allocation.used.minus(allocation.account.reserved).plus(coming)
            if reservation.granted_ms > made_by_ms or not calculator.exceeds(turn.cluster, allocation.guarantee, held):
                continue
            victims = self._victims(reservation)
            if victims is not None:
                promised[allocation] = coming.plus(turn.size_of(reservation))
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
        ours, theirs = self.turn.accounting.leaf_of(one.app), self.turn.accounting.leaf_of(other.app)
        for index in range(1, min(len(ours.lineage), len(theirs.lineage)) + 1):
            if ours.lineage[-index] is not theirs.lineage[-index]:
                return ours.lineage[-index].settings.priority - theirs.lineage[-index].settings.priority
        return 0

    def _in_order(self, containers: list[Container]) -> list[Container]:
        return sorted(containers, key=cmp_to_key(self._compare))

    def _compare(self, one: Container, other: Container) -> int:
        return self._lead(other, one) or one.granted_ms - other.granted_ms
