"""An agent's connections to the manager."""

import socket
from ssl import create_default_context

from aiohttp import AddrInfoType, BaseConnector, ClientSession, ClientTimeout, Fingerprint, TCPConnector, UnixConnector

from treadle.protocol.address import CONNECT_TIMEOUT_S, ManagerAddress

BUSY_TIMEOUT_S = 60


def dial_timeout_s(address: ManagerAddress, timeouts_in_a_row: int) -> float:
    """A frozen manager is soon left for its standby. But one that a crowd keeps busy looks just the same,
    and would never catch up if each agent gave up its place in the line and came again.
    """
    return CONNECT_TIMEOUT_S if len(address.urls) > 1 and timeouts_in_a_row < 2 else BUSY_TIMEOUT_S


def open_session(address: ManagerAddress, url: str, connect_timeout_s: float = CONNECT_TIMEOUT_S) -> ClientSession:
    """A session with one of the address's managers. Requests on it name only their path.

    A standby answers 503. Any other error has a JSON body, whose `error` says what to do.
    """
    connector: BaseConnector
    headers = address.headers(url)
    if url.startswith("/"):
        url, connector = "http://localhost", UnixConnector(url, limit=0)
    else:
        pin = Fingerprint(bytes.fromhex(address.fingerprint)) if address.fingerprint else create_default_context()
        connector = TCPConnector(ssl=pin, limit=0, socket_factory=_impatient_socket)
    timeout = ClientTimeout(connect=connect_timeout_s)
    return ClientSession(url, connector=connector, headers=headers, timeout=timeout)


def _impatient_socket(place: AddrInfoType) -> socket.socket:
    """Gives up after three seconds on a machine that does not answer at all, whatever the timeout."""
    made = socket.socket(*place[:3])
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_SYNCNT, 1)
    return made
