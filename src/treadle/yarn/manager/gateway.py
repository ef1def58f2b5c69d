"""YARN for one term of a manager: what its parts share, and what it does as the manager's extension."""

import asyncio
import logging
import re
import secrets
from contextlib import suppress
from functools import partial
from ipaddress import ip_network
from xml.sax.saxutils import escape

from msgspec import msgpack
from msgspec.structs import replace

from treadle.core.events import Ended, Event
from treadle.manager.extension import Extension
from treadle.manager.job import Job
from treadle.manager.records import Run
from treadle.manager.term import Manager
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.nodes import NodeSpec
from treadle.protocol.agent import Aside, Launch
from treadle.protocol.yarn import SITE_MARK, EnableYarn, YarnAccess
from treadle.words.text import counted
from treadle.yarn.manager.applications import Applications
from treadle.yarn.manager.doors import Doors
from treadle.yarn.manager.hosts import Hosts
from treadle.yarn.manager.launches import launch
from treadle.yarn.manager.records import VERSION, Options, Shelf
from treadle.yarn.manager.reports import Reports
from treadle.yarn.manager.sizes import Sizes
from treadle.yarn.manager.tokens import Tokens
from treadle.yarn.messages import Door, Orders, Ports
from treadle.yarn.sockets import LOOPBACK, this_network
from treadle.yarn.wire.ids import ApplicationId, ContainerId

log = logging.getLogger("treadle.yarn")

USUAL_PORTS: dict[Door, int] = {"rpc": 8032, "web": 8088, "proxy": 8089}
SWEEP_S = 5


class Gateway(Extension):
    def __init__(self, manager: Manager) -> None:
        self.manager = manager
        self._stored = Shelf(manager, "options", Options)
        ports = dict.fromkeys(USUAL_PORTS, 0) if manager.site.private else USUAL_PORTS
        self.options = self._stored.get("") or Options(manager.now_ms(), secrets.token_bytes(32), ports)
        if self.options.version != VERSION:
            raise InputError("another version of Treadle stored YARN's applications", manager.site.store.database.name)
        self.keeps_awake = self.options.on
        self.began_ms = manager.now_ms()
        self.tokens = Tokens(self.options.key)
        self.sizes = Sizes(manager)
        self.hosts = Hosts(manager)
        self.applications = Applications(manager, self.hosts, self.options.cluster)
        self.doors = Doors(self)
        self._switching = asyncio.Lock()
        self._keeper: asyncio.Task[None] | None = None
        self._site_xml = ""

    # On and off.

    async def enable(self, request: EnableYarn) -> None:
        async with self._switching:
            wanted = _changed(self.options, request)
            if wanted.trusted and self.manager.site.private:
                raise Refused("a private manager serves only you, so it trusts no network")
            if self.applications.live and wanted.ports["rpc"] != self.options.ports["rpc"]:
                raise Refused("the port cannot change while applications are running")
            try:
                ports = await self.doors.open(wanted.listen, wanted.ports)
            except Refused:
                await (self._reopen() if self.options.on else self.doors.close())
                raise
            self._adopt(replace(wanted, ports=ports))
            self._keeper = self._keeper or asyncio.create_task(self._keep())

    async def disable(self) -> None:
        async with self._switching:
            if live := len(self.applications.live):
                raise Refused(f"YARN stays on, for {counted(live, 'application')}; `treadle jobs` lists them")
            self._adopt(replace(self.options, on=False))
            await self.close()

    async def open(self) -> None:
        if self.options.on:
            await self._reopen()
            self._keeper = asyncio.create_task(self._keep())

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            self._keeper = None
        await self.doors.close()

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_S)
            async with self._switching:
                await self._reopen()
            with suppress(TreadleError):
                self.applications.sweep()

    async def _reopen(self) -> None:
        """After a failover, this machine's agent holds the ports until it hears from us."""
        try:
            await self.doors.open(self.options.listen, self.options.ports)
        except Refused as error:
            log.error("%s", error)

    def _adopt(self, options: Options) -> None:
        self.options, self.keeps_awake, self._site_xml = options, options.on, ""
        self._stored.put("", options)
        for node in self.manager.agents.links:
            self.manager.journal.then(partial(self.welcomed, node))

    # How clients find us.

    def address(self, door: Door, *, outside: bool = False) -> str:
        """Every machine of the cluster has these ports on its loopback."""
        listen = self.manager.site.host if self.options.listen == "0.0.0.0" else self.options.listen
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
            "web-proxy.address": f"{self.manager.site.host}:{self.options.ports['proxy']}",
            "resource-types": ",".join(kind.name for kind in self.sizes.types()[2:]),
            **{f"resource-types.{kind.name}.units": kind.units for kind in self.sizes.types()[2:] if kind.units},
            "resourcemanager.am.max-attempts": str(self.manager.site.settings.yarn.max_attempts),
            "resourcemanager.connect.retry-interval.ms": "1000",
            "client.nodemanager-connect.retry-interval-ms": "1000",
        }
        lines = ['<?xml version="1.0"?>', f"<!-- {SITE_MARK} -->", "<configuration>"]
        for name, value in values.items():
            lines.append(f"  <property><name>yarn.{escape(name)}</name><value>{escape(value)}</value></property>")
        return YarnAccess("\n".join([*lines, "</configuration>\n"]), rpc, web)

    # What the manager tells its extension.

    def welcomed(self, node: str) -> None:
        self.applications.node_is_back(node)
        self._site_xml = self._site_xml or self.access().site_xml
        options, live = self.options, self.applications.live.values()
        orders = Orders(
            *(node, self.hosts.id_of(node).host, self.hosts.ports_of(node), options.ports, this_network()),
            *(self._site_xml, options.env, options.cache_mib),
            tuple(str(application.id) for application in live if node in application.nodes),
        )
        if link := self.manager.agents.links.get(node):
            link.send(Aside(msgpack.encode(orders if options.on else None)))

    def hear(self, node: str, body: bytes) -> None:
        ports = msgpack.decode(body, type=Ports)
        if ports != self.hosts.ports.get(node):
            self.hosts.ports.put(node, ports)
            for run in list(self.manager.agents.running[node].values()):
                if application := self.applications.live.get(run.attempt.job):
                    self.manager.journal.then(partial(self.manager.agents.launch, application.job, [run]))

    def described(self, spec: NodeSpec) -> NodeSpec:
        if spec.devices or spec.resources.named_milli:
            self._site_xml = ""  # it may bring a new type of resource
        return self.hosts.labelled(spec)

    def granted(self, run: Run) -> None:
        self.applications.granted(run)

    def launch(self, run: Run) -> Launch | None:
        context = self.applications.context_of(run)
        if not context or not self.hosts.ports.get(run.node):
            return None
        application = self.applications.live[run.attempt.job]
        return launch(application, run, context, self.hosts, self.tokens, self.manager.counters.epoch)

    def ending(self, ended: Ended) -> list[Event]:
        return self.applications.ending(ended)

    def job_ended(self, job: Job) -> None:
        if application := self.applications.live.get(job.id):
            self.applications.retire(job, Reports(self).whole(application))
            for node in application.nodes:
                self.manager.journal.then(partial(self.welcomed, node))


def _changed(options: Options, request: EnableYarn) -> Options:
    for network in request.trusted or ():
        try:
            ip_network(network)
        except ValueError:
            raise InputError(f"{network!r} is not a network; write it like 10.0.4.0/24", "--trust") from None
    if request.listen and not re.fullmatch(r"[\d.]+", request.listen):
        raise InputError(f"{request.listen!r} is not an IPv4 address; 0.0.0.0 is all of this machine's", "--listen")
    asked: dict[Door, int | None] = {"rpc": request.rpc_port, "web": request.web_port, "proxy": request.proxy_port}
    return replace(
        options,
        on=True,
        ports=options.ports | {door: port for door, port in asked.items() if port is not None},
        listen=request.listen or options.listen,
        trusted=options.trusted if request.trusted is None else request.trusted,
        env={name: value for name, value in (options.env | request.env).items() if value},
        cache_mib=request.cache_mib or options.cache_mib,
    )
