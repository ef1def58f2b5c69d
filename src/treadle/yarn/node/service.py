"""Stands in for a NodeManager: listens on the node's ports, keeps its folders, and sets each container up."""

import asyncio
import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from aiohttp import ClientError, ClientWebSocketResponse
from msgspec import msgpack
from msgspec.structs import asdict, replace

from treadle.agent.accounts import UnixAccount, user_name
from treadle.model.runtime import VolumeMount
from treadle.protocol.address import ManagerAddress
from treadle.protocol.agent import ImageSetup, Launch
from treadle.protocol.dial import open_session
from treadle.protocol.yarn import INHERITED
from treadle.yarn.docker import DockerRequest, docker_request
from treadle.yarn.messages import TUNNEL_PATH, ContainerSetup, NodeConfig, NodePorts
from treadle.yarn.node.aux_services import AuxServices
from treadle.yarn.node.folders import NodeFolders, UserFolders
from treadle.yarn.node.http import node_site
from treadle.yarn.node.localize import cached_path
from treadle.yarn.node.script import before_image, defaults, launch_script, localization
from treadle.yarn.sockets import LOOPBACK, is_loopback, peer_uid, splice, this_network

log = logging.getLogger("treadle.yarn")
MOST_CONNECTIONS = 512
PATIENCE_S = 60  # a client waits for a manager that is away; Hadoop's would give up on some kinds of hang-up
RETRY_S = 0.25


class NodeService:
    """Applies the manager's `NodeConfig`, and gives each container its launch script."""

    _config: NodeConfig

    def __init__(
        self, folder: Path, local_folders: Sequence[Path], services: AuxServices, manager: ManagerAddress
    ) -> None:
        self._services = services
        self._folders = NodeFolders(folder, local_folders)
        self._relay = RpcRelay(manager)
        self._site = node_site(self._folders, lambda: self._config)
        self._servers: dict[tuple[str, str, int], asyncio.Server] = {}  # by service, host and port

    async def configure(self, config: NodeConfig) -> NodePorts | None:
        self._config = config
        self._relay.node = config.node
        if not self._site.server:
            await self._site.setup()
        host = config.address if is_loopback(config.address) else "0.0.0.0" if ":" not in config.address else "::"
        own = [("containers", host, config.ports.containers), ("shuffle", host, config.ports.shuffle)]
        elsewhere = config.network != this_network()
        listeners = [(listener, LOOPBACK, port) for listener, port in config.listeners.items() if elsewhere]
        for unwanted in self._servers.keys() - {*own, *listeners}:
            self._servers.pop(unwanted).close()
        for listener in listeners:
            try:
                await self._listen(*listener)
            except OSError as error:
                log.error("YARN's clients on this node cannot use port %d: %s", listener[2], error.strerror)
        try:
            self._folders.keep_only(config.applications)
            self._folders.write_site(config.site_xml)
            self._services.start(self._inherited_env() | {"LOCAL_DIRS": ",".join(map(str, self._folders.applications))})
            containers, shuffle = [await self._listen_anywhere(*wanted) for wanted in own]
            return NodePorts(containers, shuffle, self._services.names)
        except OSError as error:
            log.error("this node cannot run YARN's containers: %s", error)
            return None

    def prepare(self, launch: Launch, account: UnixAccount) -> Launch:
        setup, config = msgpack.decode(launch.extension_data, type=ContainerSetup), self._config
        places = self._folders.open_for(account, setup, self._services.group_for(setup.aux_services))
        env = self._inherited_env()
        local_dirs = ",".join(map(str, places.applications))
        env |= {"HOME": account.home, "LOCAL_DIRS": local_dirs, "LOCAL_USER_DIRS": str(places.cache)}
        localize = localization(setup, places, self._folders.localizer, config.cache_mib)
        launch = replace(launch, extension_data=b"", has_log_folder=True, program=replace(launch.program, env=env))
        if docker := docker_request(config.env | setup.env, [file.link for file in setup.files]):
            return self._in_image(launch, docker, setup, places, localize)
        return replace(launch, program=replace(launch.program, script=launch_script(localize, setup)))

    def _inherited_env(self) -> dict[str, str]:
        env = {"HADOOP_CONF_DIR": str(self._folders.conf), "PATH": os.defpath}
        env |= {name: os.environ[name] for name in INHERITED if name in os.environ} | self._config.env
        if "JAVA_HOME" not in env and (java := shutil.which("java", path=env["PATH"])):
            env["JAVA_HOME"] = str(Path(java).resolve().parent.parent)
        return env

    def _in_image(
        self, launch: Launch, docker: DockerRequest, setup: ContainerSetup, places: UserFolders, localize: str
    ) -> Launch:
        """As in YARN, an image's own JAVA_HOME and the like count over the node's."""
        env = dict(launch.program.env)
        inherited = {name: env.pop(name) for name in INHERITED if name in env and name != "PATH"}
        # Inside, it may be root or have no name, and HDFS would take it for that.
        prelude = defaults(inherited | {"HADOOP_USER_NAME": launch.user})
        files = {file.link: str(cached_path(asdict(file), places.cache)) for file in setup.files}
        mounts = (
            *(VolumeMount(str(folder)) for folder in places.applications),
            *(VolumeMount(str(folder), read_only=True) for folder in (places.cache, self._folders.conf)),
            *(VolumeMount(files[link], target, read_only=True) for target, link in docker.file_mounts.items()),
        )
        return replace(
            launch,
            program=replace(launch.program, script=launch_script(prelude, setup), env=env, image=docker.image),
            image_setup=ImageSetup(before_image(prelude + localize), mounts, docker.host_mounts),
        )

    async def close(self) -> None:
        for server in self._servers.values():
            server.close()
        await self._services.close()
        await self._relay.close()
        await self._site.cleanup()

    async def _listen_anywhere(self, service: str, host: str, port: int) -> int:
        try:
            return await self._listen(service, host, port)
        except OSError:
            return await self._listen(service, host, 0)

    async def _listen(self, service: str, host: str, port: int) -> int:
        if (service, host, port) not in self._servers:
            server = await (
                asyncio.get_running_loop().create_server(self._site.server, host, port)
                if service == "shuffle" and self._site.server
                else asyncio.start_server(partial(self._relay.pass_on, service), host, port)
            )
            port = server.sockets[0].getsockname()[1]
            self._servers[service, host, port] = server
        return port


class RpcRelay:
    """Passes each connection on to the manager, over the node's own credentials, and says whose it is."""

    def __init__(self, manager: ManagerAddress) -> None:
        self.node = ""
        self._sessions = [open_session(manager, url) for url in manager.urls]
        self._open: set[asyncio.StreamWriter] = set()

    async def pass_on(self, service: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open.add(writer)
        try:
            if len(self._open) <= MOST_CONNECTIONS:
                uid = None if service == "containers" else peer_uid(writer.transport)
                user = "" if uid is None else await asyncio.to_thread(user_name, uid)
                with suppress(TimeoutError, asyncio.CancelledError):
                    async with await self._dial({"service": service, "node": self.node, "user": user}) as tunnel:
                        await splice(reader, writer, tunnel)
        finally:
            self._open.discard(writer)
            writer.close()

    async def close(self) -> None:
        for writer in self._open:
            writer.close()
        for session in self._sessions:
            await session.close()

    async def _dial(self, query: dict[str, str]) -> ClientWebSocketResponse:
        async with asyncio.timeout(PATIENCE_S):
            while not self._sessions[0].closed:
                session = self._sessions[0]
                try:
                    return await session.ws_connect(TUNNEL_PATH, params=query)
                except (ClientError, OSError):
                    self._sessions.sort(key=lambda each, failed=session: each is failed)  # type: ignore[misc]
                    await asyncio.sleep(RETRY_S)
        raise TimeoutError
