"""The ways in: the manager's own ports, and the tunnels by which agents pass on what comes to theirs."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

from treadle.model.errors import InputError, Refused
from treadle.protocol.errors import Forbidden
from treadle.yarn.manager import proxy, rest
from treadle.yarn.manager.admins import admin
from treadle.yarn.manager.clients import client
from treadle.yarn.manager.identity import Peer
from treadle.yarn.manager.masters import node_manager, scheduler
from treadle.yarn.manager.resource_manager import ResourceManager, RpcProtocol
from treadle.yarn.messages import ListenerName
from treadle.yarn.sockets import LOOPBACK, splice
from treadle.yarn.wire.containers import MasterTokenIdentifier
from treadle.yarn.wire.errors import INVALID_TOKEN, YarnError
from treadle.yarn.wire.proto import decode
from treadle.yarn.wire.rpc import RpcCall, RpcConnection, RpcHandler

MOST_CONNECTIONS = 4096


class Listeners:
    """Accepts connections for RPC, the REST API and the web proxy, and finds out who may call what on each."""

    def __init__(self, rm: ResourceManager) -> None:
        self._rm = rm
        self._listeners: dict[tuple[str, str, int], asyncio.Server] = {}  # by name, host and port
        self._sites: dict[str, web.AppRunner] = {}
        self._connections: set[asyncio.StreamWriter] = set()

    async def open(self, host: str, ports: dict[ListenerName, int]) -> dict[ListenerName, int]:
        """Listens there, on loopback, and nowhere else, and returns the ports. One that is taken raises Refused."""
        if not self._sites:
            self._sites = {
                "web": _runner(rest.application(self._rm)),
                "proxy": _runner(proxy.application(self._rm)),
            }
            for site in self._sites.values():
                await site.setup()
        hosts = [host] if host == "0.0.0.0" else [host, LOOPBACK]
        for unwanted in self._listeners.keys() - {(name, each, ports[name]) for name in ports for each in hosts}:
            self._listeners.pop(unwanted).close()
        for each in hosts:
            ports = {name: await self._listen(name, each, port) for name, port in ports.items()}
        return ports

    async def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()
        for writer in self._connections:
            writer.close()
        sites, self._sites, self._listeners = self._sites, {}, {}
        for site in sites.values():
            await site.cleanup()

    async def tunnel(self, http: web.Request, node: str) -> web.StreamResponse:
        """Serves a connection that an agent accepted on its node, and passes on over a WebSocket."""
        service = http.query.get("service", "")
        if service not in ("containers", "rpc", *self._sites):
            raise InputError(f"there is no service {service!r}")
        key = http.headers.get("Authorization", "").partition(" ")[2].strip()
        peer = Peer(node=node, node_key=key, user=http.query.get("user", ""))
        tunnel = web.WebSocketResponse(compress=False, timeout=1)
        await tunnel.prepare(http)
        inner, outer = socket.socketpair()
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(self._protocol(service), inner)
        self._rm.callers.tunnelled[transport] = peer
        await splice(*await asyncio.open_connection(sock=outer), tunnel)
        return tunnel

    async def _listen(self, name: str, host: str, port: int) -> int:
        if (name, host, port) not in self._listeners:
            try:
                listener = await asyncio.get_running_loop().create_server(self._protocol(name), host, port)
            except OSError as error:
                raise Refused(f"cannot listen on {host}:{port} for YARN: {error.strerror}") from None
            port = listener.sockets[0].getsockname()[1]
            self._listeners[name, host, port] = listener
        return port

    def _protocol(self, service: str) -> Callable[[], asyncio.BaseProtocol]:
        if server := service in self._sites and self._sites[service].server:
            return server
        return lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), partial(self._serve_rpc, service))

    async def _serve_rpc(self, service: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= MOST_CONNECTIONS:
            return writer.close()
        self._connections.add(writer)
        try:
            with suppress(asyncio.CancelledError):
                admit = partial(self._admit, service, writer.transport)
                await RpcConnection(reader, writer).serve(self._rm.tokens.password_of, admit)
        finally:
            self._connections.discard(writer)

    async def _admit(
        self, service: str, transport: asyncio.BaseTransport, token: bytes | None, claimed: str
    ) -> RpcHandler:
        """A node's port takes only a token for that very node; the manager's takes a master's, or a known user."""
        master = None if token is None else decode(MasterTokenIdentifier, token)
        node = self._rm.hosts.id_of(self._rm.callers.tunnelled[transport].node) if service == "containers" else None
        if (master and master.node) != node:
            raise YarnError(INVALID_TOKEN, f"this needs a token for {node or 'the manager'}")
        if master:
            return partial(self._answer, [node_manager if node else scheduler], master, str(master.attempt.application))
        caller = await self._rm.callers.of(transport, claimed)

        async def answer(call: RpcCall) -> bytes:
            """A node's key may be revoked while its tunnel is open."""
            now = await self._rm.callers.of(transport, claimed) if transport in self._rm.callers.tunnelled else caller
            return await self._answer([client, admin], now, now.user, call)

        return answer

    async def _answer(self, allowed: list[RpcProtocol], who: object, name: str, call: RpcCall) -> bytes:
        self._rm.callers.admit_call(name)
        for methods in allowed:
            if call.protocol == methods.protocol:
                return await methods.answer(self._rm, who, call)
        raise Forbidden(f"{call.protocol} is not offered here, or not without its token")


def _runner(application: web.Application) -> web.AppRunner:
    return web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
