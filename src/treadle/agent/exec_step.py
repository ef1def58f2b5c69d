"""A process that has entered a running container, as by `treadle exec`."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress

from treadle.agent.isolation.family import send
from treadle.agent.process import Process

UNREAD_S = 60
LOOK_S = 0.02


class ExecStep:
    def __init__(self, process: Process, on_failure: Callable[[], object] = object) -> None:
        self.process = process
        self._on_failure = on_failure
        self._dismissed = asyncio.Event()
        self._neglect = asyncio.get_running_loop().call_later(UNREAD_S, self._dismissed.set)
        self._life = asyncio.create_task(self._live())

    def attend(self) -> None:
        """Someone is still there to read it."""
        self._neglect.cancel()
        self._neglect = asyncio.get_running_loop().call_later(UNREAD_S, self._dismissed.set)

    async def end(self) -> None:
        self._dismissed.set()
        await self._life

    async def _live(self) -> None:
        process = self.process
        ended = asyncio.create_task(process.wait())
        ended.add_done_callback(lambda _: self._dismissed.set())
        await self._dismissed.wait()
        if not process.running and process.exit_code():
            self._on_failure()
        while (pids := process.family.pids()) or process.running:
            send(pids, signal.SIGKILL)
            await asyncio.sleep(LOOK_S)
        await process.flush()
        if failure := process.failure():
            with suppress(OSError):
                process.folder.append("stderr", f"treadle: {failure}\n".encode())
        process.finish()
