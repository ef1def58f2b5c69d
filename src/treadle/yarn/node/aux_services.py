"""Auxiliary services, such as Spark's external shuffle: programs that serve applications' files from their node."""

import asyncio
import logging
import os
import pwd
import signal
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from treadle.agent.accounts import UnixAccount
from treadle.agent.subprocesses import tool
from treadle.model.errors import InputError
from treadle.model.settings.node import NodeSettings

log = logging.getLogger("treadle.yarn")
RESTART_S = 5
STOP_S = 5


def service_account(settings: NodeSettings) -> UnixAccount | None:
    """A service opens whatever path a container tells it of, so it is never root."""
    if not settings.aux_services:
        return None
    if os.geteuid():
        return UnixAccount(os.geteuid(), os.getegid())
    try:
        entry = pwd.getpwnam(settings.aux_user)
    except KeyError:
        advice = "name an account with a group of its own"
        raise InputError(f"this machine has no user {settings.aux_user!r}; {advice}", place="node.aux_user") from None
    if not (entry.pw_uid and entry.pw_gid):
        raise InputError("an auxiliary service may not run as root, or in its group", place="node.aux_user")
    return UnixAccount(entry.pw_uid, entry.pw_gid)


class AuxServices:
    """Keeps each of `node.aux_services` running, in a folder of its own, for as long as the agent serves YARN."""

    def __init__(self, settings: NodeSettings, folder: Path) -> None:
        self._commands = settings.aux_services
        self._account = service_account(settings)
        self._folder = folder
        self._supervisors: list[asyncio.Task[None]] = []

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._commands)

    def group_for(self, wanted: Collection[str]) -> int | None:
        """The group that must be able to read the files of a container that uses these."""
        if lacking := sorted(set(wanted) - self._commands.keys()):
            raise InputError(f"its node has no auxiliary service {lacking[0]}")
        return self._account.gid if wanted and self._account else None

    def start(self, env: Mapping[str, str]) -> None:
        """Does nothing the second time."""
        if self._account and not self._supervisors:
            self._supervisors = [
                asyncio.create_task(_supervise(self._folder / name, command, self._account, env))
                for name, command in self._commands.items()
            ]

    async def close(self) -> None:
        for supervisor in self._supervisors:
            supervisor.cancel()
        await asyncio.gather(*self._supervisors, return_exceptions=True)
        self._supervisors = []


async def _supervise(folder: Path, command: Sequence[str], account: UnixAccount, env: Mapping[str, str]) -> None:
    while True:
        try:
            ending = f"exited with code {await _run(folder, command, account, env)}"
        except OSError as error:
            ending = f"cannot start: {error}"
        log.warning("the auxiliary service %s %s; it starts again in %d s", folder.name, ending, RESTART_S)
        await asyncio.sleep(RESTART_S)


async def _run(folder: Path, command: Sequence[str], account: UnixAccount, env: Mapping[str, str]) -> int:
    """Its output goes to the agent's log. It dies with the agent, so that the next one finds its port free."""
    folder.parent.mkdir(0o711, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    account.chown(str(folder))
    process = await asyncio.create_subprocess_exec(
        *(*account.setpriv_prefix(), tool("setpriv"), "--pdeathsig=KILL", "--", *command),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        cwd=folder,
        env={**env, "HOME": str(folder)},
        start_new_session=True,
    )
    assert process.stdout
    try:
        while not process.stdout.at_eof():
            with suppress(ValueError):  # a line of over 64 KiB
                if line := (await process.stdout.readline()).rstrip():
                    log.info("%s: %s", folder.name, line.decode(errors="replace"))
        return await process.wait()
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            os.killpg(process.pid, signal.SIGTERM)
            await asyncio.wait_for(process.wait(), STOP_S)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
