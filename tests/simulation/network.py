"""Connections that behave as TCP's do, with as much of aiohttp's two faces as Treadle uses."""

import asyncio
import errno
import json
import os
import socket
import struct
from collections import Counter, deque
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiohttp
from aiohttp import WSMsgType

from tests.simulation.clock import timeline
from treadle.protocol.agent import LINK_PATH

LATENCY_S = 0.001
SYN_TIMEOUT_S = 3
CLOSED = object()


class Network:
    def __init__(self, desk):
        self.desk = desk  # which learns at once when its peer has lost power
        self.cuts = Counter()  # by (source, target)
        self._stalled = []

    def heal(self, source, target):
        self.cuts[source, target] -= 1
        stalled, self._stalled = self._stalled, []
        for end in stalled:
            self.carry(end)

    def carry(self, end):
        """Delivers, in order, what has had time to cross. Across a cut it waits, as if it were sent again and again."""
        while end.sent and end.sent[0][0] <= timeline.now_us:
            if self.cuts[end.machine, end.peer.machine]:
                self._stalled.append(end)
                return
            data = end.sent.popleft()[1]
            if end.peer.process.alive:
                end.peer.arrived.put_nowait(data)
                if data is CLOSED and end.peer.handler:
                    end.peer.handler.cancel()
            elif end.peer.machine.on:  # which knows of no such connection
                end.peer.send(CLOSED)

    async def connect(self, target):
        here = timeline.process
        if not target.on or self.cuts[here.machine, target] or self.cuts[target, here.machine]:
            await asyncio.sleep(SYN_TIMEOUT_S)
            raise _unreachable(errno.ETIMEDOUT)
        if not target.server:
            await asyncio.sleep(LATENCY_S)
            raise _unreachable(errno.ECONNREFUSED)
        near, far = End(self, here), End(self, target.server.process)
        near.peer, far.peer = far, near
        target.server.accept(far)
        return near

    async def request(self, target, path, headers, body=b"", uid=None):
        """Returns the connection, and the status and body of the answer. With a uid, it is on the Unix socket."""
        end = await self.connect(target)
        try:
            end.send((path, headers, body, uid))
            return end, *await end.read()
        except BaseException:
            end.close_now()
            raise


def _unreachable(number):
    place = SimpleNamespace(host="", port=0, ssl=None)
    return aiohttp.ClientConnectorError(place, OSError(number, os.strerror(number)))


class End:
    """One end of a connection, which serves as a WebSocket too."""

    def __init__(self, network, process):
        self.process, self.machine = process, process.machine
        self.peer = None
        self.sent = deque()
        self.arrived = asyncio.Queue()
        self.closed = False
        self.handler = None  # the task that answers a request, and is cancelled if the client hangs up
        self._network = network
        process.on_exit.append(self.close_now)

    def send(self, data):
        if self.machine.on or self.peer.machine is self._network.desk:
            delay_s = LATENCY_S + self.machine.delay_s + self.peer.machine.delay_s
            self.sent.append((timeline.now_us + int(delay_s * 1e6), data))
            timeline.after(delay_s, self._network.carry, self)

    def close_now(self):
        if not self.closed:
            self.closed = True
            self.send(CLOSED)

    async def read(self):
        if self.closed or (data := await self.arrived.get()) is CLOSED:
            self.closed = True
            raise ConnectionResetError(errno.ECONNRESET, "Connection reset by peer")
        return data

    async def receive(self, timeout=None):
        try:
            async with asyncio.timeout(timeout):
                return SimpleNamespace(type=WSMsgType.BINARY, data=await self.read())
        except ConnectionResetError:
            return SimpleNamespace(type=WSMsgType.CLOSED, data=None)

    async def send_bytes(self, data):
        if self.closed:
            raise ConnectionResetError
        self.send(data)

    async def close(self):
        self.close_now()
        self.arrived.put_nowait(CLOSED)


class Session:
    """In place of an agent's `aiohttp.ClientSession`."""

    def __init__(self, network, machines, address, url, *timeouts):
        host = urlsplit(url).hostname
        target, uid = (machines[host], None) if host else (timeline.process.machine, os.geteuid())
        self._request = partial(network.request, target, headers=address.headers(url), uid=uid)
        self._ends = []
        self._refusal = None

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        for end in self._ends:
            end.close_now()

    async def ws_connect(self, path, **options):
        end, status, body = await self._request(path)
        self._ends.append(end)
        if status != 101:
            self._refusal = SimpleNamespace(status=status, reason="", json=partial(asyncio.sleep, 0, json.loads(body)))
            raise aiohttp.WSServerHandshakeError(None, (), status=status)
        return end

    def get(self, path):
        return nullcontext(self._refusal)


class Server:
    """In place of `web.AppRunner`: hands requests to the application's own middleware and routes."""

    def __init__(self, app, **options):
        self.process = timeline.process
        self._middlewares = app.middlewares
        self._handlers = {route.resource.canonical: route.handler for route in app.router.routes()}

    async def setup(self):
        self.process.machine.server = self
        self.process.on_exit.append(lambda: setattr(self.process.machine, "server", None))

    async def cleanup(self):
        pass

    def accept(self, end):
        self.process.loop.create_task(self._serve(end))

    async def _serve(self, end):
        try:
            try:
                request = Request(end, *await end.read())
            except ConnectionResetError:
                return
            end.handler = None if request.path == LINK_PATH else asyncio.current_task()
            handler = self._handlers[request.path]
            for middleware in reversed(self._middlewares):
                handler = partial(middleware, handler=handler)
            response = await handler(request)
            if not isinstance(response, Stream):
                end.send((response.status, response.body))
        except Exception as error:
            self.process.loop.call_exception_handler({"message": f"{request.path} answers 500", "exception": error})
        finally:
            end.close_now()


class Request(dict):
    method = "POST"

    def __init__(self, end, path, headers, body, uid):
        self.end, self.path, self.headers, self.remote = end, path, headers, end.peer.machine.name
        self.content_length = len(body)
        self._body = body
        self._socket = SimpleNamespace(
            family=socket.AF_INET if uid is None else socket.AF_UNIX,
            getsockopt=lambda *option: struct.pack("iII", 1, uid, uid),
        )

    def get_extra_info(self, name):
        return self._socket

    async def read(self):
        return self._body


class Stream:
    """In place of `web.StreamResponse` and `web.WebSocketResponse`."""

    def __init__(self, status, **options):
        self._status = status

    async def prepare(self, request):
        end = request.end
        self.receive, self.send_bytes, self.write, self.close = end.receive, end.send_bytes, end.send_bytes, end.close
        end.send((self._status, b""))
