"""Who is calling. A master proves it with a token. A client only claims a name, so the kernel is asked instead."""

import asyncio
import hmac
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from weakref import WeakKeyDictionary

from treadle.manager.api import Caller, ManagerApi, RateLimiter
from treadle.protocol.errors import Forbidden, NotSent, Unidentified
from treadle.yarn.sockets import peer_uid
from treadle.yarn.wire.containers import ContainerTokenIdentifier, MasterTokenIdentifier
from treadle.yarn.wire.credentials import TokenProto
from treadle.yarn.wire.errors import INVALID_TOKEN, YarnError
from treadle.yarn.wire.ids import AttemptId, NodeId
from treadle.yarn.wire.proto import decode, encode

TRUSTED = "trusted"  # begins the `via` of a caller who is outside the cluster


class Peer(NamedTuple):
    """What is known of the other end of a connection."""

    address: str = ""  # of one that came straight to the manager
    uid: int | None = None  # of its socket, if that is on this machine
    node: str = ""  # of one that an agent passed on
    node_key: str = ""
    user: str = ""  # who the agent says it is


async def identify(manager: ManagerApi, peer: Peer, claimed: str, trusted: tuple[str, ...]) -> Caller:
    if claimed and peer.address and any(ip_address(peer.address) in ip_network(network) for network in trusted):
        caller = await manager.trusted_caller(claimed, f"{TRUSTED} {peer.address}")
    elif peer.uid is not None:
        caller = await manager.local_caller(peer.uid)
    elif peer.user and peer.node_key:
        caller = await manager.vouched_caller(peer.node_key, peer.user)
    else:
        advice = "work on one of the cluster's machines, or have an admin trust your network"
        raise Unidentified(f"Treadle cannot tell who you are; {advice} (treadle yarn enable --trust)")
    # A port that root forwards makes a stranger's connection look like root's own.
    if caller.root and not (manager.private or manager.settings.manager.allow_root):
        raise Forbidden("root may not use YARN's ports; work as a user, or set manager.allow_root")
    return caller


class Callers:
    """Finds the user behind each connection, and limits the rate of their calls."""

    def __init__(self, manager: ManagerApi, trusted: Callable[[], tuple[str, ...]]) -> None:
        self._manager = manager
        self._trusted = trusted
        self.tunnelled: WeakKeyDictionary[asyncio.BaseTransport, Peer] = WeakKeyDictionary()
        self._rate_limiters: defaultdict[str, RateLimiter] = defaultdict(partial(RateLimiter, "calls"))

    async def of(self, transport: asyncio.BaseTransport | None, claimed: str, anonymous: str = "") -> Caller:
        if not transport:
            raise NotSent("the client has gone")
        peer = self.tunnelled.get(transport)
        if not peer:
            peer = Peer((transport.get_extra_info("peername") or ("",))[0], peer_uid(transport))
        claimed = claimed or (anonymous if peer.uid is None else "")
        return await identify(self._manager, peer, claimed, self._trusted())

    def admit_call(self, who: str) -> None:
        self._manager.require_leader()
        self._rate_limiters[who].spend(self._manager.settings.manager.requests_per_second)


class Tokens:
    """Issues and checks tokens. A password is a signature of its identifier, so no token is stored."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def password_of(self, identifier: bytes) -> bytes:
        """Of a token that a connection can be opened with."""
        return self._signed(b"master", identifier)

    def for_master(self, attempt: AttemptId) -> TokenProto:
        identifier = encode(MasterTokenIdentifier(attempt))
        return TokenProto(identifier, self.password_of(identifier), "YARN_AM_RM_TOKEN", "")

    def for_node(self, attempt: AttemptId, node: NodeId, user: str) -> TokenProto:
        identifier = encode(MasterTokenIdentifier(attempt, node, user))
        return TokenProto(identifier, self.password_of(identifier), "NMToken", str(node))

    def for_container(self, container: ContainerTokenIdentifier) -> TokenProto:
        identifier = encode(container)
        return TokenProto(identifier, self._signed(b"container", identifier), "ContainerToken", container.node)

    def container_of(self, token: TokenProto) -> ContainerTokenIdentifier:
        if not hmac.compare_digest(token.password, self._signed(b"container", token.identifier)):
            raise YarnError(INVALID_TOKEN, "this cluster did not issue that container's token")
        return decode(ContainerTokenIdentifier, token.identifier)

    def _signed(self, purpose: bytes, identifier: bytes) -> bytes:
        return hmac.digest(self._key, purpose + b":" + identifier, "sha256")
