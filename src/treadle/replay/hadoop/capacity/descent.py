"""One walk from root, neediest queue first, to the first ask that takes the node. It changes no account."""

from treadle.core.policies.capacity.jobs import CapacityJob
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.queues import PartitionAccount
from treadle.core.policies.capacity.vector import Vector
from treadle.core.scheduler.records import NodeContainer, SchedulerNode
from treadle.replay.hadoop.asks import ANYWHERE
from treadle.replay.hadoop.capacity.accounting import Accounting
from treadle.replay.hadoop.capacity.asks import CapacityAsk, LocalityDelay, capacity_ask
from treadle.replay.hadoop.capacity.figures import BORROWED, OWN


class Bid:
    def __init__(self, ask: CapacityAsk, closeness: int, fits: bool, traded: NodeContainer | None) -> None:
        self.ask = ask
        self.closeness = closeness
        self.fits = fits  # or else it would reserve the node
        self.traded = traded  # a reservation that it gives up for this


class Descent:
    """With `borrowing`, a shared partition's node is offered to the jobs that have no label."""

    def __init__(self, accounting: Accounting, patience: LocalityDelay, node: SchedulerNode, borrowing: bool) -> None:
        self.accounting = accounting
        self.calculator = accounting.calculator
        self.cluster = accounting.tree.whole
        self.trading = accounting.trading
        self.patience = patience
        self.node = node
        self.borrowing = borrowing
        self.partition = "" if borrowing else node.partition  # of the jobs that are served
        self.bid: Bid | None = None
        self.offered = False  # some ask was within all limits, so another node might fare otherwise
        self.changed = False  # a count or a stale figure

    def run(self) -> None:
        root = self.accounting.tree.root
        self._offer(root.account(self.node.partition), root.account(self.partition).whole)

    def _offer(self, account: PartitionAccount, limit: Vector) -> Vector | None:
        """Returns room that is kept from later queues, as an ask below was too large for it."""
        if not (account.unlabelled.wanted if self.borrowing else account.open and account.wanted):
            return None
        queue = account.queue
        most = self.calculator.lesser(self.cluster, account.maximum, limit)
        ceiling = account.whole if self.borrowing else most
        if isinstance(queue, LeafQueue):
            return self._offer_to_leaf(queue, account, limit, ceiling)
        reserved = account.unlabelled.reserved
        if not self._is_below(account, ceiling, Vector(reserved.memory, reserved.cores, self.calculator.zero.others)):
            return None
        limit = self.calculator.lesser(self.cluster, limit, account.maximum)
        kept: Vector | None = None
        for child in account.neediest_first():
            if child.unlabelled.wanted if self.borrowing else child.wanted:
                more = self._offer(child, account.room_for(child, limit if kept is None else limit.minus(kept)))
                if self.bid is not None:
                    return None
                if more is not None:
                    more = self.calculator.greater(self.cluster, more, self.calculator.zero)
                    kept = more if kept is None else kept.plus(more)
        return kept

    def _is_below(self, account: PartitionAccount, ceiling: Vector, reserved: Vector) -> bool:
        if self.calculator.exceeds(self.cluster, ceiling, account.used):
            return True
        return self.trading and self.calculator.exceeds(self.cluster, ceiling, account.used.minus(reserved))

    def _offer_to_leaf(
        self, leaf: LeafQueue, account: PartitionAccount, limit: Vector, ceiling: Vector
    ) -> Vector | None:
        calculator, figures = self.calculator, self.accounting.figures[leaf]
        leaf.sort()
        jobs = leaf.hungry.jobs
        if not self._is_below(account, ceiling, calculator.zero):
            jobs = self._traders(leaf, account, ceiling)
            if not jobs:
                return None
        elif not leaf.active.jobs:
            return None
        if figures.note_reach(limit, self.cluster):
            self.changed = True
        headroom = ceiling.minus(account.used)
        user_limit = figures.user_limit(account, BORROWED if self.borrowing else OWN)
        for job in jobs:
            if job.asks and job.asks[0].partition == self.partition:
                excess = self._excess(job, account, leaf.weighted(user_limit, job.owner))
                if excess is not None and not self._offer_to_job(job, headroom, excess):
                    return headroom
                if self.bid is not None:
                    break
        return None

    def _traders(self, leaf: LeafQueue, account: PartitionAccount, ceiling: Vector) -> list[CapacityJob]:
        """The jobs at the head of a full leaf whose reservations would each bring it back under its limit."""
        jobs: list[CapacityJob] = []
        for job in leaf.active.jobs:
            if not self._is_below(account, ceiling, job.reserved_in("")):
                break
            jobs.append(job)
        return jobs

    def _excess(self, job: CapacityJob, account: PartitionAccount, limit: Vector) -> Vector | None:
        """What the job must give up to be within its user's limit; None if it cannot."""
        calculator = self.calculator
        used = job.owner.holding(account.partition).used
        if not calculator.exceeds(self.cluster, used, limit):
            return calculator.zero
        if not self.trading:
            return None
        unlabelled = job.owner.holding("").used if account.partition else used
        if job.reservations:
            unlabelled = unlabelled.minus(job.reserved_in(""))
        return None if calculator.exceeds(self.cluster, unlabelled, limit) else used.minus(limit)

    def _offer_to_job(self, job: CapacityJob, headroom: Vector, excess: Vector) -> bool:
        """Only its first ask that is still open counts. Returns False if that is too large for the queue."""
        for each in job.asks:
            ask = capacity_ask(each)
            if self.borrowing and ask.for_master and not self.accounting.masters_borrow:
                return True
            if self.trading or ask.wants_another():
                reserved = job.reserved_in(self.node.partition) if self.trading else self.calculator.zero
                if not self.calculator.fits(ask.vector, headroom.plus(reserved)):
                    return False
                self.offered = True
                self._offer_to_ask(ask, headroom, excess)
                break
        return True

    def _offer_to_ask(self, ask: CapacityAsk, headroom: Vector, excess: Vector) -> None:
        """Counts stop where they can no longer matter, so that heartbeats come to change nothing."""
        calculator, node, nodes = self.calculator, self.node, self.patience.nodes
        if ask.unlabelled_offers < nodes:
            ask.unlabelled_offers += 1
            self.changed = True
        if self.borrowing and ask.unlabelled_offers < nodes:
            return
        if ask.offers <= nodes:
            ask.offers += 1
            self.changed = True
        closeness = self.patience.closeness(ask, node, False)
        if closeness > ANYWHERE or not calculator.fits_node(ask.size, node.total):
            return
        lacking = calculator.greater(self.cluster, ask.vector.minus(headroom), excess)
        over_limit = calculator.any_positive(lacking)
        fits = calculator.fits_node(ask.size, node.free)
        if not self.trading or (not over_limit and ask.wants_another()):
            self.bid = Bid(ask, closeness, fits, None)
        elif fits and (not over_limit or calculator.fits(lacking, ask.vector)):
            for reservation in ask.job.reservations:
                if reservation.ask is ask:
                    self.bid = Bid(ask, closeness, True, reservation)
                    return

    def holds_up(self, bid: Bid) -> bool:
        """Hadoop's second look at a bid, which goes by each resource where the walk may have gone by one."""
        calculator, ask = self.calculator, bid.ask
        account = ask.leaf.account(self.node.partition)
        freed = calculator.zero if bid.traded is None else ask.vector
        limit = self.accounting.figures[ask.leaf].user_limit(account, BORROWED if self.borrowing else OWN)
        used = ask.job.owner.holding(account.partition).used.minus(freed)
        if calculator.exceeds(self.cluster, used, ask.leaf.weighted(limit, ask.job.owner)):
            return False
        more = ask.vector.minus(freed)
        above: PartitionAccount | None = account
        while above is not None:
            if not calculator.fits(above.used.plus(more), above.whole if self.borrowing else above.maximum):
                return False
            above = above.parent
        return True
