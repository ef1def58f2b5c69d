"""What the core tells its shell."""

from treadle.core.events import Event
from treadle.model.devices import Device
from treadle.model.errors import TreadleError
from treadle.model.facts import JobState, StopCause
from treadle.model.resources import Resources


class Decision:
    pass


class Admitted(Decision):
    def __init__(self, job: str, queue: str) -> None:
        self.job = job
        self.queue = queue


class Refusal(Decision):
    """The event changed nothing."""

    def __init__(self, event: Event, error: TreadleError) -> None:
        self.event = event
        self.error = error


class Grant(Decision):
    """An allocation: room on a node, with its devices. The shell launches what runs in it."""

    def __init__(
        self, job: str, task: int, attempt: int, kind: str, node: str, size: Resources, devices: tuple[Device, ...]
    ) -> None:
        self.job = job
        self.task = task
        self.attempt = attempt
        self.kind = kind
        self.node = node
        self.size = size
        self.devices = devices


class WarnTask(Decision):
    """A `StopTask` is coming: time to write a checkpoint."""

    def __init__(self, job: str, task: int, attempt: int, node: str, cause: StopCause) -> None:
        self.job = job
        self.task = task
        self.attempt = attempt
        self.node = node
        self.cause = cause


class StopTask(Decision):
    """Ask the container to end, and kill it after the grace. It holds its room until it has `Ended`."""

    def __init__(self, job: str, task: int, attempt: int, node: str, cause: StopCause, grace_ms: int) -> None:
        self.job = job
        self.task = task
        self.attempt = attempt
        self.node = node
        self.cause = cause
        self.grace_ms = grace_ms


class JobEnded(Decision):
    def __init__(self, job: str, state: JobState, message: str) -> None:
        self.job = job
        self.state = state
        self.message = message
