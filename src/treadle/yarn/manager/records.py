"""What is stored, beside the jobs themselves. A change here, or in a message kept here, needs a new `VERSION`."""

from msgspec import Struct, field

from treadle.model.job import Tasks
from treadle.model.resources import Resources
from treadle.yarn.messages import ListenerName
from treadle.yarn.sockets import LOOPBACK
from treadle.yarn.wire.containers import (
    AllocateResponse,
    FinishApplicationMasterRequest,
    RegisterApplicationMasterRequest,
)
from treadle.yarn.wire.reports import ApplicationReport, AttemptReport

VERSION = 1


class YarnOptions(Struct, frozen=True):
    """What `treadle yarn enable` has set."""

    cluster: int  # when YARN was first switched on, which is part of every id
    key: bytes  # signs the tokens
    ports: dict[ListenerName, int]
    on: bool = False
    listen: str = LOOPBACK
    trusted: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cache_mib: int = 10_240
    version: int = VERSION  # of all these records


class IssuedId(Struct, frozen=True):
    """An application id that was given out, and has not yet been used."""

    user: str
    issued_ms: int


class AskRecord(Struct):
    """One sort of container that a master has asked for. The core knows how many are still wanted."""

    like: Tasks  # with no count, and no blacklist
    attempt: int
    request_id: int
    near: dict[str, int] = {}  # how many would rather be on each host, or in each rack
    only_near: bool = False
    label: str = ""  # where it is not the job's own


class MasterState(Struct):
    """What the present attempt's master has said and been told. A new attempt inherits only kept containers."""

    registration: RegisterApplicationMasterRequest | None = None
    blacklist: set[str] = set()
    undelivered: list[int] = []  # tasks that are granted, and that it has not been told of
    delivered: set[int] = set()  # those of which it has been told, and not yet of their end
    stopped: set[int] = set()  # through their node
    reply: AllocateResponse | None = None  # the last with news in it, in case that was lost


class FailureLimit(Struct, frozen=True):
    """An application fails once its master has failed so many times within the window."""

    most: int
    window_ms: int


class ApplicationRecord(Struct):
    """What is stored of a live application, beside its job."""

    tags: list[str]
    attempt: int = 1
    master_state: MasterState = field(default_factory=MasterState, name="talk")
    asks: list[AskRecord] = []  # a task's kind is its place here
    finish_request: FinishApplicationMasterRequest | None = field(default=None, name="farewell")
    finish_request_ms: int = field(default=0, name="farewell_ms")
    failure_limit: FailureLimit | None = None  # without one, the job's retries count every failure


class EndedApplication(Struct, frozen=True):
    """The final reports of an application that has ended."""

    report: ApplicationReport
    attempts: list[AttemptReport]
    master_nodes: list[str]  # by attempt
    preempted: list[tuple[int, Resources]]  # tasks, with their sizes
