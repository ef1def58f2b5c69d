"""What is stored, beside the jobs themselves. A change here, or in a message kept here, needs a new `VERSION`."""

from typing import Generic, TypeVar

from msgspec import Struct, field, msgpack

from treadle.manager.leader import Manager
from treadle.manager.records import ExtensionRecord
from treadle.model.job import Tasks
from treadle.model.resources import Resources
from treadle.yarn.messages import Door
from treadle.yarn.sockets import LOOPBACK
from treadle.yarn.wire.containers import Allocation, Farewell, Registration
from treadle.yarn.wire.reports import ApplicationReport, AttemptReport

VERSION = 1
Value = TypeVar("Value")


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
    reply: Allocation | None = None  # the last with news in it, in case that was lost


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


class ExtensionStore(Generic[Value]):
    """Records of one type, at hand in memory. A change is stored with the manager's next commit."""

    def __init__(self, manager: Manager, name: str, kind: type[Value]) -> None:
        self._manager = manager
        self._prefix = f"yarn/{name}/"
        self._values = {
            key.removeprefix(self._prefix): msgpack.decode(record.body, type=kind)
            for key, record in manager.records(ExtensionRecord).items()
            if key.startswith(self._prefix)
        }

    def get(self, key: str) -> Value | None:
        return self._values.get(key)

    def items(self) -> list[tuple[str, Value]]:
        return list(self._values.items())

    def __len__(self) -> int:
        return len(self._values)

    def put(self, key: str, value: Value) -> None:
        self._values[key] = value
        self._manager.keep(ExtensionRecord(self._prefix + key, msgpack.encode(value)))

    def drop(self, key: str) -> None:
        if self._values.pop(key, None) is not None:
            self._manager.drop(ExtensionRecord, self._prefix + key)
