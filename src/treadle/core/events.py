"""What a shell tells the core. Telling it twice does no harm."""

from collections.abc import Mapping, Sequence

from treadle.model.attributes import AttributeWrite
from treadle.model.facts import EndCause, JobFact, JobState, TaskFact
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import Booking, NodeSpec


class Event:
    pass


class SubmitJob(Event):
    def __init__(self, spec: JobSpec, succeeded: Mapping[str, bool] | None = None) -> None:
        self.spec = spec
        self.succeeded = {} if succeeded is None else succeeded  # for each job in `spec.after` that has already ended


class Ended(Event):
    """A container's processes are gone, so its room and devices are free."""

    def __init__(
        self,
        job: str,
        task: int,
        attempt: int,
        exit_code: int | None = 0,
        message: str = "",
        cause: EndCause = "exited",
        index: int = -1,
        ago_ms: int = 0,
        undisturbed: bool = False,
    ) -> None:
        self.job = job
        self.task = task
        self.attempt = attempt
        self.exit_code = exit_code  # None where it never ran, or nobody saw it end
        self.message = message
        self.cause = cause
        self.index = task if index < 0 else index  # what its user calls the task: an array need not count from 0
        self.ago_ms = ago_ms
        self.undisturbed = undisturbed  # no warning or stop had reached it


class Ran(Event):
    """How long a container has really run: less than since its grant, if it was frozen or its launch was held up."""

    def __init__(self, job: str, task: int, attempt: int, ran_ms: int) -> None:
        self.job = job
        self.task = task
        self.attempt = attempt
        self.ran_ms = ran_ms


class Idle(Event):
    """A container's GPUs have all been measured as idle since that moment. With None they work, or nobody knows."""

    def __init__(self, job: str, task: int, attempt: int, since_ms: int | None) -> None:
        self.job = job
        self.task = task
        self.attempt = attempt
        self.since_ms = since_ms


class KillJob(Event):
    def __init__(self, job: str, message: str = "", state: JobState = "killed") -> None:
        self.job = job
        self.message = message
        self.state = state


class RequestTasks(Event):
    """An open job wants this many more tasks like these, replacing its last request for such tasks."""

    def __init__(self, job: str, tasks: Tasks) -> None:
        self.job = job
        self.tasks = tasks


class ReleaseTask(Event):
    """An open job is done with one of its running tasks."""

    def __init__(self, job: str, task: int) -> None:
        self.job = job
        self.task = task


class ChangeJob(Event):
    """Changes what is not None."""

    def __init__(
        self,
        job: str,
        held: bool | None = None,
        priority: int | None = None,
        queue: str | None = None,
        time_limit_ms: int | None = None,
        idle_limit_ms: int | None = None,
        project: str | None = None,
        by_admin: bool = False,
    ) -> None:
        self.job = job
        self.held = held
        self.priority = priority
        self.queue = queue
        self.time_limit_ms = time_limit_ms
        self.idle_limit_ms = idle_limit_ms
        self.project = project
        self.by_admin = by_admin


class RetryJob(Event):
    """Runs an ended job again. The core has forgotten it, so the event brings its facts."""

    def __init__(
        self, job: JobFact, tasks: Sequence[TaskFact], failed_only: bool, succeeded: Mapping[str, bool] | None = None
    ) -> None:
        self.job = job
        self.tasks = tasks
        self.failed_only = failed_only
        self.succeeded = {} if succeeded is None else succeeded  # as for `SubmitJob`


class RequeueJob(Event):
    """Stops what runs of the job, which then runs again at no cost in retries."""

    def __init__(self, job: str) -> None:
        self.job = job


class NodeUp(Event):
    """A node has joined or come back, or its size, devices, their health or its own attributes have changed."""

    def __init__(self, spec: NodeSpec) -> None:
        self.spec = spec


class NodeDown(Event):
    """A node is out of reach, and may have failed. Its containers hold their room until each has `Ended`."""

    def __init__(self, node: str) -> None:
        self.node = node


class DrainNode(Event):
    """Keeps new work off a node, or with no reason lets it back. `evict` also warns and requeues what runs there."""

    def __init__(self, node: str, reason: str | None, evict: bool = False) -> None:
        self.node = node
        self.reason = reason
        self.evict = evict


class RemoveNode(Event):
    def __init__(self, node: str) -> None:
        self.node = node


class ChangeAttributes(Event):
    def __init__(self, write: AttributeWrite) -> None:
        self.write = write


class AddBooking(Event):
    def __init__(self, booking: Booking) -> None:
        self.booking = booking


class CancelBooking(Event):
    def __init__(self, booking: str) -> None:
        self.booking = booking
