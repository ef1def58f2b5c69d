"""Who is at the other end. YARN's clients only claim a name, so the kernel is asked, here or on their node."""

from ipaddress import ip_address, ip_network
from typing import NamedTuple

from treadle.manager.identity import Caller, account, caller_named, local_caller, token_caller
from treadle.manager.term import Manager
from treadle.protocol.errors import Forbidden, Unidentified


class Peer(NamedTuple):
    address: str = ""  # of one that came straight to the manager
    uid: int | None = None  # of its socket, if that is on this machine
    node: str = ""  # of one that an agent passed on
    node_key: str = ""
    user: str = ""  # who the agent says it is


async def identify(manager: Manager, peer: Peer, claimed: str, trusted: tuple[str, ...]) -> Caller:
    if claimed and peer.address and any(ip_address(peer.address) in ip_network(network) for network in trusted):
        caller = caller_named(manager, await account(claimed), f"trusted {peer.address}")
    elif peer.uid is not None:
        caller = await local_caller(manager, peer.uid)
    elif peer.user and peer.node_key:
        caller = await token_caller(manager, peer.node_key, peer.user)
    else:
        advice = "work on one of the cluster's machines, or have an admin trust your network"
        raise Unidentified(f"Treadle cannot tell who you are; {advice} (treadle yarn enable --trust)")
    # A port that root forwards makes a stranger's connection look like root's own.
    if caller.root and not (manager.site.private or manager.site.settings.manager.allow_root):
        raise Forbidden("root may not use YARN's ports; work as a user, or set manager.allow_root")
    return caller
