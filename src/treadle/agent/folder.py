"""A container's folder, which outlives the agent and holds all that the next one needs to adopt the container.

launch           its `LaunchRecord`, which only the agent reads
status           lines of `NAME VALUE`; locked for as long as the wrapper lives
notes            the same from the start script, which has only the submitter's rights
stdout, stderr   locked for as long as something may write to them
stdin, hangup    named pipes, if it takes input
script, work/    the submitter's; so is `setup`, which an extension may run before it enters an image
logs/            the files of work/logs/, once a task with a log folder has ended
1/, 2/, ...      a folder for each exec step
"""

import fcntl
import os
from contextlib import suppress
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from treadle.agent.accounts import UnixAccount
from treadle.agent.isolation.cgroups import Cgroup
from treadle.model.errors import InputError
from treadle.model.runtime import RuntimeSpec
from treadle.protocol.agent import Attempt, Launch

LARGEST_LINES_BYTES = 64 * 2**10
_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)
VERSION = 1


class Folder:
    """The folder of a container or of an exec step. Paths are plain strings: pathlib would slow a launch by a tenth.

    A task under the agent's own account can put a named pipe in a file's place, so no `open` here waits.
    """

    def __init__(self, path: str) -> None:
        self.path = path

    def __truediv__(self, name: str) -> str:
        return f"{self.path}/{name}"

    def make(self) -> None:
        os.mkdir(self.path, 0o711)

    def create(self, name: str, *, locked: bool = False) -> int:
        descriptor = os.open(self / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o600)
        os.set_blocking(descriptor, True)
        if locked:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor

    def append(self, name: str, data: bytes) -> None:
        with open(self.create(name), "wb") as file:
            file.write(data)

    def note(self, name: str, value: object = "") -> None:
        """Appends a line to the status file. The latest line with a name counts."""
        with suppress(OSError):  # on a full disk, a task must still be stopped and reported
            self.append("status", f"{name} {value}\n".encode())

    def read(self, name: str, most_bytes: int = -1) -> bytes:
        with suppress(*_GONE), open(self / name, "rb", buffering=0, opener=at_once) as file:
            return file.read(most_bytes) or b""
        return b""

    def lines(self, name: str = "status") -> dict[str, str]:
        whole_lines = self.read(name, LARGEST_LINES_BYTES).decode(errors="replace").split("\n")[:-1]
        return dict(line.partition(" ")[::2] for line in whole_lines)

    def locked(self, name: str = "status") -> bool:
        try:
            with open(self / name, "rb", buffering=0, opener=at_once) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except _GONE:
            pass
        return False


def at_once(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


class LaunchRecord(Struct, frozen=True):
    """What the agent writes down about a container before it starts it. Later releases must be able to read this."""

    launch: Launch
    account: UnixAccount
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

    @property
    def cgroup(self) -> Cgroup | None:
        return Cgroup(self.cgroups) if self.cgroups else None

    @property
    def engine_isolates(self) -> bool:
        """Podman and Docker give a task its own session, devices and /dev/shm. Under Apptainer, the agent does."""
        return bool(self.launch.program.image) and not is_sif(self.launch.program.image)

    def save(self, folder: Folder) -> None:
        folder.append("launch", msgspec.json.encode(self))

    @classmethod
    def load(cls, folder: Folder) -> "LaunchRecord | None":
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


def is_sif(image: str) -> bool:
    """Whether Apptainer runs it. `sif:` is how Podman is given such a file."""
    return image.endswith(".sif") and not image.startswith("sif:")


def folder_name(attempt: Attempt) -> str:
    return f"{quote(attempt.job, safe='')}.{attempt.task}.{attempt.number}"
