"""What a manager has of YARN while it is off: the operations that switch it, and the route for agents' tunnels."""

from typing import TYPE_CHECKING

from aiohttp import web

from treadle.manager.api import Caller, ExtensionPoint, ManagerApi
from treadle.model.errors import InputError, Refused
from treadle.protocol.errors import Forbidden
from treadle.protocol.yarn import DescribeYarn, DisableYarn, EnableYarn, YarnAccess
from treadle.yarn.messages import TUNNEL_PATH

if TYPE_CHECKING:
    from treadle.yarn.manager.gateway import Gateway


def _new_gateway(manager: ManagerApi) -> "Gateway":
    try:
        from treadle.yarn.manager.gateway import Gateway
    except ImportError:
        raise InputError("YARN needs, where the manager runs: pip install 'treadle[yarn]'") from None
    return Gateway(manager)


YARN = ExtensionPoint("yarn", _new_gateway)


@YARN.operation("admin", changes=True)
async def enable(manager: ManagerApi, caller: Caller, request: EnableYarn) -> YarnAccess:
    gateway = YARN.start(manager)
    await gateway.enable(request)
    return gateway.rm.access()


@YARN.operation()
def describe(manager: ManagerApi, caller: Caller, request: DescribeYarn) -> YarnAccess:
    return _gateway(manager).rm.access(outside=caller.token is not None)


@YARN.operation("admin", changes=True)
async def disable(manager: ManagerApi, caller: Caller, request: DisableYarn) -> None:
    if (gateway := YARN.find(manager)) and gateway.rm.options.on:
        await gateway.disable()


async def _tunnel(manager: ManagerApi, caller: Caller, http: web.Request) -> web.StreamResponse:
    node = caller.token.name if caller.token and caller.token.kind == "node" else None
    if not node and (caller.token or not caller.admin):
        raise Forbidden("only agents pass connections on")
    return await _gateway(manager).listeners.tunnel(http, node or http.query.get("node", ""))


YARN.route(TUNNEL_PATH, _tunnel)


def _gateway(manager: ManagerApi) -> "Gateway":
    if (gateway := YARN.find(manager)) and gateway.rm.options.on:
        return gateway
    raise Refused("YARN is off; an admin switches it on with `treadle yarn enable DIR`")
