"""Adds the web UI to a manager."""

from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from treadle.manager.http import HttpServer
from treadle.manager.operations import Operations
from treadle.web.shell import ADDRESSES, LEADER, PAGES, PARTS, PRIVATE_HEADERS, Shell, is_browsing


def mount(api: HttpServer, banner: str = "") -> None:
    shell = Shell(api.addresses)

    async def page(operations: Operations, http: web.Request) -> web.Response:
        from treadle.web.pages import render  # most private managers never draw a page

        return await render(operations, http, banner)

    async def leader(http: web.Request) -> web.Response:
        """For the other manager's pages. They may be open under any name, so any site may read this one bit."""
        status = HTTPStatus.NO_CONTENT if api.leads() else HTTPStatus.SERVICE_UNAVAILABLE
        return web.Response(status=status, headers=PRIVATE_HEADERS | {"Access-Control-Allow-Origin": "*"})

    @web.middleware
    async def shell_for_unknown_addresses(request: web.Request, handler: Handler) -> web.StreamResponse:
        """A person who mistypes an address gets a page, and a program gets the API's error."""
        return await (shell.send if request.match_info.http_exception and is_browsing(request) else handler)(request)

    api.app.add_routes([*shell.routes(), web.get(LEADER, leader)])
    api.app.middlewares.append(shell_for_unknown_addresses)
    for address in (*ADDRESSES, *PARTS, "/{unknown:.*}"):
        api.add_page(PAGES + address, page)
