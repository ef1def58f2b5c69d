"""Adds the web UI to a manager."""

from aiohttp import web

from treadle.manager.http import HttpServer
from treadle.manager.operations import Operations
from treadle.web.shell import ADDRESSES, PAGES, PARTS, shell_routes


def mount(api: HttpServer, banner: str = "") -> None:
    async def page(operations: Operations, http: web.Request) -> web.Response:
        from treadle.web.pages import render  # most private managers never draw a page

        return await render(operations, http, banner)

    api.app.add_routes(shell_routes())
    for address in ADDRESSES + PARTS:
        api.add_page(PAGES + address, page)
