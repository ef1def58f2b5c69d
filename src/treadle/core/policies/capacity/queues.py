"""Queues, and the account that each keeps for every partition."""

from typing import Final

from treadle.core.policies.capacity.calculator import Calculator
from treadle.core.policies.capacity.vector import Vector
from treadle.model.settings.capacity import ANY, PREFIX, CapacityQueue, QueueCapacity

NO_CAPACITY: Final = QueueCapacity()


class CapacityQueueState:
    """One queue of the tree, with an account for each partition."""

    def __init__(
        self, settings: CapacityQueue, name: str, parent: "CapacityQueueState | None", calculator: Calculator
    ) -> None:
        self.settings = settings
        self.name = name
        self.path: str = name if parent is None else f"{parent.path}.{name}"
        self.parent = parent
        self.lineage: list[CapacityQueueState] = [self] if parent is None else [self, *parent.lineage]  # up to root
        self.calculator = calculator
        self.made = False  # on demand
        self.children: list[CapacityQueueState] = []
        self.accounts: dict[str, PartitionAccount] = {}
        self.max_size = calculator.vector_of(settings.max_size)
        self.max_running = settings.max_running
        self.jobs = 0  # here and below, as are those that are
        self.running = 0

    def key(self, ending: str) -> str:
        """The whole key of one of its settings."""
        return self.settings.keys.get(ending) or f"{PREFIX}{self.path}.{ending}"

    def recipient(self) -> "CapacityQueueState":
        """Of the jobs that name this queue."""
        return self.children[0] if self.settings.forwards else self

    def reaches(self, partition: str) -> bool:
        return not partition or partition in self.settings.labels or ANY in self.settings.labels

    def account(self, partition: str) -> "PartitionAccount":
        account = self.accounts.get(partition)
        if account is None:
            account = self.accounts[partition] = PartitionAccount(self, partition)
        return account


class PartitionAccount:
    """What one queue is guaranteed, holds and wants in one partition."""

    def __init__(self, queue: CapacityQueueState, partition: str) -> None:
        zero = queue.calculator.zero
        self.queue = queue
        self.calculator = queue.calculator
        self.partition = partition
        self.parent: PartitionAccount | None = None if queue.parent is None else queue.parent.account(partition)
        self.unlabelled: PartitionAccount = queue.account("") if partition else self
        self.configured = queue.settings.capacities.get(partition, NO_CAPACITY)
        self.open = queue.reaches(partition)
        self.priority = queue.settings.priority

        # What it is due, which follows from the nodes.
        self.whole = zero  # the partition
        self.fraction = 0.0  # of that
        self.max_fraction = 0.0
        self.least = zero  # its configured capacity, if that is an amount
        self.guarantee = zero
        self.maximum = zero

        # What it has.
        self.used = zero  # with what is
        self.reserved = zero
        self.masters = zero
        self.wanted = 0  # containers

        # Its place among its siblings.
        self.position = 0  # in the list of them
        self.usage = -1.0  # of its guarantee, or with none of the partition; negative until it is worked out
        self.children: list[PartitionAccount] = []
        self.in_order = False

    def key(self, ending: str) -> str:
        return self.queue.key(f"accessible-node-labels.{self.partition}.{ending}" if self.partition else ending)

    def charge(self, size: Vector, sign: int, reserved: bool) -> None:
        account: PartitionAccount | None = self
        while account is not None:
            account.used = account.used.plus(size, sign)
            if reserved:
                account.reserved = account.reserved.plus(size, sign)
            account.usage = -1.0
            account.in_order = False
            account = account.parent

    def want(self, change: int) -> None:
        account: PartitionAccount | None = self
        while account is not None:
            account.wanted += change
            account = account.parent

    def reset_order(self) -> None:
        """For when shares or children have changed."""
        self.usage = -1.0
        self.in_order = False
        self.children = []

    def usage_of_guarantee(self) -> float:
        calculator = self.calculator
        if not calculator.is_something(self.whole, self.whole):
            return 0.0
        return calculator.relative(
            self.whole, self.used, calculator.greater(self.whole, self.guarantee, calculator.minimum)
        )

    def neediest_first(self) -> "list[PartitionAccount]":
        """The children's accounts."""
        children = self.children
        if self.in_order:
            return children
        if not children:
            for position, child in enumerate(self.queue.children):
                children.append(child.account(self.partition))
                children[position].position = position
        for index in range(len(children)):  # an insertion sort, since seldom more than one has moved
            account = children[index]
            if account.usage < 0:
                account.measure()
            place = index
            while place and account.precedes(children[place - 1]):
                children[place] = children[place - 1]
                place -= 1
            children[place] = account
        self.in_order = True
        return children

    def measure(self) -> None:
        if self.fraction:
            self.usage = self.usage_of_guarantee()
        else:
            self.usage = self.calculator.relative(self.whole, self.used, self.whole)

    def precedes(self, other: "PartitionAccount") -> bool:
        if self.open != other.open:
            return self.open
        if (self.fraction > 0) != (other.fraction > 0):
            return self.fraction > 0
        if order := compare_need(self.usage, self.priority, other.usage, other.priority):
            return order < 0
        if self.least.memory and other.least.memory:
            if not self.least.equals(other.least):
                return self.least.values() > other.least.values()
        elif self.fraction != other.fraction:
            return self.fraction > other.fraction
        return self.position < other.position

    def room_for(self, child: "PartitionAccount", limit: Vector) -> Vector:
        """How much a child may hold, if this queue may hold so much."""
        return self.calculator.round_down(limit.minus(self.used).plus(child.used))


def compare_need(usage: float, priority: int, other_usage: float, other_priority: int) -> int:
    """Negative if the first is served first. Priority decides unless a guarantee is met on one side only."""
    if priority != other_priority and (usage < 1) == (other_usage < 1):
        return other_priority - priority
    return 0 if usage == other_usage else -1 if usage < other_usage else 1
