"""The `fair` policy."""

from treadle.core.policies.fair.routing import Router
from treadle.core.policies.fair.tree import FairJob, FairQueueState, job_of
from treadle.core.policies.fair.vectors import FairVector, ResourceTypes, add, least, minus, same, vector_of
from treadle.core.policies.hadoop.masters import UncountedMasters
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.policy import ClusterTotals, Policy, Visitor
from treadle.core.scheduler.records import NEVER, Application, NodeContainer, ResourceAsk, SchedulerNode
from treadle.model.errors import Refused
from treadle.model.job import JobSpec
from treadle.model.reasons import JOBS, Limited
from treadle.model.resources import MILLI, Resources
from treadle.model.settings import Settings
from treadle.model.settings.fair import ROOT, FairSettings
from treadle.model.status import QueueStatus
from treadle.model.units import LARGEST


class FairPolicy(Policy):
    """Use is always up to date. Demand and shares are as of the last `refresh`, which YARN mode times itself."""

    def __init__(self, settings: Settings, cluster: ClusterTotals) -> None:
        super().__init__(cluster)
        self.settings = settings.fair or FairSettings()
        self.yarn = settings.yarn
        self.groups = settings.groups
        self.space = ResourceTypes(settings.yarn)
        self.uncounted = UncountedMasters(cluster, self.space.names)
        self.root = FairQueueState(ROOT, None, False, self.settings, self.space)
        self.by_path = {ROOT: self.root}  # in order of making
        self.router = Router(self.settings, self.by_path)
        self.running_by_user: dict[str, int] = {}
        self.largest_node = self.space.of_named({}, LARGEST)  # a placer may hold containers to it
        self.touched: dict[FairJob, None] = {}  # since the last refresh
        self.resized = False
        self.reshare = False
        for leaves in (True, False):
            for path, own in self.settings.queues.items():
                if own.leaf == leaves and not self.router.obstacle(path, leaves):
                    self.grow(path, leaves)
        self.declared = set(self.by_path.values())

    def grow(self, path: str, leaf: bool) -> FairQueueState:
        """The queue, which is made if need be, with the parents that it lacks."""
        if path not in self.by_path:
            parent = self.grow(path.rpartition(".")[0] or ROOT, False)
            queue = self.by_path[path] = FairQueueState(path, parent, leaf, self.settings, self.space)
            queue.made_ms, parent.order = self.cluster.now_ms, None
        return self.by_path[path]

    # Jobs coming and going.

    def route(self, spec: JobSpec) -> str:
        path = self.place(spec)
        self.router.check_access(path, spec.user, self.groups_of(spec))
        return path

    def place(self, spec: JobSpec) -> str:
        if spec.label:
            raise _no_partitions(spec.label)
        return self.router.place(spec.queue, spec.user, self.groups_of(spec))

    def check_partition(self, app: Application, label: str) -> None:
        raise _no_partitions(label)

    def groups_of(self, spec: JobSpec) -> tuple[str, ...]:
        return self.groups.get(spec.user, (spec.user,)) if spec.groups is None else spec.groups

    def enrol(self, spec: JobSpec, queue: str, serial: int, submit_ms: int) -> Application:
        leaf = self.by_path.get(queue) or self.make(queue)
        job = FairJob(spec, leaf, serial, submit_ms, self.settings.size_based_weight)
        for each in job.leaf.lineage:
            each.jobs += 1
        return job

    def dismiss(self, app: Application) -> None:
        job = job_of(app)
        job.admitted = False
        self.review(job)
        for queue in job.leaf.lineage:
            queue.jobs -= 1
        self.tidy(job.leaf)

    def make(self, path: str) -> FairQueueState:
        """Queues made on demand stand in order of name, so that the order in which jobs came and went is no matter."""
        leaf = self.grow(path, True)
        for queue in leaf.lineage:
            made = sorted([(child.path, child) for child in queue.children if child not in self.declared])
            queue.children = [child for child in queue.children if child in self.declared] + [each for _, each in made]
        return leaf

    def tidy(self, leaf: FairQueueState) -> None:
        """Such a queue goes with its last job."""
        if not leaf.jobs and leaf not in self.declared:
            self.refresh()
            for queue in leaf.lineage:
                if queue.parent is not None and not queue.jobs and queue not in self.declared:
                    del self.by_path[queue.path]
                    queue.parent.children.remove(queue)
                    queue.parent.order = None

    def round(self, app: Application, size: Resources) -> Resources:
        """A share of one device stays a share."""
        shares = {name: milli for name, milli in size.named_milli if milli < MILLI}
        return Resources.of(self.round_in(job_of(app).leaf, size).amounts() | shares)

    def round_in(self, leaf: FairQueueState, size: Resources) -> Resources:
        amounts = size.amounts()
        minimum, increment = self.yarn.minimum.amounts(), self.yarn.increment.amounts()
        maximum = self.yarn.maximum.amounts()
        for index, kind in enumerate(self.yarn.resource_types):
            name, unit = kind.resource, self.space.units[index]
            bounds = [(maximum.get(name, 0), "the maximum allocation")]
            bounds.append((leaf.container_maximum[index], f"{leaf.path}.maxContainerAllocation"))
            bounds.append((self.largest_node[index], "the largest node"))
            most, source = min(bounds)
            asked, step = amounts.get(name, 0), increment.get(name, unit)
            amounts[name] = min(-(-max(asked, minimum.get(name, 0)) // step) * step, most)
            if amounts[name] and self._barred(leaf, index):
                asked, most, source = amounts[name], 0, leaf.maximum_key
            if asked > most:
                raise Refused(f"a container needs {asked / unit:.15g} {kind.name}, and {source} allows {most // unit}")
        return Resources.of(amounts)

    def _barred(self, leaf: FairQueueState, index: int) -> bool:
        """Whether the leaf may have none of a resource. A fraction of nothing may still grow."""
        self._resize()
        by_fraction = self.space.names[index] in leaf.ceiling.fractions
        return not leaf.maximum[index] and (not by_fraction or self.space.total[index] > 0)

    # Accounts.

    def node_changed(self, node: SchedulerNode) -> None:
        self.resized = True

    def asked(self, ask: ResourceAsk, change: int) -> None:
        job, size = job_of(ask.app), self.space.of(ask.size)
        add(job.waiting, size, change)
        add(job.leaf.waiting, size, change)
        if bool(job.asks) != bool(job.rank):
            self.review(job)
        self.touched[job] = None

    def charge(self, container: NodeContainer, sign: int) -> None:
        if container.reserved:
            return  # a reservation costs nothing here
        job, size = job_of(container.app), self.space.of(container.size)
        add(job.held, size, sign)
        if container.ask.for_master:
            add(job.leaf.masters, size, sign)
            self.uncounted.charge(container, sign)
        for queue in job.leaf.lineage:
            add(queue.used, size, sign)
            queue.moved()
        self.review(job)

    def review(self, job: FairJob) -> None:
        """Follows a change in what the job holds, asks for or is allowed."""
        self.touched[job] = None
        job.line_up()
        running = job.admitted or bool(job.containers)
        if running != job.running:
            job.running, change = running, 1 if running else -1
            self.running_by_user[job.user] = self.running_by_user.get(job.user, 0) + change
            for queue in job.leaf.lineage:
                queue.running += change
        contending = running or bool(job.rank)
        if contending != job.contending:
            job.contending = contending
            self.reshare = self.reshare or not job.leaf.contending
            for queue in job.leaf.lineage:
                queue.contending += 1 if contending else -1
            self.reshare = self.reshare or not job.leaf.contending

    def refresh(self) -> None:
        """Brings demand and shares up to date."""
        self._resize()
        for job in self.touched:
            demand = job.held.copy()
            add(demand, job.waiting)
            if not same(demand, job.demand):
                change, job.demand = minus(demand, job.demand), demand
                job.line_up()
                self._pass_up(job.leaf, change)
        self.touched.clear()
        if self.reshare:
            self.reshare = False
            self._share_out(self.root, self.space.total)

    def _pass_up(self, leaf: FairQueueState, change: FairVector) -> None:
        for queue in leaf.lineage:
            add(queue.wanted, change)
            demand = least(queue.wanted, queue.maximum)
            change, queue.demand = minus(demand, queue.demand), demand
            queue.moved()

    def _resize(self) -> None:
        if self.resized:
            self.resized, self.reshare = False, True
            self.space.total = self.space.of(self.cluster.total)
            for queue in self.by_path.values():
                queue.resize()
                self._pass_up(queue, self.space.zero())
                line = queue.line.copy()
                for job in line:
                    job.line_up()

    def _share_out(self, queue: FairQueueState, share: FairVector) -> None:
        queue.share = share
        active = [child for child in queue.children if child.contending]
        for index, part in enumerate(queue.divide(share, active) if active else []):
            self._share_out(active[index], part)
        for child in queue.children:
            if not child.contending and not child.share.is_zero():
                self._share_out(child, self.space.zero())

    # Limits.

    def places_left(self, user: str) -> int:
        """How many more of the user's jobs may run."""
        most = self.settings.user_max_running_jobs.get(user, self.settings.any_user_max_running_jobs)
        return NEVER if most is None else most - self.running_by_user.get(user, 0)

    def running_limit(self, job: FairJob) -> Limited | None:
        """What keeps one more job like this from running."""
        user, left = job.user, self.places_left(job.user)
        if left <= 0:
            key = f"user.{user}.maxRunningApps" if user in self.settings.user_max_running_jobs else "userMaxAppsDefault"
            running = self.running_by_user.get(user, 0)
            return Limited("user", user, key, JOBS, running, 1, running + left)
        for queue in job.leaf.lineage:
            if queue.running >= queue.max_running:
                return Limited("queue", queue.path, queue.running_key, JOBS, queue.running, 1, queue.max_running)
        return None

    def masters_limit(self, leaf: FairQueueState, free: FairVector) -> FairVector:
        """A part of the leaf's share. Where it has no share of a resource, of what is free in the cluster."""
        base = [share or min(free[index], leaf.maximum[index]) for index, share in enumerate(leaf.share.amounts())]
        return self.space.part_rounded_up(vector_of(base), leaf.master_share)

    def free(self) -> FairVector:
        return minus(self.space.total, self.root.used)

    def limit(self, ask: ResourceAsk, size: ResourceSum, partition: str) -> Limited | None:
        self.refresh()
        limited, leaf = self.last_known_limit(ask, size), job_of(ask.app).leaf
        if limited is not None or not (ask.for_master and leaf.limits_masters):
            return limited
        part = leaf.share[0] / max(self.space.total[0], 1)
        return self.uncounted.limit(ask, partition, leaf.masters_key, leaf.master_share, part, part)

    def last_known_limit(self, ask: ResourceAsk, size: ResourceSum) -> Limited | None:
        job, wanted = job_of(ask.app), self.space.of(size)
        leaf = job.leaf
        limited = None if job.running else self.running_limit(job)
        if limited is not None:
            return limited
        if ask.for_master and leaf.limits_masters:
            most = self.masters_limit(leaf, self.free())
            for index, name in enumerate(self.space.names):
                if leaf.masters[index] + wanted[index] > most[index]:
                    used = leaf.masters[index]
                    return Limited("masters", leaf.path, leaf.masters_key, name, used, wanted[index], most[index])
        for queue in leaf.lineage:
            for index, name in enumerate(self.space.names):
                used, allowed = queue.used[index], queue.maximum[index]
                if used + wanted[index] > allowed:
                    return Limited("queue", queue.path, queue.maximum_key, name, used, wanted[index], allowed)
        return None

    # For the native placer.

    def offer(self, visitor: Visitor) -> bool:
        self.refresh()
        return self._offer(self.root, visitor)

    def _offer(self, queue: FairQueueState, visitor: Visitor) -> bool:
        turned_down: set[tuple[str, int, int, bool]] = set()
        for job in queue.line:
            for ask in job.asks:
                class_id = (job.user, ask.class_id, ask.span_ms, job.running)
                if class_id not in turned_down:
                    if visitor.take(ask):
                        return True
                    turned_down.add(class_id)
        for child in queue.in_order():  # noqa: SIM110 (compiled, the loop is faster)
            if self._offer(child, visitor):
                return True
        return False

    def owed(self, ask: ResourceAsk, size: ResourceSum) -> bool:
        return self._within(job_of(ask.app).leaf, size, True, True)

    def _within(self, leaf: FairQueueState, size: ResourceSum, minimum: bool, share: bool) -> bool:
        """Whether the leaf, with this much more, would be within its minimum or its threshold of its share."""
        self.refresh()
        after = self.space.of(size)
        add(after, leaf.used)
        if minimum and not self.space.below(leaf.minimum, after, self._by_dominant(leaf)):
            return True
        due = self.space.part(leaf.share, leaf.fair_share_threshold)
        return share and not self.space.below(due, after, self._by_dominant(leaf))

    def _by_dominant(self, leaf: FairQueueState) -> bool:
        return leaf.parent is not None and leaf.parent.dominant

    def may_lose(self, victim: NodeContainer, others: list[NodeContainer], ask: ResourceAsk) -> bool:
        loser, winner = job_of(victim.app).leaf, job_of(ask.app).leaf
        if loser is winner or not loser.preemptable or (victim.ask.for_master and not loser.masters_preemptable):
            return False
        # Where treadle.toml has switched preemption on instead, Hadoop's timeouts do not count.
        always = not self.settings.preemption.enabled
        for_minimum, for_share = winner.min_share_timeout_ms < NEVER, winner.fair_share_timeout_ms < NEVER
        if not self._within(winner, ask.size, always or for_minimum, always or for_share):
            return False
        left = loser.used.copy()
        for container in [victim, *others]:
            if container.app.queue == loser.path:
                add(left, self.space.of(container.size), -1)
        return not self.space.below(left, loser.share, self._by_dominant(loser))

    def preempts(self) -> bool:
        return self.settings.preemption.enabled

    def queues(self) -> list[QueueStatus]:
        self.refresh()
        statuses: list[QueueStatus] = []
        self._report(self.root, self.space.total, self.space.total, statuses)
        return statuses

    def _report(
        self, queue: FairQueueState, steady: FairVector, above: FairVector, statuses: list[QueueStatus]
    ) -> None:
        """A queue's guarantee is its steady share: the one that it has when every queue is busy."""
        maximum, frozen = least(above, queue.maximum), self.space.resources
        waiting, running = frozen(self._waiting(queue)), queue.running
        statuses.append(
            QueueStatus(
                queue.path, frozen(steady), frozen(maximum), frozen(queue.used), waiting, running, queue.jobs - running
            )
        )
        shares = queue.divide(steady, queue.children)
        for _, index in sorted([(child.path, index) for index, child in enumerate(queue.children)]):
            self._report(queue.children[index], shares[index], maximum, statuses)

    def _waiting(self, queue: FairQueueState) -> FairVector:
        waiting = queue.waiting.copy()
        for child in queue.children:
            add(waiting, self._waiting(child))
        return waiting


def _no_partitions(label: str) -> Refused:
    return Refused(f"the job asks for the label {label}, and the Fair scheduler has no partitions")
