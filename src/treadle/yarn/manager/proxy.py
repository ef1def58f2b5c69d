"""Leads to an application's own pages. They have a port of their own, so that none shares the REST API's origin."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

from aiohttp import ClientError, ClientSession, ClientTimeout, web
from yarl import URL

from treadle.manager.api import account
from treadle.model.errors import TreadleError
from treadle.protocol.errors import NotFound, Unavailable
from treadle.yarn.manager.clients import require_owner
from treadle.yarn.manager.http_guard import admit, failure
from treadle.yarn.manager.reports import Reports
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.sockets import LISTENING, owner
from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.reports import ApplicationState

PATIENCE = ClientTimeout(connect=5, sock_read=60)
_ASKED = ("Accept", "Accept-Encoding", "Accept-Language")
_ANSWERED = ("Content-Type", "Content-Encoding", "Content-Disposition", "Cache-Control")


def application(rm: ResourceManager) -> web.Application:
    app = web.Application()
    app.router.add_get("/proxy/{_:(?:redirect/)?}{id:application_[^/]*}{rest:.*}", partial(_proxy, rm))
    return app


async def _proxy(rm: ResourceManager, request: web.Request) -> web.StreamResponse:
    try:
        caller = await admit(rm, request)
        found = rm.applications.find(ApplicationId.parse(request.match_info["id"]))
        require_owner(caller, found)
        report = Reports(rm).application(found)
        if report.own_url == "N/A":
            raise NotFound(f"{report.id} is {report.state.name.lower()}, and has no pages")
        own = URL(report.own_url if "://" in report.own_url else f"http://{report.own_url}")
        if own.scheme not in ("http", "https") or not own.host:
            raise ValueError
        rest = request.raw_path.partition(request.match_info["id"])[2].removeprefix("/")
        url = URL(f"{str(own.with_query(None)).rstrip('/')}/{rest}", encoded=True) if rest else own
        if report.state == ApplicationState.RUNNING and (address := await _reachable(rm, url, report.user)):
            return await _fetch(request, url.with_host(address), f"/proxy/{report.id}", caller.user)
        return web.Response(status=302, headers={"Location": str(url)})
    except ValueError:
        return failure(NotFound("the application's own address is not one of a web page"))
    except TreadleError as error:
        return failure(error)


async def _reachable(rm: ResourceManager, url: URL, user: str) -> str:
    """The address from which we may fetch it: a port on a node, or on this machine one of the user's own."""
    manager, resolve = rm.manager, asyncio.get_running_loop().getaddrinfo
    with suppress(OSError):
        address = str((await resolve(url.host, url.port, family=socket.AF_INET))[0][4][0])
        if url.scheme != "http" or ip_address(address).is_unspecified:
            return ""
        if _is_here(address):
            uid = owner((address, url.port or 80), (address, 0), LISTENING)
            return address if uid is not None and uid == (await account(user)).uid else ""
        if any(node.address in (address, url.host) for node in manager.node_records().values()):
            return address
    return ""


def _is_here(address: str) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.bind((address, 0))
        return True
    return False


async def _fetch(request: web.Request, url: URL, base: str, user: str) -> web.StreamResponse:
    headers = {"Accept-Encoding": "identity", "Cookie": f"proxy-user={user}"}
    headers |= {name: request.headers[name] for name in _ASKED if name in request.headers}
    response = web.StreamResponse()
    try:
        async with (
            ClientSession(timeout=PATIENCE, auto_decompress=False) as session,
            session.get(url, headers=headers, allow_redirects=False) as answer,
        ):
            response.set_status(answer.status)
            response.headers.update({name: answer.headers[name] for name in _ANSWERED if name in answer.headers})
            if "Location" in answer.headers:
                target = url.join(URL(answer.headers["Location"]))
                response.headers["Location"] = base + target.raw_path_qs.removeprefix(base)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
    except (ClientError, OSError) as error:
        if not response.prepared:
            raise Unavailable(f"the application's pages do not answer: {error}") from None
    return response
