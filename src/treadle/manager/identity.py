"""Who is calling. It is proved, by the kernel or by a token, and never taken on the caller's word."""

import asyncio
import hashlib
import os
import pwd
import time
from contextlib import suppress
from grp import getgrgid

from msgspec import Struct

from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.records import TokenRecord
from treadle.protocol.errors import Forbidden, Unidentified
from treadle.protocol.views import Token

LOCAL = "local"
LOG_IN = "work on the manager's machine, or use `treadle login`"
ACCOUNT_MEMORY_S = 10


class Account(Struct, frozen=True):
    name: str
    uid: int | None = None  # None where this machine does not know the user
    groups: tuple[str, ...] = ()


class Caller(Struct, frozen=True):
    """Who has sent a request, and how that was proved."""

    user: str  # empty for a node, and for a machine that is joining
    via: str  # LOCAL, 'token ID' or 'node NAME'
    admin: bool = False
    root: bool = False
    groups: tuple[str, ...] = ()
    token: Token | None = None
    only_jobs: frozenset[str] | None = None  # where the call comes from inside these, and may concern no others

    @property
    def node(self) -> str:
        """The node through which the call came, if any."""
        return self.via.removeprefix("node ") if self.via.startswith("node ") else ""

    def require_admin(self) -> None:
        if not self.admin:
            raise Forbidden(f"only an admin may do this, and {self.user} is not one")

    def owns(self, job: ManagedJob) -> bool:
        """Whether the caller may control the job, and see what it runs."""
        spec = job.fact.spec
        within = self.only_jobs is None or (spec.element.array if spec.element else job.id) in self.only_jobs
        return self.admin or (spec.user == self.user and within)

    def require_owner(self, job: ManagedJob) -> None:
        if job.fact.spec.user == self.user and not self.owns(job):
            raise Forbidden(f"{self.via} may speak for {self.user} only about the jobs that it runs; {LOG_IN}")
        if not self.owns(job):
            raise Forbidden(f"job {job.id} belongs to {job.fact.spec.user}")


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


async def local_caller(manager: Manager, uid: int) -> Caller:
    """The caller whom the kernel names."""
    if manager.site.private and uid != os.geteuid():
        raise Forbidden("this is another user's private manager")
    return caller_named(manager, await account(uid), LOCAL)


async def token_caller(manager: Manager, secret: str, vouched_user: str = "") -> Caller:
    """The caller who holds this token, or the user for whom a node speaks."""
    record = manager.records(TokenRecord).get(digest(secret))
    if not record:
        raise Unidentified("the manager does not know this token; it may have been revoked")
    token = record.token
    if token.expires_ms is not None and token.expires_ms <= manager.now_ms():
        raise Unidentified(f"this {token.kind} token has expired")
    via = f"node {token.name}" if token.kind == "node" else f"token {token.id}"
    if token.kind == "user" or record.uid is not None:
        holder = await account(token.name)
        if record.needs_account and (holder.uid is None or record.uid not in (None, holder.uid)):
            raise Unidentified(f"this token belongs to an account, {token.name}, that no longer exists")
        if token.kind == "user" and not vouched_user:
            return caller_named(manager, holder, via, token)
    if not vouched_user:
        return Caller("", via, token=token)
    caller = caller_named(manager, await account(vouched_user), via)
    if token.kind == "node" and token.vouches and not caller.admin:
        return caller
    if token.kind == "node" and (jobs := _batch_jobs_on(manager, token.name, caller.user)):
        return Caller(caller.user, via, groups=caller.groups, only_jobs=jobs)  # for `srun` and `scontrol` in a script
    if token.kind == "node" and token.vouches:
        raise Forbidden(f"a node cannot vouch for {caller.user}, who is an admin; {LOG_IN}")
    raise Forbidden(f"{via} may not speak for users; use a token of your own, with `treadle login`")


def _batch_jobs_on(manager: Manager, node: str, user: str) -> frozenset[str]:
    """An element stands for its array."""
    specs = (manager.jobs[attempt.job].fact.spec for attempt in manager.allocations.on_node[node])
    own = (spec for spec in specs if spec.batch_script and spec.user == user)
    return frozenset(spec.element.array if spec.element else spec.id for spec in own)


def caller_named(manager: Manager, found: Account, via: str, token: Token | None = None) -> Caller:
    settings = manager.site.settings
    groups = settings.groups.get(found.name, found.groups)
    listed = not {found.name, *(f"@{group}" for group in groups)}.isdisjoint(settings.manager.admins)
    return Caller(found.name, via, listed or found.uid in (0, os.geteuid()), found.uid == 0, groups, token)


_accounts: dict[str | int, tuple[Account, float]] = {}


async def account(user: str | int, *, fresh: bool = False) -> Account:
    """Looks a name or uid up, off the event loop: a directory server may be slow."""
    found, fresh_until = _accounts.get(user, (None, 0.0))
    if fresh or not found or fresh_until < time.monotonic():
        found = await asyncio.to_thread(_look_up, user)
        if len(_accounts) > 100_000:
            _accounts.clear()
        _accounts[user] = (found, time.monotonic() + ACCOUNT_MEMORY_S)
    return found


def _look_up(user: str | int) -> Account:
    if isinstance(user, str) and not (user.isprintable() and 0 < len(user) < 256 and user[0] not in "@ "):
        raise Unidentified(f"{user!r} is not the name of a user")
    try:
        entry = pwd.getpwuid(user) if isinstance(user, int) else pwd.getpwnam(user)
    except KeyError:
        return Account(str(user), user if isinstance(user, int) else None)
    groups = []
    for gid in os.getgrouplist(entry.pw_name, entry.pw_gid):
        with suppress(KeyError):
            groups.append(getgrgid(gid).gr_name)
    return Account(entry.pw_name, entry.pw_uid, tuple(groups))
