"""Clearing a reserved node for the container that waits there."""

from functools import cmp_to_key

from treadle.core.policies.capacity.vector import Vector
from treadle.core.scheduler.records import NodeContainer
from treadle.replay.hadoop.capacity.preemption.ideal_allocation import QueueSnapshot
from treadle.replay.hadoop.capacity.preemption.round import Round, newest_first


class ByGuarantee:
    """Takes from queues that hold more than their ideal, on the cheapest nodes first."""

    def __init__(self, round_: Round) -> None:
        round_.assess(with_reserved=True, balancing=False)
        self.round_ = round_
        self.debts = {
            round_.snapshots[leaf][name]: debt for leaf in round_.leaves for name, debt in round_.debts(leaf).items()
        }

    def choose(self, reservations: list[NodeContainer]) -> None:
        round_, calculator = self.round_, self.round_.calculator
        costs: dict[NodeContainer, float] = {}
        for reservation in reservations:
            victims, enough = self._victims(reservation, False)
            if enough:
                costs[reservation] = calculator.ratio(round_.total_of(victims), round_.size_of(reservation))
        for reservation in sorted(costs, key=lambda each: costs[each]):
            victims, enough = self._victims(reservation, True)
            for victim in victims:
                if enough:
                    round_.choose(victim)
                else:  # the round's allowance is not given back
                    snapshot = round_.snapshot_of(victim)
                    self.debts[snapshot] = self.debts[snapshot].plus(round_.size_of(victim))

    def _victims(self, reservation: NodeContainer, paying: bool) -> tuple[list[NodeContainer], bool]:
        """Those that are not yet chosen, and whether they make room."""
        round_, calculator = self.round_, self.round_.calculator
        wanted, room = round_.size_of(reservation), calculator.vector(reservation.node.free)
        victims: list[NodeContainer] = []
        if calculator.fits(wanted, room):
            return victims, False
        for container in newest_first(list(reservation.node.containers)):
            snapshot, size = round_.snapshot_of(container), round_.size_of(container)
            debt = self.debts.get(snapshot)
            if debt is None or container.ask.for_master or not calculator.fits(size, debt.capped(round_.allowance)):
                continue
            if paying:
                self.debts[snapshot], round_.allowance = debt.minus(size), round_.allowance.minus(size)
            if not round_.has(container):
                victims.append(container)
            room = room.plus(size)
            if calculator.fits(wanted, room):
                return victims, True
        return victims, False


class ByPriority:
    """Takes from queues of lower priority, for one that is short of its guarantee."""

    def __init__(self, round_: Round) -> None:
        self.round_ = round_

    def choose(self, reservations: list[NodeContainer], made_by_ms: int) -> None:
        round_, calculator = self.round_, self.round_.calculator
        promised: dict[QueueSnapshot, Vector] = {}
        for reservation in self._in_order(reservations):
            snapshot = round_.snapshot_of(reservation)
            coming = promised.get(snapshot, calculator.zero)
            held = snapshot.used.minus(snapshot.account.reserved).plus(coming)
            if reservation.granted_ms > made_by_ms or not calculator.exceeds(round_.cluster, snapshot.guarantee, held):
                continue
            victims = self._victims(reservation)
            if victims is not None:
                promised[snapshot] = coming.plus(round_.size_of(reservation))
                for victim in victims:
                    round_.choose(victim)
                    round_.allowance = round_.allowance.minus(round_.size_of(victim))

    def _victims(self, reservation: NodeContainer) -> list[NodeContainer] | None:
        round_, calculator = self.round_, self.round_.calculator
        wanted, room = round_.size_of(reservation), calculator.vector(reservation.node.free)
        allowance = round_.allowance
        victims: list[NodeContainer] = []
        for container in self._in_order(list(reservation.node.containers)):
            size = round_.size_of(container)
            if calculator.fits(wanted, room):
                break
            if container.ask.for_master or self._lead(reservation, container) <= 0:
                continue
            if not calculator.exceeds(round_.cluster, size, allowance):
                allowance, room = allowance.minus(size), room.plus(size)
                victims.append(container)
        return victims if calculator.fits(wanted, room) else None

    def _lead(self, one: NodeContainer, other: NodeContainer) -> int:
        """In priority, where the paths to their queues part."""
        ours, theirs = self.round_.accounting.leaf_of(one.app), self.round_.accounting.leaf_of(other.app)
        for index in range(1, min(len(ours.lineage), len(theirs.lineage)) + 1):
            if ours.lineage[-index] is not theirs.lineage[-index]:
                return ours.lineage[-index].settings.priority - theirs.lineage[-index].settings.priority
        return 0

    def _in_order(self, containers: list[NodeContainer]) -> list[NodeContainer]:
        return sorted(containers, key=cmp_to_key(self._compare))

    def _compare(self, one: NodeContainer, other: NodeContainer) -> int:
        return self._lead(other, one) or one.granted_ms - other.granted_ms
