"""Notices when this node should take no more work."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from treadle.agent.subprocesses import capture, tool
from treadle.model.errors import InputError, TreadleError
from treadle.model.settings.node import HealthSettings
from treadle.protocol.agent import Health, Message, Unfit
from treadle.words.amounts import duration

log = logging.getLogger("treadle.agent")

MOST_OUTPUT_BYTES = 2**20
LONGEST_REASON = 300


class AdminCommand:
    """A command from the node's settings. It runs with the agent's rights, and is killed at its time limit."""

    def __init__(self, words: Sequence[str], timeout_ms: int, setting: str) -> None:
        try:
            self._argv = [tool(words[0]), *words[1:]]
        except TreadleError:
            raise InputError(f"{words[0]} is not an executable file", place=setting) from None
        self._timeout_ms = timeout_ms

    async def run(self, env: Mapping[str, str], *, any_exit_code: bool = False) -> tuple[str, list[str]]:
        """Returns how it failed, which is empty if it did not, and the lines that it printed."""
        try:
            code, output = await capture(self._argv, self._timeout_ms / 1000, MOST_OUTPUT_BYTES, env)
        except TimeoutError:
            return f"it ran for more than {duration(self._timeout_ms)}", []
        except OSError as error:
            return f"{self._argv[0]}: {error.strerror}", []
        lines = output.decode(errors="replace").strip().splitlines()
        return ": ".join([f"exit code {code}", *lines[-1:]]) if code and not any_exit_code else "", lines


class HealthMonitor:
    """Runs the health checks, counts failed launches, and tells the manager when the node is unfit."""

    def __init__(self, settings: HealthSettings, send: Callable[[Message], None]) -> None:
        self._settings = settings
        self._send = send
        self._failures = 0
        self._resumed = asyncio.Event()
        self._reason = ""  # until the node is resumed
        self._check = settings.command and AdminCommand(settings.command, settings.timeout_ms, "node.health.command")
        self._scripts = {
            AdminCommand(script.command, script.timeout_ms, "node.health.scripts"): script.interval_ms
            for script in settings.scripts
        }
        self._complaints: dict[AdminCommand, str] = {}  # of each script that has run

    def unfit(self, reason: str) -> None:
        if reason[:LONGEST_REASON] != self._reason:
            self._reason = reason[:LONGEST_REASON]
            log.warning("this node is unfit: %s", self._reason)
            self.resend()

    def resend(self) -> None:
        if self._reason:
            self._send(Unfit(self._reason))
        self._send_health()

    def reset(self) -> None:
        self._reason, self._failures = "", 0
        self._resumed.set()

    def launched(self, fault: str) -> None:
        self._failures = self._failures + 1 if fault else 0
        if self._failures >= self._settings.launch_failures:
            self.unfit(f"{self._settings.launch_failures} launches in a row failed: {fault}")

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as group:
            for check in (self._watch_command(), *map(self._watch_script, self._scripts)):
                group.create_task(check)

    async def _watch_command(self) -> None:
        while self._check:
            if complaint := _complaint(*await self._check.run(os.environ)):
                self.unfit(f"health check: {complaint}")
            await self._rest(self._settings.interval_ms)

    async def _watch_script(self, script: AdminCommand) -> None:
        while True:
            complaint = _complaint(*await script.run(os.environ, any_exit_code=True))
            if complaint and complaint != self._complaints.get(script):
                log.warning("this node is unhealthy: %s", complaint[:LONGEST_REASON])
            self._complaints[script] = complaint
            self._send_health()
            await self._rest(self._scripts[script])

    def _send_health(self) -> None:
        """All is well only once every script has said so."""
        complaint = "; ".join(filter(None, self._complaints.values()))[:LONGEST_REASON]
        if complaint or (self._scripts and len(self._complaints) == len(self._scripts)):
            self._send(Health(complaint))

    async def _rest(self, interval_ms: int) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._resumed.wait(), interval_ms / 1000)
        self._resumed.clear()


def _complaint(failure: str, lines: list[str]) -> str:
    return next((line for line in lines if line.startswith("ERROR")), failure)
