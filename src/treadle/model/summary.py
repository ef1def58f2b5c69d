"""The figures of one replay. `treadle replay --json` prints them under these names."""

from msgspec import Struct

from treadle.model.workload import SiteLimits


class Spread(Struct, frozen=True):
    mean_ms: int = 0
    median_ms: int = 0
    p95_ms: int = 0
    max_ms: int = 0


class JobStats(Struct, frozen=True):
    """The figures of some jobs: those of a queue, those of a user, or all."""

    jobs: int
    states: dict[str, int]  # finished, failed, rejected and stuck
    wait: Spread  # from submission to the first container, of the jobs that started
    turnaround: Spread  # from submission to the end, of the jobs that finished
    use: dict[str, float]  # by resource, the part of the cluster that they held over the makespan
    preempted_seconds: float  # of containers whose work was lost


class ReplayedAndRecorded(Struct, frozen=True):
    """One measure as replayed and as recorded, over the jobs that have both."""

    jobs: int
    replayed: Spread
    recorded: Spread
    error: float | None  # of the replayed mean, as a part of the recorded one


class Accuracy(Struct, frozen=True):
    """How close the replay came to the record."""

    wait: ReplayedAndRecorded | None
    turnaround: ReplayedAndRecorded | None


class Timeline(Struct, frozen=True):
    """By queue, the part of the cluster's busiest resource that it held in each step of time."""

    resource: str
    step_ms: int
    replayed: dict[str, list[float]]
    recorded: dict[str, list[float]]  # empty where the trace does not say


class UnfinishedJobs(Struct, frozen=True):
    """The jobs that did not finish, for one reason."""

    state: str
    message: str
    jobs: int
    example: str


class Summary(Struct, frozen=True):
    mode: str
    jobs: int
    tasks: int
    task_seconds: float  # masters are not counted
    left_out: int  # tasks
    left_out_by_cause: dict[str, int]
    makespan_ms: int  # from the first submission to the last end
    baseline_ms: int
    containers: int
    nodes: int
    cluster: dict[str, int]  # MiB of memory, and thousandths of the rest
    overall: JobStats
    queues: dict[str, JobStats]
    users: dict[str, JobStats]
    troubles: list[UnfinishedJobs]
    recorded: Accuracy | None
    recorded_by_queue: dict[str, Accuracy]
    coverage: float | None  # the share of recorded memory-seconds that is replayed
    timeline: Timeline
    notes: list[str]
    warnings: list[str]
    site_limits: SiteLimits | None = None  # what the recorded waits suggest
    # The jobs of each queue and each parent queue. In a variant, a job counts where the baseline has it.
    cohorts: dict[str, JobStats] = {}
    idle_gpu_hours: float = 0  # held while idle, as far as the trace records that
    reclaimed_tasks: int = 0  # whose idle GPUs were taken back
