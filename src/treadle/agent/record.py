"""What an agent writes down about a container before it starts one."""

from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from treadle.agent.accounts import Account
from treadle.agent.folder import Folder
from treadle.model.errors import InputError
from treadle.model.runtime import RuntimeSpec
from treadle.protocol.agent import Attempt, Launch

VERSION = 1


class Record(Struct, frozen=True):
    launch: Launch
    account: Account
    mark: str  # unique on this machine; names its cgroups and its image's container, and is in its environment
    env: dict[str, str] = {}  # the agent's own variables, over the launch's
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)
    port: int | None = None
    cgroups: dict[str, str] = {}  # folders, by controller; v2's has none
    confinement: tuple[str, ...] = ()
    engine: tuple[str, ...] = ()  # the command that runs its image
    warning: str = ""  # for the submitter
    cpus: tuple[int, ...] = ()  # its own; with none it may use any of the agent's
    max_processes: int = 0  # with their threads
    ipc: str = ""  # tasks with the same value share one /dev/shm and IPC namespace; empty is the host's
    shm: str = ""  # for a task in an image, the folder that is its /dev/shm; empty is the host's
    boot: str = ""  # the machine's boot id
    version: int = VERSION

    def save(self, folder: Folder) -> None:
        folder.append("launch", msgspec.json.encode(self))

    @classmethod
    def load(cls, folder: Folder) -> "Record | None":
        """None where an agent was cut off before it had started anything."""
        data = folder.read("launch")
        try:
            if msgspec.json.decode(data, type=_Versioned).version > VERSION:
                raise InputError("a later version of Treadle started this task; let that version end it", folder.path)
            return msgspec.json.decode(data, type=cls)
        except msgspec.DecodeError:
            return None


class _Versioned(Struct):
    version: int


def folder_name(attempt: Attempt) -> str:
    return f"{quote(attempt.job, safe='')}.{attempt.task}.{attempt.number}"
