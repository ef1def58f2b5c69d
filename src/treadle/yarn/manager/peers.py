"""Who is at the other end. YARN's clients only claim a name, so the kernel is asked, here or on their node."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from weakref import WeakKeyDictionary

from treadle.manager.api import Caller, ManagerApi, Pace
from treadle.protocol.errors import Forbidden, NotSent, Unidentified
from treadle.yarn.sockets import peer_uid


class Peer(NamedTuple):
    address: str = ""  # of one that came straight to the manager
    uid: int | None = None  # of its socket, if that is on this machine
    node: str = ""  # of one that an agent passed on
    node_key: str = ""
    user: str = ""  # who the agent says it is


async def identify(manager: ManagerApi, peer: Peer, claimed: str, trusted: tuple[str, ...]) -> Caller:
    if claimed and peer.address and any(ip_address(peer.address) in ip_network(network) for network in trusted):
        caller = await manager.trusted_caller(claimed, f"trusted {peer.address}")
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
    """Finds who is behind each connection, and holds each to a pace."""

    def __init__(self, manager: ManagerApi, trusted: Callable[[], tuple[str, ...]]) -> None:
        self._manager = manager
        self._trusted = trusted
        self.tunnelled: WeakKeyDictionary[asyncio.BaseTransport, Peer] = WeakKeyDictionary()
        self._paces: defaultdict[str, Pace] = defaultdict(partial(Pace, "calls"))

    async def of(self, transport: asyncio.BaseTransport | None, claimed: str, stranger: str = "") -> Caller:
        if not transport:
            raise NotSent("the client has gone")
        peer = self.tunnelled.get(transport)
        if not peer:
            peer = Peer((transport.get_extra_info("peername") or ("",))[0], peer_uid(transport))
        claimed = claimed or (stranger if peer.uid is None else "")
        return await identify(self._manager, peer, claimed, self._trusted())

    def admit_call(self, who: str) -> None:
        self._manager.require_leader()
        self._paces[who].spend(self._manager.settings.manager.requests_per_second)
