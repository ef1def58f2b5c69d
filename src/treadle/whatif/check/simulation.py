"""An idle cluster under the configured policy, on which made-up jobs show what the policy lets through."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count

from msgspec.structs import replace

from treadle.core.policies.choice import make_policy
from treadle.core.scheduler.amount import ResourceSum, amount_of
from treadle.core.scheduler.ledger import Ledger
from treadle.core.scheduler.policy import ClusterTotals
from treadle.core.scheduler.records import Application, NodeContainer, ResourceAsk
from treadle.model.errors import Refused
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.reasons import Limited
from treadle.model.resources import MEMORY, MILLI, Resources
from treadle.model.settings import Settings
from treadle.model.settings.capacity import CapacityQueue

SOMEONE = "someone"  # a user whom no setting names
MAX_JOBS = 20  # to start side by side; more would tell little
Bound = tuple[int, Limited | None]  # the most, and what forbids more


class Simulation:
    """Only limits are tried here. Whether a node has room is never asked."""

    def __init__(self, settings: Settings, nodes: Sequence[NodeSpec]) -> None:
        self.settings = settings
        self.is_hadoops = bool(settings.capacity or settings.fair)
        self.sees_labels = not self.is_hadoops or bool(settings.capacity and settings.yarn.labels_enabled)
        self.nodes = nodes
        self.cluster = ClusterTotals()
        self.policy = make_policy(settings, self.cluster)
        self._ledger = Ledger(self.policy)
        joined = [self._ledger.join(node if self.sees_labels else replace(node, labels=())) for node in nodes]
        self._nodes = {node.partition: node for node in joined}
        self._serials = count(1)
        self.total = self.cluster.total.frozen().amounts()
        self.largest_node = {resource: max(node.total.get(resource) for node in joined) for resource in self.total}
        self.counted = [resource for resource in self.total if self._counts(resource)]

    def _counts(self, resource: str) -> bool:
        if self.settings.capacity and not self.settings.capacity.dominant:
            return resource == MEMORY
        return not self.is_hadoops or any(kind.resource == resource for kind in self.settings.yarn.resource_types)

    def largest_container(self, resource: str) -> int:
        return min(self.settings.yarn.maximum.amounts().get(resource, 0), self.largest_node[resource])

    def spec(self, queue: str, label: str = "") -> JobSpec:
        """A job as replay would make it."""
        sizes = self.settings.replay
        stages = ((Tasks(1, sizes.container_size),),)
        master = sizes.master_size if self.is_hadoops else None
        return JobSpec(f"job{next(self._serials)}", stages, SOMEONE, queue, label=label, master=master)

    @contextmanager
    def job(self, queue: str, label: str = "") -> Iterator[Application]:
        """A job in the queue, whoever may submit there. It leaves the cluster as it found it."""
        job = self.policy.enrol(self.spec(queue, label), queue, next(self._serials), 0)
        try:
            yield job
        finally:
            for ask in list(job.asks):
                self._ledger.want(ask, 0)
            for container in list(job.containers):
                self._ledger.release(container)
            self.policy.dismiss(job)

    def start(self, job: Application, master: Resources | None = None) -> Limited | None:
        """Grants the job its first container, or says what forbids that."""
        master = master or job.spec.master
        return self._try(job, master or self.settings.replay.container_size, master is not None)

    def jobs_admitted(self, queue: str) -> tuple[int, str]:
        """How many of one user's jobs are let in, up to MAX_JOBS, and why the next is not."""
        with ExitStack() as jobs:
            for admitted in range(MAX_JOBS):
                try:
                    jobs.enter_context(self.job(self.policy.route(self.spec(queue))))
                except Refused as refusal:
                    return admitted, str(refusal)
        return MAX_JOBS, ""

    def limit_on_any(self, queue: str) -> Limited | None:
        """What would forbid a job's first container even if that were no master."""
        with self.job(queue) as job:
            return self._try(job, job.spec.master, False) if job.spec.master and self.settings.fair else None

    def capacity_queue(self, path: str) -> CapacityQueue | None:
        queue = self.settings.capacity.root if self.settings.capacity else None
        for name in path.split(".")[1:]:
            queue = queue and next((child for child in queue.children if child.name == name), None)
        return queue

    def jobs_at_once(self, queue: str) -> Bound:
        with ExitStack() as jobs:
            for started in range(MAX_JOBS):
                if limited := self.start(jobs.enter_context(self.job(queue))):
                    return started, limited
        return MAX_JOBS, None

    def reach(self, job: Application, resource: str) -> Bound:
        """The most of one resource that the job can come to hold, in the smallest containers."""
        try:
            ask = self._ask(job, self._smallest(resource), False)
        except Refused:
            return 0, None
        step = ask.size.get(resource)

        def limit_at(most: int) -> Limited | None:
            # One large container stands for all those that the job already has.
            self._ledger.want(ask, 2)
            container = self._grant(ask, amount_of(Resources.of({resource: most - step})))
            limited = self.policy.limit(ask, ask.size, ask.partition)
            self._ledger.release(container)
            return limited

        bound = _search(limit_at, step, self.cluster.total_of(job.partition).get(resource))
        self._ledger.want(ask, 0)
        return bound

    def largest_master(self, queue: str, most_mib: int) -> Bound:
        """The most memory that a master may have, if it and one small task are to start."""

        def limit_at(memory_mib: int) -> Limited | None:
            with self.job(queue) as job:
                master = replace(self.settings.replay.master_size, memory_mib=memory_mib)
                return self.start(job, master) or self._try(job, self._smallest(MEMORY), False)

        return _search(limit_at, self.settings.yarn.increment.memory_mib, most_mib)

    def largest_task(self, queue: str, resource: str) -> Bound:
        """The most of one resource that a task may have, if it is to start beside its master."""

        def limit_at(most: int) -> Limited | None:
            with self.job(queue) as job:
                return self.start(job) or self._try(job, Resources.of({resource: most}), False)

        step = self.settings.yarn.increment.amounts().get(resource, MILLI)
        return _search(limit_at, step, self.largest_container(resource))

    def masters_can_fill(self, queue: str, memory_mib: int) -> bool:
        """Whether the policy would let masters alone take all of this much memory."""
        with self.job(queue) as first, self.job(queue) as last:
            size = self.policy.round(last, self.settings.replay.master_size)
            ask = ResourceAsk(first, ResourceSum(memory_mib - size.memory_mib, size.cpu_milli), 0, 0, True)
            self._ledger.want(ask, 1)
            self._grant(ask, ask.size)
            return self.start(last) is None

    def _smallest(self, resource: str) -> Resources:
        return Resources.of({resource: MILLI if self.is_hadoops and resource != MEMORY else 1})

    def _ask(self, job: Application, size: Resources, for_master: bool) -> ResourceAsk:
        """Raises Refused for a size that the job may never have."""
        ask = ResourceAsk(job, amount_of(self.policy.round(job, size)), 0, next(self._serials), for_master)
        self._ledger.want(ask, 1)
        return ask

    def _try(self, job: Application, size: Resources, for_master: bool) -> Limited | None:
        ask = self._ask(job, size, for_master)
        limited = self.policy.limit(ask, ask.size, ask.partition)
        if limited is None:
            self._grant(ask, ask.size)
        return limited

    def _grant(self, ask: ResourceAsk, size: ResourceSum) -> NodeContainer:
        return self._ledger.grant(ask, self._nodes[ask.partition], size)


def _search(limit_at: Callable[[int], Limited | None], step: int, most: int) -> Bound:
    """The largest multiple of the step that passes. An amount that is refused outright has no `Limited`."""
    found: dict[int, Limited | None] = {}

    def fails(amount: int) -> bool:
        try:
            found[amount] = limit_at(amount)
        except Refused:
            return True
        return found[amount] is not None

    passed = bisect_left(range(step, most + 1, step), True, key=fails) * step
    return passed, found.get(passed + step)
