"""Jobs and their steps as Slurm's commands list them. Times are milliseconds since 1970."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from treadle.model.bounds import Amount, Name
from treadle.model.facts import JobState
from treadle.model.job import ArrayElement, Dependency
from treadle.model.notifications import JobEvent
from treadle.model.resources import Resources
from treadle.protocol.program import Usage
from treadle.protocol.request import Request

SlurmState = Literal[
    "PENDING",
    "RUNNING",
    "COMPLETING",  # being stopped, for good or to be queued again
    "REQUEUED",  # only of an earlier run
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "OUT_OF_MEMORY",
]
Names = Annotated[tuple[Name, ...], Meta(max_length=10_000)]


class JobDetails(Struct, frozen=True, omit_defaults=True, gc=False):
    """What only a job's owner, and admins, may see."""

    command: str = ""
    folder: str = ""
    stdout: str = ""
    stderr: str = ""
    options: dict[str, str] = {}  # of a batch job, as they were given
    waiting_for: tuple[Dependency, ...] = ()
    usage: Usage = Usage()  # the CPU time of all its nodes, and the peak memory of any one
    notify: tuple[JobEvent, ...] = ()
    mail_to: str = ""


class RunRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """One run of a job, its wait for the next, or one of its steps."""

    id: str
    name: str
    user: str
    partition: str
    state: SlurmState
    submit_ms: int
    asked: Resources  # on all its nodes together
    node_count: int
    tasks: int
    batch: bool = False  # and not one of Treadle's own kinds of job
    element: ArrayElement | None = None
    indexes: tuple[int, ...] = ()  # of the waiting elements that it stands for, if there are several
    step: str = ""  # 'batch', or a number
    reason: str = ""  # why it waits, with no blanks
    eligible_ms: int | None = None
    start_ms: int | None = None
    finish_ms: int | None = None
    elapsed_ms: int = 0
    time_limit_ms: int | None = None
    priority: int = 0
    restarts: int = 0
    requeues: bool = True  # whether it may be queued again
    exit_code: int = 0  # as in a shell: 128 + a signal
    nodes: tuple[str, ...] = ()  # the first runs its script
    granted: Resources = Resources()
    project: str = ""
    details: JobDetails | None = None


class RunRecords(Struct, frozen=True):
    records: list[RunRecord]
    last: bool = False


class DescribeJobs(Request[RunRecords], frozen=True):
    """Streams the records of the jobs that pass every filter, as one page of JSON a line. Unknown ids are left out."""

    ids: Names = ()
    users: Names = ()
    names: Names = ()
    submitted_by_ms: Amount | None = None
    ended_since_ms: Amount | None = None  # None leaves out the jobs that have ended
    ended_as: Annotated[tuple[JobState, ...], Meta(max_length=5)] = ()

    fold: bool = False  # gives an array's waiting elements one record
    reasons: bool = False
    expected: bool = False  # a waiting job's record gets its expected start and finish
    earlier_runs: bool = False
    steps: bool = False  # follow their run's record; only the owner and admins get them
