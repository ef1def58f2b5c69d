"""A further step in a running container, as `treadle exec` starts."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress

from treadle.agent.isolation.family import send
from treadle.agent.process import Process
from treadle.model.facts import EndCause
from treadle.protocol.agent import Exit

UNREAD_S = 60
LOOK_S = 0.02


class ExecStep:
    """Watches the step's process, and kills what is left of it when it ends or nobody reads its output any more."""

    def __init__(
        self, process: Process, on_end: Callable[[Exit], None], ran_out_of_memory: Callable[[], bool] = bool
    ) -> None:
        self.process = process
        self._on_end = on_end
        self._ran_out_of_memory = ran_out_of_memory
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
        failed = not process.running and process.exit_code()
        cause: EndCause = "out_of_memory" if failed and self._ran_out_of_memory() else "exited"
        while (pids := process.family.pids()) or process.running:
            send(pids, signal.SIGKILL)
            await asyncio.sleep(LOOK_S)
        await process.flush()
        if failure := process.failure():
            with suppress(OSError):
                process.folder.append("stderr", f"treadle: {failure}\n".encode())
        self._on_end(Exit(process.exit_code(), cause="not_started" if failure else cause))
        process.finish()
