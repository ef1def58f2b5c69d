"""An agent's connections to the manager."""

from ssl import create_default_context

from aiohttp import BaseConnector, ClientSession, ClientTimeout, Fingerprint, TCPConnector, UnixConnector

from treadle.protocol.address import CONNECT_TIMEOUT_S, ManagerAddress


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
        connector = TCPConnector(ssl=pin, limit=0)
    timeout = ClientTimeout(connect=connect_timeout_s)
    return ClientSession(url, connector=connector, headers=headers, timeout=timeout)
