"""What the manager tells its clients. Times are milliseconds since 1970."""

from typing import Literal

from msgspec import Struct, field

from treadle.model.facts import EndCause, JobState, StopCause
from treadle.model.idleness import IDLE_MS
from treadle.model.resources import Resources
from treadle.protocol.program import Usage

TokenKind = Literal["user", "join", "node"]
# Only a 'waiting' job asks for room. A 'deferred' one first awaits something else: other jobs, a time or a budget.
WaitKind = Literal["waiting", "deferred", "held"]


class Job(Struct, frozen=True):
    id: str
    name: str
    user: str
    queue: str
    state: JobState
    tasks: dict[str, int]  # by state
    size: Resources  # that each task asked for
    priority: int | None
    held: bool
    time_limit_ms: int | None
    submit_ms: int
    start_ms: int | None
    finish_ms: int | None
    exit_code: int | None  # once it has ended: 0, or that of the first task to go wrong
    message: str  # why it waits, or why it ended
    warnings: tuple[str, ...] = ()
    element: str = ""  # such as '12_3', if it is one of the jobs of an array of Slurm's
    idle_limit_ms: int | None = None  # its own or its queue's, until it ends
    project: str = ""
    expected_start_ms: int | None = None  # this and the next are given only on request, and where they can be foreseen
    expected_finish_ms: int | None = None
    wait_kind: WaitKind | None = None  # while its state is 'waiting'
    expected_is_guess: bool = False  # the expected times rest on a prediction, and not on time limits alone

    def shown_state(self) -> str:
        return self.wait_kind or self.state


class StepView(Struct, frozen=True):
    """A command that was started inside a task."""

    command: str
    start_ms: int
    finish_ms: int | None
    exit_code: int | None
    cause: EndCause | StopCause | None
    id: int | None = None  # of a parallel step, which is listed in each of its tasks' runs
    name: str = ""
    tasks: int = 0  # that it has on this node
    cpus: int = 0  # that it uses here
    usage: Usage = field(default_factory=Usage)  # once it has ended


class Run(Struct, frozen=True):
    """One attempt at one task."""

    task: int  # its index
    attempt: int
    node: str
    size: Resources
    devices: tuple[str, ...]  # each as kind=id
    start_ms: int
    finish_ms: int | None
    exit_code: int | None
    message: str
    endpoint: str  # host:port, where it was given a port
    usage: Usage
    cause: EndCause | StopCause | None = None  # of its end
    steps: tuple[StepView, ...] = ()
    stdout: str = ""  # the user's file that takes its output; empty if its node keeps that
    stderr: str = ""


class Output(Struct, frozen=True, omit_defaults=True):
    """A piece of a job's output. An empty one only shows that the manager is still there."""

    task: int = 0
    attempt: int = 0
    stdout: bytes = b""
    stderr: bytes = b""
    offsets: tuple[int, int] | None = None  # from which to go on reading this attempt's stdout and stderr
    note: str = ""  # the manager's own words: why the job waits, where its port is, why an attempt ended
    missing: bool = False  # the note says why some output cannot be had
    preview: bytes = b""  # the end of output whose beginning is being waited for; it comes again in its place
    job: Job | None = None  # in the last piece
    file: str = ""  # in the log folder of a YARN container; `stdout` is then a part of that file
    file_offset: int = 0  # from which to go on reading it
    caught_up: bool = False  # there is known to be no more for now: a node has said so, or no task runs


class Session(Struct, frozen=True):
    """A task's own process (number 0), or one started beside it."""

    job: str
    task: int = 0
    number: int = 0


class SessionOutput(Struct, frozen=True):
    stdout: bytes
    stderr: bytes
    ended: bool
    exit_code: int | None


class NodeDevice(Struct, frozen=True):
    kind: str
    id: str
    model: str
    healthy: bool
    status: str
    outside_user: str
    jobs: list[str]  # that hold it
    idle_ms: int  # for which its holders have left it unused
    draining: bool = False  # it takes no new tasks, and those that hold it go on

    def state(self) -> Literal["failed", "idle", "held", "busy", "free"]:
        """'idle' is held and unused; 'busy' is used by someone outside Treadle."""
        if not self.healthy and not (self.draining and self.jobs):
            return "failed"
        if self.jobs:
            return "idle" if self.idle_ms >= IDLE_MS else "held"
        return "busy" if self.outside_user else "free"


class Node(Struct, frozen=True):
    name: str
    state: Literal["up", "down", "draining", "drained"]
    reason: str  # for the drain
    isolation: str
    address: str
    rack: str
    only_user: str
    total: Resources
    free: Resources
    containers: int
    devices: list[NodeDevice]
    warnings: tuple[str, ...]

    def notes(self) -> list[str]:
        return [note for note in (self.reason, self.only_user and f"only for {self.only_user}", *self.warnings) if note]


class Token(Struct, frozen=True):
    id: str
    kind: TokenKind
    name: str  # of the user or node; for a join token, of whoever made it
    created_ms: int
    expires_ms: int | None
    vouches: bool  # a node that joins with it may say which of its users is calling


class AuditEntry(Struct, frozen=True):
    at_ms: int
    user: str
    via: str
    action: str
    request: str
    outcome: str


class Cluster(Struct, frozen=True):
    id: str
    version: str
    epoch: int
    private: bool
    pid: int
    live_jobs: int
    user: str  # the caller, as the manager knows them
    admin: bool
