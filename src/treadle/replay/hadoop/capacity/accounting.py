"""The policy's accounts, kept as Hadoop keeps them: jobs pass gates on arrival, and some figures lag."""

from itertools import groupby

from msgspec.structs import replace

from treadle.core.policies.capacity.jobs import CapacityJob, job_of
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.policy import CapacityPolicy
from treadle.core.policies.capacity.queues import CapacityQueueState
from treadle.core.policies.capacity.vector import Vector
from treadle.core.policies.hadoop.ties import oldest_first
from treadle.core.scheduler.policy import ClusterTotals
from treadle.core.scheduler.records import Application, NodeContainer
from treadle.model.errors import Refused
from treadle.model.job import JobSpec
from treadle.model.resources import MILLI, Resources
from treadle.model.settings import Settings
from treadle.replay.hadoop.capacity.admission import activate_masters, leaves_with_room
from treadle.replay.hadoop.capacity.figures import OWN, Figures


class Accounting(CapacityPolicy):
    """The `capacity` policy, with the figures that Hadoop caches."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, ClusterTotals())
        self.master_heartbeat_ms = settings.yarn.master_heartbeat_ms
        self.masters_borrow = self.settings.heartbeats.masters_borrow
        self.user_metrics = self.settings.heartbeats.user_metrics
        self.trading = self.settings.heartbeats.trade_reservations
        self.figures: dict[CapacityQueueState, Figures] = {}
        self.founded_ms: dict[str, int] = {}  # by job: when it was judged without its unmade queue's defaults
        self.parked: dict[str, list[CapacityJob]] = {}  # by user, in order of arrival
        # Jobs whose places with their user, and above their leaf, are never given back.
        self.miscounted: set[CapacityJob] = set()
        self.edition = 0  # goes up with every change of an account
        self.late_ms = -1  # the last moment whose masters are known to have had their turn
        self.fulfilling = False  # a reservation is becoming a grant, which changes no queue's or user's account

    def masters_ms(self) -> int:
        """The first moment at which masters have yet to send a heartbeat."""
        return max(self.cluster.now_ms, self.late_ms + 1)

    # Queues.

    def review(self, queue: CapacityQueueState, limit: Vector) -> None:
        """Refreshes the figures of all leaves below, as when shares have changed."""
        self.tree.refresh()
        self.edition += 1
        if not isinstance(queue, LeafQueue):
            account = queue.account("")
            limit = self.calculator.lesser(self.tree.whole, limit, account.maximum)
            for child in queue.children:
                self.review(child, account.room_for(child.account(""), limit))
            return
        figures = self.figures.setdefault(queue, Figures(queue))
        figures.note_reach(limit, self.tree.whole)
        figures.sum_afresh()
        activate_masters(figures, self.tree.whole)
        figures.forget_limits(self.masters_ms())
        if queue.active.jobs:
            figures.user_limit(queue.account(""), OWN)

    def make(self, path: str) -> CapacityQueueState:
        parent = self.tree.nearest(path)
        for figures in self.figures.values():
            figures.catch_up_with_masters(self.master_heartbeat_ms, self.masters_ms())
        leaf = super().make(path)
        top = parent if self.settings.legacy or parent.parent is None else parent.parent
        self.review(top, self.tree.whole)
        if parent is not leaf.parent:
            self.review(leaf.lineage[1] if self.settings.legacy else parent, self.tree.whole)
        return leaf

    def tidy(self, queue: CapacityQueueState) -> None:
        """Queues that were made stay."""

    # Jobs.

    def check_job(self, spec: JobSpec, queue: CapacityQueueState | None, path: str) -> None:
        label = self.master_label(spec, queue)
        super().check_job(replace(spec, label=label), queue, path)
        self.check_label(label, queue)
        if queue is None:
            self.founded_ms[spec.id] = self.cluster.now_ms

    def master_label(self, spec: JobSpec, queue: CapacityQueueState | None) -> str:
        return (
            spec.label
            or self.settings.heartbeats.master_label
            or ("" if queue is None else queue.settings.default_label)
        )

    def check_label(self, label: str, queue: CapacityQueueState | None) -> None:
        self.intake.check_label(label, queue)
        if label and queue is not None and label not in self.cluster.partitions:
            raise Refused(f"no node has the label {label}")

    def round(self, app: Application, size: Resources) -> Resources:
        rounded = super().round(app, size)
        return rounded if self.settings.dominant else Resources(rounded.memory_mib, MILLI)

    def admit(self, job: CapacityJob, leaf: LeafQueue) -> None:
        self.edition += 1
        master, founded_ms = job.spec.master, self.founded_ms.get(job.id)
        job.master_partition = self.master_label(job.spec, None if founded_ms == job.submit_ms else leaf)
        if founded_ms is not None and job.spec.priority is None:
            job.priority = 0
        if master is not None:
            size = self.stepped(master).capped(leaf.max_size).capped(self.calculator.vector_of(self.intake.largest))
            job.master_size = size if self.settings.dominant else Vector(size.memory, MILLI, size.others)
        if self.running.has_room(job, leaf):
            self._let_run(job, leaf)
        else:
            self.figures[leaf].parked.append(job)
            self.parked.setdefault(job.user, []).append(job)

    def _let_run(self, job: CapacityJob, leaf: LeafQueue) -> None:
        figures = self.figures[leaf]
        figures.catch_up_with_masters(self.master_heartbeat_ms, self.masters_ms())
        self.running.count(job, leaf, 1)
        job.owner = leaf.user(job.user)
        job.owner.jobs += 1
        figures.inactive.add(job)
        activate_masters(figures, self.tree.whole)

    def dismiss(self, app: Application) -> None:
        job, leaf = job_of(app), self.leaf_of(app)
        figures = self.figures[leaf]
        self.edition += 1
        figures.catch_up_with_masters(self.master_heartbeat_ms, self.masters_ms())
        if not job.running:
            self._unpark(job, leaf)
            self._let_run(job, leaf)
        figures.inactive.discard(job)
        if job.activated:
            leaf.count_master(job, -1)
        super().dismiss(job)
        activate_masters(figures, self.tree.whole)
        if job in self.miscounted:
            self.miscounted.remove(job)
            leaf.running -= 1
        else:
            self.running.count(job, leaf, -1)
            self._fill_place_of(job, leaf)

    def _fill_place_of(self, gone: CapacityJob, leaf: LeafQueue) -> None:
        """A job can stand in two lines. If it comes up again, though not at once, Hadoop forgets that it let it in."""
        lines = [self.figures[each].parked for each in leaves_with_room(leaf)]
        if self.running.room_of(gone.user) == 1:
            lines.append(self.parked.get(gone.user, []))
        places = len(lines)
        for job, _ in groupby(oldest_first([line.copy() for line in lines])):
            if not places:
                break
            home = self.leaf_of(job)
            if job.running:
                self.miscounted.add(job)
            elif self.running.has_room(job, home):
                places -= 1
                self._unpark(job, home)
                self._let_run(job, home)

    def _unpark(self, job: CapacityJob, leaf: LeafQueue) -> None:
        self.figures[leaf].parked.remove(job)
        self.parked[job.user].remove(job)

    # Told by the ledger.

    def started_asking(self, job: CapacityJob, leaf: LeafQueue) -> None:
        """A user whose jobs all wait at the gates goes unnoticed, and stays so when one is let in."""
        if job.owner.active_jobs and leaf.start_asking(job):
            self.figures[leaf].forget_limits(self.masters_ms())

    def stopped_asking(self, job: CapacityJob, leaf: LeafQueue) -> None:
        """What a preempted master was asking for is never taken back."""
        if not job.restarts and leaf.stop_asking(job):
            self.figures[leaf].forget_limits(self.masters_ms())

    def demand_changed(self, job: CapacityJob, leaf: LeafQueue) -> None:
        self.edition += 1

    def charged(self, container: NodeContainer, job: CapacityJob, leaf: LeafQueue, sign: int) -> None:
        self.edition += 1
        if not self.fulfilling:
            figures = self.figures[leaf]
            figures.note_use(job.owner, leaf.account(container.partition))
            figures.forget_limits(self.masters_ms())
            if self.user_metrics:
                figures.user_limit(leaf.account(container.partition), OWN)
            leaf.reweigh(job)
