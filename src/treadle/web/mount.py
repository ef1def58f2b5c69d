"""Adds the web UI to a manager."""

from aiohttp import web
from aiohttp.typedefs import Handler

from treadle.manager.http import HttpServer
from treadle.manager.operations import Operations
from treadle.web.shell import ADDRESSES, PAGES, PARTS, is_browsing, send_shell, shell_routes


def mount(api: HttpServer, banner: str = "") -> None:
    async def page(operations: Operations, http: web.Request) -> web.Response:
        from treadle.web.pages import render  # most private managers never draw a page

        return await render(operations, http, banner)

    api.app.add_routes(shell_routes())
    api.app.middlewares.append(_shell_for_unknown_addresses)
    for address in (*ADDRESSES, *PARTS, "/{unknown:.*}"):
        api.add_page(PAGES + address, page)


@web.middleware
async def _shell_for_unknown_addresses(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A person who mistypes an address gets a page, and a program gets the API's error."""
    return await (send_shell if request.match_info.http_exception and is_browsing(request) else handler)(request)
