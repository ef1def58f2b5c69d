"""HTTP/1.1 over a Unix socket or TLS. Importing `http.client` for it would take a third of a short command's time."""

import re
import select
import socket
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

from treadle.protocol.address import CONNECT_TIMEOUT_S, short_path
from treadle.protocol.errors import Unidentified

LONGEST_LINE_BYTES = 2**16  # of a header
MOST_HEADERS = 100
READ_BYTES = 2**16


class BadResponse(ConnectionError):
    """It was cut short, or is not HTTP."""


class HttpResponse:
    """Its status and headers are read at once. Its body can be read once, whole or by lines."""

    def __init__(self, reader: BufferedReader) -> None:
        self._reader = reader
        self.status = 0
        while self.status < 200:  # these only announce the real one
            minor_version, status, self.reason = self._line(r"HTTP/1\.([01]) ([0-9]{3}) ?(.*)").groups()
            self.status, self._headers = int(status), self._read_headers()
        self._ends_connection = minor_version == "0" or "close" in self._headers.get("connection", "")
        self.allows_another = False  # request on its connection, which is known once the body has been read

    def read(self) -> bytes:
        return b"".join(self._body())

    def lines(self) -> Iterator[bytearray]:
        """Each as soon as it has come. A last one without its newline is left out."""
        unfinished = bytearray()
        for piece in self._body():
            unfinished += piece
            if b"\n" in piece:
                *lines, unfinished = unfinished.split(b"\n")
                yield from lines

    def _body(self) -> Iterator[bytes]:
        if self._headers.get("transfer-encoding") == "chunked":
            while size := int(self._line("([0-9a-fA-F]+) *(?:;.*)?")[1], 16):
                yield from self._exactly(size)
                self._line("")
            self._read_headers()
        elif "content-length" in self._headers:
            yield from self._exactly(int(_matched("[0-9]{1,18}", self._headers["content-length"])[0]))
        else:
            yield from iter(self._reader.read1, b"")
            return
        self.allows_another = not self._ends_connection

    def _exactly(self, size: int) -> Iterator[bytes]:
        while size:
            if not (piece := self._reader.read1(min(size, READ_BYTES))):
                raise BadResponse
            size -= len(piece)
            yield piece

    def _read_headers(self) -> dict[str, str]:
        """In lower case, values too."""
        headers: dict[str, str] = {}
        for _ in range(MOST_HEADERS):
            name, _colon, value = self._line()[0].lower().partition(":")
            if not name:
                return headers
            headers[name] = value.strip()
        raise BadResponse

    def _line(self, pattern: str = ".*") -> re.Match[str]:
        line = self._reader.readline(LONGEST_LINE_BYTES)
        if not line.endswith(b"\n"):
            raise BadResponse
        return _matched(pattern, line.rstrip(b"\r\n").decode("latin-1"))


class HttpConnection:
    """One connection, for one request after another. Whatever goes wrong with it is an OSError, or `Unidentified`."""

    def __init__(self, url: str, fingerprint: str, reply_timeout_s: float) -> None:
        self.url = url
        self._host = "localhost" if url.startswith("/") else url.removeprefix("https://")
        self._socket = _connect_unix(url) if url.startswith("/") else _connect_tls(url, fingerprint)
        self._socket.settimeout(reply_timeout_s)
        self._reader = self._socket.makefile("rb")

    def request(self, method: str, path: str, body: bytes, headers: dict[str, str]) -> HttpResponse:
        headers = {"Host": self._host, "Accept-Encoding": "identity", "Content-Length": str(len(body))} | headers
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._socket.sendall(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
        return HttpResponse(self._reader)

    def is_open(self) -> bool:
        """An idle connection has something to read only when the other end has closed it."""
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return not poll.poll(0)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


def _connect_unix(path: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as plain, short_path(Path(path)) as short:
        plain.connect(short)
        return plain.dup()


def _connect_tls(url: str, fingerprint: str) -> socket.socket:
    import hashlib
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if fingerprint else ssl.create_default_context()
    if fingerprint:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    host, _, port = url.removeprefix("https://").rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_S) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            secure = context.wrap_socket(plain, server_hostname=host.strip("[]"))
        except ssl.SSLCertVerificationError as error:
            raise Unidentified(f"the certificate of {url} cannot be trusted: {error.verify_message}") from None
    if fingerprint not in ("", hashlib.sha256(secure.getpeercert(True) or b"").hexdigest()):
        secure.close()
        raise Unidentified(f"{url} does not have the certificate that the ticket names")
    return secure


def _matched(pattern: str, text: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text)):
        raise BadResponse
    return match
