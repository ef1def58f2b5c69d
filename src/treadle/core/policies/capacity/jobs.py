"""Jobs and users as a leaf queue knows them."""

from math import log, log1p

from treadle.core.policies.capacity.vector import Vector
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.records import NEVER, Application
from treadle.model.job import JobSpec


class UserUsage:
    """What one user has of one partition, in one leaf."""

    def __init__(self, zero: Vector) -> None:
        self.used = zero  # with reservations
        self.masters = zero
        self.ratio = 0.0  # of the partition


class User:
    """One user in one leaf queue."""

    def __init__(self, name: str, weight: float, zero: Vector) -> None:
        self.name = name
        self.weight = weight
        self.zero = zero
        self.jobs = 0  # but for those that a limit on running jobs keeps out of the queue, in YARN mode
        self.active_jobs = 0
        self.asking = False
        self.holdings: dict[str, UserUsage] = {}

    def holding(self, partition: str) -> UserUsage:
        holding = self.holdings.get(partition)
        if holding is None:
            holding = self.holdings[partition] = UserUsage(self.zero)
        return holding


class CapacityJob(Application):
    """A job, with what orders it and what it counts against in its leaf."""

    def __init__(self, spec: JobSpec, queue: str, serial: int, submit_ms: int, owner: User) -> None:
        super().__init__(spec, queue, serial, submit_ms)
        self.owner = owner
        self.active = False  # its asks are offered
        self.running = False  # it counts towards the limits on running jobs
        self.activated = False  # it counts towards the limits on masters, with
        self.master_size = owner.zero
        self.master_partition = ""
        # In YARN mode: when its master's heartbeats began and ended, and whether the master was preempted.
        self.master_start_ms = NEVER
        self.master_end_ms = NEVER
        self.restarts = False
        self.reserved: dict[str, Vector] = {}  # by partition
        # The figures that it was last sorted by, in a queue with fair ordering.
        self.weighed_use = 0.0
        self.has_demand = False

    def reserved_in(self, partition: str) -> Vector:
        return self.reserved.get(partition, self.owner.zero) if self.reservations else self.owner.zero

    def wanted(self) -> ResourceSum:
        total = ResourceSum()
        for ask in self.asks:
            total.add(ask.size, ask.pending)
        return total

    def heartbeats_between(self, from_ms: int, until_ms: int, interval_ms: int) -> bool:
        from_ms = max(from_ms, self.master_start_ms + 1)
        return from_ms + (self.master_start_ms - from_ms) % interval_ms < min(until_ms, self.master_end_ms + 1)

    def weigh(self, by_size: bool) -> None:
        demand_mib = self.used.memory_mib + self.wanted().memory_mib
        self.has_demand = demand_mib > 0
        self.weighed_use = float(self.used.memory_mib)
        if by_size and self.weighed_use:
            self.weighed_use /= log1p(demand_mib) / log(2)

    def precedes(self, other: "CapacityJob", fairly: bool) -> bool:
        if not fairly:
            if self.priority != other.priority:
                return self.priority > other.priority
        elif self.weighed_use != other.weighed_use:
            return self.weighed_use < other.weighed_use
        elif self.submit_ms != other.submit_ms:
            return self.submit_ms < other.submit_ms
        elif self.has_demand != other.has_demand:
            return self.has_demand
        return self.serial < other.serial


def job_of(app: Application) -> CapacityJob:
    assert isinstance(app, CapacityJob)
    return app


class Line:
    """Jobs in the order in which they are served."""

    def __init__(self, fairly: bool) -> None:
        self.fairly = fairly
        self.jobs: list[CapacityJob] = []

    def add(self, job: CapacityJob) -> None:
        index = self._index(job)
        if index == len(self.jobs) or self.jobs[index] is not job:
            self.jobs.insert(index, job)

    def discard(self, job: CapacityJob) -> None:
        index = self._index(job)
        if index < len(self.jobs) and self.jobs[index] is job:
            self.jobs.pop(index)

    def _index(self, job: CapacityJob) -> int:
        low, high = 0, len(self.jobs)
        while low < high:
            middle = (low + high) >> 1
            if self.jobs[middle].precedes(job, self.fairly):
                low = middle + 1
            else:
                high = middle
        return low
