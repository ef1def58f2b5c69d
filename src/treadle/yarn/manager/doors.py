"""The ways in: the manager's own ports, and the tunnels by which agents pass on what comes to theirs."""

import asyncio
import socket
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from aiohttp import web

from treadle.manager.identity import Caller
from treadle.manager.limits import Pace
from treadle.model.errors import InputError, Refused
from treadle.protocol.errors import Forbidden, NotSent
from treadle.yarn.manager import proxy, rest
from treadle.yarn.manager.admins import admin
from treadle.yarn.manager.clients import client
from treadle.yarn.manager.masters import node_manager, scheduler
from treadle.yarn.manager.methods import Methods
from treadle.yarn.manager.peers import Peer, identify
from treadle.yarn.messages import Door
from treadle.yarn.sockets import LOOPBACK, peer_uid, splice
from treadle.yarn.wire.containers import MasterIdentifier
from treadle.yarn.wire.errors import INVALID_TOKEN, YarnError
from treadle.yarn.wire.proto import decode
from treadle.yarn.wire.rpc import Answer, Call, Connection

if TYPE_CHECKING:
    from treadle.yarn.manager.gateway import Gateway

MOST_CONNECTIONS = 4096


class Doors:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._manager = gateway.manager
        self._listeners: dict[tuple[str, str, int], asyncio.Server] = {}  # by door, host and port
        self._sites: dict[str, web.AppRunner] = {}
        self._tunnelled: WeakKeyDictionary[asyncio.BaseTransport, Peer] = WeakKeyDictionary()
        self._conversations: set[asyncio.StreamWriter] = set()
        self._paces: defaultdict[str, Pace] = defaultdict(partial(Pace, "calls"))

    async def open(self, host: str, ports: dict[Door, int]) -> dict[Door, int]:
        """Listens there, on loopback, and nowhere else, and returns the ports. One that is taken raises Refused."""
        if not self._sites:
            self._sites = {
                "web": _runner(rest.application(self._gateway)),
                "proxy": _runner(proxy.application(self._gateway)),
            }
            for site in self._sites.values():
                await site.setup()
        hosts = [host] if host == "0.0.0.0" else [host, LOOPBACK]
        for unwanted in self._listeners.keys() - {(door, each, ports[door]) for door in ports for each in hosts}:
            self._listeners.pop(unwanted).close()
        for each in hosts:
            ports = {door: await self._listen(door, each, port) for door, port in ports.items()}
        return ports

    async def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()
        for writer in self._conversations:
            writer.close()
        sites, self._sites, self._listeners = self._sites, {}, {}
        for site in sites.values():
            await site.cleanup()

    async def tunnel(self, http: web.Request, node: str) -> web.StreamResponse:
        service = http.query.get("service", "")
        if service not in ("containers", "rpc", *self._sites):
            raise InputError(f"there is no service {service!r}")
        key = http.headers.get("Authorization", "").partition(" ")[2].strip()
        peer = Peer(node=node, node_key=key, user=http.query.get("user", ""))
        tunnel = web.WebSocketResponse(compress=False, timeout=1)
        await tunnel.prepare(http)
        inner, outer = socket.socketpair()
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(self._protocol(service), inner)
        self._tunnelled[transport] = peer
        await splice(*await asyncio.open_connection(sock=outer), tunnel)
        return tunnel

    async def caller(self, transport: asyncio.BaseTransport | None, claimed: str, stranger: str = "") -> Caller:
        if not transport:
            raise NotSent("the client has gone")
        peer = self._tunnelled.get(transport)
        if not peer:
            peer = Peer((transport.get_extra_info("peername") or ("",))[0], peer_uid(transport))
        claimed = claimed or (stranger if peer.uid is None else "")
        return await identify(self._manager, peer, claimed, self._gateway.options.trusted)

    def admit_call(self, who: str) -> None:
        if self._manager.trouble or not self._manager.in_charge():
            raise NotSent(self._manager.trouble or "the manager cannot reach its store")
        self._paces[who].spend(self._manager.site.settings.manager.requests_per_second)

    async def _listen(self, door: str, host: str, port: int) -> int:
        if (door, host, port) not in self._listeners:
            try:
                listener = await asyncio.get_running_loop().create_server(self._protocol(door), host, port)
            except OSError as error:
                raise Refused(f"cannot listen on {host}:{port} for YARN: {error.strerror}") from None
            port = listener.sockets[0].getsockname()[1]
            self._listeners[door, host, port] = listener
        return port

    def _protocol(self, service: str) -> Callable[[], asyncio.BaseProtocol]:
        if server := service in self._sites and self._sites[service].server:
            return server
        return lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), partial(self._converse, service))

    async def _converse(self, service: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._conversations) >= MOST_CONNECTIONS:
            return writer.close()
        self._conversations.add(writer)
        try:
            with suppress(asyncio.CancelledError):
                admit = partial(self._admit, service, writer.transport)
                await Connection(reader, writer).serve(self._gateway.tokens.password_of, admit)
        finally:
            self._conversations.discard(writer)

    async def _admit(self, service: str, transport: asyncio.BaseTransport, token: bytes | None, claimed: str) -> Answer:
        """A node's port takes only a token for that very node; the manager's takes a master's, or a known user."""
        master = None if token is None else decode(MasterIdentifier, token)
        node = self._gateway.hosts.id_of(self._tunnelled[transport].node) if service == "containers" else None
        if (master and master.node) != node:
            raise YarnError(INVALID_TOKEN, f"this needs a token for {node or 'the manager'}")
        if master:
            return partial(self._answer, [node_manager if node else scheduler], master, str(master.attempt.application))
        caller = await self.caller(transport, claimed)

        async def answer(call: Call) -> bytes:
            """A node's key may be revoked while its tunnel is open."""
            now = await self.caller(transport, claimed) if transport in self._tunnelled else caller
            return await self._answer([client, admin], now, now.user, call)

        return answer

    async def _answer(self, allowed: list[Methods], who: object, name: str, call: Call) -> bytes:
        self.admit_call(name)
        for methods in allowed:
            if call.protocol == methods.protocol:
                return await methods.answer(self._gateway, who, call)
        raise Forbidden(f"{call.protocol} is not offered here, or not without its token")


def _runner(application: web.Application) -> web.AppRunner:
    return web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
