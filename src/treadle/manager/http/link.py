"""Carries an agent's link over a WebSocket."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from aiohttp import WSMsgType, web

from treadle.manager.leader import Manager
from treadle.manager.link import Link
from treadle.model.errors import Refused, TreadleError
from treadle.protocol.agent import LARGEST_FRAME_BYTES, FromAgent, Hello, Rejected, decode_from_agent, encode

log = logging.getLogger("treadle.manager")

HELLO_TIMEOUT_S = 30
MISSED_PINGS = 3

Check = Callable[[], Awaitable[object]]


async def serve_link(manager: Manager, http: web.Request, node: str | None, check_key: Check) -> web.StreamResponse:
    """`node` is the only one for which the agent may speak; None lets it choose."""
    socket = web.WebSocketResponse(max_msg_size=LARGEST_FRAME_BYTES, compress=False, timeout=1)
    try:
        await socket.prepare(http)
    except ConnectionError:  # the agent has already hung up
        return web.Response()
    with suppress(ConnectionError, TimeoutError):
        try:
            await _converse(manager, socket, node, http.remote or manager.site.host, check_key)
        except (TreadleError, msgspec.DecodeError) as error:
            log.warning("an agent was rejected: %s", error, extra={"fields": {"node": node, "from": http.remote}})
            await socket.send_bytes(encode([Rejected(str(error))]))
    return socket


async def _converse(
    manager: Manager, socket: web.WebSocketResponse, node: str | None, peer_address: str, check_key: Check
) -> None:
    messages = await _receive(socket, HELLO_TIMEOUT_S)
    hello = messages.pop(0) if messages else None
    if not isinstance(hello, Hello):
        raise Refused("an agent must begin with Hello")
    if node not in (None, hello.node.name):
        raise Refused(f"this key is for node {node}, and not {hello.node.name}; join again under the new name")
    await check_key()  # the node may have been removed since it dialled
    link = manager.greet(hello, peer_address)
    sender = asyncio.create_task(_send(link, socket))
    try:
        while link.open:
            async with manager.agents.turn:
                manager.agents.receive(link, messages)
                await asyncio.sleep(0)
            messages = await _receive(socket, MISSED_PINGS * manager.agents.ping_ms / 1000)
    finally:
        sender.cancel()
        manager.agents.disconnected(link)


async def _receive(socket: web.WebSocketResponse, timeout_s: float) -> list[FromAgent]:
    frame = await socket.receive(timeout_s)
    if frame.type != WSMsgType.BINARY:
        raise ConnectionResetError
    return decode_from_agent(frame.data)


async def _send(link: Link, socket: web.WebSocketResponse) -> None:
    with suppress(ConnectionError):
        async for frame in link.frames():
            await socket.send_bytes(frame)
        await socket.close()
