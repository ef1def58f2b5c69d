"""Passes this process's input to a task, and the same again to each later attempt."""

import os
import select
import signal
import stat
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from treadle.cli.jobs.spool import LARGEST_SPOOL_BYTES, Spool
from treadle.cli.jobs.terminal import STDIN, window
from treadle.client import Client
from treadle.model.errors import Refused, TreadleError
from treadle.model.facts import ENDED
from treadle.protocol.client import Wait, WriteSession
from treadle.protocol.views import Session

INPUT_BYTES = 64 * 2**10
QUIET_S = 1  # with no input for this long, ask whether the attempt still runs


class StdinForwarder:
    """Sends standard input and the terminal's size to a task, from threads that end with this process."""

    def __init__(self, client: Client, session: Session, preamble: bytes = b"") -> None:
        self.failure = ""  # why it killed the job
        self._client = client
        self._session = session
        self._preamble = preamble

    @contextmanager
    def forwarding(self, kind: str) -> Iterator[None]:
        """A terminal goes raw only once the task runs, so that Ctrl-C ends a wait."""
        is_terminal = kind == "terminal" and os.isatty(STDIN)
        saved = termios.tcgetattr(STDIN) if is_terminal else None
        over = threading.Lock()

        def forward() -> None:
            if is_terminal:
                self._resize()
                with over:
                    tty.setraw(STDIN, termios.TCSANOW)
            with suppress(TreadleError):  # the process has gone, or takes no more; its exit code tells the rest
                if kind == "pipe" and not self._session.number:
                    self._forward_each_attempt()
                else:
                    self._forward_once(is_terminal=kind == "terminal")

        if kind != "none":
            signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # in the background, a read fails rather than stops us
            threading.Thread(target=forward, daemon=True).start()
        if is_terminal:
            signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=self._resize, daemon=True).start())
        try:
            yield
        finally:
            over.acquire()
            if saved:
                termios.tcsetattr(STDIN, termios.TCSADRAIN, saved)

    def _forward_once(self, *, is_terminal: bool) -> None:
        """For a terminal and for `exec`, whose input is never sent a second time."""
        if offset := len(self._preamble):
            self._send(WriteSession(self._session, 0, self._preamble))
        while data := _read_input(None):
            self._send(WriteSession(self._session, offset, data))
            offset += len(data)
        # To a terminal, Ctrl-D: a hang-up would lose what has not been read yet.
        self._send(WriteSession(self._session, offset, b"\x04" if is_terminal else b"", close=not is_terminal))

    def _forward_each_attempt(self) -> None:
        source, call = _Input(), self._client.connection.call
        for attempt in count():
            try:
                if not source.can_repeat:
                    self._send(WriteSession(self._session, attempt=attempt))  # which waits for it to start
                    return self._give_up()
                self._forward(source, attempt)
            except Refused:
                if call(Wait(self._session.job, wait_ms=0), patient=True).state in ENDED:
                    break
        return None

    def _forward(self, source: "_Input", attempt: int) -> None:
        offset = 0
        while (data := source.read(offset)) != b"":
            self._send(WriteSession(self._session, offset, data or b"", attempt=attempt))
            offset += len(data or b"")
        self._send(WriteSession(self._session, offset, close=True, attempt=attempt))

    def _give_up(self) -> None:
        """Kills the job. The new attempt's input is left open, so that it cannot succeed on empty input."""
        self.failure = (
            f"job {self._session.job} had to start again, and its input cannot be given twice: it passed "
            f"{LARGEST_SPOOL_BYTES // 2**20} MiB, or found no room in $TMPDIR; give it from a file, as in `< FILE`"
        )
        self._client.kill(self._session.job, patient=True)

    def _resize(self) -> None:
        with suppress(TreadleError):
            self._send(WriteSession(self._session, window=window()))

    def _send(self, request: WriteSession) -> None:
        while not self._client.connection.call(request, patient=True):
            pass


class _Input:
    """Standard input, which can be read again from its start: a file in place, and anything else from a copy."""

    def __init__(self) -> None:
        is_file = stat.S_ISREG(os.fstat(STDIN).st_mode)
        self._file_start = os.lseek(STDIN, 0, os.SEEK_CUR) if is_file else None
        self._spool = Spool()
        self._read_bytes = 0
        self._ended = False

    @property
    def can_repeat(self) -> bool:
        return self._spool.whole

    def read(self, offset: int) -> bytes | None:
        """Empty at the end, and None if nothing has come for a while."""
        if offset < self._read_bytes:
            if self._file_start is None:
                return self._spool.read(offset, INPUT_BYTES)
            return os.pread(STDIN, min(INPUT_BYTES, self._read_bytes - offset), self._file_start + offset)
        data = b"" if self._ended else _read_input(QUIET_S)
        self._ended = data == b""
        if data:
            self._read_bytes += len(data)
            if self._file_start is None:
                self._spool.add(data)
        return data


def _read_input(timeout_s: float | None) -> bytes | None:
    if sys.stdin is None:
        return b""
    with suppress(OSError):
        if os.tcgetpgrp(STDIN) != os.getpgrp():  # in the background, the terminal's input is another's
            return b""
    try:
        return os.read(STDIN, INPUT_BYTES) if select.select([STDIN], [], [], timeout_s)[0] else None
    except OSError:
        return b""
