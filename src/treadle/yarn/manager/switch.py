"""What a manager has of YARN while it is off: the operations that switch it, and the route for agents' tunnels."""

from typing import TYPE_CHECKING, cast

from aiohttp import web

from treadle.manager.extension import Extension
from treadle.manager.http import Api
from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.manager.operations.registry import operation
from treadle.manager.records import ExtensionRecord
from treadle.model.errors import InputError, Refused
from treadle.protocol.errors import Forbidden
from treadle.protocol.yarn import DescribeYarn, DisableYarn, EnableYarn, YarnAccess
from treadle.yarn.messages import TUNNEL_PATH

if TYPE_CHECKING:
    from treadle.yarn.manager.gateway import Gateway


def mount(api: Api) -> None:
    api.app.add_routes([web.get(TUNNEL_PATH, api.guarded(_tunnel))])


def extend(manager: Manager) -> Extension:
    return _new_gateway(manager) if manager.records(ExtensionRecord) else Extension()


@operation("admin", changes=True)
async def enable(manager: Manager, caller: Caller, request: EnableYarn) -> YarnAccess:
    if type(manager.extension) is Extension:
        manager.extension = _new_gateway(manager)
    gateway = _gateway(manager, on=False)
    await gateway.enable(request)
    return gateway.rm.access()


@operation()
def describe(manager: Manager, caller: Caller, request: DescribeYarn) -> YarnAccess:
    return _gateway(manager).rm.access(outside=caller.token is not None)


@operation("admin", changes=True)
async def disable(manager: Manager, caller: Caller, request: DisableYarn) -> None:
    if manager.extension.keeps_awake:
        await _gateway(manager).disable()


async def _tunnel(manager: Manager, caller: Caller, http: web.Request) -> web.StreamResponse:
    node = caller.token.name if caller.token and caller.token.kind == "node" else None
    if not node and (caller.token or not caller.admin):
        raise Forbidden("only agents pass connections on")
    return await _gateway(manager).listeners.tunnel(http, node or http.query.get("node", ""))


def _new_gateway(manager: Manager) -> "Gateway":
    try:
        from treadle.yarn.manager.gateway import Gateway
    except ImportError:
        raise InputError("YARN needs, where the manager runs: pip install 'treadle[yarn]'") from None
    return Gateway(manager)


def _gateway(manager: Manager, *, on: bool = True) -> "Gateway":
    if on and not manager.extension.keeps_awake:
        raise Refused("YARN is off; an admin switches it on with `treadle yarn enable DIR`")
    return cast("Gateway", manager.extension)
