"""Everything that the core must remember. Settings and these rebuild it exactly.

A fact replaces the last one of its type with the same `key`. The `Gone` fact deletes one.
"""

from typing import Literal

from msgspec import Struct, field

from treadle.model.attributes import Attribute
from treadle.model.job import Dependency, JobSpec
from treadle.model.nodes import Booking, NodeSpec
from treadle.model.resources import Resources

JobState = Literal["waiting", "running", "finished", "failed", "killed"]
TaskState = Literal["waiting", "running", "done", "failed", "killed"]
StopCause = Literal["done", "killed", "preempted", "timeout", "drained", "device", "gang", "requeued", "idle"]
# "not_started": the node lacked something that the task needs to begin. "node_failure": it is tried again for free.
EndCause = Literal["exited", "out_of_memory", "not_started", "node_failure"]
ENDED: tuple[JobState, ...] = ("finished", "failed", "killed")


class Keyed(Struct, frozen=True, tag=True, omit_defaults=True):
    """Stored under its tag and key. Each kind spells its tag out, so that its class may be renamed."""

    key: str

    @classmethod
    def tag(cls) -> str:
        return str(cls.__struct_config__.tag)


class Room(Struct, frozen=True, omit_defaults=True):
    node: str
    size: Resources
    devices: tuple[tuple[str, str], ...] = ()  # kind and id


class Streak(Struct, frozen=True):
    """The failures in a row of one job's tasks on one node."""

    node: str
    failures: int
    latest_ms: int
    blamed: bool = False  # on the node, as a sibling has since succeeded elsewhere


class JobFact(Keyed, frozen=True, tag="JobFact"):
    """Keyed by job id. Once its state is in ENDED, it and its tasks are history, and no longer rebuild the core."""

    spec: JobSpec  # with the changes made since
    queue: str
    serial: int
    submit_ms: int
    state: JobState
    start_ms: int | None = None
    finish_ms: int | None = None
    message: str = ""
    waiting_for: tuple[Dependency, ...] = ()
    ending: JobState | None = None  # what it becomes when its last container has gone
    streaks: tuple[Streak, ...] = ()
    not_before_ms: int = 0  # once a job that it waited for has started, the end of the delay after that


class TaskFact(Keyed, frozen=True, tag="TaskFact"):
    """Keyed by 'job/task', about the latest attempt. A task with no fact has not started yet."""

    job: str
    task: int
    state: TaskState
    attempt: int  # from 0; of a waiting task, the one that ended
    room: Room
    serial: int
    start_ms: int
    finish_ms: int | None = None
    exit_code: int | None = None
    message: str = ""
    failures: int = 0  # that count against its retries
    node_failures: int = field(default=0, name="mishaps")  # of its node or its devices
    stop_cause: StopCause | None = None
    stop_ms: int | None = None
    warned: bool = False
    stopped: bool = False
    paused_ms: int = 0  # since its start, in which it did not run, and which its time limit leaves out
    failed_on: tuple[str, ...] = ()  # the nodes that its next attempt avoids
    unstarted_on: tuple[str, ...] = ()  # those on which it could not start
    avoid_until_ms: int = field(default=0, name="relent_ms")  # after this, it avoids only `unstarted_on`
    retry_ms: int = 0  # before which its next attempt does not start
    idle_since_ms: int | None = None  # while its GPUs are measured as idle
    reclaimed_for: str = ""  # the waiting job, if `stop_cause` is "idle"
    expected_ms: int = 0  # its run time, as predicted at its start


class NodeFact(Keyed, frozen=True, tag="NodeFact"):
    """Keyed by name."""

    spec: NodeSpec
    rank: int
    up: bool
    drain: str | None = None  # the reason, while it takes no new work
    blamed_by: tuple[str, ...] = ()  # the user of each task that failed here, and then succeeded elsewhere


class AttributesFact(Keyed, frozen=True, tag="AttributesFact"):
    """Keyed by host."""

    attributes: tuple[Attribute, ...]


class ReservationFact(Keyed, frozen=True, tag="ReservationFact"):
    """Keyed by 'job/request': room that a preemption is freeing for tasks, or for a whole gang."""

    serial: int
    made_ms: int
    slots: tuple[tuple[str, int], ...]  # nodes, with the number of tasks on each


class OvertakenFact(Keyed, frozen=True, tag="OvertakenFact"):
    """Keyed by 'job/request': tasks that wait, and that others have overtaken."""

    since_ms: int
    overdue: bool


class RunTimeFact(Keyed, frozen=True, tag="RunTimeFact"):
    """Keyed by a user and a kind of task: how long such tasks have run."""

    log_ms: float  # a moving mean
    runs: int
    serial: int  # orders one user's kinds by their last run


class BookingFact(Keyed, frozen=True, tag="BookingFact"):
    """Keyed by the booking's id."""

    booking: Booking
    rooms: tuple[Room, ...]


class MemoFact(Keyed, frozen=True, tag="MemoFact"):
    """Figures that the scheduler has gathered, such as past use and the mix of tasks."""

    figures: tuple[float, ...]


class SpendingFact(Keyed, frozen=True, tag="SpendingFact"):
    """Keyed by project: what its ended attempts have held, in thousandths of a GPU times milliseconds."""

    by_month: dict[int, int]  # see `model.months`


class Gone(Keyed, frozen=True, tag="Gone"):
    of: str  # the tag of the fact


SchedulerFact = ReservationFact | OvertakenFact | RunTimeFact | BookingFact | MemoFact
Fact = JobFact | TaskFact | NodeFact | AttributesFact | SchedulerFact | SpendingFact | Gone
