"""What the parts of YARN's ResourceManager share, for one term of the manager."""

import secrets
from xml.sax.saxutils import escape

from treadle.manager.api import ManagerApi
from treadle.model.errors import InputError
from treadle.protocol.yarn import SITE_MARK, YarnAccess
from treadle.yarn.manager.applications import Applications
from treadle.yarn.manager.hosts import Hosts
from treadle.yarn.manager.peers import Callers
from treadle.yarn.manager.records import VERSION, Options
from treadle.yarn.manager.sizes import Sizes
from treadle.yarn.manager.tokens import Tokens
from treadle.yarn.messages import Door
from treadle.yarn.sockets import LOOPBACK
from treadle.yarn.wire.ids import ApplicationId, ContainerId

USUAL_PORTS: dict[Door, int] = {"rpc": 8032, "web": 8088, "proxy": 8089}


class ResourceManager:
    def __init__(self, manager: ManagerApi) -> None:
        self.manager = manager
        self._stored = manager.records("options", Options)
        ports = dict.fromkeys(USUAL_PORTS, 0) if manager.private else USUAL_PORTS
        self.options = self._stored.get("") or Options(manager.now_ms(), secrets.token_bytes(32), ports)
        if self.options.version != VERSION:
            raise InputError("another version of Treadle stored YARN's applications", place="manager.store")
        self.began_ms = manager.now_ms()
        self.tokens = Tokens(self.options.key)
        self.callers = Callers(manager, lambda: self.options.trusted)
        self.sizes = Sizes(manager)
        self.hosts = Hosts(manager)
        self.applications = Applications(manager, self.hosts, self.tokens, self.options.cluster)

    def set_options(self, options: Options) -> None:
        self.options = options
        self._stored.put("", options)

    # How clients find us.

    def address(self, door: Door, *, outside: bool = False) -> str:
        """Every machine of the cluster has these ports on its loopback."""
        listen = self.manager.host if self.options.listen == "0.0.0.0" else self.options.listen
        return f"{listen if outside else LOOPBACK}:{self.options.ports[door]}"

    def proxy_url(self, application: ApplicationId) -> str:
        return f"http://{self.address('proxy')}/proxy/{application}/"

    def logs_url(self, container: ContainerId) -> str:
        return f"http://{self.address('web')}/node/containerlogs/{container}"

    def access(self, *, outside: bool = False) -> YarnAccess:
        rpc, web = self.address("rpc", outside=outside), self.address("web", outside=outside)
        values = {
            **{f"resourcemanager.{name}address": rpc for name in ("", "scheduler.", "admin.")},
            "resourcemanager.webapp.address": web,
            # Spark's pages turn away all who do not come from this host.
            "web-proxy.address": f"{self.manager.host}:{self.options.ports['proxy']}",
            "resource-types": ",".join(kind.name for kind in self.sizes.types()[2:]),
            **{f"resource-types.{kind.name}.units": kind.units for kind in self.sizes.types()[2:] if kind.units},
            "resourcemanager.am.max-attempts": str(self.manager.settings.yarn.max_attempts),
            "resourcemanager.connect.retry-interval.ms": "1000",
            "client.nodemanager-connect.retry-interval-ms": "1000",
        }
        lines = ['<?xml version="1.0"?>', f"<!-- {SITE_MARK} -->", "<configuration>"]
        for name, value in values.items():
            lines.append(f"  <property><name>yarn.{escape(name)}</name><value>{escape(value)}</value></property>")
        return YarnAccess("\n".join([*lines, "</configuration>\n"]), rpc, web)
