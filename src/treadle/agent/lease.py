"""The time until which this node's tasks may run, and the process that holds them to it."""

import asyncio
import fcntl
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from treadle.agent.children import Watched, spawn
from treadle.agent.expiry import enforce
from treadle.agent.warden import lease_end_ms, uptime_ms

log = logging.getLogger("treadle.agent")

ENDLESS_MS = 30 * 86_400_000  # a lease this long needs no warden
WARDEN_LINGER_S = 60


class Lease:
    """Its end is kept as a file's time, which changes in one step and needs no room on the disk.

    The warden is a process of its own, so that it acts when the agent is dead or paused.
    """

    def __init__(self, home: Path) -> None:
        self._home = home
        self._end_ms = lease_end_ms(str(home))
        self._warden: Watched | None = None
        self._needed = False
        self._keeper: asyncio.Task[None] | None = None
        self._dismissal: asyncio.TimerHandle | None = None
        os.close(os.open(home / "lease", os.O_CREAT, 0o600))
        self.renew(self._end_ms)

    @property
    def lapsed(self) -> bool:
        return uptime_ms() >= self._end_ms

    def renew(self, end_ms: int) -> None:
        self._end_ms = end_ms
        os.utime(self._home / "lease", ns=(0, end_ms * 10**6))
        if self._needed:
            self.guard()

    def guard(self) -> None:
        """Makes sure of a warden, or does its work if it is too late for one."""
        self._needed = True
        if self._dismissal:
            self._dismissal.cancel()
        if self.lapsed:
            enforce(str(self._home))
        elif not self._keeper and self._end_ms - uptime_ms() < ENDLESS_MS:
            self._warden = self._find_or_start()
            self._keeper = asyncio.create_task(self._keep(self._warden))

    def relax(self) -> None:
        """No task is left, so the warden may soon go."""
        self._needed = False
        if self._dismissal:
            self._dismissal.cancel()
        if self._warden:
            self._dismissal = asyncio.get_running_loop().call_later(WARDEN_LINGER_S, self.close)

    def close(self) -> None:
        if self._warden and not self._needed:
            self._warden.signal(signal.SIGKILL)

    async def _keep(self, warden: Watched) -> None:
        await warden.gone.wait()
        if warden.code not in (None, 0, 128 + signal.SIGKILL):
            log.error("the warden of this node's lease failed with exit code %s", warden.code)
            await asyncio.sleep(1)
        self._warden = self._keeper = None
        if self._needed:
            self.guard()

    def _find_or_start(self) -> Watched:
        with open(os.open(self._home / "warden", os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                with suppress(ValueError, ProcessLookupError):
                    return Watched(int(file.read()))
            argv = [sys.executable, "-P", "-m", "treadle.agent.warden", str(self._home)]
            pid = spawn(argv, {3: file.fileno()}, os.environ)
            with suppress(OSError):
                os.pwrite(file.fileno(), b"%10d" % pid, 0)
            return Watched(pid)
