"""The node's HTTP server, where a NodeManager would have its pages and its shuffle."""

from collections.abc import Callable
from urllib.parse import quote

from aiohttp import web

from treadle.yarn.messages import NodeConfig
from treadle.yarn.node.folders import NodeFolders
from treadle.yarn.node.shuffle import ShuffleHandler
from treadle.yarn.sockets import LOOPBACK


def node_site(folders: NodeFolders, config: Callable[[], NodeConfig]) -> web.AppRunner:
    """It cannot tell who calls from another machine, so it serves only what is public, or signed."""

    async def to_the_manager(request: web.Request) -> web.Response:
        """By way of the caller's own loopback, where its name is known."""
        raise web.HTTPTemporaryRedirect(f"http://{LOOPBACK}:{config().listeners['web']}{request.rel_url}")

    async def resources(request: web.Request) -> web.Response:
        path = f"/ws/v1/cluster/nodes/{config().node}/resources/{quote(request.match_info['name'], safe='')}"
        raise web.HTTPTemporaryRedirect(f"http://{LOOPBACK}:{config().listeners['web']}{path}")

    app = web.Application()
    app.router.add_get("/ws/v1/node/resources/{name:.+}", resources)
    app.router.add_get("/mapOutput", ShuffleHandler(folders).answer, allow_head=False)
    app.router.add_get("/node/containerlogs/{_:.+}", to_the_manager)
    app.router.add_get("/ws/v1/node/containers/{_}/logs{__:.*}", to_the_manager)
    return web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
