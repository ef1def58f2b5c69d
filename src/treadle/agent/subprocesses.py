"""Starts and watches processes, which may outlive the agent, and runs the system's commands for it."""

import asyncio
import logging
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

from treadle.agent.isolation.process_tree import ProcessTable
from treadle.agent.kernel import keep_descriptors_from_children
from treadle.model.errors import TreadleError

log = logging.getLogger("treadle.agent")

_OFTEN_IGNORED = [
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "PIPE", "XFSZ", "TSTP", "TTIN", "TTOU")
]
_ABOVE_SHELL_DESCRIPTORS = 10
_POLL_S = 0.2
_SYSTEMCTL_TIMEOUT_S = 60  # systemd is at its busiest then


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
    keep_descriptors_from_children()
    start = partial(os.posix_spawn, file_actions=actions, setsigmask=(), setsigdef=_OFTEN_IGNORED)
    try:
        return start(argv[0], [*argv], env, setsid=True)
    except NotImplementedError:  # a Python that was built for an old C library, as conda's is
        with_terminal = ["--ctty"] if str(files.get(0)).startswith("/dev/pts/") else []
        return start(tool("setsid"), ["setsid", *with_terminal, *argv], env)


class WatchedProcess:
    """Notices when a process ends. It need not be the agent's child."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.code: int | None = None  # as in a shell; known only of a child
        self.cpu_ms: int | None = None
        self.gone = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        try:
            descriptor = os.pidfd_open(pid)
        except ProcessLookupError:
            raise
        except (OSError, AttributeError):  # before Linux 5.3, in some sandboxes, and in conda's Python
            threading.Thread(target=self._wait, daemon=True).start()
        else:
            self._loop.add_reader(descriptor, self._close, descriptor)

    def signal(self, number: int) -> None:
        if not self.gone.is_set():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def _wait(self) -> None:
        try:
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        except ChildProcessError:
            while ProcessTable().stat(self.pid):
                time.sleep(_POLL_S)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._reap)

    def _close(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        os.close(descriptor)
        self._reap()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            _, status, used = os.wait4(self.pid, 0)
            self.code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            self.cpu_ms = round((used.ru_utime + used.ru_stime) * 1000)
        self.gone.set()


def reap_inherited() -> None:
    """A process that has executed itself anew still has its children, and would leave each a zombie."""
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with suppress(ChildProcessError, ProcessLookupError):
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            WatchedProcess(pid)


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
            child = WatchedProcess(spawn(argv, {1: writing, 2: writing, **files}, env))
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


def remove_tree(path: str | os.PathLike[str]) -> None:
    """Blocks, and never raises. Unlike `shutil.rmtree`, it takes any depth. It follows no link and enters no mount."""
    with suppress(OSError):  # which spares a process for an empty folder
        os.rmdir(path)
    if not os.path.lexists(path):
        return
    remove = ("rm", "-rf", "--one-file-system", "--", path)
    problem = _run(*remove)
    if problem and os.geteuid() and not os.path.islink(path):  # folders without write permission, as in Go's cache
        _run("chmod", "-R", "u+rwX", "--", path)
        problem = _run(*remove)
    if problem:
        log.warning("could not delete all of %s: %s", path, problem)


def _run(name: str, *words: str | os.PathLike[str]) -> str:
    try:
        code = subprocess.call([tool(name), *words], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    except OSError as error:
        return str(error)
    return f"{name} exited with code {code}" if code else ""


async def shutting_down() -> bool:
    """Whether systemd is taking the machine down."""
    with suppress(TreadleError, OSError):  # which includes no systemd, and no answer
        _, state = await capture([tool("systemctl"), "is-system-running"], _SYSTEMCTL_TIMEOUT_S, 100)
        return state.strip() == b"stopping"
    return False
