"""Adds the web UI to a manager."""

from aiohttp import web

from treadle.manager.http import Api
from treadle.manager.identity import Caller
from treadle.manager.term import Manager
from treadle.web.shell import ADDRESSES, HEADERS, PAGES, shell_routes


def mount(api: Api, banner: str = "") -> None:
    async def page(manager: Manager, caller: Caller, http: web.Request) -> web.Response:
        from treadle.web.pages import render  # most private managers never draw one

        html = await render(manager, caller, http, banner)
        return web.Response(text=html, content_type="text/html", headers=HEADERS | {"Cache-Control": "no-store"})

    api.app.add_routes([*shell_routes(), *(web.get(PAGES + address, api.guarded(page)) for address in ADDRESSES)])
