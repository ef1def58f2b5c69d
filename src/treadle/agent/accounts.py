"""The account under which a job runs."""

import asyncio
import os
import pwd
import time

from msgspec import Struct

from treadle.agent.subprocesses import tool
from treadle.model.errors import Refused
from treadle.model.settings.node import NodeSettings

MEMORY_S = 60


class UnixAccount(Struct, frozen=True):
    """The ids with which a task runs."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    home: str = "/"

    @property
    def is_own(self) -> bool:
        return self.uid == os.geteuid()

    def setpriv_prefix(self) -> list[str]:
        """What to put before a command so that it runs with this account's rights alone."""
        if self.is_own:
            return []
        groups = ",".join(map(str, self.groups or (self.gid,)))
        return [tool("setpriv"), f"--reuid={self.uid}", f"--regid={self.gid}", f"--groups={groups}", "--"]

    def chown(self, file: int | str) -> None:
        if not self.is_own:
            os.chown(file, self.uid, self.gid)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class UnixAccounts:
    """Finds the account for a submitter. An agent without root has only its own."""

    def __init__(self, node: str, settings: NodeSettings) -> None:
        self._node = node
        self._settings = settings
        self._known: dict[str, tuple[UnixAccount, float]] = {}
        self.only_user = None if os.geteuid() == 0 or settings.share_account else user_name(os.geteuid())

    async def of(self, user: str) -> UnixAccount:
        if os.geteuid():
            if self.only_user not in (None, user):
                raise Refused(f"reached {self._node}, which runs only {self.only_user}'s jobs")
            return UnixAccount(os.geteuid(), os.getegid(), home=os.environ.get("HOME", "/"))
        account, fresh_until = self._known.get(user, (None, 0.0))
        if not account or fresh_until < time.monotonic():
            account = await asyncio.to_thread(_look_up, user, self._node)  # a directory server may be slow
            self._known[user] = (account, time.monotonic() + MEMORY_S)
        if account.uid == 0 and not self._settings.allow_root:
            raise Refused(f"reached {self._node}, which runs no jobs as root (node.allow_root)")
        return account


def _look_up(user: str, node: str) -> UnixAccount:
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise Refused(f"reached {node}, which has no user {user}") from None
    return UnixAccount(entry.pw_uid, entry.pw_gid, tuple(os.getgrouplist(user, entry.pw_gid)), entry.pw_dir)
