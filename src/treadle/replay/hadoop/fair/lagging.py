"""The `fair` policy as a ResourceManager keeps it, with a memory of what has happened."""

from treadle.core.policies.fair.policy import FairPolicy
from treadle.core.policies.fair.tree import FairQueueState, job_of
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.policy import ClusterTotals
from treadle.core.scheduler.records import Application, ResourceAsk
from treadle.model.job import JobSpec
from treadle.model.reasons import Limited
from treadle.model.resources import Resources
from treadle.model.settings import Settings


class LaggingPolicy(FairPolicy):
    """Only the monitors refresh it, and a queue that is made on demand stays."""

    def __init__(self, settings: Settings, cluster: ClusterTotals) -> None:
        super().__init__(settings, cluster)
        self._rounded: dict[tuple[FairQueueState, Resources], Resources] = {}

    def route(self, spec: JobSpec) -> str:
        """Unless ACLs are switched on, they are enforced only once the queue has been made."""
        path = self.place(spec)
        if spec.master is not None:
            self.round_in(self.by_path.get(path, self.root), spec.master)
        if not self.yarn.acls_enabled:
            self.make(path)
        self.router.check_access(path, spec.user, self.groups_of(spec))
        return path

    def enrol(self, spec: JobSpec, queue: str, serial: int, submit_ms: int) -> Application:
        job = super().enrol(spec, queue, serial, submit_ms)
        job.priority = 0  # Hadoop discards it
        return job

    def round(self, app: Application, size: Resources) -> Resources:
        return self.round_in(job_of(app).leaf, size)

    def round_in(self, leaf: FairQueueState, size: Resources) -> Resources:
        """The nodes never change here, and so neither does the answer."""
        key = (leaf, size)
        if key not in self._rounded:
            self._rounded[key] = super().round_in(leaf, size)
        return self._rounded[key]

    def make(self, path: str) -> FairQueueState:
        return self.grow(path, True)

    def tidy(self, leaf: FairQueueState) -> None:
        return

    def limit(self, ask: ResourceAsk, size: ResourceSum, partition: str) -> Limited | None:
        return self.last_known_limit(ask, size)
