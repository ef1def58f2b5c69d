"""What is stored, beside the jobs themselves. A change here, or in a message kept here, needs a new `VERSION`."""

from msgspec import Struct, field

from treadle.model.job import Tasks
from treadle.model.resources import Resources
from treadle.yarn.messages import Door
from treadle.yarn.sockets import LOOPBACK
from treadle.yarn.wire.containers import AllocateResponse, Farewell, Registration
from treadle.yarn.wire.reports import ApplicationReport, AttemptReport

VERSION = 1


class Options(Struct, frozen=True):
    cluster: int  # when YARN was first switched on, which is part of every id
    key: bytes  # signs the tokens
    ports: dict[Door, int]
    on: bool = False
    listen: str = LOOPBACK
    trusted: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cache_mib: int = 10_240
    version: int = VERSION  # of all these records


class Ticket(Struct, frozen=True):
    """An application's id, between being given out and being used."""

    user: str
    issued_ms: int


class Ask(Struct):
    """Containers of one sort. How many are still wanted is the core's to know."""

    like: Tasks  # with no count, and no blacklist
    attempt: int
    request_id: int
    near: dict[str, int] = {}  # how many would rather be on each host, or in each rack
    only_near: bool = False
    label: str = ""  # where it is not the job's own


class Talk(Struct):
    """What stands between us and the present master."""

    registration: Registration | None = None
    blacklist: set[str] = set()
    undelivered: list[int] = []  # tasks that are granted, and that it has not been told of
    delivered: set[int] = set()  # those of which it has been told, and not yet of their end
    stopped: set[int] = set()  # through their node
    reply: AllocateResponse | None = None  # the last with news in it, in case that was lost


class Session(Struct):
    """One live application."""

    tags: list[str]
    attempt: int = 1
    talk: Talk = field(default_factory=Talk)
    asks: list[Ask] = []  # a task's kind is its place here
    farewell: Farewell | None = None
    farewell_ms: int = 0


class Past(Struct, frozen=True):
    """One that has ended."""

    report: ApplicationReport
    attempts: list[AttemptReport]
    master_nodes: list[str]  # by attempt
    preempted: list[tuple[int, Resources]]  # tasks, with their sizes
