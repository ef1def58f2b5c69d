"""One round of the monitor: each queue's ideal allocation, the containers chosen, and what more may be."""

from treadle.core.policies.capacity.jobs import CapacityJob, job_of
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.queues import CapacityQueueState
from treadle.core.policies.capacity.vector import Vector, of_counts
from treadle.core.scheduler.records import Container
from treadle.model.settings.capacity import CapacityPreemption
from treadle.replay.hadoop.capacity.accounting import Accounting
from treadle.replay.hadoop.capacity.preemption.ideal_allocation import Division, QueueAllocation

Debts = dict[str, Vector]  # what one leaf has yet to give up, by partition


class Round:
    def __init__(self, accounting: Accounting, settings: CapacityPreemption, shared: dict[str, bool]) -> None:
        """`shared` has every partition, and says whether jobs without its label may borrow it."""
        self.accounting = accounting
        self.settings = settings
        self.calculator = accounting.calculator
        self.cluster = accounting.tree.whole
        self.roots = [
            QueueAllocation(accounting, accounting.tree.root.account(name), lent) for name, lent in shared.items()
        ]
        self.allocations: dict[CapacityQueueState, dict[str, QueueAllocation]] = {}
        for root in self.roots:
            self._index(root)
        self.leaves = [
            queue for queue in self.allocations if isinstance(queue, LeafQueue) and queue.settings.preemptible
        ]
        self.underserved: dict[QueueAllocation, None] = {}
        self.allowance = self.cluster.times(settings.most_per_round)
        self.chosen: dict[CapacityJob, dict[Container, None]] = {}
        self.batch: dict[CapacityJob, list[Container]] = {}  # of those, since it was last taken
        self.dropped: list[Container] = []  # reservations, which go at once
        self.as_borrowers: set[Container] = set()  # chosen for being on a partition that they only borrow

    def _index(self, allocation: QueueAllocation) -> None:
        self.allocations.setdefault(allocation.account.queue, {})[allocation.account.partition] = allocation
        for child in allocation.children:
            self._index(child)

    def size_of(self, container: Container) -> Vector:
        return self.calculator.vector(container.size)

    def allocation_of(self, container: Container) -> QueueAllocation:
        return self.allocations[self.accounting.leaf_of(container.app)][container.partition]

    # What is due.

    def assess(self, with_reserved: bool, balancing: bool) -> None:
        calculator = self.calculator
        for root in self.roots:
            root.ideal = root.guarantee
            self._divide(root, with_reserved, balancing)
        for leaf in self.leaves:
            for allocation in self.allocations[leaf].values():
                allocation.due = allocation.excess
                if not calculator.exceeds(
                    self.cluster, allocation.used, allocation.guarantee.times(1 + self.settings.dead_zone)
                ):
                    allocation.due = calculator.zero
                elif not with_reserved and calculator.is_something(self.cluster, allocation.excess):
                    allocation.due = calculator.scale(allocation.excess, self.settings.pace)

    def _divide(self, parent: QueueAllocation, with_reserved: bool, balancing: bool) -> None:
        if parent.children:
            Division(parent, with_reserved, balancing, self.underserved).run(self.allowance)
            for child in parent.children:
                self._divide(child, with_reserved, balancing)

    def debts(self, leaf: LeafQueue) -> Debts:
        allocations = self.allocations[leaf].items()
        return {
            name: allocation.due
            for name, allocation in allocations
            if self.calculator.is_something(self.cluster, allocation.due)
        }

    def paid(self, debt: Vector, container: Container) -> Vector:
        """A debt, less a container that is chosen already. Hadoop overlooks one that would settle it."""
        size = self.size_of(container)
        return (
            debt.minus(size)
            if self.calculator.exceeds(self.allocation_of(container).account.whole, debt, size)
            else debt
        )

    # What is chosen.

    def all_chosen(self) -> list[Container]:
        return [container for containers in self.chosen.values() for container in containers]

    def has(self, container: Container) -> bool:
        return container in self.chosen.get(job_of(container.app), {})

    def choose(self, container: Container) -> None:
        job = job_of(container.app)
        self.chosen.setdefault(job, {})[container] = None
        self.batch.setdefault(job, []).append(container)

    def take_batch(self) -> list[Container]:
        batch, self.batch = self.batch, {}
        return [container for containers in batch.values() for container in containers]

    def collect(self, container: Container, debts: Debts, cautious: bool) -> bool:
        """Chooses the container if it lessens the debt. If `cautious`, only while every resource is owed."""
        calculator, size, debt = self.calculator, self.size_of(container), debts.get(container.partition)
        if debt is None or self.has(container):
            return False
        debt = debts[container.partition] = of_counts([int(count) or -1 for count in debt.counts()])
        rest = debt.minus(size)
        lessens = calculator.exceeds(self.cluster, debt.positive(), rest.positive())
        if not (calculator.all_positive(debt) if cautious else lessens) or not calculator.fits(size, self.allowance):
            return False
        self.allowance = self.allowance.minus(size)
        debts[container.partition] = rest
        if not calculator.is_something(self.cluster, rest):
            del debts[container.partition]
        self.choose(container)
        return True


def least_urgent_first(job: CapacityJob) -> list[Container]:
    return sorted(job.containers, key=_urgency, reverse=True)


def _urgency(container: Container) -> tuple[int, int, int]:
    return container.ask.priority, container.ask.request, container.serial


def newest_first(containers: list[Container]) -> list[Container]:
    """By job, and then within the job."""
    return sorted(containers, key=_age, reverse=True)


def _age(container: Container) -> tuple[int, int]:
    return container.app.serial, container.serial
