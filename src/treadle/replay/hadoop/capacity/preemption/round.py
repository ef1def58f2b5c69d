"""One round of the monitor: each queue's ideal allocation, the containers chosen, and what more may be."""

from treadle.core.policies.capacity.jobs import CapacityJob, job_of
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.queues import CapacityQueueState
from treadle.core.policies.capacity.vector import Vector, of_counts
from treadle.core.scheduler.records import NodeContainer
from treadle.model.settings.capacity import CapacityPreemption
from treadle.replay.hadoop.capacity.accounting import Accounting
from treadle.replay.hadoop.capacity.preemption.ideal_allocation import Division, QueueSnapshot

Debts = dict[str, Vector]  # what one leaf has yet to give up, by partition


class Round:
    """What the steps of one round share."""

    def __init__(self, accounting: Accounting, settings: CapacityPreemption, shared: dict[str, bool]) -> None:
        """`shared` has every partition, and says whether jobs without its label may borrow it."""
        self.accounting = accounting
        self.settings = settings
        self.calculator = accounting.calculator
        self.cluster = accounting.tree.whole
        self.roots = [
            QueueSnapshot(accounting, accounting.tree.root.account(name), lent) for name, lent in shared.items()
        ]
        self.snapshots: dict[CapacityQueueState, dict[str, QueueSnapshot]] = {}
        for root in self.roots:
            self._index(root)
        self.leaves = [queue for queue in self.snapshots if isinstance(queue, LeafQueue) and queue.settings.preemptible]
        self.underserved: dict[QueueSnapshot, None] = {}
        self.allowance = self.cluster.times(settings.most_per_round)
        self.chosen: dict[CapacityJob, dict[NodeContainer, None]] = {}
        self.batch: dict[CapacityJob, list[NodeContainer]] = {}  # of those, since it was last taken
        self.dropped: list[NodeContainer] = []  # reservations, which go at once
        self.as_borrowers: set[NodeContainer] = set()  # chosen for being on a partition that they only borrow

    def _index(self, snapshot: QueueSnapshot) -> None:
        self.snapshots.setdefault(snapshot.account.queue, {})[snapshot.account.partition] = snapshot
        for child in snapshot.children:
            self._index(child)

    def size_of(self, container: NodeContainer) -> Vector:
        return self.calculator.vector(container.size)

    def total_of(self, containers: list[NodeContainer]) -> Vector:
        return self.calculator.total([self.size_of(container) for container in containers])

    def snapshot_of(self, container: NodeContainer) -> QueueSnapshot:
        return self.snapshots[self.accounting.leaf_of(container.app)][container.partition]

    # What is due.

    def assess(self, with_reserved: bool, balancing: bool) -> None:
        calculator = self.calculator
        for root in self.roots:
            root.ideal = root.guarantee
            self._divide(root, with_reserved, balancing)
        for leaf in self.leaves:
            for snapshot in self.snapshots[leaf].values():
                snapshot.due = snapshot.excess
                if not calculator.exceeds(
                    self.cluster, snapshot.used, snapshot.guarantee.times(1 + self.settings.dead_zone)
                ):
                    snapshot.due = calculator.zero
                elif not with_reserved and calculator.is_something(self.cluster, snapshot.excess):
                    snapshot.due = calculator.scale(snapshot.excess, self.settings.pace)

    def _divide(self, parent: QueueSnapshot, with_reserved: bool, balancing: bool) -> None:
        if parent.children:
            Division(parent, with_reserved, balancing, self.underserved).run(self.allowance)
            for child in parent.children:
                self._divide(child, with_reserved, balancing)

    def debts(self, leaf: LeafQueue) -> Debts:
        snapshots = self.snapshots[leaf].items()
        return {
            name: snapshot.due
            for name, snapshot in snapshots
            if self.calculator.is_something(self.cluster, snapshot.due)
        }

    def paid(self, debt: Vector, container: NodeContainer) -> Vector:
        """A debt, less a container that is chosen already. Hadoop overlooks one that would settle it."""
        size = self.size_of(container)
        return (
            debt.minus(size) if self.calculator.exceeds(self.snapshot_of(container).account.whole, debt, size) else debt
        )

    # What is chosen.

    def all_chosen(self) -> list[NodeContainer]:
        return [container for containers in self.chosen.values() for container in containers]

    def has(self, container: NodeContainer) -> bool:
        return container in self.chosen.get(job_of(container.app), {})

    def choose(self, container: NodeContainer) -> None:
        job = job_of(container.app)
        self.chosen.setdefault(job, {})[container] = None
        self.batch.setdefault(job, []).append(container)

    def take_batch(self) -> list[NodeContainer]:
        batch, self.batch = self.batch, {}
        return [container for containers in batch.values() for container in containers]

    def collect(self, container: NodeContainer, debts: Debts, cautious: bool) -> bool:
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


def least_urgent_first(job: CapacityJob) -> list[NodeContainer]:
    return sorted(job.containers, key=_urgency, reverse=True)


def _urgency(container: NodeContainer) -> tuple[int, int, int]:
    return container.ask.priority, container.ask.request, container.serial


def newest_first(containers: list[NodeContainer]) -> list[NodeContainer]:
    """By job, and then within the job."""
    return sorted(containers, key=_age, reverse=True)


def _age(container: NodeContainer) -> tuple[int, int]:
    return container.app.serial, container.serial
