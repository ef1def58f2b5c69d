"""What the manager stores besides the core's facts. `docs/store.md` says which changes need a migration."""

from collections.abc import Iterator

from msgspec import Struct, field

from treadle.model.facts import EndCause, Fact, JobState, Keyed, StopCause
from treadle.model.notifications import JobEvent
from treadle.model.resources import MILLI, Resources
from treadle.protocol.agent import Attempt, Tails
from treadle.protocol.program import Program, Usage
from treadle.protocol.views import Token


class Counters(Keyed, frozen=True, tag="Counters"):
    """There is one, with an empty key."""

    cluster: str
    epoch: int = 0
    last_id: int = 0  # of jobs and bookings
    now_ms: int = 0  # no later manager's clock starts before this
    boot: str = ""  # of the manager's machine
    boot_ms: int = 0  # the cluster's time at that boot
    clock_step: tuple[int, int] = (0, 0)  # the latest that was large: from when, and to when


class NodeRecord(Keyed, frozen=True, tag="NodeRecord"):
    """Keyed by name."""

    isolation: str
    address: str
    lease_ms: int  # the longest that its agent may hold
    device_counts: dict[str, int]  # the most that it has had, by kind
    installation: str = ""  # of its agent
    remote: bool = False  # on another machine than the manager, when last heard


class TokenRecord(Keyed, frozen=True, tag="TokenRecord"):
    """Keyed by the SHA-256 of its secret."""

    token: Token
    uid: int | None = None  # of the account that it names, when it was made; None if that is not known
    needs_account: bool = True  # unless the manager's machine had no such account even then


class Certificate(Keyed, frozen=True, tag="Certificate"):
    """The one that the manager made, with its private key. A standby serves the same."""

    pem: str


class Restoration(Keyed, frozen=True, tag="Restoration"):
    """There is one, with an empty key, in a store that came from a backup."""

    jobs: frozenset[str]  # that were held for the admin, who has not released them
    leases_over: bool = False  # all that were granted before the restore


class LoadRecord(Keyed, frozen=True, tag="LoadRecord"):
    """The whole cluster's load, keyed by the moment from which it held."""

    total: Resources
    used: Resources
    waiting: Resources


class LastWords(Keyed, frozen=True, tag="LastWords"):
    """The end of an attempt's output. Keyed by its job, task and number."""

    user: str
    heard_ms: int
    tails: Tails
    final: bool = False  # they were read after its end, so nothing follows them


class SubscriptionRecord(Keyed, frozen=True, tag="SubscriptionRecord"):
    """Keyed by user. One who has none gets the defaults."""

    events: tuple[JobEvent, ...] = ("idle",)
    mail_to: str = ""  # empty is the user's name at the site's domain, and 'none' is no mail
    chat: str = ""  # empty is the site's default, and 'none' is no chat


class Notified(Keyed, frozen=True, tag="Notified"):
    """What has been said of an unfinished job or array, so that nothing is said twice. Keyed as in a dependency."""

    marks: dict[str, int] = field(default_factory=dict)  # for each thing said, the attempt or moment that it was about
    # Of an array, for its summary.
    ended: dict[JobState, int] = field(default_factory=dict)  # how many of its jobs
    events: frozenset[JobEvent] = frozenset()  # that their ends were
    failures: dict[str, str] = field(default_factory=dict)  # the messages of the first few, by job


class Notification(Keyed, frozen=True, tag="Notification"):
    """One message that has yet to be delivered. Keys are in order of sending."""

    user: str
    made_ms: int
    subject: str
    body: str
    address: str = ""  # if it is a mail
    chat: str = ""  # otherwise


class ExtensionRecord(Keyed, frozen=True, tag="Annex"):
    """Keyed by the name of its extension, a slash, and what the extension chooses."""

    body: bytes


Record = (
    Fact
    | ExtensionRecord
    | Counters
    | NodeRecord
    | TokenRecord
    | Certificate
    | Restoration
    | LoadRecord
    | SubscriptionRecord
    | Notified
    | Notification
    | LastWords
)


class Allocation(Struct, omit_defaults=True, gc=False):
    """Room on one node, granted for one attempt at a task. It lasts until its main step ends, and records that end.

    The core remembers only a task's latest; usage, logs and history need them all.
    """

    attempt: Attempt
    node: str
    size: Resources
    devices: tuple[tuple[str, str], ...]
    start_ms: int
    finish_ms: int | None = None
    exit_code: int | None = None
    cause: EndCause | StopCause | None = None  # why it was stopped, or else how it ended
    message: str = ""
    port: int | None = None
    usage: Usage = field(default_factory=Usage)
    heard_ms: int | None = None  # when that was reported, while it runs
    warned: bool = False
    earlier_warnings: int = 0  # which a longer time limit made void
    kill_ms: int | None = None  # when its grace is over, once it has been told to stop
    queue: str = ""  # to which it is charged
    earlier_queues: tuple[tuple[str, int], ...] = ()  # each with the moment at which it left that queue
    project: str = ""  # to which it is charged
    gpu_model: str = ""  # several are joined by ' + '
    backed_up_ms: int | None = None  # if it comes from a backup: never launched again, and last known to run then
    idle_spans_ms: tuple[tuple[int, int], ...] = ()  # from when until when its GPUs were measured as idle

    @property
    def succeeded(self) -> bool:
        return self.cause == "done" or (self.cause or "exited", self.exit_code) == ("exited", 0)

    @property
    def whole_cpus(self) -> int:
        """As Slurm counts them: a share of one is one."""
        return max(1, self.size.cpu_milli // MILLI)

    def move(self, queue: str, now_ms: int) -> None:
        """Charges another queue from now on."""
        if now_ms > self.start_ms:
            self.earlier_queues += ((self.queue, now_ms),)
        self.queue = queue

    def held_ms(self, since_ms: int, until_ms: int, now_ms: int) -> Iterator[tuple[str, int]]:
        """For how much of that period it was in each queue."""
        from_ms, end_ms = max(self.start_ms, since_ms), min(self.finish_ms or now_ms, until_ms)
        for queue, left_ms in (*self.earlier_queues, (self.queue, end_ms)):
            if (to_ms := min(left_ms, end_ms)) > from_ms:
                yield queue, to_ms - from_ms
                from_ms = to_ms


class MainStep(Struct, frozen=True, omit_defaults=True):
    """What an extension has an allocation run."""

    program: Program
    env: dict[str, str] = {}  # over the program's
    extension_data: bytes = b""  # for the extension's side on the node


class StepPart(Struct, frozen=True, omit_defaults=True):
    """One node's part of a parallel step, which runs tasks in several of a job's allocations, as `srun` does."""

    id: int  # counted from 0 within the job
    key: str  # of the request that started it
    name: str
    tasks: int
    cpus: tuple[int, ...] = ()  # by their places among the allocation's
    gpus: tuple[int, ...] = ()
    overlaps: bool = False  # other steps may use the same


class Step(Struct, omit_defaults=True, gc=False):
    """A command that was started in an allocation after its grant: by `exec` or `srun`, or as an extension's main step.

    A main step that starts with the grant is not among these, since the job's submission and the allocation say it all.
    """

    attempt: Attempt  # of its allocation
    number: int  # 0 is the main step; a parallel step has the same on each of its nodes
    command: str  # for people, and cut short if it is long
    start_ms: int
    main: MainStep | None = None  # until its end, as it may hold credentials
    finish_ms: int | None = None
    exit_code: int | None = None
    cause: EndCause | StopCause | None = None  # is set before its end, if it has been told to stop
    part: StepPart | None = None
    usage: Usage = field(default_factory=Usage)


class Tally(Struct):
    """What a list of jobs shows of a job's tasks."""

    tasks: dict[str, int]  # by state
    exit_code: int | None = None
