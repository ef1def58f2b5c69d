"""A queue that takes jobs: its lines, its users, and the limits that it sets them."""

from treadle.core.policies.capacity.calculator import Calculator
from treadle.core.policies.capacity.jobs import CapacityJob, Line, User
from treadle.core.policies.capacity.queues import CapacityQueueState, PartitionAccount
from treadle.core.policies.capacity.vector import Vector
from treadle.core.policies.hadoop.floats import f32
from treadle.model.settings.capacity import CapacityQueue


class LeafQueue(CapacityQueueState):
    """Orders its jobs, and works out the limits on each user and on masters."""

    def __init__(
        self, settings: CapacityQueue, name: str, parent: CapacityQueueState | None, calculator: Calculator
    ) -> None:
        super().__init__(settings, name, parent, calculator)
        rules = settings.leaf
        assert rules is not None
        self.rules = rules
        self.user_percent = rules.user_percent
        self.user_factor = rules.user_factor
        self.fairly = rules.ordering != "fifo"
        self.by_size = rules.ordering == "fair by size"
        self.members: dict[CapacityJob, None] = {}
        self.active = Line(self.fairly)
        self.hungry = Line(self.fairly)  # those of the active that ask for something
        self.unsorted: dict[CapacityJob, None] = {}  # whose figures have changed
        self.users: dict[str, User] = {}
        self.askers: dict[User, None] = {}  # the users among whom the queue is divided
        self.askers_weight = 0.0
        self.askers_used: dict[str, Vector] = {}  # by partition
        self.asking_jobs: dict[str, dict[int, CapacityJob]] = {}  # by user and serial

    # Jobs.

    def activate(self, job: CapacityJob) -> None:
        job.active = True
        job.owner.active_jobs += 1
        self.active.add(job)
        if job.asks:
            self.hungry.add(job)

    def remove(self, job: CapacityJob) -> None:
        del self.members[job]
        if job.active:
            job.owner.active_jobs -= 1
            self.active.discard(job)
            self.unsorted.pop(job, None)
        job.owner.jobs -= 1
        if not job.owner.jobs:
            self._set_asking(job.owner, False)
            del self.users[job.user]

    def reweigh(self, job: CapacityJob) -> None:
        if self.fairly and job.active:
            self.unsorted[job] = None

    def sort(self) -> None:
        if self.unsorted:
            for job in self.unsorted:
                self.active.discard(job)
                self.hungry.discard(job)
                job.weigh(self.by_size)
                self.active.add(job)
                if job.asks:
                    self.hungry.add(job)
            self.unsorted.clear()

    def count_master(self, job: CapacityJob, sign: int) -> None:
        """Counts the job's master, or stops counting it."""
        job.activated = sign > 0
        account, holding = self.account(job.master_partition), job.owner.holding(job.master_partition)
        account.masters = account.masters.plus(job.master_size, sign)
        holding.masters = holding.masters.plus(job.master_size, sign)

    # Users.

    def user(self, name: str) -> User:
        user = self.users.get(name)
        if user is None:
            user = self.users[name] = User(name, self.settings.user_weights.get(name, 1.0), self.calculator.zero)
        return user

    def start_asking(self, job: CapacityJob) -> bool:
        """Returns whether it is its user's first job to ask."""
        first = job.user not in self.asking_jobs
        if first:
            self.asking_jobs[job.user] = {}
            self._set_asking(job.owner, True)
        self.asking_jobs[job.user][job.serial] = job
        return first

    def stop_asking(self, job: CapacityJob) -> bool:
        """Returns whether it was its user's last job to ask."""
        jobs = self.asking_jobs.get(job.user)
        if jobs is None:
            return False
        jobs.pop(job.serial, None)
        if not jobs:
            del self.asking_jobs[job.user]
            self._set_asking(job.owner, False)
        return not jobs

    def _set_asking(self, user: User, asking: bool) -> None:
        if user.asking == asking:
            return
        user.asking = asking
        if asking:
            self.askers[user] = None
        else:
            del self.askers[user]
        self.askers_weight = total_weight(list(self.askers))
        for partition, holding in user.holdings.items():
            self.askers_used[partition] = self.used_by_askers(partition).plus(holding.used, 1 if asking else -1)

    def used_by_askers(self, partition: str) -> Vector:
        return self.askers_used.get(partition, self.calculator.zero)

    def charge_user(self, user: User, partition: str, size: Vector, sign: int) -> None:
        holding = user.holding(partition)
        holding.used = holding.used.plus(size, sign)
        if user.asking:
            self.askers_used[partition] = self.used_by_askers(partition).plus(size, sign)

    # Limits.

    def pool(self, account: PartitionAccount, consumed: Vector) -> Vector:
        """What the users divide: the guarantee, or a little more than they have once they are past it."""
        calculator = self.calculator
        guarantee = calculator.greater(account.whole, account.guarantee, calculator.minimum)
        return (
            guarantee if calculator.exceeds(account.whole, guarantee, consumed) else consumed.plus(calculator.minimum)
        )

    def user_share(self, account: PartitionAccount, pool: Vector, divided: Vector, weight: float) -> Vector:
        """An even part of what is divided, and no less than the percentage of the pool that each user is sure of."""
        calculator = self.calculator
        even = calculator.divide(divided, weight)
        return calculator.greater(account.whole, even, calculator.hundredth(pool.times(self.user_percent)))

    def user_cap(self, account: PartitionAccount, borrowing: bool) -> Vector:
        calculator = self.calculator
        if borrowing:
            return account.whole
        if self.user_factor == -1 or account.guarantee.is_zero():
            return calculator.round_down(account.maximum)
        return calculator.greater(account.whole, account.guarantee, calculator.minimum).times(self.user_factor)

    def user_limit(self, account: PartitionAccount, share: Vector, borrowing: bool) -> Vector:
        """For a weight of 1."""
        return self.calculator.round_up(self.calculator.lesser(account.whole, share, self.user_cap(account, borrowing)))

    def weighted(self, limit: Vector, user: User) -> Vector:
        return limit if user.weight == 1 else self.calculator.round_down(limit.times(user.weight))

    def masters_limit(self, account: PartitionAccount, reach: Vector) -> Vector:
        """`reach` is what the queue could hold now, with the others as they are."""
        base = reach if not account.partition and self.calculator.fits(account.guarantee, reach) else account.guarantee
        return self.calculator.scale_up(base, account.configured.master_share)

    def user_masters_limit(self, account: PartitionAccount, user: User, users: int) -> Vector:
        return self.calculator.scale_up(account.guarantee, self.user_masters_part(account, user, users))

    def user_masters_part(self, account: PartitionAccount, user: User, users: int) -> float:
        """Of the queue's guarantee."""
        part = account.configured.master_share
        if self.user_factor == -1:
            return part
        each = max(f32(self.user_percent / 100), f32(1 / max(users, 1)))
        return f32(f32(part * min(f32(each * user.weight), 1.0)) * self.user_factor)


def total_weight(users: list[User]) -> float:
    total = 0.0
    for user in users:
        total = f32(total + user.weight)
    return total
