"""YARN as the manager's extension: switches its listeners on and off, and hears what the manager and agents do."""

import asyncio
import logging
import re
from contextlib import suppress
from ipaddress import ip_network

from msgspec import msgpack
from msgspec.structs import replace

from treadle.manager.api import Allocation, Extension, ManagedJob, ManagerApi, Verdict
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.nodes import NodeSpec
from treadle.protocol.agent import Exit
from treadle.protocol.yarn import EnableYarn
from treadle.words.text import counted
from treadle.yarn.manager.listeners import Listeners
from treadle.yarn.manager.records import YarnOptions
from treadle.yarn.manager.reports import Reports
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.messages import ListenerName, NodeConfig, NodePorts
from treadle.yarn.sockets import this_network

log = logging.getLogger("treadle.yarn")

SWEEP_S = 5


class YarnExtension(Extension):
    """Opens and closes YARN's ports, configures the nodes, and passes the manager's events to the applications."""

    def __init__(self, manager: ManagerApi) -> None:
        self.manager = manager
        self.rm = ResourceManager(manager)
        self.keeps_awake = self.rm.options.on
        self.listeners = Listeners(self.rm)
        self._switching = asyncio.Lock()
        self._expiry_task: asyncio.Task[None] | None = None
        self._site_xml = ""
        self._settings = manager.settings

    # On and off.

    async def enable(self, request: EnableYarn) -> None:
        async with self._switching:
            wanted = _changed(self.rm.options, request)
            if wanted.trusted and self.manager.private:
                raise Refused("a private manager serves only you, so it trusts no network")
            if self.rm.applications.live and wanted.ports["rpc"] != self.rm.options.ports["rpc"]:
                raise Refused("the port cannot change while applications are running")
            try:
                ports = await self.listeners.open(wanted.listen, wanted.ports)
            except Refused:
                await (self._reopen() if self.rm.options.on else self.listeners.close())
                raise
            self._adopt(replace(wanted, ports=ports))
            self._expiry_task = self._expiry_task or asyncio.create_task(self._sweep())

    async def disable(self) -> None:
        async with self._switching:
            if live := len(self.rm.applications.live):
                raise Refused(f"YARN stays on, for {counted(live, 'application')}; `treadle jobs` lists them")
            self._adopt(replace(self.rm.options, on=False))
            await self.close()

    async def open(self) -> None:
        if self.rm.options.on:
            await self._reopen()
            self._expiry_task = asyncio.create_task(self._sweep())

    async def close(self) -> None:
        if self._expiry_task:
            self._expiry_task.cancel()
            self._expiry_task = None
        await self.listeners.close()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_S)
            async with self._switching:
                await self._reopen()
            with suppress(TreadleError):
                self.rm.applications.sweep()
                self.rm.decommissioner.sweep()
                if self._settings is not self.manager.settings:  # a reload may have changed the nodes' yarn-site.xml
                    self._settings = self.manager.settings
                    self._adopt(self.rm.options)

    async def _reopen(self) -> None:
        """After a failover, this machine's agent holds the ports until it hears from us."""
        try:
            await self.listeners.open(self.rm.options.listen, self.rm.options.ports)
        except Refused as error:
            log.error("%s", error)

    def _adopt(self, options: YarnOptions) -> None:
        self.rm.set_options(options)
        self.keeps_awake, self._site_xml = options.on, ""
        for node in self.manager.connected_nodes():
            self._send_config(node)

    def _send_config(self, node: str, *, at_once: bool = False) -> None:
        self._site_xml = self._site_xml or self.rm.access().site_xml
        options, live = self.rm.options, self.rm.applications.live.values()
        config = NodeConfig(
            *(node, self.rm.hosts.id_of(node).host, self.rm.hosts.ports_of(node), options.ports, this_network()),
            *(self._site_xml, options.env, options.cache_mib),
            tuple(str(application.id) for application in live if node in application.nodes),
        )
        self.manager.send(node, msgpack.encode(config if options.on else None), at_once=at_once)

    # What the manager tells its extension.

    def node_connected(self, node: str) -> None:
        self.rm.applications.node_connected(node)
        self._send_config(node, at_once=True)  # before any launch

    def receive(self, node: str, body: bytes) -> None:
        self.rm.hosts.ports.put(node, msgpack.decode(body, type=NodePorts))
        self.rm.applications.launch_on(node)

    def describe_node(self, spec: NodeSpec) -> NodeSpec:
        if spec.devices or spec.resources.named_milli:
            self._site_xml = ""  # it may bring a new type of resource
        return self.rm.hosts.labelled(spec)

    def granted(self, allocation: Allocation) -> None:
        self.rm.applications.granted(allocation)

    def ended(self, allocation: Allocation, exit: Exit) -> Verdict:
        return self.rm.applications.ended(allocation, exit)

    def job_ended(self, job: ManagedJob) -> None:
        if application := self.rm.applications.live.get(job.id):
            self.rm.applications.retire(job, Reports(self.rm).as_ended(application))
            for node in application.nodes:
                self._send_config(node)


def _changed(options: YarnOptions, request: EnableYarn) -> YarnOptions:
    for network in request.trusted or ():
        try:
            ip_network(network)
        except ValueError:
            raise InputError(f"{network!r} is not a network; write it like 10.0.4.0/24", "--trust") from None
    if request.listen and not re.fullmatch(r"[\d.]+", request.listen):
        raise InputError(f"{request.listen!r} is not an IPv4 address; 0.0.0.0 is all of this machine's", "--listen")
    asked: dict[ListenerName, int | None] = {
        "rpc": request.rpc_port,
        "web": request.web_port,
        "proxy": request.proxy_port,
    }
    return replace(
        options,
        on=True,
        ports=options.ports | {listener: port for listener, port in asked.items() if port is not None},
        listen=request.listen or options.listen,
        trusted=options.trusted if request.trusted is None else request.trusted,
        env={name: value for name, value in (options.env | request.env).items() if value},
        cache_mib=request.cache_mib or options.cache_mib,
    )
