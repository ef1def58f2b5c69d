"""Asks the kernel whose a TCP socket on this machine is, and carries a socket's bytes over a WebSocket."""

import asyncio
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from aiohttp import ClientWebSocketResponse, WSMsgType, web

from treadle.protocol.host import boot_id

ESTABLISHED, LISTENING = 1, 10
LOOPBACK = "127.0.0.1"
CHUNK_BYTES = 64 * 2**10
Endpoint = tuple[str, int]

_SOCK_DIAG, _BY_FAMILY, _REQUEST = 4, 20, 1
_NO_COOKIE = b"\xff" * 8
_HEADER = struct.Struct("=IHH8x")  # length, type, flags
_ANSWER = struct.Struct("=xB62xII")  # state, uid, inode


def owner(end: Endpoint, other: Endpoint, state: int = ESTABLISHED) -> int | None:
    """The uid of the socket at `end` that is connected to `other`, or would accept it. None if it is not here."""
    near, far = ip_address(end[0]), ip_address(other[0])
    family = socket.AF_INET if near.version == 4 else socket.AF_INET6
    question = struct.pack("=BB2xi", family, socket.IPPROTO_TCP, -1)
    question += struct.pack("!HH16s16s4x", end[1], other[1], near.packed, far.packed) + _NO_COOKIE
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(question), _BY_FAMILY, _REQUEST) + question)
        answer = kernel.recv(1024)
    if _HEADER.unpack_from(answer)[1] != _BY_FAMILY:
        return None
    found, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that its owner has closed lingers without an inode, and reads as root's.
    return int(uid) if found == state and inode else None


def peer_uid(transport: asyncio.BaseTransport) -> int | None:
    peer = transport.get_extra_info("peername")
    return owner(peer, transport.get_extra_info("sockname")) if peer else None


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def this_network() -> str:
    """The same for any two processes that share a loopback interface."""
    return boot_id() + str(Path("/proc/self/ns/net").readlink())


async def splice(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, tunnel: ClientWebSocketResponse | web.WebSocketResponse
) -> None:
    """Copies both ways, until either end hangs up."""

    async def outwards() -> None:
        with suppress(OSError):
            while chunk := await reader.read(CHUNK_BYTES):
                await tunnel.send_bytes(chunk)
        await tunnel.close()

    sending = asyncio.create_task(outwards())
    try:
        with suppress(OSError):
            while (frame := await tunnel.receive()).type == WSMsgType.BINARY:
                writer.write(frame.data)
                await writer.drain()
    finally:
        sending.cancel()
        writer.close()
