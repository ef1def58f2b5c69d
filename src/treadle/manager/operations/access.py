"""Tokens, joining, and the manager itself."""

import os
import secrets

from msgspec.structs import replace

from treadle import __version__
from treadle.manager.identity import Caller, account, digest
from treadle.manager.leader import Manager
from treadle.manager.operations.registry import operation
from treadle.manager.records import TokenRecord
from treadle.model.attributes import check_name
from treadle.model.errors import Refused
from treadle.model.facts import NodeFact
from treadle.model.settings.manager import DAY_MS
from treadle.protocol import views
from treadle.protocol.client import CreateToken, Describe, Join, ListTokens, Reload, RevokeToken
from treadle.protocol.errors import Forbidden, NotFound

LIFETIMES_MS = {"user": 90 * DAY_MS, "join": DAY_MS}
MOST_TOKENS = 100  # of one user


def issue(
    manager: Manager, kind: views.TokenKind, name: str, lifetime_ms: int | None, vouches: bool, uid: int | None = None
) -> str:
    """Stores a new token's hash, and returns its ticket."""
    if not manager.site.address:
        raise Refused("a private manager serves only you, on this machine; `treadle manager` starts a cluster")
    secret, now_ms = secrets.token_hex(20), manager.now_ms()
    token = views.Token(digest(secret)[:10], kind, name, now_ms, lifetime_ms and now_ms + lifetime_ms, vouches)
    manager.keep(TokenRecord(digest(secret), token, uid, needs_account=uid is not None))
    return replace(manager.site.address, token=secret).ticket()


def revoke_keys(manager: Manager, node: str) -> None:
    for record in list(manager.records(TokenRecord).values()):
        if (record.token.kind, record.token.name) == ("node", node):
            manager.drop(TokenRecord, record.key)


@operation(changes=True)
async def create_token(manager: Manager, caller: Caller, request: CreateToken) -> str:
    if request.kind == "join" or request.user not in ("", caller.user):
        caller.require_admin()
    if not caller.admin and caller.token:
        raise Forbidden("a token cannot make another; do this on one of the cluster's machines")
    name = request.user or caller.user
    uid = (await account(name, fresh=True)).uid
    if not caller.admin and len(_visible(manager, caller)) >= MOST_TOKENS:
        raise Refused(f"{caller.user} has {MOST_TOKENS} tokens already; revoke some")
    lifetime_ms = request.lifetime_ms or LIFETIMES_MS[request.kind]
    return issue(manager, request.kind, name, lifetime_ms, request.kind == "join" and request.vouches, uid)


@operation()
def list_tokens(manager: Manager, caller: Caller, request: ListTokens) -> list[views.Token]:
    return sorted((record.token for record in _visible(manager, caller)), key=lambda token: token.created_ms)


@operation(changes=True)
def revoke_token(manager: Manager, caller: Caller, request: RevokeToken) -> None:
    record = next((record for record in _visible(manager, caller) if record.token.id == request.id), None)
    if not record:
        raise NotFound(f"you have no token {request.id}")
    manager.drop(TokenRecord, record.key)
    if record.token.kind == "node":
        manager.agents.disconnect(record.token.name)


@operation("joiner", changes=True)
def join(manager: Manager, caller: Caller, request: Join) -> str:
    """A join token must not be enough to take over a node, and with it other people's jobs."""
    check_name(request.node, "node name")
    if request.node in manager.records(NodeFact):
        raise Refused(f"there is a node {request.node} already; an admin can `treadle remove` it, or set node.name")
    revoke_keys(manager, request.node)
    assert caller.token
    return issue(manager, "node", request.node, None, request.root and caller.token.vouches)


@operation()
def describe(manager: Manager, caller: Caller, request: Describe) -> views.Cluster:
    counters, live_jobs = manager.counters, sum(manager.live_counts.values())
    return views.Cluster(
        counters.cluster,
        __version__,
        counters.epoch,
        manager.site.private,
        os.getpid(),
        live_jobs,
        caller.user,
        caller.admin,
    )


@operation("admin", changes=True)
async def reload(manager: Manager, caller: Caller, request: Reload) -> list[str]:
    settings, warnings = await manager.site.read_again()
    manager.adopt(settings)
    manager.agents.follow_host_lists()
    return warnings


def _visible(manager: Manager, caller: Caller) -> list[TokenRecord]:
    records = manager.records(TokenRecord).values()
    return [
        record for record in records if caller.admin or (record.token.kind, record.token.name) == ("user", caller.user)
    ]
