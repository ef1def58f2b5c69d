"""The operations that switch YARN on and off, and the route for agents' tunnels. The rest is loaded on demand."""

from typing import TYPE_CHECKING

from aiohttp import web

from treadle.manager.api import Caller, ExtensionPoint, ManagerApi
from treadle.model.errors import InputError, Refused
from treadle.protocol.errors import Forbidden
from treadle.protocol.yarn import DescribeYarn, DisableYarn, EnableYarn, YarnAccess
from treadle.yarn.messages import TUNNEL_PATH

if TYPE_CHECKING:
    from treadle.yarn.manager.extension import YarnExtension


def _new_extension(manager: ManagerApi) -> "YarnExtension":
    try:
        from treadle.yarn.manager.extension import YarnExtension
    except ImportError:
        raise InputError("YARN needs, where the manager runs: pip install 'treadle[yarn]'") from None
    return YarnExtension(manager)


YARN = ExtensionPoint("yarn", _new_extension)


@YARN.operation("admin", changes=True)
async def enable(manager: ManagerApi, caller: Caller, request: EnableYarn) -> YarnAccess:
    yarn = YARN.start(manager)
    await yarn.enable(request)
    return yarn.rm.access()


@YARN.operation()
def describe(manager: ManagerApi, caller: Caller, request: DescribeYarn) -> YarnAccess:
    return _enabled(manager).rm.access(outside=caller.token is not None)


@YARN.operation("admin", changes=True)
async def disable(manager: ManagerApi, caller: Caller, request: DisableYarn) -> None:
    if (yarn := YARN.find(manager)) and yarn.rm.options.on:
        await yarn.disable()


async def _tunnel(manager: ManagerApi, caller: Caller, http: web.Request) -> web.StreamResponse:
    node = caller.token.name if caller.token and caller.token.kind == "node" else None
    if not node and (caller.token or not caller.admin):
        raise Forbidden("only agents pass connections on")
    return await _enabled(manager).listeners.tunnel(http, node or http.query.get("node", ""))


YARN.route(TUNNEL_PATH, _tunnel)


def _enabled(manager: ManagerApi) -> "YarnExtension":
    if (yarn := YARN.find(manager)) and yarn.rm.options.on:
        return yarn
    raise Refused("YARN is off; an admin switches it on with `treadle yarn enable DIR`")
