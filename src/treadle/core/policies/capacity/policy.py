"""The `capacity` policy. All that it answers follows from what is held and asked for now, so facts rebuild it."""

from math import fsum

from msgspec.structs import replace

from treadle.core.policies.capacity import limits
from treadle.core.policies.capacity.calculator import Calculator, DominantCalculator
from treadle.core.policies.capacity.intake import CapacityAdmission
from treadle.core.policies.capacity.jobs import CapacityJob, User, job_of
from treadle.core.policies.capacity.leaves import LeafQueue, total_weight
from treadle.core.policies.capacity.queues import CapacityQueueState, PartitionAccount
from treadle.core.policies.capacity.tree import Tree
from treadle.core.policies.capacity.vector import Vector
from treadle.core.policies.hadoop.masters import UncountedMasters
from treadle.core.scheduler.amount import ResourceSum, amount_of
from treadle.core.scheduler.policy import ClusterTotals, Policy, Visitor
from treadle.core.scheduler.records import Application, NodeContainer, ResourceAsk, SchedulerNode
from treadle.model.errors import Refused
from treadle.model.job import JobSpec
from treadle.model.reasons import Limited
from treadle.model.resources import MEMORY, Resources
from treadle.model.settings import Settings
from treadle.model.settings.capacity import CapacityQueue, Leaf, QueueCapacity
from treadle.model.status import QueueStatus


class CapacityPolicy(Policy):
    """Offers asks from the queue that uses least of its guarantee, as Hadoop's CapacityScheduler does."""

    def __init__(self, settings: Settings, cluster: ClusterTotals) -> None:
        super().__init__(cluster)
        capacity = settings.capacity
        assert capacity is not None
        self.settings = capacity
        self.calculator = DominantCalculator(settings.yarn) if capacity.dominant else Calculator(settings.yarn)
        self.tree = Tree(capacity, cluster, self.calculator)
        self.intake = CapacityAdmission(settings, capacity, self.tree)
        self.running = limits.RunningJobs(capacity)
        self.uncounted = UncountedMasters(cluster, self.calculator.resources if capacity.dominant else [MEMORY])

    def leaf_of(self, app: Application) -> LeafQueue:
        leaf = self.tree.by_path[app.queue]
        assert isinstance(leaf, LeafQueue)
        return leaf

    # Jobs coming and going.

    def route(self, spec: JobSpec) -> str:
        mapped = self.intake.mapped(spec)
        name = mapped or spec.queue or "default"
        queue = self.tree.find(name)
        path = self.tree.whole_path(name) if queue is None else queue.path
        self.check_job(spec, queue, path)
        queue = queue or self.tree.made_as(path)
        self.intake.check_cluster_room()
        if queue is None:
            self.tree.check_makeable(name, path)
            queue = self.make(path)
        leaf = queue.recipient()
        if not isinstance(leaf, LeafQueue):
            raise Refused(f"{queue.path} has queues below it; jobs go to those")
        try:
            self.intake.check_room(leaf, spec.user, bool(mapped))
        finally:
            self.tidy(leaf)
        return queue.path

    def check_job(self, spec: JobSpec, queue: CapacityQueueState | None, path: str) -> None:
        """The queue is None if it has yet to be made."""
        if spec.master is not None:
            self.intake.check_size_in(queue, spec.master)
        self.intake.check_label(spec.label or ("" if queue is None else queue.settings.default_label), queue)
        self.intake.check_access(spec, queue, path)

    def make(self, path: str) -> CapacityQueueState:
        return self.tree.make(path)

    def tidy(self, queue: CapacityQueueState) -> None:
        self.tree.prune(queue)

    def enrol(self, spec: JobSpec, queue: str, serial: int, submit_ms: int) -> Application:
        leaf = self._home(queue)
        job = CapacityJob(spec, leaf.path, serial, submit_ms, leaf.user(spec.user))
        self.intake.settle(job, leaf)
        leaf.members[job] = None
        for each in leaf.lineage:
            each.jobs += 1
        self.admit(job, leaf)
        return job

    def _home(self, path: str) -> LeafQueue:
        """A job whose leaf the settings no longer have finishes in a stopped one, with no guarantee."""
        queue = self.tree.by_path.get(path)
        if queue is None and self.tree.models(path):
            queue = self.make(path)
        leaf = None if queue is None else queue.recipient()
        if isinstance(leaf, LeafQueue):
            return leaf
        parent = self.tree.nearest(path)
        if isinstance(parent, LeafQueue):
            return parent
        name = path[len(parent.path) + 1 :] or "former"
        if f"{parent.path}.{name}" not in self.tree.by_path:
            whole = {label: QueueCapacity(master_share=1.0, max_fraction=1.0) for label in parent.settings.capacities}
            model = CapacityQueue(name, whole, parent.settings.max_size, Leaf(), stopped=True)
            self.tree.add(replace(model, labels=parent.settings.labels), name, parent).made = True
        return self._home(f"{parent.path}.{name}")

    def admit(self, job: CapacityJob, leaf: LeafQueue) -> None:
        job.owner.jobs += 1
        leaf.activate(job)

    def dismiss(self, app: Application) -> None:
        leaf = self.leaf_of(app)
        leaf.remove(job_of(app))
        for each in leaf.lineage:
            each.jobs -= 1
        self.tidy(leaf)

    def round(self, app: Application, size: Resources) -> Resources:
        leaf = self.leaf_of(app)
        self.intake.check_size_in(leaf, size)
        rounded = self.calculator.counted(self.stepped(size).capped(self.calculator.vector_of(self.intake.largest)))
        return Resources.of(size.amounts() | dict(zip(self.calculator.resources, rounded, strict=False)))

    def check_partition(self, app: Application, label: str) -> None:
        self.intake.check_label(label, self.leaf_of(app))

    def stepped(self, size: Resources) -> Vector:
        minimum = self.calculator.minimum
        return self.calculator.round_up(self.calculator.vector(amount_of(size)).minus(minimum).positive().plus(minimum))

    # Told by the ledger.

    def node_changed(self, node: SchedulerNode) -> None:
        self.tree.stale = True

    def asked(self, ask: ResourceAsk, change: int) -> None:
        job, leaf = job_of(ask.app), self.leaf_of(ask.app)
        leaf.account(ask.partition).want(change)
        if not job.asks:
            leaf.hungry.discard(job)
            self.stopped_asking(job, leaf)
        elif ask.pending == change:
            if job.active:
                leaf.hungry.add(job)
            self.started_asking(job, leaf)
        self.demand_changed(job, leaf)

    def started_asking(self, job: CapacityJob, leaf: LeafQueue) -> None:
        leaf.start_asking(job)

    def stopped_asking(self, job: CapacityJob, leaf: LeafQueue) -> None:
        leaf.stop_asking(job)

    def demand_changed(self, job: CapacityJob, leaf: LeafQueue) -> None:
        leaf.reweigh(job)

    def charge(self, container: NodeContainer, sign: int) -> None:
        job, leaf, partition = job_of(container.app), self.leaf_of(container.app), container.partition
        size = self.calculator.vector(container.size)
        leaf.account(partition).charge(size, sign, container.reserved)
        leaf.charge_user(job.owner, partition, size, sign)
        if container.reserved:
            job.reserved[partition] = job.reserved.get(partition, self.calculator.zero).plus(size, sign)
        self.charged(container, job, leaf, sign)

    def charged(self, container: NodeContainer, job: CapacityJob, leaf: LeafQueue, sign: int) -> None:
        if container.reserved:
            return
        self.demand_changed(job, leaf)
        if job.running != bool(job.containers):
            self.running.count(job, leaf, sign)
        if container.ask.for_master:
            job.master_size, job.master_partition = self.calculator.vector(container.size), container.partition
            leaf.count_master(job, sign)
            self.uncounted.charge(container, sign)

    # Asked by the native placer.

    def offer(self, visitor: Visitor) -> bool:
        """Labelled asks come first, as unlabelled ones may borrow their nodes."""
        self.tree.refresh()
        accounts = self.tree.root.accounts
        for partition in sorted(accounts, reverse=True):
            if accounts[partition].wanted and self._offer_below(accounts[partition], visitor):
                return True
        return False

    def _offer_below(self, account: PartitionAccount, visitor: Visitor) -> bool:
        leaf = account.queue
        if not isinstance(leaf, LeafQueue):
            return any(child.wanted and self._offer_below(child, visitor) for child in account.neediest_first())
        leaf.sort()
        turned_down: set[tuple[str, int, int, bool]] = set()
        for job in leaf.hungry.jobs:
            for ask in job.asks:
                class_id = (job.user, ask.class_id, ask.span_ms, job.running)
                if ask.partition == account.partition and (job.reservations or class_id not in turned_down):
                    if visitor.take(ask):
                        return True
                    turned_down.add(class_id)
        return False

    def limit(self, ask: ResourceAsk, size: ResourceSum, partition: str) -> Limited | None:
        self.tree.refresh()
        job, leaf, more = job_of(ask.app), self.leaf_of(ask.app), self.calculator.vector(size)
        limited = self._gate(ask, leaf, partition)
        if limited is None and partition == ask.partition:
            limited = limits.queue_limit(job, leaf, partition, more)
        if limited is not None:
            return limited
        account, earlier = leaf.account(partition), more.minus(self.calculator.vector(ask.size)).positive()
        # Most asks pass on these figures, which are stricter than the true ones and need no look at every user.
        limited = limits.user_limit(job, leaf, account, earlier, ask, account.used, leaf.askers_weight)
        if limited is None or leaf.user_percent >= 100:
            return limited
        ratios = [self.calculator.ratio(user.holding(partition).used, account.whole) for user in leaf.users.values()]
        consumed = self.calculator.scale_up(account.whole, min(fsum(ratios), len(ratios)))
        rivals = [user for user in leaf.askers if self._competes(user, leaf)]
        return limits.user_limit(job, leaf, account, earlier, ask, consumed, total_weight(rivals))

    def _gate(self, ask: ResourceAsk, leaf: LeafQueue, partition: str) -> Limited | None:
        """What keeps the job from starting at all."""
        job = job_of(ask.app)
        limited = self.running.limit(job, leaf)
        if limited is not None or not ask.for_master:
            return limited
        account = leaf.account(partition)
        limited = limits.masters_limit(job, leaf, account, self.calculator.vector(ask.size), self.tree.whole)
        if limited is not None or job.activated:
            return limited
        key, whole_mib = leaf.key("maximum-am-resource-percent"), max(account.whole.memory, 1)
        guarantee, maximum = account.guarantee.memory / whole_mib, account.maximum.memory / whole_mib
        limited = self.uncounted.limit(ask, partition, key, account.configured.master_share, guarantee, maximum)
        if limited is not None:
            return limited
        part = leaf.user_masters_part(account, job.owner, len(leaf.asking_jobs))
        return self.uncounted.user_limit(ask, partition, key, guarantee * part)

    def _competes(self, user: User, leaf: LeafQueue) -> bool:
        """Nothing is kept for a user who holds nothing and whose first job may not start."""
        if not all(holding.used.is_zero() for holding in user.holdings.values()):
            return True
        jobs = leaf.asking_jobs[user.name]
        asks = jobs[min(jobs)].asks
        return bool(asks) and self._gate(asks[0], leaf, asks[0].partition) is None

    def owed(self, ask: ResourceAsk, size: ResourceSum) -> bool:
        self.tree.refresh()
        account = self.leaf_of(ask.app).account(ask.partition)
        used = account.used.minus(job_of(ask.app).reserved_in(ask.partition))
        return self.calculator.fits(used.plus(self.calculator.vector(size)), account.guarantee)

    def may_lose(self, victim: NodeContainer, others: list[NodeContainer], ask: ResourceAsk) -> bool:
        """No queue on the victim's side of the two is taken below its guarantee. What was borrowed is owed back."""
        self.tree.refresh()
        loser, winner = self.leaf_of(victim.app), self.leaf_of(ask.app)
        if not loser.settings.preemptible:
            return False
        if victim.partition != victim.ask.partition:
            return ask.partition == victim.partition
        for queue in loser.lineage:
            if queue in winner.lineage:
                break
            account = queue.account(victim.partition)
            left = account.used.minus(account.reserved)
            for container in [victim, *others]:
                if container.partition == victim.partition and queue in self.leaf_of(container.app).lineage:
                    left = left.minus(self.calculator.vector(container.size))
            if self.calculator.relative(account.whole, left, account.guarantee) < 1 and account.fraction:
                return False
        return loser is not winner

    def preempts(self) -> bool:
        return self.settings.preemption is not None

    def queues(self) -> list[QueueStatus]:
        """Guarantees and maxima are those on the nodes without a label."""
        self.tree.refresh()
        return [
            self._status(queue) for queue in self.tree.walk(self.tree.root) if self.tree.by_path[queue.path] is queue
        ]

    def _status(self, queue: CapacityQueueState) -> QueueStatus:
        used, waiting, running = ResourceSum(), ResourceSum(), 0
        for leaf in self.tree.walk(queue):
            for job in leaf.members if isinstance(leaf, LeafQueue) else {}:
                used.add(job.used)
                running += bool(job.containers)
                waiting.add(job.wanted())
        account = queue.account("")
        guarantee, maximum = self.calculator.frozen(account.guarantee), self.calculator.frozen(account.maximum)
        return QueueStatus(
            queue.path, guarantee, maximum, used.frozen(), waiting.frozen(), running, queue.jobs - running
        )
