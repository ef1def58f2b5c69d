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
from treadle.agent.expiry import any_frozen, enforce
from treadle.agent.lease_file import lease_end_ms, uptime_ms

log = logging.getLogger("treadle.agent")

ENDLESS_MS = 30 * 86_400_000  # a lease this long needs no warden
WARDEN_LINGER_S = 60
THAW_AGAIN_S = (1, 5)  # with no freezer, a program such as `script` hears that its child was stopped, and stops too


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
        os.utime(home / "lease", ns=(0, self._end_ms * 10**6))
        if any_frozen(str(home)):  # the last agent may have died between renewing and thawing
            enforce(str(home))

    @property
    def lapsed(self) -> bool:
        return uptime_ms() >= self._end_ms

    def renew(self, end_ms: int) -> None:
        os.utime(self._home / "lease", ns=(0, end_ms * 10**6))
        was_lapsed, self._end_ms = self.lapsed, end_ms
        if self._needed and was_lapsed:
            enforce(str(self._home))
            for delay_s in THAW_AGAIN_S:
                asyncio.get_running_loop().call_later(delay_s, enforce, str(self._home))
        if self._needed:
            self.guard()

    def guard(self) -> None:
        """Makes sure of a warden."""
        self._needed = True
        if self._dismissal:
            self._dismissal.cancel()
        if not self._keeper and self._end_ms - uptime_ms() < ENDLESS_MS:
            if self.lapsed:  # it takes a moment to start
                enforce(str(self._home))
            self._warden = self._start()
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
        while warden.code == 0 and self.lapsed and self._needed:  # it found nothing, and nothing can start
            await asyncio.sleep(1)
        self._warden = self._keeper = None
        if self._needed:
            self.guard()

    def _start(self) -> Watched:
        """An earlier agent's warden, which may be another version's, is killed, and so replaced like any that dies."""
        with open(os.open(self._home / "warden", os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                with suppress(ValueError, ProcessLookupError):
                    earlier = Watched(int(file.read()))
                    earlier.signal(signal.SIGKILL)
                    return earlier
            argv = [sys.executable, "-P", "-m", "treadle.agent.warden", str(self._home)]
            pid = spawn(argv, {3: file.fileno()}, os.environ)
            with suppress(OSError):
                os.pwrite(file.fileno(), b"%10d" % pid, 0)
            return Watched(pid)
