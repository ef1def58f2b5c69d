"""Adds the web UI to a manager."""

from aiohttp import web

from treadle.manager.http import Api
from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.web.shell import ADDRESSES, PAGES, PARTS, shell_routes


def mount(api: Api, banner: str = "") -> None:
    @api.guarded
    async def page(manager: Manager, caller: Caller, http: web.Request) -> web.Response:
        from treadle.web.render import render  # most private managers never draw one

        return await render(manager, caller, http, banner)

    api.app.add_routes([*shell_routes(), *(web.get(PAGES + address, page) for address in ADDRESSES + PARTS)])
