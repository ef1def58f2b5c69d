"""Routes, and what every request goes through: version, identity, limits."""

import asyncio
import socket
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from treadle import __version__
from treadle.manager.http.link import serve_link
from treadle.manager.identity import Caller, local_caller, token_caller
from treadle.manager.leader import Manager
from treadle.manager.limits import MOST_OPEN_REQUESTS, MOST_OPEN_STEPS, RateLimiter
from treadle.manager.operations import OPERATIONS, Operations, perform, stream
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.protocol.address import USER_HEADER, VERSION, VERSION_HEADER
from treadle.protocol.agent import LINK_PATH
from treadle.protocol.errors import Forbidden, NotSent, Unavailable, Unidentified, VersionSkew, status_of
from treadle.protocol.host import unix_peer_uid
from treadle.protocol.request import LARGEST_REQUEST_BYTES, Request
from treadle.protocol.steps import FindHoldings, RunStep, WriteStep

_encode = msgspec.json.Encoder().encode
_STEP_PATHS = {kind.path() for kind in (FindHoldings, RunStep, WriteStep)}


class HttpServer:
    """Outlasts each term as the leader, and turns requests away between terms."""

    def __init__(self, addresses: tuple[str, ...] = ()) -> None:
        self.addresses = addresses  # of this manager and its standby
        self._manager: Manager | None = None
        self._absence = "this manager is starting"
        self._serving: set[asyncio.Task[Any]] = set()
        self._rate_limiters: defaultdict[str, RateLimiter] = defaultdict(partial(RateLimiter, "requests"))
        self._open: Counter[tuple[str, str]] = Counter()
        self._last_busy = time.monotonic()
        self.app = web.Application(middlewares=[self._guard], client_max_size=LARGEST_REQUEST_BYTES)
        self.app.add_routes(
            [
                *(web.post(kind.path(), self.guarded(partial(self._operate, kind))) for kind in OPERATIONS),
                web.get(LINK_PATH, self._link),
                web.get("/health", self._health),
                web.get("/metrics", self.guarded(_metrics)),
                web.get("/openapi.json", _openapi),
            ]
        )

    def guarded(self, handler: Callable[[Manager, Caller, web.Request], Awaitable[web.StreamResponse]]) -> Handler:
        """For a front end's own routes: they get the same proof of identity and the same limits."""

        async def handle(http: web.Request) -> web.StreamResponse:
            manager, caller = await self._identify(http)
            with self._within_limits(manager, caller, http.path):
                return await handler(manager, caller, http)

        return handle

    def add_page(self, path: str, draw: Callable[[Operations, web.Request], Awaitable[web.Response]]) -> None:
        self.app.router.add_get(
            path, self.guarded(lambda manager, caller, http: draw(Operations(manager, caller), http))
        )

    def serve(self, manager: Manager) -> None:
        self._manager = manager

    def stand_by(self, why: str) -> None:
        """Hangs up on everyone. Clients and agents ask again, here or at the other manager."""
        self._manager, self._absence = None, why
        for task in self._serving:
            task.cancel()

    def leads(self) -> bool:
        return self._manager is not None and self._manager.is_leader()

    def idle_s(self) -> float:
        return 0 if self._open.total() else time.monotonic() - self._last_busy

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._serving.add(task)
        try:
            if (theirs := request.headers.get(VERSION_HEADER, str(VERSION))) != str(VERSION):
                ours = f"the manager is Treadle {__version__}, which speaks protocol {VERSION}"
                raise VersionSkew(f"{ours}, and this program speaks {theirs}; install the same version on both")
            return await handler(request)
        except TreadleError as error:
            return _json({"error": str(error)}, status_of(error))
        except web.HTTPRequestEntityTooLarge as error:
            return _json({"error": f"a request may have at most {LARGEST_REQUEST_BYTES // 2**20} MiB"}, error.status)
        except web.HTTPClientError as error:
            return _json({"error": f"{request.method} {request.path}: {error.reason}; see /openapi.json"}, error.status)
        finally:
            self._serving.discard(task)

    def _leader(self) -> Manager:
        if not self._manager:
            raise NotSent(self._absence)
        if not self._manager.is_leader():
            raise NotSent(f"the manager cannot reach {self._manager.site.store.database.name}")
        return self._manager

    async def _identify(self, http: web.Request) -> tuple[Manager, Caller]:
        manager = self._leader()
        return manager, await _caller(manager, http)

    @contextmanager
    def _within_limits(self, manager: Manager, caller: Caller, path: str) -> Iterator[None]:
        who = caller.user or caller.via
        self._rate_limiters[who].spend(manager.site.settings.manager.requests_per_second)
        what, most = ("step requests", MOST_OPEN_STEPS) if path in _STEP_PATHS else ("requests", MOST_OPEN_REQUESTS)
        if self._open[who, what] >= most:
            raise Refused(f"{who} has {most:,} {what} open, which is the limit")
        self._open[who, what] += 1
        try:
            yield
        finally:
            self._open[who, what] -= 1
            self._last_busy = time.monotonic()

    async def _link(self, http: web.Request) -> web.StreamResponse:
        manager, caller = await self._identify(http)
        node = caller.token.name if caller.token and caller.token.kind == "node" else None
        if not node and (caller.token or not caller.admin):
            raise Forbidden("an agent needs its node's key, or to be an admin's on the manager's own machine")
        return await serve_link(manager, http, node, partial(_caller, manager, http))

    async def _health(self, http: web.Request) -> web.Response:
        manager = self._leader()
        if read_only_reason := manager.read_only_reason or manager.site.store.shortage():
            raise NotSent(read_only_reason)
        return _json({"status": "ok"})

    async def _operate(
        self, kind: type[Request[Any]], manager: Manager, caller: Caller, http: web.Request
    ) -> web.StreamResponse:
        if manager.site.private:  # or the first job would be judged against no node at all
            await manager.agents.first_welcome.wait()
        try:
            request = msgspec.json.decode(await http.read() or b"{}", type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(str(error), place=kind.action()) from None

        async def check_again() -> None:
            """A token may be revoked, or an admin demoted, while a request is open."""
            if caller.admin > (await _caller(manager, http)).admin:
                raise Forbidden(f"{caller.user} is no longer an admin")

        await check_again()  # the body may have been slow to come
        if OPERATIONS[kind].streams:
            return await _lines(http, stream(manager, caller, request), check_again)
        reply = await perform(manager, caller, request)
        if not OPERATIONS[kind].changes:
            await check_again()
        return _json(reply)


async def _caller(manager: Manager, http: web.Request) -> Caller:
    scheme, _, secret = http.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await token_caller(manager, secret.strip(), http.headers.get(USER_HEADER, ""))
    wire = http.get_extra_info("socket")
    if not wire or wire.family != socket.AF_UNIX:
        raise Unidentified("a token is needed here; `treadle tokens create` makes one")
    return await local_caller(manager, unix_peer_uid(wire))


async def _metrics(manager: Manager, caller: Caller, http: web.Request) -> web.Response:
    from treadle.manager.http.metrics import CONTENT_TYPE, exposition

    return web.Response(body=exposition(manager, caller), headers={"Content-Type": CONTENT_TYPE})


async def _openapi(http: web.Request) -> web.Response:
    from treadle.manager.http.openapi import description

    return _json(description())


def _json(value: object, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=_encode(value), status=status, content_type="application/json")


async def _lines(
    http: web.Request, values: AsyncGenerator[object, None], check: Callable[[], Awaitable[None]]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    async with aclosing(values):
        first = await anext(values)  # any refusal comes here, while the status can still say so
        with suppress(ConnectionError, Unavailable, Unidentified, Forbidden):  # the client asks again, and is told
            await response.prepare(http)
            await response.write(_encode(first) + b"\n")
            async for value in values:
                await check()
                await response.write(_encode(value) + b"\n")
    return response
