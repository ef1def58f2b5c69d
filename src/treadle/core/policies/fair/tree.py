"""Queues and their jobs, each with its figures, and each queue keeping those below it in order."""

from math import log, log1p
from typing import Final, TypeVar

from treadle.core.policies.fair.ranks import Rank, dominant_rank, fair_rank, place_of, precedes
from treadle.core.policies.fair.shares import Claimant, divide
from treadle.core.policies.fair.vectors import FairVector, ResourceTypes, fits_beside, vector_of
from treadle.core.policies.hadoop.floats import f32
from treadle.core.policies.hadoop.ties import tree_sorted
from treadle.core.scheduler.records import NEVER, Application
from treadle.model.job import JobSpec
from treadle.model.settings.fair import FairMaximum, FairQueueSettings, FairSettings, Ordering
from treadle.model.units import LARGEST

Value = TypeVar("Value")
UNDECLARED: Final = FairQueueSettings()
UNRANKED: Final[Rank] = []


def ordering_of(path: str, settings: FairSettings) -> Ordering:
    return settings.queues.get(path, UNDECLARED).ordering or settings.ordering


def _first(values: list[Value | None], default: Value) -> Value:
    for value in values:
        if value is not None:
            return value
    return default


class FairQueueState:
    """One queue of the tree, with its use, demand and fair share."""

    def __init__(
        self, path: str, parent: "FairQueueState | None", leaf: bool, settings: FairSettings, space: ResourceTypes
    ) -> None:
        own = settings.queues.get(path, UNDECLARED)
        self.path = path
        self.parent = parent
        self.leaf = leaf
        self.own = own
        self.made_ms = 0
        self.space = space
        self.lineage: list[FairQueueState] = [self] if parent is None else [self, *parent.lineage]
        self.children: list[FairQueueState] = []  # in order of making
        self.ordering = ordering_of(path, settings)
        self.dominant = self.ordering == "drf"
        self.by_arrival = self.ordering == "fifo"
        self.weight = own.weight
        self.minimum = space.of_named(own.minimum)

        # Each limit, with the key that sets it.
        self.ceiling = own.maximum or settings.maximum or FairMaximum()
        self.maximum_key = self._key("maxResources", own.maximum, "queueMaxResourcesDefault", settings.maximum)
        if parent is not None and parent.own.child_maximum is not None and path not in settings.queues:
            self.ceiling, self.maximum_key = parent.own.child_maximum, f"{parent.path}.maxChildResources"
        self.capped: list[FairQueueState] = [each for each in self.lineage if each.ceiling != FairMaximum()]
        most_jobs = settings.max_running_jobs if own.max_running_jobs is None else own.max_running_jobs
        self.max_running = NEVER if most_jobs is None else most_jobs
        self.running_key = self._key("maxRunningApps", own.max_running_jobs, "queueMaxAppsDefault", most_jobs)
        master_share = settings.master_share if own.master_share is None else own.master_share
        self.master_share = 0.5 if master_share is None else master_share
        self.limits_masters = abs(self.master_share + 1.0) >= 0.0001
        self.masters_key = self._key("maxAMShare", own.master_share, "queueMaxAMShareDefault", master_share)

        # These are inherited from the nearest queue that sets them.
        chain = [each.own for each in self.lineage]
        self.container_maximum = space.of_named(_first([each.container_maximum for each in chain], {}), LARGEST)
        self.min_share_timeout_ms = _first([each.min_share_timeout_ms for each in chain], NEVER)
        self.fair_share_timeout_ms = _first([each.fair_share_timeout_ms for each in chain], NEVER)
        self.fair_share_threshold = _first([each.fair_share_threshold for each in chain], 0.5)
        self.preemptable = all(each.preemptable for each in chain)
        self.masters_preemptable = settings.preemption.masters_by_queue.get(path, settings.preemption.masters)

        self.maximum = space.zero()
        self.used = space.zero()
        self.waiting = space.zero()
        self.masters = space.zero()
        self.jobs = 0
        self.running = 0
        self.contending = 0
        self.asking = 0  # jobs in line, here or below

        # As of the policy's last refresh.
        self.wanted = space.zero()  # the demand of its jobs or children
        self.demand = space.zero()  # that, within its maximum
        self.share = space.zero()

        self.rank: Rank = []  # among its siblings; empty once it is out of date
        self.order: list[FairQueueState] | None = None
        self.unordered = False  # its children's ranks may hold a 0/0
        self.line: list[FairJob] = []  # best first
        self.line_ranks: list[Rank] = []
        if parent is not None:
            parent.children.append(self)
            if parent.dominant and (not self.weight or not (self.minimum.is_zero() or all(self.minimum.amounts()))):
                parent.unordered = True
        self.resize()

    def _key(self, element: str, own: object, default_key: str, default: object) -> str:
        return default_key if own is None and default is not None else f"{self.path}.{element}"

    def resize(self) -> None:
        """Follows the cluster's size. A minimum above the maximum raises it."""
        maximum = []
        for index, name in enumerate(self.space.names):
            most = self.ceiling.amounts.get(name, LARGEST)
            if name in self.ceiling.fractions:
                most = min(self.space.part(self.space.total, self.ceiling.fractions[name])[index], LARGEST)
            maximum.append(max(most, self.minimum[index]))
        self.maximum = vector_of(maximum)
        self.moved()

    def has_room(self, size: FairVector) -> bool:
        """Under its maximum, and those above it."""
        for queue in self.capped:  # noqa: SIM110 (compiled, the loop is faster)
            if not fits_beside(size, queue.used, queue.maximum):
                return False
        return True

    def moved(self) -> None:
        """Its place among its siblings may have changed."""
        self.rank = UNRANKED
        if self.parent is not None:
            self.parent.order = None

    def in_order(self) -> "list[FairQueueState]":
        """The children that have jobs in line, best first."""
        order = self.order
        if order is None:
            if self.unordered:
                order = [child for child in tree_sorted(self.children, _compare_loosely) if child.asking]
            else:
                order = self._sorted_children()
            self.order = order
        return order

    def _before(self, child: "FairQueueState", other: "FairQueueState") -> bool:
        ours, theirs = child.ranked(self.dominant), other.ranked(self.dominant)
        return precedes(ours, theirs) or (not precedes(theirs, ours) and child.path < other.path)

    def _sorted_children(self) -> "list[FairQueueState]":
        order: list[FairQueueState] = []
        for child in self.children:
            if child.asking:
                low, high = 0, len(order)
                while low < high:
                    middle = (low + high) >> 1
                    low, high = (low, middle) if self._before(child, order[middle]) else (middle + 1, high)
                order.insert(low, child)
        return order

    def ranked(self, dominant: bool) -> Rank:
        if not self.rank:
            if dominant:
                self.rank = dominant_rank(self.space, self.used, self.minimum, self.weight)
            else:
                self.rank = fair_rank(
                    self.used.memory_mib, self.minimum.memory_mib, self.demand.memory_mib, self.weight
                )
        return self.rank

    def _divide(self, share: FairVector, claimants: list[Claimant]) -> list[FairVector]:
        return divide(share, self.space.units if self.dominant else self.space.units[:1], claimants)

    def divide(self, share: FairVector, among: "list[FairQueueState]") -> list[FairVector]:
        return self._divide(share, [Claimant(each.weight, each.minimum, each.maximum) for each in among])

    def divide_among_jobs(self, jobs: "list[FairJob]", size_based: bool) -> None:
        if self.by_arrival:
            # A job that is no longer the oldest keeps what it had.
            starts_ms = [job.submit_ms for job in jobs]
            jobs[starts_ms.index(min(starts_ms))].share = self.share
            return
        weights = [job.weight() for job in jobs] if size_based else [1.0]
        nothing, everything = self.space.zero(), self.space.of_named({}, LARGEST)
        count = len(jobs) // len(weights)
        shares = self._divide(self.share, [Claimant(weight, nothing, everything, count) for weight in weights])
        for number, job in enumerate(jobs):
            job.share = shares[number if size_based else 0]


def _compare_loosely(new: FairQueueState, old: FairQueueState) -> int:
    """Under `drf`, a weight or a minimum of zero gives 0/0, which ties with every figure."""
    others = old.ranked(True)
    for index, figure in enumerate(new.ranked(True)):
        if figure < others[index]:
            return -1
        if figure > others[index]:
            return 1
    return 1 if new.path > old.path else -1


class FairJob(Application):
    """A job, with its use, demand and fair share."""

    def __init__(self, spec: JobSpec, leaf: FairQueueState, serial: int, submit_ms: int, size_based: bool) -> None:
        super().__init__(spec, leaf.path, serial, submit_ms)
        self.leaf = leaf
        self.size_based = size_based
        self.held = leaf.space.zero()
        self.waiting = leaf.space.zero()
        self.demand = leaf.space.zero()  # their sum, as of the policy's last refresh
        self.share = leaf.space.zero()  # of its leaf's; only YARN mode divides that far
        # Hadoop's last resort is to compare ids as text, which puts 10000 before 9999.
        self.seniority = [float(submit_ms), float(f"0.{serial:04d}"), float(serial)]
        self.rank: Rank = []  # empty while it is not in line

        # A placer may settle for itself whether a job counts as running. Otherwise it does while it holds something.
        self.admitted = False
        self.parked = False
        self.running = False
        self.contending = False

    def weight(self) -> float:
        return f32(log1p(float(self.demand.memory_mib)) / log(2.0)) if self.size_based else 1.0

    def below_share(self) -> bool:
        return self.leaf.space.below(self.held, self.share, self.leaf.dominant)

    def line_up(self) -> None:
        """Takes its place in its leaf's line, or leaves the line if it has nothing to ask."""
        leaf, was_in_line = self.leaf, bool(self.rank)
        asking = bool(self.asks) and not self.parked
        if was_in_line == asking and (not asking or leaf.by_arrival):
            return
        if was_in_line:
            index = place_of(self.rank, leaf.line_ranks)
            del leaf.line_ranks[index]
            del leaf.line[index]
        self.rank = [float(-self.priority), *self._standing(), *self.seniority] if asking else UNRANKED
        if asking:
            index = place_of(self.rank, leaf.line_ranks)
            leaf.line_ranks.insert(index, self.rank)
            leaf.line.insert(index, self)
        if was_in_line != asking:
            for queue in leaf.lineage:
                queue.asking += -1 if was_in_line else 1
                queue.moved()

    def _standing(self) -> Rank:
        leaf = self.leaf
        if leaf.dominant:
            return dominant_rank(leaf.space, self.held, leaf.space.zero(), self.weight() or 1.0)
        return [] if leaf.by_arrival else fair_rank(self.held.memory_mib, 0, self.demand.memory_mib, self.weight())


def job_of(app: Application) -> FairJob:
    assert isinstance(app, FairJob)
    return app
