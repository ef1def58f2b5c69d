"""The figures of a leaf that Hadoop refreshes only now and then. A decision turns on how stale they are."""

from typing import Final

from treadle.core.policies.capacity.jobs import CapacityJob, Line, User
from treadle.core.policies.capacity.leaves import LeafQueue, total_weight
from treadle.core.policies.capacity.queues import PartitionAccount
from treadle.core.policies.capacity.vector import Vector
from treadle.core.policies.hadoop.floats import f32

# The kinds of user limit.
OWN: Final = 0
BORROWED: Final = 1
AMONG_ALL: Final = 2


class Figures:
    """One leaf queue's cached limits, and its jobs that wait to be activated."""

    def __init__(self, leaf: LeafQueue) -> None:
        self.leaf = leaf
        self.calculator = leaf.calculator
        self.parked: list[CapacityJob] = []  # by a limit on running jobs, in order of arrival
        self.inactive = Line(False)  # by a limit on masters
        self.reach = leaf.calculator.zero  # what the leaf could hold when it was last offered a node
        self.ratios: dict[str, float] = {}  # by partition; a running sum of the users', with its rounding errors
        self.limits: list[dict[str, Vector]] = [{}, {}, {}]  # by kind and partition, until the users change
        self.stale_from_ms: dict[str, int] = {}  # the first masters' heartbeat to find a partition's limit gone
        self.changed_ms = 0  # the first masters' heartbeat since the users last changed
        self.idle_users = 0  # with no job but those that wait to be activated
        self.noticed_idle_users = 0  # as of the last time that a limit was worked out

    def note_reach(self, limit: Vector, cluster: Vector) -> bool:
        """Returns whether it has changed."""
        most = self.calculator.round_down(self.leaf.account("").maximum)
        before, self.reach = self.reach, self.calculator.lesser(cluster, most, limit)
        return not before.equals(self.reach)

    def note_use(self, user: User, account: PartitionAccount) -> None:
        holding = user.holding(account.partition)
        before, holding.ratio = holding.ratio, self.calculator.ratio(holding.used, account.whole)
        self.ratios[account.partition] = f32(self.ratios.get(account.partition, 0.0) + f32(holding.ratio - before))

    def sum_afresh(self) -> None:
        for partition in self.ratios:
            self.ratios[partition] = 0.0
            for user in self.leaf.users.values():
                user.holding(partition).ratio = 0.0
                self.note_use(user, self.leaf.account(partition))

    def count_idle_users(self) -> None:
        self.idle_users = len([user for user in self.leaf.users.values() if user.jobs and not user.active_jobs])

    def forget_limits(self, masters_ms: int) -> None:
        self.changed_ms = masters_ms
        for partition in self.limits[OWN]:
            self.stale_from_ms[partition] = masters_ms
        for limits in self.limits:
            if limits:
                limits.clear()

    def user_limit(self, account: PartitionAccount, kind: int) -> Vector:
        """For a weight of 1."""
        limit = self.limits[kind].get(account.partition)
        if limit is None:
            leaf = self.leaf
            consumed = self.calculator.scale_up(account.whole, self.ratios.get(account.partition, 0.0))
            pool = leaf.pool(account, consumed)
            if kind == AMONG_ALL:
                share = leaf.user_share(account, pool, pool, total_weight(list(leaf.users.values())))
            else:
                divided = leaf.used_by_askers(account.partition).plus(self.calculator.minimum)
                share = leaf.user_share(account, pool, divided, leaf.askers_weight)
            limit = self.limits[kind][account.partition] = leaf.user_limit(account, share, kind == BORROWED)
            self.noticed_idle_users = self.idle_users
        return limit

    def catch_up_with_masters(self, interval_ms: int, until_ms: int) -> None:
        """Makes up for masters' heartbeats that replay skips. In Hadoop, each refreshes a user limit."""
        if self.leaf.user_percent >= 100:  # the number of users is then of no account
            return
        for job in self.leaf.active.jobs:
            if job.partition not in self.limits[OWN]:
                if job.heartbeats_between(self.changed_ms, until_ms, interval_ms):
                    self.user_limit(self.leaf.account(job.partition), OWN)
                elif job.heartbeats_between(self.stale_from_ms.get(job.partition, 0), until_ms, interval_ms):
                    self.noticed_idle_users = self.idle_users
        self.changed_ms = until_ms
        self.stale_from_ms = dict.fromkeys(self.leaf.accounts, until_ms)
