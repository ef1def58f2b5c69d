"""The files of one container, or of a process that entered one. All that an agent must remember is here.

launch           what it is, for the agent alone
status           lines of `NAME VALUE`; locked for as long as the wrapper lives
notes            the same from the start script, which has only the submitter's rights
stdout, stderr   locked for as long as something may write to them
stdin, hangup    named pipes, if it takes input
script, work/    the submitter's
1/, 2/, ...      the folders of processes that entered it
"""

import fcntl
import os
from contextlib import suppress

LARGEST_LINES_BYTES = 64 * 2**10
_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)


class Folder:
    """Paths are plain strings: pathlib would be a tenth of the cost of a launch.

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
        with suppress(OSError):  # on a full disk, a task must still be stopped and reported
            self.append("status", f"{name} {value}\n".encode())

    def read(self, name: str, most_bytes: int = -1) -> bytes:
        with suppress(*_GONE), open(self / name, "rb", buffering=0, opener=_at_once) as file:
            return file.read(most_bytes) or b""
        return b""

    def lines(self, name: str = "status") -> dict[str, str]:
        whole_lines = self.read(name, LARGEST_LINES_BYTES).decode(errors="replace").split("\n")[:-1]
        return dict(line.partition(" ")[::2] for line in whole_lines)

    def locked(self, name: str = "status") -> bool:
        try:
            with open(self / name, "rb", buffering=0, opener=_at_once) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except _GONE:
            pass
        return False


def _at_once(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)
