"""A process's input: a named pipe that stays open, and loses nothing, while the agent restarts."""

import asyncio
import errno
import os
from contextlib import suppress
from pathlib import Path

from treadle.agent.accounts import Account
from treadle.agent.children import Watched, spawn, tool
from treadle.agent.folder import Folder
from treadle.model.errors import Refused


class StdinPipe:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._turn = asyncio.Lock()
        self.is_open = True  # as far as is known

    def open(self, account: Account) -> int:
        """Returns the end to read from. A holder keeps the other end open, until it is sent a byte through `hangup`."""
        stdin, hangup = self._folder / "stdin", self._folder / "hangup"
        os.mkfifo(stdin, 0o600)
        os.mkfifo(hangup, 0o600)
        account.give(stdin)
        Watched(spawn([tool("head"), "-c1"], {0: hangup, 3: stdin}))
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
