"""Starts processes that outlive the agent, and waits for processes without a thread or a signal."""

import asyncio
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

from treadle.model.errors import TreadleError

_CATCHABLE = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTIN)
_ABOVE_SHELL_DESCRIPTORS = 10


@cache
def tool(name: str) -> str:
    path = shutil.which(name, path=f"{os.environ.get('PATH', '')}:{os.defpath}")
    if not path:
        raise TreadleError(f"{name} is not installed on this node")
    return os.path.abspath(path)


def spawn(argv: Sequence[str], files: Mapping[int, int | str], env: Mapping[str, str] = {}) -> int:
    """Starts a new session, and returns its pid. `files` are descriptors or paths, by the number that each gets."""
    actions: list[tuple[object, ...]] = []
    spare = max((_ABOVE_SHELL_DESCRIPTORS, *(file + 1 for file in files.values() if isinstance(file, int))))
    for number, file in files.items():  # by way of spare numbers, since a source may be another's target
        if isinstance(file, int):
            actions.append((os.POSIX_SPAWN_DUP2, file, spare + number))
    for number, file in {0: os.devnull, 1: os.devnull, 2: os.devnull, **files}.items():
        if isinstance(file, int):
            actions += ((os.POSIX_SPAWN_DUP2, spare + number, number), (os.POSIX_SPAWN_CLOSE, spare + number))
        else:
            actions.append((os.POSIX_SPAWN_OPEN, number, file, os.O_RDWR, 0))
    return os.posix_spawn(argv[0], [*argv], env, file_actions=actions, setsid=True, setsigmask=(), setsigdef=_CATCHABLE)


class Watched:
    """A process, which need not be the agent's child."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.code: int | None = None  # as in a shell; known only of a child
        self.cpu_ms: int | None = None
        self.gone = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._descriptor = os.pidfd_open(pid)
        self._loop.add_reader(self._descriptor, self._reap)

    def signal(self, number: int) -> None:
        if not self.gone.is_set():
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._descriptor, number)

    def _reap(self) -> None:
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)
        with suppress(ChildProcessError):
            _, status, used = os.wait4(self.pid, os.WNOHANG)
            self.code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            self.cpu_ms = round((used.ru_utime + used.ru_stime) * 1000)
        self.gone.set()


async def capture(
    argv: Sequence[str],
    timeout_s: float,
    most_bytes: int,
    env: Mapping[str, str] = {},
    files: Mapping[int, int | str] = {},
) -> tuple[int, bytes]:
    """Runs a command, and returns its exit code and the start of its output. Raises TimeoutError if it hangs."""
    loop, output = asyncio.get_running_loop(), bytearray()
    reading, writing = os.pipe()
    os.set_blocking(reading, False)

    def take() -> None:
        with suppress(BlockingIOError):
            chunk = os.read(reading, 2**20)
            output.extend(chunk[: most_bytes - len(output)])
            if not chunk:
                loop.remove_reader(reading)

    try:
        try:
            child = Watched(spawn(argv, {1: writing, 2: writing, **files}, env))
        finally:
            os.close(writing)
        loop.add_reader(reading, take)
        try:
            await asyncio.wait_for(child.gone.wait(), timeout_s)
        finally:
            if not child.gone.is_set():
                os.killpg(child.pid, signal.SIGKILL)
        take()
    finally:
        loop.remove_reader(reading)
        os.close(reading)
    return child.code or 0, bytes(output)
