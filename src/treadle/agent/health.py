"""Notices when this node should take no more work."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress

from treadle.agent.subprocesses import capture, tool
from treadle.model.errors import InputError, TreadleError
from treadle.model.settings.node import HealthSettings
from treadle.protocol.agent import Message, Unfit
from treadle.words.amounts import duration

log = logging.getLogger("treadle.agent")

MOST_OUTPUT_BYTES = 2**20
LONGEST_REASON = 300


class HealthMonitor:
    """Runs the health check, counts failed launches, and tells the manager when the node is unfit."""

    def __init__(self, settings: HealthSettings, send: Callable[[Message], None]) -> None:
        self._settings = settings
        self._send = send
        self._failures = 0
        self._resumed = asyncio.Event()
        self._reason = ""  # until the node is resumed
        try:
            self._command = [*map(tool, settings.command[:1]), *settings.command[1:]]
        except TreadleError:
            raise InputError(f"{settings.command[0]} is not an executable file", place="node.health.command") from None

    def unfit(self, reason: str) -> None:
        if reason[:LONGEST_REASON] != self._reason:
            self._reason = reason[:LONGEST_REASON]
            log.warning("this node is unfit: %s", self._reason)
            self.resend()

    def resend(self) -> None:
        if self._reason:
            self._send(Unfit(self._reason))

    def reset(self) -> None:
        self._reason, self._failures = "", 0
        self._resumed.set()

    def launched(self, fault: str) -> None:
        self._failures = self._failures + 1 if fault else 0
        if self._failures >= self._settings.launch_failures:
            self.unfit(f"{self._settings.launch_failures} launches in a row failed: {fault}")

    async def watch(self) -> None:
        while self._command:
            if complaint := await self._check():
                self.unfit(f"health check: {complaint}")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._resumed.wait(), self._settings.interval_ms / 1000)
            self._resumed.clear()

    async def _check(self) -> str:
        try:
            code, output = await capture(self._command, self._settings.timeout_ms / 1000, MOST_OUTPUT_BYTES, os.environ)
        except TimeoutError:
            return f"it ran for more than {duration(self._settings.timeout_ms)}"
        except OSError as error:
            return f"{self._command[0]}: {error.strerror}"
        lines = output.decode(errors="replace").strip().splitlines()
        errors = [line for line in lines if line.startswith("ERROR")]
        return errors[0] if errors else ": ".join([f"exit code {code}", *lines[-1:]]) if code else ""
