"""Gives a task its own /dev/shm and System V IPC, which a logout cannot delete, and which go when the task goes.

Namespaces belong to a thread, and a child gets those of the thread that starts it. So a thread of the agent's makes or
enters them, starts the task's wrapper, and ends. They last as long as a process is in them.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import TypeVar

from treadle.agent.kernel import checked, libc

SHM = "/dev/shm"

_Result = TypeVar("_Result")
_OWN_ROOT_AND_CWD, _NEW_MOUNTS, _NEW_IPC = 0x200, 0x20000, 0x8000000
_NO_SETUID, _NO_DEVICES, _RECURSIVE, _FOLLOW_HOST = 2, 4, 0x4000, 0x80000
_DETACH = 2


def is_possible() -> bool:
    """It needs CAP_SYS_ADMIN, which root in a container may lack."""
    with suppress(OSError):
        return run_in_namespaces(lambda: True)
    return False


def run_in_namespaces(start: Callable[[], _Result], beside: Iterable[int] = ()) -> _Result:
    """Calls `start` in the namespaces of the first of these processes that is alive, or else in new ones."""

    def enter_and_start() -> _Result:
        checked(libc.unshare(_OWN_ROOT_AND_CWD))
        if not any(map(_enter, beside)):
            checked(libc.unshare(_NEW_MOUNTS | _NEW_IPC))
            checked(libc.mount(None, b"/", None, _RECURSIVE | _FOLLOW_HOST, None))  # so automounts still arrive
            _mount(SHM)
        return start()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_start).result()


def mount_for_images(path: str) -> None:
    """An engine's daemon sees only the host's mounts, so a task in an image is given its /dev/shm from there."""
    os.makedirs(path, 0o711, exist_ok=True)
    if not os.path.ismount(path):
        _mount(path)


def unmount_for_images(path: str) -> None:
    libc.umount2(os.fsencode(path), _DETACH)  # after a reboot there is nothing to unmount


def _mount(path: str) -> None:
    """As large as the host's. What a task keeps there counts against its memory."""
    host = os.statvfs(SHM)
    options = b"mode=1777,size=%d" % (host.f_blocks * host.f_frsize)
    checked(libc.mount(b"treadle", os.fsencode(path), b"tmpfs", _NO_SETUID | _NO_DEVICES, options))


def _enter(pid: int) -> bool:
    with ExitStack() as stack:
        try:
            spaces = [stack.enter_context(open(f"/proc/{pid}/ns/{kind}", "rb")) for kind in ("ipc", "mnt")]
        except (FileNotFoundError, ProcessLookupError):
            return False
        for space in spaces:
            checked(libc.setns(space.fileno(), 0))
    return True
