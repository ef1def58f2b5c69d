"""Admits each HTTP request. A browser's connection counts as its user, so other sites' pages must be kept out."""

import re
import socket
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import unquote

from aiohttp import web

from treadle.manager.api import Caller
from treadle.model.errors import TreadleError
from treadle.protocol.errors import Forbidden, NotFound, TooFast, Unavailable, Unidentified
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.wire.errors import YarnError

ANONYMOUS = "dr.who"  # as Hadoop calls a reader who gives no name
NAME_COOKIE = "hadoop.auth"  # a claim like user.name, and believed no more
_EXCEPTIONS: dict[type[TreadleError], tuple[HTTPStatus, str]] = {
    NotFound: (HTTPStatus.NOT_FOUND, "yarn.webapp.NotFoundException"),
    Forbidden: (HTTPStatus.FORBIDDEN, "yarn.webapp.ForbiddenException"),
    Unidentified: (HTTPStatus.UNAUTHORIZED, "security.authorize.AuthorizationException"),
    TooFast: (HTTPStatus.TOO_MANY_REQUESTS, "ipc.RetriableException"),
    Unavailable: (HTTPStatus.SERVICE_UNAVAILABLE, "ipc.RetriableException"),
    TreadleError: (HTTPStatus.BAD_REQUEST, "yarn.webapp.BadRequestException"),
}


async def admit(rm: ResourceManager, request: web.Request) -> Caller:
    if not _is_ours(rm, request.headers.get("Host", "")):
        raise Forbidden("this is not one of the manager's names; use its address")
    writes = request.method != "GET"
    if writes and request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}":
        raise Forbidden("a page from elsewhere may change nothing here")
    if (
        writes
        and (request.body_exists or "Content-Type" in request.headers)
        and request.content_type != "application/json"
    ):
        raise Forbidden("send JSON, with the header Content-Type: application/json")
    claimed = request.query.get("user.name") or unquote(request.cookies.get(NAME_COOKIE, ""))
    caller = await rm.callers.of(request.transport, claimed, "" if writes else ANONYMOUS)
    rm.callers.admit_call(caller.user)
    return caller


def failure(error: TreadleError, status: int = 0) -> web.Response:
    if isinstance(error, YarnError) and error.java_class.endswith("NotFoundException"):
        error = NotFound(str(error))
    usual, name = next(named for kind, named in _EXCEPTIONS.items() if isinstance(error, kind))
    body = {"exception": name.rpartition(".")[2], "message": str(error), "javaClassName": f"org.apache.hadoop.{name}"}
    return web.json_response({"RemoteException": body}, status=status or usual)


def _is_ours(rm: ResourceManager, host_and_port: str) -> bool:
    """Any other name may be one that a stranger has pointed at us."""
    host = re.sub(r":\d*$", "", host_and_port).strip("[]").lower()
    with suppress(ValueError):
        return bool(ip_address(host))
    names = ["localhost", socket.gethostname(), rm.manager.host]
    return host in map(
        str.lower, [*names, *(each.rpartition(":")[0] for each in rm.manager.settings.manager.addresses)]
    )
