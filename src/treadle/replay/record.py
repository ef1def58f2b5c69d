"""What happened in a replay, in either mode."""

from collections.abc import Callable

from treadle.model.resources import Resources
from treadle.model.status import QueueStatus
from treadle.model.workload import RecordedJob

Progress = Callable[[int], object]  # told how many jobs have ended so far


class JobRow:
    """One job's outcome."""

    def __init__(self, recorded: RecordedJob) -> None:
        self.recorded = recorded
        self.id: str = recorded.spec.id
        self.queue = recorded.spec.queue  # the leaf's whole path, once the job is admitted
        self.cohort = ""  # the queue that it counts under in a comparison, where that is another
        self.start_ms: int | None = None
        self.finish_ms: int | None = None
        self.state = "stuck"  # until it is finished, failed or rejected
        self.message = ""


class ContainerRow:
    """One container, from its grant to its release."""

    def __init__(self, job: JobRow, task: int, kind: str, node: str, size: Resources, allocated_ms: int) -> None:
        self.job = job
        self.task = task
        self.kind = kind
        self.node = node
        self.size = size
        self.allocated_ms = allocated_ms
        self.released_ms = -1
        self.outcome = "running"  # until it is done, preempted, killed or reclaimed
        self.idle_spans_ms: tuple[tuple[int, int], ...] = ()  # in which its GPUs are idle, if it runs that long
        self.devices = ""  # ids, joined by +


class ReplayRecord:
    """The rows from which all tables and figures are made."""

    def __init__(self, jobs: list[RecordedJob]) -> None:
        self.jobs = [JobRow(job) for job in jobs]
        self.containers: list[ContainerRow] = []  # in order of granting
        self.queues: list[QueueStatus] = []  # before any job arrives
        self.cluster = Resources()
        self.pooled = False  # the nodes were played as one
