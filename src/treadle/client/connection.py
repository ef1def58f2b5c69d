"""Sends requests to whichever manager is the leader, and sends them again where that is safe."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from treadle.client.wire import HttpConnection, HttpResponse
from treadle.model.errors import InputError, TreadleError
from treadle.protocol.address import AUTH_PROXY_SOCKET, ManagerAddress
from treadle.protocol.errors import NotSent, TooFast, Unavailable, error_for
from treadle.protocol.request import LARGEST_REQUEST_BYTES, POLL_MS, Reply, Request

if TYPE_CHECKING:  # `srun` in a job starts sooner without them
    from treadle.protocol.job_report import Resubmit
    from treadle.protocol.submit import Submit
    from treadle.protocol.views import Job

RETRY_FOR_S = 12  # long enough for a standby to take over
WARNING_INTERVAL_S = 60  # between warnings of an outage
REPLY_TIMEOUT_S = 120
STANDBY_REPLY_TIMEOUT_S = POLL_MS / 1000 + 3  # with a standby, give up on a frozen manager this soon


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

    def submit(self, request: "Submit | Resubmit") -> "Job":
        """As `call`, with the checks and warnings that a private manager needs."""
        if not (home := self.private_home):
            return self.call(request)
        from treadle.client import private
        from treadle.protocol.submit import Submit

        def count_jobs() -> int:
            from treadle.protocol.client import Describe

            return self.call(Describe()).live_jobs

        known = request if isinstance(request, Submit) else None
        devices = not known or bool(known.devices_milli or known.gpu_memory_mib)
        with private.within_allotment(home, count_jobs, devices=devices):
            job = self.call(request)
        if known and known.attached:
            return job
        from treadle.client import logout

        return replace(job, warnings=(*job.warnings, logout.WARNING)) if (home / logout.MARK).exists() else job

    def stream(self, request: Request[Reply]) -> Generator[Reply, None, None]:
        """Tries once. The stream may be cut short, so the caller must know its proper end."""
        decode = msgspec.json.Decoder(request.reply_type()).decode
        with self._exchange(request) as response:
            for line in response.lines():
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
                import logging  # only now, so that commands start quickly

                self._warned_at, deadline = time.monotonic(), math.inf
                logging.getLogger("treadle.client").warning("treadle: %s; still trying", error)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.5)

        return pause

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _exchange(self, request: Request[Any]) -> Iterator[HttpResponse]:
        body = _encoded(request)
        connection = self._open_connection()
        try:
            headers = self._address.headers(connection.url) | {"Content-Type": "application/json"}
            response = connection.request("POST", request.path(), body, headers)
            if response.status != HTTPStatus.OK:
                raise _error_in(response)
            yield response
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | Unavailable):
                self._urls = (*(url for url in self._urls if url != connection.url), connection.url)
                self.close()
            if isinstance(error, OSError):
                raise Unavailable(f"the manager at {connection.url} stopped answering") from error
            raise
        if response.allows_another:
            self._idle.append(connection)
        else:
            connection.close()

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
            has_standby = len(self._urls) > 1 and not url.startswith("/")
            reply_timeout_s = STANDBY_REPLY_TIMEOUT_S if has_standby else REPLY_TIMEOUT_S
            try:
                return HttpConnection(url, self._address.fingerprint, reply_timeout_s)
            except OSError as error:
                causes.append(f"{url} ({error.strerror or 'timed out'})")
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


def _error_in(response: HttpResponse) -> TreadleError:
    try:
        text = msgspec.json.decode(response.read(), type=dict[str, str])["error"]
    except (msgspec.DecodeError, KeyError):
        text = f"the manager answered {response.status} {response.reason}; its log may say why"
    return error_for(response.status, text)
