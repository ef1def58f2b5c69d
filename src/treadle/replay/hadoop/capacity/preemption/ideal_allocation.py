"""What each queue holds and wants of one partition in one round, and what it would ideally have."""

from math import ceil
from typing import Final

from treadle.core.policies.capacity.calculator import DominantCalculator, quotient
from treadle.core.policies.capacity.jobs import User
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.queues import PartitionAccount, compare_need
from treadle.core.policies.capacity.vector import Vector, of_counts
from treadle.core.policies.hadoop.floats import f32
from treadle.core.policies.hadoop.ties import Heap
from treadle.replay.hadoop.capacity.accounting import Accounting
from treadle.replay.hadoop.capacity.figures import OWN

NO_GUARANTEE: Final = float(2**31 - 1)  # how well served a queue without one counts as


class QueueSnapshot:
    """One queue's figures in one partition, for one round."""

    def __init__(self, accounting: Accounting, account: PartitionAccount, shared: bool) -> None:
        queue, zero = account.queue, account.calculator.zero
        self.account = account
        self.calculator = account.calculator
        self.used = account.used
        self.guarantee = account.whole.times(account.fraction) if account.guarantee.is_zero() else account.guarantee
        self.maximum = account.maximum
        if self.maximum.is_zero():
            self.maximum = account.whole.times(1.0 if shared else account.max_fraction)
        self.children: list[QueueSnapshot] = [
            QueueSnapshot(accounting, each.account(account.partition), shared) for each in queue.children
        ]
        self.wanted = zero  # as far as users' limits allow
        self.unreserved = zero  # of that
        self.protected = zero  # of what it has past its guarantee
        self.exposed = zero
        self.ideal = zero
        self.excess = zero  # over that, as far as one round may go
        self.due = zero  # to be taken in this round
        if isinstance(queue, LeafQueue) and queue.active.jobs:
            self._add_wishes(queue, accounting.figures[queue].user_limit(account, OWN))
        for child in self.children:
            self.wanted, self.unreserved = self.wanted.plus(child.wanted), self.unreserved.plus(child.unreserved)
        self._split_extra()

    def _add_wishes(self, leaf: LeafQueue, limit: Vector) -> None:
        partition, zero = self.account.partition, self.calculator.zero
        wishes: dict[User, tuple[Vector, Vector]] = {}
        for job in leaf.hungry.jobs:
            if job.asks[0].partition == partition:
                wish = self.calculator.vector(job.wanted())
                wanted, unreserved = wishes.get(job.owner, (zero, zero))
                wishes[job.owner] = (
                    wanted.plus(wish),
                    unreserved.plus(wish.minus(job.reserved_in(partition)).positive()),
                )
        for user, (wanted, unreserved) in wishes.items():
            room = leaf.weighted(limit, user).minus(user.holding(partition).used).positive()
            self.wanted = self.wanted.plus(wanted.capped(room))
            self.unreserved = self.unreserved.plus(unreserved.capped(room))

    def _split_extra(self) -> None:
        calculator, whole = self.calculator, self.account.whole
        extra = calculator.greater(whole, self.used.minus(self.guarantee), calculator.zero)
        if not self.children and self.account.queue.settings.preemptible:
            self.exposed = extra
            return
        below = calculator.total([child.exposed for child in self.children])
        self.exposed = calculator.lesser(whole, below, extra)
        if calculator.exceeds(whole, extra, below):
            self.protected = extra.minus(below)


class Division:
    """Divides a parent's ideal among its children: what they have within their guarantees, and then the rest."""

    def __init__(
        self, parent: QueueSnapshot, with_reserved: bool, balancing: bool, underserved: dict[QueueSnapshot, None]
    ) -> None:
        self.calculator = parent.calculator
        self.children = parent.children
        self.whole = parent.ideal
        self.with_reserved = with_reserved  # what a reservation stands for is still wanted
        self.balancing = balancing  # a leaf may be due more than both its guarantee and what it has
        self.underserved = underserved  # is added to, neediest first

    def run(self, allowance: Vector) -> None:
        calculator, whole = self.calculator, self.whole
        guaranteed = [child for child in self.children if calculator.is_something(whole, child.guarantee)]
        left = self._fill(guaranteed, whole)
        if calculator.is_something(whole, left):
            self._fill([child for child in self.children if child not in guaranteed], left)
        overfull = [child for child in self.children if calculator.exceeds(whole, child.used, child.ideal)]
        over = calculator.total([child.used.minus(child.ideal) for child in overfull])
        pace = calculator.relative(whole, allowance, over) if calculator.exceeds(whole, over, allowance) else 1.0
        for child in self.children:
            sure = calculator.lesser(whole, child.used.plus(child.wanted), child.guarantee)
            kept = calculator.greater(whole, sure, child.ideal)
            above = calculator.exceeds(whole, child.used, kept)
            child.excess = child.used.minus(kept).times(pace) if above else calculator.zero

    def _fill(self, snapshots: list[QueueSnapshot], left: Vector) -> Vector:
        """Returns what was left after the first offer, which is all that Hadoop holds back from the unguaranteed."""
        calculator, whole = self.calculator, self.whole
        needy: Heap[QueueSnapshot] = Heap(self._compare)
        for snapshot in snapshots:
            above = calculator.exceeds(whole, snapshot.used, snapshot.guarantee)
            snapshot.ideal = (
                snapshot.guarantee.capped(snapshot.used).plus(snapshot.protected) if above else snapshot.used
            )
            left = left.minus(snapshot.ideal)
            if calculator.exceeds(whole, snapshot.used.plus(snapshot.wanted), snapshot.ideal):
                needy.push(snapshot)
        after_first: Vector | None = None
        while needy.items and calculator.is_something(whole, left):
            rivals, pot = needy.items.copy(), left
            for snapshot in self._neediest(needy):
                if calculator.any_positive(left):
                    taken = self._accept(snapshot, self._portion(snapshot, rivals, pot).capped(left))
                    if calculator.is_something(whole, taken):
                        needy.push(snapshot)
                    after_first = after_first or left.minus(taken)
                    left = left.minus(taken).positive()
        while needy.items:
            self.underserved[needy.pop()] = None
        return after_first or left

    def _compare(self, one: QueueSnapshot, other: QueueSnapshot) -> int:
        return compare_need(self._served(one), one.account.priority, self._served(other), other.account.priority)

    def _served(self, snapshot: QueueSnapshot) -> float:
        if not self.calculator.is_something(self.whole, snapshot.guarantee):
            return NO_GUARANTEE
        return self.calculator.relative(self.whole, snapshot.ideal, snapshot.guarantee)

    def _neediest(self, needy: Heap[QueueSnapshot]) -> list[QueueSnapshot]:
        snapshots = [needy.pop()]
        while needy.items and self._compare(snapshots[-1], needy.items[0]) >= 0:
            snapshots.append(needy.pop())
        self.underserved.update(dict.fromkeys(snapshots + needy.items[:1]))
        return snapshots

    def _portion(self, snapshot: QueueSnapshot, rivals: list[QueueSnapshot], pot: Vector) -> Vector:
        if not isinstance(self.calculator, DominantCalculator):
            return self.calculator.scale(pot, self._part(snapshot, rivals, 0))
        return of_counts(
            [ceil(count * self._part(snapshot, rivals, index)) for index, count in enumerate(pot.counts())]
        )

    def _part(self, snapshot: QueueSnapshot, rivals: list[QueueSnapshot], resource: int) -> float:
        """By guarantee; by capacity where a guarantee of this resource has been rounded away; else evenly."""
        total = fractions = 0.0
        rounded_away = False
        for rival in rivals:
            count = rival.guarantee.counts()[resource]
            total, fractions = total + count, f32(fractions + rival.account.fraction)
            rounded_away = rounded_away or (not count and rival.account.fraction > 0)
        if not total or not fractions or not self.calculator.is_something(self.whole, snapshot.guarantee):
            return f32(1 / len(rivals))
        if rounded_away:
            return f32(snapshot.account.fraction / fractions)
        return quotient(snapshot.guarantee.counts()[resource], total)

    def _accept(self, snapshot: QueueSnapshot, offered: Vector) -> Vector:
        calculator, whole = self.calculator, self.whole
        wish = snapshot.used.plus(snapshot.wanted if self.with_reserved else snapshot.unreserved).minus(snapshot.ideal)
        taken = calculator.lesser(whole, offered, wish).capped(snapshot.maximum.minus(snapshot.ideal).positive())
        if not self.balancing and not snapshot.children:
            room = calculator.greater(whole, snapshot.used, snapshot.guarantee).minus(snapshot.ideal)
            taken = calculator.lesser(whole, taken, calculator.greater(whole, room, calculator.zero))
        taken = taken.positive().capped(offered)
        snapshot.ideal = snapshot.ideal.plus(taken)
        return taken
