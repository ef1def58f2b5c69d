"""How clients and agents reach the manager, and say who they are."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from treadle.model.errors import InputError

VERSION = 1  # of all messages; both ends must have the same
PORT = 7473
VERSION_HEADER = "Treadle-Protocol"
USER_HEADER = "Treadle-User"  # the local user for whom a root agent passes a request on
AUTH_PROXY_SOCKET = "door.sock"  # in a root agent's home: it passes local users' requests on
SOCKET = "manager.sock"  # in the manager's home
CLUSTER_MARK = "cluster"  # a home with this file belongs to a cluster, and never gets a private manager
CLUSTER_HOME = Path("/var/lib/treadle")
CONNECT_TIMEOUT_S = 3  # short enough to get past a frozen manager to its standby

_HOST = r"(?:[\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}"
_TICKET = rf"([\w-]+)@({_HOST}(?:,{_HOST})*)(?:/([\da-f]{{64}}))?"


class ManagerAddress(Struct, frozen=True):
    urls: tuple[str, ...]  # 'https://host:port', or the path of a Unix socket; the standby's too
    fingerprint: str = ""  # SHA-256 of the certificate, in hex; empty trusts the system's authorities
    token: str = ""  # a user's token or a node's key; none is needed on a Unix socket

    def headers(self, url: str) -> dict[str, str]:
        proof = {} if url.startswith("/") else {"Authorization": f"Bearer {self.token}"}
        return {VERSION_HEADER: str(VERSION)} | proof

    def ticket(self) -> str:
        """The whole address as one word, to be pasted."""
        hosts = ",".join(url.removeprefix("https://") for url in self.urls)
        return f"{self.token}@{hosts}/{self.fingerprint}".removesuffix("/")

    @classmethod
    def from_ticket(cls, ticket: str, source: str = "") -> "ManagerAddress":
        match = re.fullmatch(_TICKET, ticket.strip(), re.ASCII)
        if not match:
            raise InputError("this is not a whole ticket; one looks like TOKEN@HOST:PORT/FINGERPRINT", source)
        return cls(tuple(f"https://{host}" for host in match[2].split(",")), match[3] or "", match[1])


@contextmanager
def short_path(socket: Path) -> Iterator[str]:
    """A name for a Unix socket that fits the kernel's 108 bytes, however deep its folder lies."""
    folder = os.open(socket.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{socket.name}"
    finally:
        os.close(folder)
