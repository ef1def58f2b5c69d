"""Carries out the manager's orders: the node's ports, its folders, and the start of each container."""

import asyncio
import logging
import os
import shutil
from functools import partial
from pathlib import Path

from aiohttp import web
from msgspec import msgpack
from msgspec.structs import replace

from treadle.protocol.address import ManagerAddress
from treadle.protocol.agent import Launch
from treadle.protocol.yarn import INHERITED
from treadle.yarn.messages import Orders, Ports, Setup
from treadle.yarn.node.folders import Folders
from treadle.yarn.node.relay import RpcRelay
from treadle.yarn.node.script import launch_script
from treadle.yarn.node.shuffle import Shuffle
from treadle.yarn.sockets import LOOPBACK, is_loopback, this_network

log = logging.getLogger("treadle.yarn")


class Service:
    _orders: Orders

    def __init__(self, folder: Path, manager: ManagerAddress) -> None:
        self._folders = Folders(folder)
        self._relay = RpcRelay(manager)
        self._shuffle = web.Server(Shuffle(self._folders).answer, access_log=None)
        self._servers: dict[tuple[str, str, int], asyncio.Server] = {}  # by service, host and port

    async def follow(self, orders: Orders) -> Ports | None:
        self._orders = orders
        self._relay.node = orders.node
        host = orders.address if is_loopback(orders.address) else "0.0.0.0" if ":" not in orders.address else "::"
        own = [("containers", host, orders.ports.containers), ("shuffle", host, orders.ports.shuffle)]
        elsewhere = orders.network != this_network()
        doors = [(door, LOOPBACK, port) for door, port in orders.doors.items() if elsewhere]
        for unwanted in self._servers.keys() - {*own, *doors}:
            self._servers.pop(unwanted).close()
        for door in doors:
            try:
                await self._listen(*door)
            except OSError as error:
                log.error("YARN's clients on this node cannot use port %d: %s", door[2], error.strerror)
        try:
            self._folders.keep_only(orders.applications)
            self._folders.write_site(orders.site_xml)
            return Ports(*[await self._listen_anywhere(*wanted) for wanted in own])
        except OSError as error:
            log.error("this node cannot run YARN's containers: %s", error)
            return None

    def prepare(self, launch: Launch) -> Launch:
        setup, orders = msgpack.decode(launch.extension_data, type=Setup), self._orders
        places = self._folders.open_for(launch.user, setup)
        env = {"HADOOP_CONF_DIR": str(self._folders.conf), "PATH": os.defpath}
        env |= {name: os.environ[name] for name in INHERITED if name in os.environ} | orders.env
        if "JAVA_HOME" not in env and (java := shutil.which("java", path=env["PATH"])):
            env["JAVA_HOME"] = str(Path(java).resolve().parent.parent)
        env |= {"HOME": places.home, "LOCAL_DIRS": str(places.application), "LOCAL_USER_DIRS": str(places.cache)}
        script = launch_script(setup, places, self._folders.localizer, orders.cache_mib)
        return replace(launch, extension_data=b"", program=replace(launch.program, script=script, env=env))

    async def close(self) -> None:
        for server in self._servers.values():
            server.close()
        await self._relay.close()
        await self._shuffle.shutdown(0.1)

    async def _listen_anywhere(self, service: str, host: str, port: int) -> int:
        try:
            return await self._listen(service, host, port)
        except OSError:
            return await self._listen(service, host, 0)

    async def _listen(self, service: str, host: str, port: int) -> int:
        if (service, host, port) not in self._servers:
            server = await (
                asyncio.get_running_loop().create_server(self._shuffle, host, port)
                if service == "shuffle"
                else asyncio.start_server(partial(self._relay.pass_on, service), host, port)
            )
            port = server.sockets[0].getsockname()[1]
            self._servers[service, host, port] = server
        return port
