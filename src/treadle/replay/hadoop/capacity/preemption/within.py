"""Taking from one job of a leaf for another: for a higher priority, or for a user who is short of their part."""

from treadle.core.policies.capacity.jobs import CapacityJob, User
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.vector import Vector
from treadle.core.policies.hadoop.ties import Heap, tree_sorted
from treadle.core.scheduler.records import NEVER
from treadle.model.settings.capacity import IntraQueuePreemption
from treadle.replay.hadoop.capacity.figures import AMONG_ALL
from treadle.replay.hadoop.capacity.preemption.ideal_allocation import QueueSnapshot
from treadle.replay.hadoop.capacity.preemption.round import Round, least_urgent_first


class UserSnapshot:
    def __init__(self, user: User, partition: str, limit: Vector) -> None:
        holding = user.holding(partition)
        self.whole_limit = limit
        self.limit = limit.minus(holding.masters)  # these leave out masters
        self.used = holding.used.minus(holding.masters)
        self.ideal = user.zero
        self.chosen = user.zero
        self.at_limit = False  # all that it has over its limit is spoken for


class JobSnapshot:
    def __init__(self, round_: Round, job: CapacityJob, user: UserSnapshot, partition: str) -> None:
        zero = round_.calculator.zero
        self.job = job
        self.user = user
        self.used = round_.total_of([container for container in job.containers if container.partition == partition])
        self.chosen = zero
        self.master = job.master_size if job.master_partition == partition and job.master_start_ms != NEVER else zero
        self.wanted = (
            round_.calculator.vector(job.wanted()) if job.asks and job.asks[0].partition == partition else zero
        )
        self.ideal = zero
        self.lacking = zero
        self.spare = zero
        self.due = zero  # of that


class Contest:
    """Among the jobs of one leaf, for one partition."""

    def __init__(self, round_: Round, settings: IntraQueuePreemption, leaf: LeafQueue, snapshot: QueueSnapshot) -> None:
        self.round_ = round_
        self.calculator = round_.calculator
        self.cluster = round_.cluster
        self.settings = settings
        self.leaf = leaf
        self.snapshot = snapshot
        self.partition = snapshot.account.partition
        self.users: dict[User, UserSnapshot] = {}
        self.losers: list[JobSnapshot] = []  # all jobs, the least deserving first

    def assess(self) -> None:
        round_, leaf, account = self.round_, self.leaf, self.snapshot.account
        figures = round_.accounting.figures[leaf]
        jobs = figures.inactive.jobs + leaf.active.jobs
        if len(jobs) < 2 or account.usage_of_guarantee() < self.settings.threshold:
            return
        limit = figures.user_limit(account, AMONG_ALL)
        heap: Heap[JobSnapshot] = Heap(self._compare)
        for job in jobs:
            if job.owner not in self.users:
                self.users[job.owner] = UserSnapshot(job.owner, self.partition, leaf.weighted(limit, job.owner))
            heap.push(JobSnapshot(round_, job, self.users[job.owner], self.partition))
        deserving = [heap.pop() for _ in jobs]
        self.losers = tree_sorted(deserving, lambda one, other: self._compare(other, one))
        self._share_out(deserving)
        self._find_spare()
        for winner in reversed(self.losers):
            if self.calculator.is_something(self.cluster, winner.lacking):
                for loser in self.losers:
                    self._transfer(loser, winner)

    def _compare(self, one: JobSnapshot, other: JobSnapshot) -> int:
        if not (self.leaf.fairly and self.settings.users_first):
            return other.job.priority - one.job.priority or one.job.serial - other.job.serial
        if one.user is other.user:
            return -1 if one.job.precedes(other.job, True) else 1
        if one.user.used.equals(other.user.used):
            return one.job.serial - other.job.serial
        return -1 if self.calculator.exceeds(self.cluster, other.user.used, one.user.used) else 1

    def _share_out(self, deserving: list[JobSnapshot]) -> None:
        calculator, cluster = self.calculator, self.cluster
        left = self.snapshot.used.minus(self.snapshot.due).minus(self.snapshot.account.masters)
        for each in deserving:
            user = each.user
            if not calculator.is_something(cluster, left) or (
                self.settings.cautious and not calculator.all_positive(left)
            ):
                return
            chosen = self.round_.chosen.get(each.job, {})
            each.chosen = self.round_.total_of([one for one in chosen if one.ask.partition == self.partition])
            user.chosen = user.chosen.plus(each.chosen)
            if calculator.exceeds(cluster, user.limit, user.ideal):
                kept = each.used.minus(each.master).minus(each.chosen)
                wish = calculator.lesser(cluster, kept.plus(each.wanted), user.limit.minus(user.ideal))
                each.ideal = calculator.lesser(cluster, left, wish)
                user.ideal, left = user.ideal.plus(each.ideal), left.less(each.ideal)
                if calculator.exceeds(cluster, each.ideal, kept):
                    each.lacking = each.ideal.minus(kept)

    def _find_spare(self) -> None:
        calculator, cluster, due = self.calculator, self.cluster, self.snapshot.due
        most = self.snapshot.guarantee.times(self.settings.most)
        most = most.minus(due) if calculator.exceeds(cluster, most, due) else calculator.zero
        most = calculator.lesser(cluster, most, self.round_.allowance)
        for each in self.losers:
            if calculator.is_something(cluster, most) and calculator.is_something(cluster, each.used):
                over = each.used.minus(each.ideal).less(each.chosen).less(each.master)
                over = over.less(calculator.minimum) if self.settings.users_first else over
                each.spare = calculator.lesser(cluster, calculator.greater(cluster, over, calculator.zero), most)
                most = most.less(each.spare)

    def _transfer(self, loser: JobSnapshot, winner: JobSnapshot) -> None:
        calculator, cluster, user = self.calculator, self.cluster, loser.user
        if not calculator.is_something(cluster, loser.spare) or not calculator.exceeds(cluster, loser.spare, loser.due):
            return
        same_user, over_limit = user is winner.user, calculator.exceeds(cluster, user.used, user.limit)
        allowed = loser.job.priority < winner.job.priority if same_user else over_limit or not self.settings.users_first
        if not allowed or winner.lacking.is_zero():
            return
        offered = loser.spare.minus(loser.due)
        if not same_user and over_limit and loser.job.priority == winner.job.priority:
            over = calculator.zero if user.at_limit else user.used.minus(user.chosen).minus(user.limit)
            if calculator.exceeds(cluster, offered, over):
                offered, user.at_limit = over, True
        if calculator.is_something(cluster, offered):
            moved = calculator.lesser(cluster, winner.lacking, offered)
            winner.lacking, loser.due = winner.lacking.minus(moved), loser.due.plus(moved)

    def choose(self, contests: "dict[QueueSnapshot, Contest]") -> None:
        """With users first, nobody is taken down to their limit."""
        round_, calculator = self.round_, self.calculator
        debts = {self.partition: calculator.total([loser.due for loser in self.losers])}
        held = {user: user.holding(self.partition).used for user in self.users}
        for job in [loser.job for loser in self.losers if not loser.due.is_zero()]:
            for container in least_urgent_first(job):
                if round_.has(container) or container.ask.for_master:
                    continue
                rest = held[job.owner].minus(round_.size_of(container))
                contest = contests.get(round_.snapshot_of(container))
                user = contest.users.get(job.owner) if contest is not None and self.settings.users_first else None
                if user is not None and not calculator.exceeds(self.cluster, rest, user.whole_limit):
                    break
                if round_.collect(container, debts, self.settings.cautious):
                    held[job.owner] = rest


def choose_within_queues(round_: Round, settings: IntraQueuePreemption) -> None:
    contests: dict[QueueSnapshot, Contest] = {}
    for root in round_.roots:
        for snapshot in round_.underserved:
            leaf = snapshot.account.queue
            if isinstance(leaf, LeafQueue) and snapshot.account.partition == root.account.partition:
                contests[snapshot] = Contest(round_, settings, leaf, snapshot)
                contests[snapshot].assess()
    for container in round_.all_chosen():
        contest = contests.get(round_.snapshot_of(container))
        for loser in [] if contest is None else contest.losers:
            loser.due = round_.paid(loser.due, container)
    for contest in contests.values():
        if contest.leaf.settings.preemptible and contest.leaf.settings.preemptible_within:
            contest.choose(contests)
