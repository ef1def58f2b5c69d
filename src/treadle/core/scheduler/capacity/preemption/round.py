"""One round of the monitor: the queues' stakes, the containers chosen so far, and what more may be chosen."""

from treadle.core.scheduler.capacity.beating.books import Books
from treadle.core.scheduler.capacity.jobs import Job, job_of
from treadle.core.scheduler.capacity.leaves import LeafQueue
from treadle.core.scheduler.capacity.preemption.stakes import Division, Stake
from treadle.core.scheduler.capacity.queues import Queue
from treadle.core.scheduler.capacity.vector import Vector, of_counts
from treadle.core.scheduler.records import Container
from treadle.model.settings.capacity import Preemption

Debts = dict[str, Vector]  # what one leaf has yet to give up, by partition


class Round:
    def __init__(self, books: Books, settings: Preemption, shared: dict[str, bool]) -> None:
        """`shared` has every partition, and says whether jobs without its label may borrow it."""
        self.books = books
        self.settings = settings
        self.calculator = books.calculator
        self.cluster = books.tree.whole
        self.roots = [Stake(books, books.tree.root.account(name), lent) for name, lent in shared.items()]
        self.stakes: dict[Queue, dict[str, Stake]] = {}
        for root in self.roots:
            self._index(root)
        self.leaves = [queue for queue in self.stakes if isinstance(queue, LeafQueue) and queue.settings.preemptible]
        self.underserved: dict[Stake, None] = {}
        self.allowance = self.cluster.times(settings.most_per_round)
        self.chosen: dict[Job, dict[Container, None]] = {}
        self.batch: dict[Job, list[Container]] = {}  # of those, since it was last taken
        self.dropped: list[Container] = []  # reservations, which go at once
        self.as_borrowers: set[Container] = set()  # chosen for being on a partition that they only borrow

    def _index(self, stake: Stake) -> None:
        self.stakes.setdefault(stake.account.queue, {})[stake.account.partition] = stake
        for child in stake.children:
            self._index(child)

    def size_of(self, container: Container) -> Vector:
        return self.calculator.vector(container.size)

    def stake_of(self, container: Container) -> Stake:
        return self.stakes[self.books.leaf_of(container.applicant)][container.partition]

    # What is due.

    def assess(self, with_reserved: bool, balancing: bool) -> None:
        calculator = self.calculator
        for root in self.roots:
            root.ideal = root.guarantee
            self._divide(root, with_reserved, balancing)
        for leaf in self.leaves:
            for stake in self.stakes[leaf].values():
                stake.due = stake.excess
                if not calculator.exceeds(self.cluster, stake.used, stake.guarantee.times(1 + self.settings.dead_zone)):
                    stake.due = calculator.zero
                elif not with_reserved and calculator.is_something(self.cluster, stake.excess):
                    stake.due = calculator.scale(stake.excess, self.settings.pace)

    def _divide(self, parent: Stake, with_reserved: bool, balancing: bool) -> None:
        if parent.children:
            Division(parent, with_reserved, balancing, self.underserved).run(self.allowance)
            for child in parent.children:
                self._divide(child, with_reserved, balancing)

    def debts(self, leaf: LeafQueue) -> Debts:
        stakes = self.stakes[leaf].items()
        return {name: stake.due for name, stake in stakes if self.calculator.is_something(self.cluster, stake.due)}

    def paid(self, debt: Vector, container: Container) -> Vector:
        """A debt, less a container that is chosen already. Hadoop overlooks one that would settle it."""
        size = self.size_of(container)
        return debt.minus(size) if self.calculator.exceeds(self.stake_of(container).account.whole, debt, size) else debt

    # What is chosen.

    def all_chosen(self) -> list[Container]:
        return [container for containers in self.chosen.values() for container in containers]

    def has(self, container: Container) -> bool:
        return container in self.chosen.get(job_of(container.applicant), {})

    def choose(self, container: Container) -> None:
        job = job_of(container.applicant)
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


def least_urgent_first(job: Job) -> list[Container]:
    return sorted(job.containers, key=_urgency, reverse=True)


def _urgency(container: Container) -> tuple[int, int, int]:
    return container.ask.priority, container.ask.request, container.serial


def newest_first(containers: list[Container]) -> list[Container]:
    """By job, and then within the job."""
    return sorted(containers, key=_age, reverse=True)


def _age(container: Container) -> tuple[int, int]:
    return container.applicant.serial, container.serial
