"""Lets a browser on this machine reach the manager as this user, however the command line does.

A browser can neither open a Unix socket nor pin a certificate. The relay listens on loopback, and passes on only what
bears its own secret, since other users and other sites can reach loopback too.
"""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from http import HTTPStatus

from aiohttp import ClientConnectorError, ClientError, ClientResponse, ClientSession, ConnectionTimeoutError, web

from treadle.model.errors import TreadleError
from treadle.protocol.address import CONNECT_TIMEOUT_S, ManagerAddress
from treadle.protocol.dial import open_session
from treadle.protocol.errors import NotSent, status_of
from treadle.protocol.request import LARGEST_REQUEST_BYTES
from treadle.web.shell import PRIVATE_HEADERS, Shell, is_browsing

HOST = "127.0.0.1"


class Relay:
    """Serves the shell itself, and forwards every other request that bears its secret."""

    def __init__(self, sessions: list[ClientSession], revive: Callable[[], object] | None) -> None:
        self.origin = ""
        self._sessions = sessions  # the likeliest leader first
        self._revive = revive
        self._secret = secrets.token_urlsafe(24)
        self._passes: set[str] = set()
        self._shell = Shell()
        self.app = web.Application(client_max_size=LARGEST_REQUEST_BYTES)
        self.app.add_routes(
            [*self._shell.routes(), web.get("/enter/{pass}", self._enter), web.route("*", "/{_:.*}", self._pass_on)]
        )

    def link(self) -> str:
        return f"{self.origin}/#token={self._secret}"

    def one_time_link(self) -> str:
        """A link that works once, and so is safe on a browser's command line, which other users can read."""
        self._passes.add(word := secrets.token_urlsafe(24))
        return f"{self.origin}/enter/{word}"

    async def _enter(self, http: web.Request) -> web.Response:
        valid = http.match_info["pass"] in self._passes
        self._passes.discard(http.match_info["pass"])
        raise web.HTTPSeeOther(f"/#token={self._secret}" if valid else "/")

    async def _pass_on(self, http: web.Request) -> web.StreamResponse:
        if is_browsing(http):
            return await self._shell.send(http)
        offered = http.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(offered, f"Bearer {self._secret}".encode()):
            return _error("open the link that `treadle web` printed", HTTPStatus.UNAUTHORIZED)
        try:
            answer = await self._ask(http)
        except TreadleError as error:
            return _error(str(error), status_of(error))
        except ClientError:
            return _error("the connection to the manager broke", HTTPStatus.BAD_GATEWAY)
        response = web.StreamResponse(status=answer.status, headers=PRIVATE_HEADERS)
        response.content_type = answer.content_type
        async with answer:
            with suppress(ClientError, ConnectionError):
                await response.prepare(http)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        return response

    async def _ask(self, http: web.Request) -> ClientResponse:
        """Tries the next manager only if this one cannot have acted: it took no connection, or answered 503."""
        body = await http.read()
        for session in list(self._sessions):
            began = time.monotonic()
            try:
                answer = await session.request(http.method, http.rel_url, data=body)
            except (ClientConnectorError, ConnectionTimeoutError):
                pass
            except asyncio.CancelledError:
                if time.monotonic() - began > CONNECT_TIMEOUT_S:  # the browser gave up: this one may be frozen
                    self._try_last(session)
                raise
            else:
                if answer.status != HTTPStatus.SERVICE_UNAVAILABLE or len(self._sessions) == 1:
                    return answer
                answer.close()
            self._try_last(session)
        if not self._revive:
            raise NotSent("no manager is in charge just now" if self._sessions[1:] else "the manager is out of reach")
        await asyncio.to_thread(self._revive)
        return await self._sessions[0].request(http.method, http.rel_url, data=body)

    def _try_last(self, session: ClientSession) -> None:
        self._sessions.sort(key=lambda each: each is session)


@asynccontextmanager
async def relaying(
    address: ManagerAddress, port: int, revive: Callable[[], object] | None = None
) -> AsyncIterator[Relay]:
    """`revive` starts a private manager again, after it has left for want of work. Port 0 is any that is free."""
    async with AsyncExitStack() as stack:
        relay = Relay([await stack.enter_async_context(open_session(address, url)) for url in address.urls], revive)
        runner = web.AppRunner(relay.app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, HOST, port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise TreadleError(f"cannot listen on port {port}: {cause}; choose another with --port") from None
        relay.origin = f"http://{HOST}:{runner.addresses[0][1]}"
        yield relay


def _error(text: str, status: HTTPStatus) -> web.Response:
    return web.json_response({"error": text}, status=status)
