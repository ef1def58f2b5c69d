"""Lets this machine's users reach the manager with no token: the kernel names them, and the agent vouches."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import aiohttp
from aiohttp import web

from treadle.agent.accounts import user_name
from treadle.agent.link import ManagerLink
from treadle.protocol.address import AUTH_PROXY_SOCKET, USER_HEADER, VERSION_HEADER, ManagerAddress, short_path
from treadle.protocol.agent import LINK_PATH
from treadle.protocol.dial import open_session
from treadle.protocol.host import unix_peer_uid
from treadle.protocol.request import LARGEST_REQUEST_BYTES


@asynccontextmanager
async def serve_auth_proxy(home: Path, address: ManagerAddress, link: ManagerLink) -> AsyncIterator[None]:
    async def pass_on(request: web.Request) -> web.StreamResponse:
        if request.path == LINK_PATH:
            return _error(HTTPStatus.FORBIDDEN, "only agents link to the manager")
        uid = unix_peer_uid(request.get_extra_info("socket"))
        headers = {name: request.headers[name] for name in ("Content-Type", VERSION_HEADER) if name in request.headers}
        headers[USER_HEADER] = await asyncio.to_thread(user_name, uid)
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge as error:
            return _error(error.status, f"a request may have at most {LARGEST_REQUEST_BYTES // 2**20} MiB")
        if not link.is_up:
            return _error(HTTPStatus.SERVICE_UNAVAILABLE, "this node's agent cannot reach the manager")
        try:
            answer = await sessions[link.url].request(
                request.method, "/" + request.raw_path.lstrip("/"), data=body, headers=headers, allow_redirects=False
            )
        except aiohttp.ClientConnectorError:
            return _error(HTTPStatus.SERVICE_UNAVAILABLE, "this node's agent cannot reach the manager")
        except (aiohttp.ClientError, OSError):
            return _error(HTTPStatus.BAD_GATEWAY, "this node's agent lost touch with the manager")
        async with answer:
            return await _relay(answer, request)

    app = web.Application(client_max_size=LARGEST_REQUEST_BYTES)
    app.router.add_route("*", "/{path:.*}", pass_on)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    async with AsyncExitStack() as stack:
        sessions = {url: await stack.enter_async_context(open_session(address, url)) for url in address.urls}
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.UnixSite(runner, stack.enter_context(short_path(home / AUTH_PROXY_SOCKET))).start()
        stack.callback((home / AUTH_PROXY_SOCKET).unlink, missing_ok=True)
        (home / AUTH_PROXY_SOCKET).chmod(0o666 if os.geteuid() == 0 else 0o600)
        yield


async def _relay(answer: aiohttp.ClientResponse, request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(
        status=answer.status, headers={"Content-Type": answer.headers.get("Content-Type", "")}
    )
    with suppress(aiohttp.ClientError, OSError):
        await response.prepare(request)
        async for chunk in answer.content.iter_any():
            await response.write(chunk)
        return response
    if request.transport:  # so that the client sees a break, and not an end
        request.transport.abort()
    return response


def _error(status: int, text: str) -> web.Response:
    return web.json_response({"error": text}, status=status)
