"""Sends requests to whichever manager is the leader, and sends them again where that is safe."""

import http.client
import logging
import math
import select
import socket
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.model.errors import InputError, TreadleError
from treadle.protocol.address import AUTH_PROXY_SOCKET, CONNECT_TIMEOUT_S, ManagerAddress, short_path
from treadle.protocol.client import LARGEST_REQUEST_BYTES, POLL_MS, Describe, Reply, Request, Submit
from treadle.protocol.errors import NotSent, TooFast, Unavailable, Unidentified, error_for
from treadle.protocol.views import Job

log = logging.getLogger("treadle.client")

RETRY_FOR_S = 12  # long enough for a standby to take over
WARNING_INTERVAL_S = 60  # between warnings of an outage
REPLY_TIMEOUT_S = 120
STANDBY_REPLY_TIMEOUT_S = POLL_MS / 1000 + 3  # with a standby, give up on a frozen manager this soon
CONNECTION_ERRORS = (OSError, http.client.HTTPException)


class HttpConnection(http.client.HTTPConnection):
    """One connection, over a Unix socket or TLS."""

    def __init__(self, url: str, fingerprint: str) -> None:
        super().__init__(
            "localhost" if url.startswith("/") else url.removeprefix("https://"), timeout=CONNECT_TIMEOUT_S
        )
        self.url = url
        self._fingerprint = fingerprint

    def connect(self) -> None:
        if self.url.startswith("/"):
            self.sock = socket.socket(socket.AF_UNIX)
            with short_path(Path(self.url)) as path:
                self.sock.connect(path)
            return
        import hashlib
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if self._fingerprint else ssl.create_default_context()
        if self._fingerprint:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        super().connect()
        try:
            self.sock = context.wrap_socket(self.sock, server_hostname=self.host)
        except ssl.SSLCertVerificationError as error:
            raise Unidentified(f"the certificate of {self.url} cannot be trusted: {error.verify_message}") from None
        if self._fingerprint not in ("", hashlib.sha256(self.sock.getpeercert(True) or b"").hexdigest()):
            raise Unidentified(f"{self.url} does not have the certificate that the ticket names")

    def is_open(self) -> bool:
        """An idle connection has something to read only when the other end has closed it."""
        if not self.sock:
            return False
        poll = select.poll()
        poll.register(self.sock, select.POLLIN)
        return not poll.poll(0)


class ManagerConnection:
    """A pool of HTTP connections to a manager and its standbys, with retries. Safe to share between threads."""

    def __init__(self, address: ManagerAddress, private_home: Path | None = None) -> None:
        self.private_home = private_home
        self._address = address
        self._idle: list[HttpConnection] = []
        self._urls = address.urls  # one that has failed moves to the end
        self._warned_at = -math.inf  # of an outage

    def call(self, request: Request[Reply], *, patient: bool = False, until: float = math.inf) -> Reply:
        """Retries for `RETRY_FOR_S`. A `patient` call retries until `until` on the monotonic clock, or for ever."""
        pause = self.backoff(patient, until)
        while True:
            try:
                with self._exchange(request) as response:
                    body = response.read()
            except Unavailable as outage:
                if not (request.repeatable or isinstance(outage, NotSent)):
                    raise Unavailable(f"{outage}; the request may or may not have been carried out") from None
                pause(outage)
            except TooFast as refusal:
                pause(refusal)
            else:
                break
        reply: Reply = msgspec.json.decode(body, type=request.reply_type())
        return reply

    def submit(self, request: Submit) -> Job:
        """As `call`, with the checks and warnings that a private manager needs."""
        if not (home := self.private_home):
            return self.call(request)
        from treadle.client import logout, private

        devices = bool(request.devices_milli or request.gpu_memory_mib)
        with private.within_allotment(home, lambda: self.call(Describe()).live_jobs, devices=devices):
            job = self.call(request)
        ends_at_logout = not request.attached and (home / logout.MARK).exists()
        return replace(job, warnings=(*job.warnings, logout.WARNING)) if ends_at_logout else job

    def stream(self, request: Request[Reply]) -> Generator[Reply, None, None]:
        """Tries once. The stream may be cut short, so the caller must know its proper end."""
        decode = msgspec.json.Decoder(request.reply_type()).decode
        with self._exchange(request) as response:
            while (line := response.readline()).endswith(b"\n"):
                yield decode(line)
        raise Unavailable("the manager hung up")

    def backoff(self, patient: bool, until: float = math.inf) -> Callable[[TreadleError], None]:
        """What to call after each failed try: it pauses, or raises the error once the time is up."""
        deadline, pause_s = 0.0, 0.01

        def pause(error: TreadleError) -> None:
            nonlocal deadline, pause_s
            deadline = deadline or time.monotonic() + RETRY_FOR_S
            if time.monotonic() > (until if patient else deadline):
                raise error
            if time.monotonic() > deadline > self._warned_at + WARNING_INTERVAL_S:
                self._warned_at, deadline = time.monotonic(), math.inf
                log.warning("treadle: %s; still trying", error)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.5)

        return pause

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _exchange(self, request: Request[Any]) -> Iterator[http.client.HTTPResponse]:
        body = _encoded(request)
        connection = self._open_connection()
        try:
            headers = self._address.headers(connection.url) | {"Content-Type": "application/json"}
            connection.request("POST", request.path(), body, headers)
            response = connection.getresponse()
            if response.status != http.client.OK:
                raise _error_in(response)
            yield response
        except BaseException as error:
            connection.close()
            if isinstance(error, (*CONNECTION_ERRORS, Unavailable)):
                self._urls = (*(url for url in self._urls if url != connection.url), connection.url)
                self.close()
            if isinstance(error, CONNECTION_ERRORS):
                raise Unavailable(f"the manager at {connection.url} stopped answering") from error
            raise
        self._idle.append(connection)

    def _open_connection(self) -> HttpConnection:
        with suppress(IndexError):
            while not (connection := self._idle.pop()).is_open():
                connection.close()
            return connection
        try:
            return self._dial()
        except NotSent:
            if not self.private_home:
                raise
        from treadle.client import private

        private.start(self.private_home)
        return self._dial()

    def _dial(self) -> HttpConnection:
        causes = []
        for url in self._urls:
            connection = HttpConnection(url, self._address.fingerprint)
            try:
                connection.connect()
            except OSError as error:
                connection.close()
                causes.append(f"{url} ({error.strerror or 'timed out'})")
                continue
            has_standby = len(self._urls) > 1 and not url.startswith("/")
            connection.sock.settimeout(STANDBY_REPLY_TIMEOUT_S if has_standby else REPLY_TIMEOUT_S)
            return connection
        if proxy := next((Path(url) for url in self._urls if url.endswith(f"/{AUTH_PROXY_SOCKET}")), None):
            advice = "start one, or use `treadle login`"
            raise NotSent(f"neither a manager nor an agent with root answers in {proxy.parent}; {advice}")
        raise NotSent(f"the cluster's manager does not answer at {' or '.join(causes)}")


def _encoded(request: Request[Any]) -> bytes:
    try:
        body = msgspec.json.encode(request)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:80]!r}, in an argument, path or variable, is not UTF-8") from None
    if len(body) > LARGEST_REQUEST_BYTES:
        raise InputError(f"the request has {len(body) / 2**20:.1f} MiB; the limit is {LARGEST_REQUEST_BYTES // 2**20}")
    return body


def _error_in(response: http.client.HTTPResponse) -> TreadleError:
    try:
        text = msgspec.json.decode(response.read(), type=dict[str, str])["error"]
    except (msgspec.DecodeError, KeyError):
        text = f"the manager answered {response.status} {response.reason}; its log may say why"
    return error_for(response.status, text)
