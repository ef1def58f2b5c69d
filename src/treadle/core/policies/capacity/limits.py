"""What keeps a job from holding more, judged from what is held now."""

from typing import Literal

from treadle.core.policies.capacity.jobs import CapacityJob
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.queues import PartitionAccount
from treadle.core.policies.capacity.vector import Vector
from treadle.core.scheduler.records import ResourceAsk
from treadle.model.reasons import JOBS, Limited
from treadle.model.settings.capacity import ANY, PREFIX, UNLIMITED, CapacitySettings


class RunningJobs:
    """Counts running jobs against the limits of queues and users."""

    def __init__(self, settings: CapacitySettings) -> None:
        self.user_limits = settings.user_max_running
        self.usual_limit = self.user_limits.get(ANY, UNLIMITED)
        self.by_user: dict[str, int] = {}

    def count(self, job: CapacityJob, leaf: LeafQueue, sign: int) -> None:
        job.running = sign > 0
        self.by_user[job.user] = self.by_user.get(job.user, 0) + sign
        if not self.by_user[job.user]:
            del self.by_user[job.user]
        for queue in leaf.lineage:
            queue.running += sign

    def has_room(self, job: CapacityJob, leaf: LeafQueue) -> bool:
        for queue in leaf.lineage:
            if queue.running >= queue.max_running:
                return False
        return self.room_of(job.user) > 0

    def room_of(self, user: str) -> int:
        return self.user_limits.get(user, self.usual_limit) - self.by_user.get(user, 0)

    def limit(self, job: CapacityJob, leaf: LeafQueue) -> Limited | None:
        if job.running or self.has_room(job, leaf):
            return None
        for queue in leaf.lineage:
            if queue.running >= queue.max_running:
                key = queue.key("max-parallel-apps")
                return Limited("queue", queue.path, key, JOBS, queue.running, 1, queue.max_running)
        key = f"{PREFIX}user.{f'{job.user}.' if job.user in self.user_limits else ''}max-parallel-apps"
        most = self.user_limits.get(job.user, self.usual_limit)
        return Limited("user", job.user, key, JOBS, self.by_user.get(job.user, 0), 1, most)


def reach_of(account: PartitionAccount, whole: Vector) -> Vector:
    """What the queue could hold now, with the others as they are."""
    parent = account.parent
    if parent is None:
        return account.maximum
    return account.calculator.lesser(whole, account.maximum, parent.room_for(account, reach_of(parent, whole)))


def masters_limit(
    job: CapacityJob, leaf: LeafQueue, account: PartitionAccount, size: Vector, whole: Vector
) -> Limited | None:
    """The first master in a queue may always start."""
    calculator = leaf.calculator
    if job.activated or account.masters.is_zero():
        return None
    key = leaf.key("maximum-am-resource-percent")
    most = leaf.masters_limit(account, calculator.round_down(reach_of(account, whole)))
    if not calculator.fits(account.masters.plus(size), most):
        return _limited("masters", leaf.path, key, account, account.masters, size, most)
    held = job.owner.holding(account.partition).masters
    most = leaf.user_masters_limit(account, job.owner, len(leaf.asking_jobs))
    if not calculator.fits(held.plus(size), most):
        return _limited("user's masters", job.user, key, account, held, size, most)
    return None


def queue_limit(job: CapacityJob, leaf: LeafQueue, partition: str, size: Vector) -> Limited | None:
    """A maximum that is all of the partition is no limit: what is lacking then is room."""
    calculator, reserved = leaf.calculator, job.reserved_in(partition)
    for queue in leaf.lineage:
        account = queue.account(partition)
        if queue.parent is None or calculator.fits(account.whole, account.maximum):
            continue
        used = account.used.minus(reserved)
        if not calculator.fits(used.plus(size), account.maximum):
            key = account.key("maximum-capacity" if partition in queue.settings.capacities else "capacity")
            limited = _limited("queue", queue.path, key, account, used, size, account.maximum)
            if limited.limit < calculator.frozen(account.whole).amounts().get(limited.resource, 0):
                return limited
    return None


def user_limit(
    job: CapacityJob,
    leaf: LeafQueue,
    account: PartitionAccount,
    earlier: Vector,
    last: ResourceAsk,
    consumed: Vector,
    weight: float,
) -> Limited | None:
    """A user who is at the limit, and not past it, gets one more container: the `last`, which follows the `earlier`.

    The leaf counts as holding `consumed`, and is divided among users of this total `weight`.
    """
    calculator, borrowing = leaf.calculator, account.partition != last.partition
    used = job.owner.holding(account.partition).used.minus(job.reserved_in(account.partition))
    if used.is_zero() and earlier.is_zero():
        return None
    divided = leaf.used_by_askers(account.partition).plus(earlier).plus(calculator.minimum)
    share = leaf.user_share(account, leaf.pool(account, consumed.plus(earlier)), divided, weight)
    most = leaf.weighted(leaf.user_limit(account, share, borrowing), job.owner)
    if not calculator.exceeds(account.whole, used.plus(earlier), most):
        return None
    capped = calculator.exceeds(account.whole, share, leaf.user_cap(account, borrowing))
    key = leaf.key("user-limit-factor" if capped else "minimum-user-limit-percent")
    return _limited("user", job.user, key, account, used, earlier.plus(calculator.vector(last.size)), most)


def _limited(
    scope: Literal["queue", "user", "masters", "user's masters"],
    name: str,
    key: str,
    account: PartitionAccount,
    used: Vector,
    size: Vector,
    most: Vector,
) -> Limited:
    """Names a resource that would pass the limit, by choice one of which the partition has more."""
    passed = account.calculator.counted(used.plus(size).minus(most))
    spare = account.whole.minus(most).values()
    index = max([(excess > 0, spare[number] > 0, -number) for number, excess in enumerate(passed)])[2] * -1
    resource = account.calculator.resources[index]
    return Limited(scope, name, key, resource, used.values()[index], size.values()[index], most.values()[index])
