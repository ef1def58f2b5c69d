"""The files that a task writes beside its output, in a folder `logs` of its work folder, as YARN's containers do.

When it ends they move up beside its output, and are kept for as long. The agent may be root and the folder is the
user's, so only that user's own regular files count, and no link is followed.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from treadle.agent.folder import Folder, LaunchRecord
from treadle.protocol.agent import LOG_FOLDER

MOST_FILES = 1000


class FileInFolder(NamedTuple):
    name: str
    status: os.stat_result
    parent: int  # a descriptor, which is closed with the listing

    def open(self, flags: int = os.O_RDONLY) -> int:
        """The name may have been given to something else since it was listed."""
        handle = os.open(self.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self.parent)
        try:
            if not _is_log(os.fstat(handle), self.status.st_uid):
                raise FileNotFoundError(self.name)
            return os.open(f"/proc/self/fd/{handle}", flags | os.O_NONBLOCK)
        finally:
            os.close(handle)


@contextmanager
def log_files(folder: Folder, record: LaunchRecord | None) -> Iterator[list[FileInFolder]]:
    """In the order of their names."""
    parent, files = None, []
    if record and record.launch.has_log_folder:
        path = folder / (LOG_FOLDER if os.path.exists(folder / LOG_FOLDER) else f"work/{LOG_FOLDER}")
        with suppress(OSError), os.scandir(parent := os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)) as entries:
            for entry in islice(entries, MOST_FILES):
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if entry.name.isprintable() and _is_log(status, record.account.uid):
                        files.append(FileInFolder(entry.name, status, parent))
    try:
        yield sorted(files)
    finally:
        if parent is not None:
            os.close(parent)


def keep_log_files(folder: Folder, record: LaunchRecord | None) -> None:
    """Moves them out of the work folder. Whatever else is in their folder stays there, and goes with it."""
    with suppress(OSError), log_files(folder, record) as files:
        if files:
            os.mkdir(kept := folder / LOG_FOLDER, 0o700)
            for file in files:
                os.rename(file.name, f"{kept}/{file.name}", src_dir_fd=file.parent)


def kept_bytes(folder: Folder) -> int:
    with suppress(OSError), os.scandir(folder / LOG_FOLDER) as entries:
        return sum(entry.stat(follow_symlinks=False).st_blocks for entry in entries) * 512
    return 0


def _is_log(status: os.stat_result, owner: int) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_uid == owner
