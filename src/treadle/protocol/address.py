"""How clients and agents reach the manager, and say who they are."""

from pathlib import Path

from msgspec import Struct

VERSION = 1  # of all messages; both ends must have the same
VERSION_HEADER = "Treadle-Protocol"
USER_HEADER = "Treadle-User"  # the local user for whom a root agent passes a request on
DOOR = "door.sock"  # in a root agent's home: it passes local users' requests on
SOCKET = "manager.sock"  # in the manager's home
CLUSTER_HOME = Path("/var/lib/treadle")


class ManagerAddress(Struct, frozen=True):
    urls: tuple[str, ...]  # 'https://host:port', or the path of a Unix socket; the standby's too
    fingerprint: str = ""  # SHA-256 of the certificate, in hex; empty trusts the system's authorities
    token: str = ""  # a user's token or a node's key; none is needed on a Unix socket

    def headers(self) -> dict[str, str]:
        return {VERSION_HEADER: str(VERSION)} | ({"Authorization": f"Bearer {self.token}"} if self.token else {})
