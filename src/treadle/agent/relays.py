"""Relays copy a process's output from a pipe to its log. Given the log itself, `> /dev/stderr` would empty it."""

import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from treadle.agent.folder import Folder
from treadle.agent.relay_starter import NUMBERS
from treadle.agent.subprocesses import WatchedProcess, spawn, tool

UNSTORED = "unstored"  # in the status, once a relay has failed to write its log
_STARTER = str(Path(__file__).with_name("relay_starter.py"))
_SEND_TIMEOUT_S = 10
# It reads on when the disk is full, and so spares the task. So does tee, but uutils 0.8's exits after a short read.
_RELAY = f'status=$1; shift; "$@" || {{ echo {UNSTORED} >>"$status"; "$0" >/dev/null; }}'


class Relays:
    """The agent's link to the process that starts relays, which is there only while tasks are being launched."""

    def __init__(self) -> None:
        self._link: socket.socket | None = None

    def add(self, source: int, folder: Folder, stream: str, notes: int, copier: Sequence[str] = ()) -> None:
        """The log stays locked until all is in it. A `copier` takes the place of `cat`."""
        argv = ["/bin/sh", "-c", _RELAY, tool("cat"), folder / "status", *(copier or [tool("cat")])]
        log = folder.create(stream, locked=True)
        try:
            self._hand_over(os.fsencode("\0".join(argv)), (source, log, notes))
        finally:
            os.close(log)

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _hand_over(self, command: bytes, files: Sequence[int]) -> None:
        if self._link:
            with suppress(ConnectionError):
                socket.send_fds(self._link, [command], files)
                return
        self.close()
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._link.settimeout(_SEND_TIMEOUT_S)
        with theirs:
            taken = dict.fromkeys(range(max(NUMBERS) + 1), os.devnull)  # so that what it receives gets other numbers
            WatchedProcess(spawn([sys.executable, "-I", "-S", _STARTER], {**taken, 0: theirs.fileno()}))
        socket.send_fds(self._link, [command], files)
