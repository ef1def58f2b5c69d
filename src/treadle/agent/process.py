"""One wrapped process, with its input and output. Nothing here depends on the agent's staying alive."""

import asyncio
import operator
import os
import signal
import termios
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import Struct

from treadle.agent.accounts import Account
from treadle.agent.children import Watched, spawn, tool
from treadle.agent.folder import Folder
from treadle.agent.isolation.family import Family, send
from treadle.agent.kernel import memory_file
from treadle.agent.stdin_pipe import StdinPipe
from treadle.model.errors import TreadleError
from treadle.protocol.agent import Write
from treadle.protocol.program import Window

STREAMS = ("stdout", "stderr")
FLUSH_S = 2
ADOPTION_S = 10
LONGEST_FAILURE = 1000
_WRAPPER = str(Path(__file__).with_name("wrapper.sh"))
# It reads on when the disk is full, and so spares the task. So does tee, but uutils 0.8's exits after a short read.
_RELAY = '"$0" || { "$0" >/dev/null; exit 1; }'


class Command(Struct, frozen=True):
    script: bytes  # the start script
    account: Account
    cgroup_files: Sequence[str] = ()
    confinement: Sequence[str] = ()  # a command line that runs the rest; as root, it needs no user namespace
    claims: Sequence[int] = ()
    has_input: bool = False
    window: Window | None = None  # of its terminal, if it is to have one
    piped: bool = True  # false where the start script sends its output to a file of the submitter's
    copiers: dict[str, list[str]] = {}  # by stream: a command that takes the place of its relay


class Process:
    def __init__(self, folder: Folder, wrapper: Watched | None, family: Family) -> None:
        self.folder = folder
        self.wrapper = wrapper  # None if it had gone before this agent began
        self.family = family
        self.over = False  # nothing more will be written
        self.readers: set[asyncio.Event] = set()  # to be woken when it is over
        self._relays: list[Watched] | None = None  # None if they are an earlier agent's
        self._stdin = StdinPipe(folder)

    @classmethod
    def start(
        cls, folder: Folder, mark: str, command: Command, within: Callable[[Callable[[], int]], int] = operator.call
    ) -> "Process":
        """`within` makes the call that starts the wrapper, and so chooses its namespaces."""
        with ExitStack() as stack:

            def held(descriptor: int) -> int:
                stack.callback(os.close, descriptor)
                return descriptor

            def pipe() -> tuple[int, int]:
                reading, writing = map(held, os.pipe())
                command.account.give(writing)  # or /dev/stdout could not be opened
                return reading, writing

            def relay(source: int, stream: str) -> Watched:
                log = held(folder.create(stream, locked=True))
                if copier := command.copiers.get(stream):
                    return Watched(spawn(copier, {0: source, 1: log, 4: files[4]}))
                return Watched(spawn(["/bin/sh", "-c", _RELAY, tool("cat")], {0: source, 1: log}))

            script = held(memory_file("start"))
            os.write(script, command.script)
            files: dict[int, int | str] = {3: script, 4: held(folder.create("notes"))}
            files |= dict(enumerate(command.claims, 7))
            files[9] = held(folder.create("status", locked=True))
            relays = []
            if command.has_input or command.window:
                files[0] = source = held(StdinPipe(folder).open(command.account))
                files[6] = folder / "hangup"
            if command.window:
                master, slave = map(held, os.openpty())
                termios.tcsetwinsize(slave, (command.window.rows, command.window.columns))
                command.account.give(slave)
                folder.note("terminal", os.ttyname(slave))
                Watched(spawn([tool("cat")], {0: source, 1: master}))
                relays.append(relay(master, "stdout"))
                files |= dict.fromkeys((0, 1, 2), os.ttyname(slave))  # opening it makes it the session's own
            else:
                for number, stream in enumerate(STREAMS, 1):
                    if command.piped or stream in command.copiers:
                        reading, files[number] = pipe()
                        relays.append(relay(reading, stream))
                    else:
                        files[number] = log = held(folder.create(stream))
                        command.account.give(log)
            argv = ["/bin/sh", _WRAPPER, *command.cgroup_files, "--", *command.confinement, *command.account.become()]
            wrapper = Watched(within(lambda: spawn(argv, files)))
        process = cls(folder, wrapper, Family(mark, wrapper.pid, newborn=True))
        process._relays = relays
        process._stdin.is_open = 0 in files
        return process

    @classmethod
    async def adopt(cls, folder: Folder, mark: str) -> "Process":
        wrapper, deadline = None, time.monotonic() + ADOPTION_S
        while folder.locked() and not wrapper:
            if time.monotonic() > deadline:
                raise TreadleError("its status does not name its wrapper")
            with suppress(KeyError, ProcessLookupError):  # it has only just begun, or only just ended
                found = Watched(int(folder.lines()["pid"]))
                wrapper = found if folder.locked() else None
            await asyncio.sleep(0 if wrapper else 0.01)
        return cls(folder, wrapper, Family(mark, wrapper.pid if wrapper else None))

    @classmethod
    def ended(cls, container: Folder, step: int) -> "Process":
        process = cls(Folder(container / str(step)) if step else container, None, Family("", None))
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
                send(self.family.pids(), signal.SIGHUP)

    async def flush(self) -> None:
        """Once its processes are gone, waits for the last of their output."""
        self._stdin.close()
        self.family.close()
        if self._relays != []:
            with suppress(TimeoutError):  # a process that got away may hold the pipe
                async with asyncio.timeout(FLUSH_S):
                    for relay in self._relays or ():
                        await relay.gone.wait()
                    while any(map(self.folder.locked, STREAMS)):
                        await asyncio.sleep(0.01)

    @property
    def lost_output(self) -> bool:
        return any(relay.code for relay in self._relays or ()) and "terminal" not in self.folder.lines()

    def finish(self) -> None:
        self.over = True
        for reader in self.readers:
            reader.set()
