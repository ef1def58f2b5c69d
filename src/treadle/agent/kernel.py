"""The few system calls that Python's library lacks, and the kernel's limits on tasks."""

import asyncio
import ctypes
import os
import resource
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)

_PUNCH_HOLE_KEEPING_SIZE = 3
_CLOSE_RANGE, _ONLY_ON_EXEC = 436, 4
_CLOSE_ON_EXEC = 1
_IN_MODIFY = 2
_EVENT = struct.Struct("iIII")  # of a watch on a file, so no name follows


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def read_file(path: str) -> bytes:
    """A file of /proc or of a cgroup. Empty if it has just gone, or its controller is missing."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def memory_file(name: str) -> int:
    """As `os.memfd_create`, which conda's Python is built without."""
    return checked(libc.memfd_create(name.encode(), _CLOSE_ON_EXEC))


def punch_hole(descriptor: int, start: int, end: int) -> None:
    checked(libc.fallocate(descriptor, _PUNCH_HOLE_KEEPING_SIZE, ctypes.c_int64(start), ctypes.c_int64(end - start)))


def keep_descriptors_from_children() -> None:
    """Python opens none that a child inherits, but a driver's library may, and so hand a task another's device."""
    if libc.syscall(_CLOSE_RANGE, 3, ctypes.c_uint(2**32 - 1), _ONLY_ON_EXEC) < 0:  # before Linux 5.11
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                os.set_inheritable(descriptor, descriptor < 3)


class FileWatcher:
    """Wakes those who wait for a file to be written, through inotify."""

    def __init__(self) -> None:
        self._descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._waiting: defaultdict[int, set[asyncio.Event]] = defaultdict(set)  # by watch
        if self._descriptor >= 0:
            asyncio.get_running_loop().add_reader(self._descriptor, self._wake)

    @contextmanager
    def watching(self, paths: Iterable[str], written: asyncio.Event) -> Iterator[bool]:
        """Sets the event when a file is written. Gives False where the user's quota of watches is spent."""
        watches = {libc.inotify_add_watch(self._descriptor, os.fsencode(path), _IN_MODIFY) for path in paths}
        for watch in watches:
            self._waiting[watch].add(written)
        try:
            yield -1 not in watches
        finally:
            for watch in watches:
                self._waiting[watch].discard(written)
                if not self._waiting[watch]:
                    del self._waiting[watch]
                    libc.inotify_rm_watch(self._descriptor, watch)

    def close(self) -> None:
        if self._descriptor >= 0:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            for watch, *_ in _EVENT.iter_unpack(os.read(self._descriptor, 4096 * _EVENT.size)):
                for written in self._waiting.get(watch, ()):
                    written.set()


def raise_limits() -> None:
    """InfiniBand and some accelerators lock a great deal of memory."""
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)


def usual_max_processes() -> int:
    """For one task: a quarter of what the kernel allows in all."""
    return min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max")) // 4
