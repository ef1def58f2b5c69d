"""An idle cluster under the configured policy, on which made-up jobs show what the policy lets through."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from msgspec.structs import replace

from treadle.core.scheduler.amount import Amount, amount_of
from treadle.core.scheduler.ledger import Ledger
from treadle.core.scheduler.policies import make_policy
from treadle.core.scheduler.policy import Cluster
from treadle.core.scheduler.records import Applicant, Ask, Container
from treadle.model.errors import Refused
from treadle.model.jobs import MAP_PRIORITY, JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.reasons import Limited
from treadle.model.resources import MEMORY, MILLI, Resources
from treadle.model.settings import Settings

SOMEONE = "someone"  # a user whom no setting names
MAX_JOBS = 20  # to start side by side; more would tell little


class Bench:
    def __init__(self, settings: Settings, nodes: Sequence[NodeSpec]) -> None:
        self.settings = settings
        self.is_hadoops = bool(settings.capacity or settings.fair)
        self.cluster = Cluster()
        self.policy = make_policy(settings, self.cluster)
        self._ledger = Ledger(self.policy)
        self._nodes = {node.partition: node for node in map(self._ledger.join, nodes)}  # room on one is never checked
        self._serials = count(1)
        self.queues = self.policy.queues()
        parents = {status.queue.rpartition(".")[0] for status in self.queues}
        self.leaves = [each.queue for each in self.queues if each.queue not in parents and self._is_leaf(each.queue)]
        total = self.cluster.total.frozen().amounts()
        self.counted = {resource: whole for resource, whole in total.items() if self._counts(resource)}

    def spec(self, queue: str, label: str = "", master: bool = True) -> JobSpec:
        """A job as replay would make it."""
        sizes = self.settings.replay
        stages = ((Tasks(1, sizes.container_size),),)
        size = sizes.master_size if master and self.is_hadoops else None
        return JobSpec(f"job{next(self._serials)}", stages, SOMEONE, queue, groups=(SOMEONE,), label=label, master=size)

    def refusal(self, spec: JobSpec) -> str:
        """Why the job would be turned away, if it would."""
        try:
            self.policy.route(spec)
        except Refused as refused:
            return str(refused)
        return ""

    @contextmanager
    def job(self, spec: JobSpec) -> Iterator[Applicant]:
        """The job in the queue that it names, whoever may submit there. It leaves the cluster as it found it."""
        job = self.policy.enrol(spec, spec.queue, next(self._serials), 0)
        try:
            yield job
        finally:
            for ask in list(job.asks):
                self._ledger.want(ask, 0)
            for container in list(job.containers):
                self._ledger.release(container)
            self.policy.dismiss(job)

    def ask(self, job: Applicant, size: Resources, for_master: bool = False) -> Ask:
        """Raises Refused for a size that the job may never have."""
        rounded = amount_of(self.policy.round(job, size))
        ask = Ask(job, rounded, 0 if for_master else MAP_PRIORITY, next(self._serials), for_master)
        self._ledger.want(ask, 1)
        return ask

    def limit(self, ask: Ask) -> Limited | None:
        return self.policy.limit(ask, ask.size, ask.partition)

    def start(self, job: Applicant) -> Limited | None:
        """Grants the job its first container, or says what forbids that."""
        master = job.spec.master
        ask = self.ask(job, master or self.settings.replay.container_size, master is not None)
        limited = self.limit(ask)
        if limited is None:
            self._grant(ask, ask.size)
        return limited

    def jobs_at_once(self, queue: str) -> tuple[int, Limited | None]:
        """How many jobs one user can start, up to MAX_JOBS, and what stops the next."""
        with ExitStack() as jobs:
            for started in range(MAX_JOBS):
                job = jobs.enter_context(self.job(self.spec(queue)))
                if limited := self.start(job):
                    return started, limited
        return MAX_JOBS, None

    def reach(self, job: Applicant, resource: str) -> tuple[int, Limited | None]:
        """The most of one resource that the job can come to hold, in the smallest containers, and what stops it."""
        ask = self.ask(job, Resources.of({resource: self._grain(resource)}))
        step = ask.size.get(resource)

        def limit_at(containers: int) -> Limited | None:
            # One large container stands for all those that the job already has.
            held = max(containers * step - job.used.get(resource), 0)
            self._ledger.want(ask, 2)
            container = self._grant(ask, amount_of(Resources.of({resource: held})))
            limited = self.limit(ask)
            self._ledger.release(container)
            return limited

        most = self.cluster.total_of(job.partition).get(resource) // step
        containers = bisect_left(range(most), True, key=lambda containers: limit_at(containers) is not None)
        limited = limit_at(containers) if containers < most else None
        self._ledger.want(ask, 0)
        return containers * step, limited

    def masters_can_fill(self, queue: str, memory_mib: int) -> bool:
        """Whether a master may start when others already hold all of this much memory that it would leave."""
        spec = self.spec(queue)
        with self.job(spec) as job:
            size = self.policy.round(job, self.settings.replay.master_size)
        others = Resources(memory_mib - size.memory_mib, size.cpu_milli)
        with self.job(replace(spec, master=others)) as first, self.job(self.spec(queue)) as last:
            ask = Ask(first, amount_of(others), 0, 0, True)
            self._ledger.want(ask, 1)
            self._grant(ask, ask.size)
            return self.start(last) is None

    def _is_leaf(self, path: str) -> bool:
        """A queue with no children may yet be a parent, of queues that are made on demand."""
        if self.settings.capacity:
            queue = self.settings.capacity.root
            for name in path.split(".")[1:]:
                queue = next(child for child in queue.children if child.name == name)
            return queue.leaf is not None
        declared = self.settings.fair.queues.get(path) if self.settings.fair else None
        return path != "root" and (declared is None or declared.leaf)

    def _counts(self, resource: str) -> bool:
        """Whether the policy keeps what a job asks of this resource, rather than dropping it."""
        if not self.leaves:
            return True
        asked = 2 * self._grain(resource)
        with suppress(Refused), self.job(self.spec(self.leaves[0], master=False)) as job:
            return self.policy.round(job, Resources.of({resource: asked})).amounts().get(resource, 0) >= asked
        return True

    def _grain(self, resource: str) -> int:
        return MILLI if self.is_hadoops and resource != MEMORY else 1

    def _grant(self, ask: Ask, size: Amount) -> Container:
        return self._ledger.grant(ask, self._nodes[ask.partition], size)
