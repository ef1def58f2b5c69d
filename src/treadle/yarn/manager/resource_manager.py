"""The state that YARN's protocols share while this manager leads, and the table of each protocol's methods."""

import secrets
from collections.abc import Callable
from inspect import isawaitable
from typing import Any, TypeVar, get_type_hints
from xml.sax.saxutils import escape

from treadle.manager.api import ManagerApi
from treadle.model.errors import InputError
from treadle.model.resources import MILLI, Resources
from treadle.model.settings import Settings
from treadle.protocol.yarn import SITE_MARK, YarnAccess
from treadle.yarn.manager.aggregation import ROOT, AggregationFolder
from treadle.yarn.manager.applications import Applications
from treadle.yarn.manager.decommission import Decommissioner
from treadle.yarn.manager.identity import Callers, Tokens
from treadle.yarn.manager.nodes import YarnNodes
from treadle.yarn.manager.records import VERSION, YarnOptions
from treadle.yarn.manager.sizes import ResourceConverter
from treadle.yarn.messages import ListenerName
from treadle.yarn.sockets import LOOPBACK
from treadle.yarn.wire.errors import NO_SUCH_METHOD, YarnError
from treadle.yarn.wire.ids import ApplicationId, ContainerId
from treadle.yarn.wire.proto import decode, encode
from treadle.yarn.wire.rpc import RpcCall

USUAL_PORTS: dict[ListenerName, int] = {"rpc": 8032, "web": 8088, "proxy": 8089}
_FAIR_SCHEDULER = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler"
Function = TypeVar("Function", bound=Callable[..., Any])


class ResourceManager:
    """The options, applications, nodes and tokens, which every RPC method and REST route is given."""

    def __init__(self, manager: ManagerApi) -> None:
        self.manager = manager
        self._stored = manager.records("options", YarnOptions)
        ports = dict.fromkeys(USUAL_PORTS, 0) if manager.private else USUAL_PORTS
        self.options = self._stored.get("") or YarnOptions(manager.now_ms(), secrets.token_bytes(32), ports)
        if self.options.version != VERSION:
            raise InputError("another version of Treadle stored YARN's applications", place="manager.store")
        self.began_ms = manager.now_ms()
        self.tokens = Tokens(self.options.key)
        self.callers = Callers(manager, lambda: self.options.trusted)
        self.sizes = ResourceConverter(manager)
        self.hosts = YarnNodes(manager)
        self.decommissioner = Decommissioner(manager)
        self.applications = Applications(
            manager, self.hosts, self.tokens, self.options.cluster, lambda: self.options.env
        )
        self.aggregation = AggregationFolder(manager, self.applications, self.hosts)

    def set_options(self, options: YarnOptions) -> None:
        self.options = options
        self._stored.put("", options)

    # How clients find us.

    def address(self, listener: ListenerName, *, outside: bool = False) -> str:
        """Every machine of the cluster has these ports on its loopback."""
        listen = self.manager.host if self.options.listen == "0.0.0.0" else self.options.listen
        return f"{listen if outside else LOOPBACK}:{self.options.ports[listener]}"

    def proxy_url(self, application: ApplicationId) -> str:
        return f"http://{self.address('proxy')}/proxy/{application}/"

    def logs_url(self, container: ContainerId) -> str:
        return f"http://{self.address('web')}/node/containerlogs/{container}"

    def access(self, *, outside: bool = False) -> YarnAccess:
        rpc, web = self.address("rpc", outside=outside), self.address("web", outside=outside)
        settings = self.manager.settings
        values = {
            **{f"resourcemanager.{name}address": rpc for name in ("", "scheduler.", "admin.")},
            "resourcemanager.webapp.address": web,
            "log-aggregation-enable": "true",
            "nodemanager.remote-app-log-dir": f"webhdfs://{web}{ROOT}",
            # Spark's pages turn away all who do not come from this host.
            "web-proxy.address": f"{self.manager.host}:{self.options.ports['proxy']}",
            "resource-types": ",".join(kind.name for kind in self.sizes.types()[2:]),
            **{f"resource-types.{kind.name}.units": kind.units for kind in self.sizes.types()[2:] if kind.units},
            **_allocations(settings),
            "resourcemanager.am.max-attempts": str(settings.yarn.max_attempts),
            "resourcemanager.connect.retry-interval.ms": "1000",
            "client.nodemanager-connect.retry-interval-ms": "1000",
        }
        properties = {f"yarn.{name}": value for name, value in values.items()} | settings.yarn_clients
        lines = ['<?xml version="1.0"?>', f"<!-- {SITE_MARK} -->", "<configuration>"]
        for name, value in properties.items():
            lines.append(f"  <property><name>{escape(name)}</name><value>{escape(value)}</value></property>")
        return YarnAccess("\n".join([*lines, "</configuration>\n"]), rpc, web)


def _allocations(settings: Settings) -> dict[str, str]:
    """How sizes are rounded, which Flink works out for itself. Treadle's own policy rounds nothing."""
    yarn, values = settings.yarn, {}
    bounds = {"minimum": Resources(1, MILLI)}
    if settings.capacity or settings.fair:
        bounds = {"minimum": yarn.minimum, "maximum": yarn.maximum}
    if settings.fair:
        bounds["increment"] = yarn.increment
        values["resourcemanager.scheduler.class"] = _FAIR_SCHEDULER
    for bound, size in bounds.items():
        values[f"scheduler.{bound}-allocation-mb"] = str(size.memory_mib)
        values[f"scheduler.{bound}-allocation-vcores"] = str(size.cpu_milli // MILLI)
    return values


class RpcProtocol:
    """The methods of one of YARN's protocols. As a decorator, it registers a `function(rm, caller, request)`."""

    def __init__(self, protocol: str) -> None:
        self.protocol = protocol
        self._methods: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {}  # each with its type hints

    def __call__(self, *names: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self._methods |= dict.fromkeys(names, (function, get_type_hints(function)))
            return function

        return register

    async def answer(self, rm: ResourceManager, who: object, call: RpcCall) -> bytes:
        """Calls the method, and replies once all its changes are stored."""
        if call.method not in self._methods:
            raise YarnError(NO_SUCH_METHOD, f"Treadle does not have YARN's {call.method}")
        function, hints = self._methods[call.method]
        reply = function(rm, who, decode(hints["request"], call.body))
        reply = await reply if isawaitable(reply) else reply
        await rm.manager.stored()
        return b"" if reply is None else encode(reply, hints["return"])
