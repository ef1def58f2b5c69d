"""A wrapped process with its input and output: a task's own, or an exec step's. Each outlives the agent."""

import asyncio
import errno
import operator
import os
import signal
import termios
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import Struct

from treadle.agent.accounts import UnixAccount
from treadle.agent.folder import Folder
from treadle.agent.isolation.process_tree import ProcessTree, send_signal
from treadle.agent.kernel import memory_file
from treadle.agent.relays import UNSTORED, Relays
from treadle.agent.subprocesses import WatchedProcess, spawn, tool
from treadle.model.errors import Refused, TreadleError
from treadle.model.facts import EndCause
from treadle.protocol.agent import Exit, Write
from treadle.protocol.program import Window

STREAMS = ("stdout", "stderr")
FLUSH_S = 2
ADOPTION_S = 10
UNREAD_S = 60  # an exec step that nobody reads for this long is killed
POLL_S = 0.02
LONGEST_FAILURE = 1000
_WRAPPER = str(Path(__file__).with_name("wrapper.sh"))


class StdinPipe:
    """A process's input: a named pipe that stays open, and loses nothing, while the agent restarts."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._turn = asyncio.Lock()
        self.is_open = True  # as far as is known

    def open(self, account: UnixAccount) -> int:
        """Returns the end to read from. A holder keeps the other end open, until it is sent a byte through `hangup`."""
        stdin, hangup = self._folder / "stdin", self._folder / "hangup"
        os.mkfifo(stdin, 0o600)
        os.mkfifo(hangup, 0o600)
        account.chown(stdin)
        WatchedProcess(spawn([tool("head"), "-c1"], {0: hangup, 3: stdin}))
        return os.open(stdin, os.O_RDONLY)

    async def write(self, data: bytes, offset: int | None) -> None:
        loop, tally = asyncio.get_running_loop(), Path(self._folder / "given")
        async with self._turn:
            given = tally.stat().st_size if tally.exists() else 0  # kept as a size, which needs no room on the disk
            data = data[max(0, given - offset) :] if offset is not None else data
            while data:
                pipe = self._end("stdin")
                try:
                    count = os.write(pipe, data)
                    data, given = data[count:], given + count
                    tally.touch(0o600)
                    os.truncate(tally, given)
                except BlockingIOError:
                    room = asyncio.Event()
                    loop.add_writer(pipe, room.set)
                    await room.wait()
                finally:
                    loop.remove_writer(pipe)
                    os.close(pipe)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            with suppress(Refused, BrokenPipeError), open(self._end("hangup"), "wb", buffering=0) as hangup:
                hangup.write(b".")

    def _end(self, name: str) -> int:
        try:
            return os.open(self._folder / name, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENXIO):
                raise Refused("the process takes no more input") from None
            raise


class Command(Struct, frozen=True):
    """All that `Process.start` needs."""

    script: bytes  # the start script
    account: UnixAccount
    cgroup_files: Sequence[str] = ()
    confinement: Sequence[str] = ()  # a command line that runs the rest; as root, it needs no user namespace
    claims: Sequence[int] = ()
    has_input: bool = False
    window: Window | None = None  # of its terminal, if it is to have one
    piped: bool = True  # false where the start script or the command itself sees to its output
    copiers: dict[str, list[str]] = {}  # by stream: a command that takes the place of its relay


class Process:
    """A command under `wrapper.sh`, which joins the cgroup, drops to the submitter and records the exit code."""

    def __init__(self, folder: Folder, wrapper: WatchedProcess | None, tree: ProcessTree) -> None:
        self.folder = folder
        self.wrapper = wrapper  # None if it had gone before this agent began
        self.tree = tree
        self.over = False  # nothing more will be written
        self.readers: set[asyncio.Event] = set()  # to be woken when it is over
        self._stdin = StdinPipe(folder)

    @classmethod
    def start(
        cls,
        folder: Folder,
        mark: str,
        command: Command,
        relays: Relays,
        within: Callable[[Callable[[], int]], int] = operator.call,
    ) -> "Process":
        """`within` makes the call that starts the wrapper, and so chooses its namespaces."""
        with ExitStack() as stack:

            def held(descriptor: int) -> int:
                stack.callback(os.close, descriptor)
                return descriptor

            def pipe() -> tuple[int, int]:
                reading, writing = map(held, os.pipe())
                command.account.chown(writing)  # or /dev/stdout could not be opened
                return reading, writing

            script, notes = held(memory_file("start")), held(folder.create("notes"))
            os.write(script, command.script)
            files: dict[int, int | str] = {3: script, 4: notes}
            files |= dict(enumerate(command.claims, 7))
            files[9] = held(folder.create("status", locked=True))
            if command.has_input or command.window:
                files[0] = source = held(StdinPipe(folder).open(command.account))
                files[6] = folder / "hangup"
            if command.window:
                master, slave = map(held, os.openpty())
                termios.tcsetwinsize(slave, (command.window.rows, command.window.columns))
                command.account.chown(slave)
                folder.note("terminal", os.ttyname(slave))
                WatchedProcess(spawn([tool("cat")], {0: source, 1: master}))
                relays.add(master, folder, "stdout", notes, command.copiers.get("stdout", ()))
                files |= dict.fromkeys((0, 1, 2), os.ttyname(slave))  # opening it makes it the session's own
            else:
                for number, stream in enumerate(STREAMS, 1):
                    if command.piped or stream in command.copiers:
                        reading, files[number] = pipe()
                        relays.add(reading, folder, stream, notes, command.copiers.get(stream, ()))
                    else:
                        files[number] = log = held(folder.create(stream))
                        command.account.chown(log)
            argv = [
                "/bin/sh",
                _WRAPPER,
                *command.cgroup_files,
                "--",
                *command.confinement,
                *command.account.setpriv_prefix(),
            ]
            wrapper = WatchedProcess(within(lambda: spawn(argv, files)))
        process = cls(folder, wrapper, ProcessTree(mark, wrapper.pid, newborn=True))
        process._stdin.is_open = 0 in files
        return process

    @classmethod
    async def adopt(cls, folder: Folder, mark: str) -> "Process":
        wrapper, deadline = None, time.monotonic() + ADOPTION_S
        while folder.locked() and not wrapper:
            if time.monotonic() > deadline:
                raise TreadleError("its status does not name its wrapper")
            with suppress(KeyError, ProcessLookupError):  # it has only just begun, or only just ended
                found = WatchedProcess(int(folder.lines()["pid"]))
                wrapper = found if folder.locked() else None
            await asyncio.sleep(0 if wrapper else 0.01)
        return cls(folder, wrapper, ProcessTree(mark, wrapper.pid if wrapper else None))

    @classmethod
    def ended(cls, container: Folder, step: int) -> "Process":
        process = cls(Folder(container / str(step)) if step else container, None, ProcessTree("", None))
        process.finish()
        return process

    @property
    def running(self) -> bool:
        return self.wrapper is not None and not self.wrapper.gone.is_set()

    async def wait(self) -> None:
        if self.wrapper:
            await self.wrapper.gone.wait()

    def exit_code(self) -> int | None:
        if self.wrapper and self.wrapper.code is not None:
            return self.wrapper.code
        code = self.folder.lines().get("exit", "")
        return int(code) if code.isdecimal() and len(code) <= 3 else None

    def failure(self) -> str:
        """What kept the start script from reaching the command."""
        return self.folder.lines("notes").get("failed", "")[:LONGEST_FAILURE]

    async def write(self, call: Write) -> None:
        terminal = self.folder.lines().get("terminal") if (call.window or call.close) and self.running else None
        if terminal and call.window:
            with open(os.open(terminal, os.O_RDWR | os.O_NOCTTY), "rb", buffering=0) as file:
                termios.tcsetwinsize(file, (call.window.rows, call.window.columns))
        if call.data:
            await self._stdin.write(call.data, call.offset)
        if call.close:
            self._stdin.close()
            if terminal:
                send_signal(self.tree.pids(), signal.SIGHUP)

    async def flush(self) -> None:
        """Once its processes are gone, waits for the last of their output."""
        self._stdin.close()
        self.tree.close()
        deadline, pause_s = time.monotonic() + FLUSH_S, 0.0005  # a process that got away may hold the pipe
        while any(map(self.folder.locked, STREAMS)) and time.monotonic() < deadline:
            await asyncio.sleep(pause_s := min(2 * pause_s, POLL_S))

    @property
    def lost_output(self) -> bool:
        status = self.folder.lines()
        return UNSTORED in status and "terminal" not in status  # reading a terminal always ends in an error

    def finish(self) -> None:
        self.over = True
        for reader in self.readers:
            reader.set()


class ExecStep:
    """A step beside the main one. What is left of it is killed when it ends.

    So is a step of `treadle exec` that nobody reads any more. A parallel step outlasts any outage of the manager.
    """

    def __init__(
        self, process: Process, on_end: Callable[[Exit], None], ran_out_of_memory: Callable[[], bool] = bool
    ) -> None:
        self.process = process
        self.is_parallel = "parallel" in process.folder.lines()
        self._on_end = on_end
        self._ran_out_of_memory = ran_out_of_memory
        self._should_end = asyncio.Event()
        self._idle_timer: asyncio.TimerHandle | None = None
        self.keep_alive()
        self._life = asyncio.create_task(self._live())

    def keep_alive(self) -> None:
        """Call this whenever someone reads it."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if not self.is_parallel:
            self._idle_timer = asyncio.get_running_loop().call_later(UNREAD_S, self.kill)

    def kill(self) -> None:
        self._should_end.set()

    async def end(self) -> None:
        self.kill()
        await self._life

    async def _live(self) -> None:
        process = self.process
        ended = asyncio.create_task(process.wait())
        ended.add_done_callback(lambda _: self._should_end.set())
        await self._should_end.wait()
        failed = not process.running and process.exit_code()
        cause: EndCause = "out_of_memory" if failed and self._ran_out_of_memory() else "exited"
        while (pids := process.tree.pids()) or process.running:
            send_signal(pids, signal.SIGKILL)
            await asyncio.sleep(POLL_S)
        await process.flush()
        if failure := process.failure():
            with suppress(OSError):
                process.folder.append("stderr", f"treadle: {failure}\n".encode())
        self._on_end(Exit(process.exit_code(), cause="not_started" if failure else cause))
        process.finish()
