"""The time until which this node's tasks may run. The agent renews it, and keeps a watchdog alive to enforce it."""

import asyncio
import fcntl
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from treadle.agent.expiry import enforce, lease_end_ms, uptime_ms
from treadle.agent.freezer import any_frozen
from treadle.agent.subprocesses import WatchedProcess, spawn

log = logging.getLogger("treadle.agent")

ENDLESS_MS = 30 * 86_400_000  # a lease this long needs no watchdog
WATCHDOG_LINGER_S = 60
PID_FILE = "warden"  # the watchdog's, locked while it lives; every release looks for it under this name
THAW_AGAIN_S = (1, 5)  # with no freezer, a program such as `script` hears that its child was stopped, and stops too


class Lease:
    """The node's lease. Its end is stored as a file's time, which changes in one step and needs no room on the disk."""

    def __init__(self, home: Path) -> None:
        self._home = str(home)
        self._end_ms = lease_end_ms(self._home)
        self._watchdog: WatchedProcess | None = None
        self._needed = False
        self._supervisor: asyncio.Task[None] | None = None
        self._linger_timer: asyncio.TimerHandle | None = None
        os.close(os.open(home / "lease", os.O_CREAT, 0o600))
        os.utime(home / "lease", ns=(0, self._end_ms * 10**6))
        if any_frozen(self._home):  # the last agent may have died between renewing and thawing
            enforce(self._home)

    @property
    def lapsed(self) -> bool:
        return uptime_ms() >= self._end_ms

    def renew(self, end_ms: int) -> None:
        os.utime(f"{self._home}/lease", ns=(0, end_ms * 10**6))
        was_lapsed, self._end_ms = self.lapsed, end_ms
        if self._needed and was_lapsed:
            enforce(self._home)
            for delay_s in THAW_AGAIN_S:
                asyncio.get_running_loop().call_later(delay_s, enforce, self._home)
        if self._needed:
            self.ensure_watchdog()

    def ensure_watchdog(self) -> None:
        self._needed = True
        if self._linger_timer:
            self._linger_timer.cancel()
        if not self._supervisor and self._end_ms - uptime_ms() < ENDLESS_MS:
            if self.lapsed:  # it takes a moment to start
                enforce(self._home)
            self._watchdog = self._start()
            self._supervisor = asyncio.create_task(self._supervise(self._watchdog))

    def release_watchdog(self) -> None:
        """No task is left, so the watchdog may soon go."""
        self._needed = False
        if self._linger_timer:
            self._linger_timer.cancel()
        if self._watchdog:
            self._linger_timer = asyncio.get_running_loop().call_later(WATCHDOG_LINGER_S, self.close)

    def close(self) -> None:
        if self._watchdog and not self._needed:
            self._watchdog.signal(signal.SIGKILL)

    async def _supervise(self, watchdog: WatchedProcess) -> None:
        await watchdog.gone.wait()
        if watchdog.code not in (None, 0, 128 + signal.SIGKILL):
            log.error("the watchdog of this node's lease failed with exit code %s", watchdog.code)
            await asyncio.sleep(1)
        while watchdog.code == 0 and self.lapsed and self._needed:  # it found nothing, and nothing can start
            await asyncio.sleep(1)
        self._watchdog = self._supervisor = None
        if self._needed:
            self.ensure_watchdog()

    def _start(self) -> WatchedProcess:
        """Starts a watchdog. If an earlier agent's still runs, kills that instead, for `_supervise` to replace."""
        with open(os.open(f"{self._home}/{PID_FILE}", os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                with suppress(ValueError, ProcessLookupError):
                    earlier = WatchedProcess(int(file.read()))
                    earlier.signal(signal.SIGKILL)
                    return earlier
            argv = [sys.executable, "-P", "-m", "treadle.agent.lease_watchdog", self._home]
            pid = spawn(argv, {3: file.fileno()}, os.environ)
            with suppress(OSError):
                os.pwrite(file.fileno(), b"%10d" % pid, 0)
            return WatchedProcess(pid)
