"""What clients ask of the manager."""

from datetime import date
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from treadle.model.attributes import Attribute, AttributeKey, AttributeWrite, Match
from treadle.model.bounds import Amount, Name, Positive, Priority, Text
from treadle.model.facts import JobState
from treadle.model.nodes import Booking
from treadle.model.notifications import JobEvent
from treadle.model.status import ProjectStatus, QueueStatus
from treadle.model.usage import Spent, UsageKey
from treadle.protocol import views
from treadle.protocol.program import SignalNumber, SignalTarget, Window
from treadle.protocol.request import POLL_MS, Request
from treadle.protocol.submit import Submit as Submit
from treadle.words.answer import Answer

Task = Annotated[int, Meta(ge=-1, le=10**15)]  # an index; -1 is the job's master


# Jobs.


class Selection(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Jobs by id, or those that match all the other parts. Only the caller's are changed unless a user is named."""

    ids: Annotated[tuple[Name, ...], Meta(max_length=10_000)] = ()
    user: Name = ""
    name: Name = ""
    queue: Name = ""
    states: tuple[JobState, ...] = ()

    def filters(self) -> dict[str, tuple[str, ...]]:
        """The values that a chosen job's user, name, queue and state may have. One that is left out may be anything."""
        queues = (self.queue, f"root.{self.queue}") if self.queue else ()
        allowed = {"user": (self.user,), "name": (self.name,), "queue": queues, "state": self.states}
        return {part: values for part, values in allowed.items() if any(values)}


class ListJobs(Request[list[views.Job]], frozen=True):
    """Lists running jobs, then waiting ones, then ended ones, each from the newest."""

    which: Selection = field(default_factory=Selection)
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100
    offset: Amount = 0
    search: Name = ""  # words, each of which is a job's id, or is in its name, user, queue or project
    expected: bool = False  # asks for expected starts and ends, for which the queue is played out
    loosely: bool = False  # the user and the queue may be parts of names, and a queue stands for all below it
    wait_kind: views.WaitKind | None = None  # lists only the jobs that wait in this way
    forecast_wait_ms: Annotated[int, Meta(ge=0, le=POLL_MS)] = (
        3000  # after this, they are listed with no expected times
    )


class ListRuns(Request[list[views.Run]], frozen=True):
    """Lists every attempt at a job's tasks."""

    job: Name


class Wait(Request[views.Job], frozen=True):
    """Answers when the job has ended, or after a few seconds."""

    job: Name
    wait_ms: Annotated[int, Meta(ge=0, le=POLL_MS)] = POLL_MS


class Why(Request[Answer], frozen=True):
    """Says why a job waits, when it will start, and which remedies would start it sooner."""

    job: Name


class DryRun(Request[Answer], frozen=True):
    """Says the same of a job that has not been submitted."""

    submission: Submit


class Kill(Request[list[str]], frozen=True):
    """Stops jobs, and gives the ids of those that had not ended already."""

    which: Selection


class SignalJob(Request[list[str]], frozen=True):
    """Sends a signal to running jobs, and gives their ids. With `step`, only that parallel step's tasks get it."""

    repeatable = False
    which: Selection
    signal: SignalNumber
    target: SignalTarget = "steps"  # which, for any but a batch job, means "program"
    step: Amount | None = None  # its id in the job; refused unless it is running


class Change(Request[list[str]], frozen=True):
    """Holds or releases jobs, or changes their priority, queue, project, limits or notifications."""

    which: Selection
    held: bool | None = None
    priority: Priority | None = None
    queue: Name | None = None
    time_limit_ms: Positive | None = None
    idle_limit_ms: Positive | None = None
    notify: tuple[JobEvent, ...] | None = None
    mail_to: Name | None = None
    project: Name | None = None  # empty is its user's default


class Requeue(Request[list[str]], frozen=True):
    """Stops running jobs and queues them again, under the same ids. `hold` also holds them."""

    which: Selection
    hold: bool = False
    attempt: Amount | None = None  # the one to stop; with it, a repeat of this request stops no later one


class Retry(Request[views.Job], frozen=True):
    """Runs an ended job again, under the same id."""

    repeatable = False
    job: Name
    failed_only: bool = False


# Output and input.


class ReadLogs(Request[views.Output], frozen=True):
    """Streams a job's output, as one JSON value a line."""

    job: Name
    task: Task | None = None
    follow: bool = False
    seen: tuple[tuple[Task, Amount, Amount, Amount], ...] = ()  # task, attempt, and its two offsets
    seen_files: tuple[tuple[Task, Amount, Name, Amount], ...] = ()  # task, attempt, a file of its logs, and the offset


class Enter(Request[views.Session], frozen=True):
    """Starts a command inside a running task: the one named, or else the first."""

    repeatable = False
    job: Name
    argv: Annotated[tuple[Text, ...], Meta(min_length=1)]
    task: Task | None = None
    window: Window | None = None


class OpenSsh(Request[views.Session], frozen=True):
    """Starts an SSH server for one connection inside a running task of the caller's own."""

    repeatable = False
    job: Name
    task: Task | None = None


class ReadSession(Request[views.SessionOutput], frozen=True):
    """Waits a few seconds for output of a command that was started inside a task."""

    session: views.Session
    stdout_offset: Amount = 0
    stderr_offset: Amount = 0


class WriteSession(Request[bool], frozen=True):
    """Gives a process input, or its terminal a new size. False means not taken yet, so send it again."""

    session: views.Session
    offset: Amount = 0  # how much input came before
    data: bytes = b""
    close: bool = False
    window: Window | None = None
    attempt: Amount | None = None  # whose input this is, as each reads it from the start; refused once it has ended


# Nodes and queues.


class ListNodes(Request[list[views.Node]], frozen=True):
    """Lists the nodes named, or all."""

    nodes: tuple[Name, ...] = ()


class ListQueues(Request[list[QueueStatus]], frozen=True):
    """Lists the queues."""


class Drain(Request[None], frozen=True):
    """Keeps new work off nodes. `evict` also warns and requeues what runs there."""

    nodes: tuple[Name, ...]
    reason: Name
    evict: bool = False


class Resume(Request[None], frozen=True):
    """Ends a drain. `force` accepts a node that has fewer devices than it had."""

    nodes: tuple[Name, ...]
    force: bool = False


class RemoveNodes(Request[None], frozen=True):
    """Forgets nodes, and revokes their keys. `force` gives up what runs there."""

    repeatable = False
    nodes: tuple[Name, ...]
    force: bool = False


class Book(Request[Booking], frozen=True):
    """Sets devices aside for a user, or whole nodes for maintenance."""

    repeatable = False
    duration_ms: Positive
    start_ms: Amount | None = None
    nodes: tuple[Name, ...] = ()
    user: Name = ""
    devices_milli: dict[Name, Amount] = field(default_factory=dict)
    note: Name = ""


class Unbook(Request[None], frozen=True):
    """Cancels a booking."""

    repeatable = False
    booking: Name


class ListBookings(Request[list[Booking]], frozen=True):
    """Lists the bookings that are not over."""


# Attributes. An empty filter means all.


class WriteAttributes(Request[None], frozen=True):
    """Adds, removes or replaces attributes of hosts, all or none."""

    write: AttributeWrite


class ListAttributeKeys(Request[list[AttributeKey]], frozen=True):
    """Lists the cluster's attributes."""

    prefixes: tuple[str, ...] = ()


class ListAttributeValues(Request[dict[str, dict[str, str]]], frozen=True):
    """Gives each attribute's hosts and their values."""

    keys: tuple[str, ...] = ()


class ListHostAttributes(Request[dict[str, tuple[Attribute, ...]]], frozen=True):
    """Gives each host's attributes."""

    hosts: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()


class MatchNodes(Request[Match], frozen=True):
    """Finds the nodes for which an expression holds."""

    expression: str


# Access.


class CreateToken(Request[str], frozen=True):
    """Makes a token for a user, or one with which nodes join, and gives its ticket. It is shown only this once."""

    repeatable = False
    kind: Literal["user", "join"] = "user"
    user: Name = ""
    lifetime_ms: Positive | None = None
    vouches: bool = True


class ListTokens(Request[list[views.Token]], frozen=True):
    """Lists the caller's tokens, or for an admin everyone's."""


class RevokeToken(Request[None], frozen=True):
    """Ends a token or a node's key."""

    repeatable = False
    id: Name


class Join(Request[str], frozen=True):
    """Exchanges a join token for the ticket of one node."""

    node: Name
    root: bool


# The manager and its history.


class Describe(Request[views.Cluster], frozen=True):
    """Says which manager this is, and who it takes the caller for."""


class Reload(Request[list[str]], frozen=True):
    """Reads the settings again, and gives any warnings. A bad file changes nothing."""


class SumUsage(Request[list[Spent]], frozen=True):
    """Sums the CPU-hours and device-hours held, in the latest period, or from one day to another in UTC, or ever."""

    period_ms: Positive | None = None
    first_day: date | None = None
    last_day: date | None = None  # which is included
    by: Annotated[tuple[UsageKey, ...], Meta(max_length=5)] = ("user", "queue")  # the others are left empty


class ListProjects(Request[list[ProjectStatus]], frozen=True):
    """Lists the projects of the settings, with their budgets. Only an admin is told of other members."""


class ListAudit(Request[list[views.AuditEntry]], frozen=True):
    """Lists the latest changes that were asked for, and by whom."""

    limit: Annotated[int, Meta(ge=1, le=100_000)] = 100


class WhatIf(Request[str], frozen=True):
    """Replays the latest period with and without the changes, and gives the comparison as a page of HTML."""

    changes: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=100)]
    period_ms: Positive | None = None


class ExportHistory(Request[dict[str, Any]], frozen=True):
    """Streams the scheduling settings, nodes and jobs of the latest period as a trace: one JSON value a line."""

    period_ms: Positive | None = None
