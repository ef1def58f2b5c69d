"""What the manager stores besides the core's facts. A change here needs a new version of the store."""

from msgspec import Struct, field

from treadle.model.facts import Fact, Keyed
from treadle.model.resources import Resources
from treadle.protocol.agent import Attempt
from treadle.protocol.program import Usage
from treadle.protocol.views import Token


class Counters(Keyed, frozen=True):
    """There is one, with an empty key."""

    cluster: str
    epoch: int = 0
    last_id: int = 0  # of jobs and bookings
    now_ms: int = 0  # no later manager's clock starts before this


class NodeRecord(Keyed, frozen=True):
    """Keyed by name."""

    isolation: str
    address: str
    lease_ms: int  # the longest that its agent may hold
    device_counts: dict[str, int]  # the most that it has had, by kind


class TokenRecord(Keyed, frozen=True):
    """Keyed by the SHA-256 of its secret."""

    token: Token


class Certificate(Keyed, frozen=True):
    """The one that the manager made, with its private key. A standby serves the same."""

    pem: str


class LoadRecord(Keyed, frozen=True):
    """The whole cluster's load, keyed by the moment from which it held."""

    total: Resources
    used: Resources
    waiting: Resources


class Annex(Keyed, frozen=True):
    """Belongs to the extension, which chooses the keys."""

    body: bytes


Record = Fact | Annex | Counters | NodeRecord | TokenRecord | Certificate | LoadRecord


class Run(Struct, omit_defaults=True, gc=False):
    """One attempt at one task. The core remembers only the latest; usage, logs and history need them all."""

    attempt: Attempt
    node: str
    size: Resources
    devices: tuple[tuple[str, str], ...]
    start_ms: int
    finish_ms: int | None = None
    exit_code: int | None = None
    message: str = ""
    port: int | None = None
    usage: Usage = field(default_factory=Usage)
    warned: bool = False
    kill_ms: int | None = None  # when its grace is over, once it has been told to stop


class Tally(Struct):
    """What a list of jobs shows of a job's tasks."""

    tasks: dict[str, int]  # by state
    exit_code: int | None = None
