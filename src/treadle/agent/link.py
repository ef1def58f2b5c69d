"""The agent's connection to the manager."""

import asyncio
import errno
import logging
import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from itertools import count, cycle
from typing import Protocol

import aiohttp
import msgspec

from treadle.agent.expiry import uptime_ms
from treadle.model.errors import Refused, TreadleError
from treadle.protocol import agent
from treadle.protocol.address import ManagerAddress
from treadle.protocol.agent import LARGEST_FRAME_BYTES, LINK_PATH, FromManager, Hello, Message, Welcome
from treadle.protocol.dial import dial_timeout_s, open_session
from treadle.protocol.errors import NotSent

log = logging.getLogger("treadle.agent")

FIRST_RETRY_S = 0.05
SLOWEST_RETRY_S = 2.0
WELCOME_TIMEOUT_S = 30  # every agent may be dialling at once
FRAME_MESSAGES = 64  # so that even the largest outputs fit one frame


class LinkHandler(Protocol):
    """What the link asks of the agent."""

    def hello(self) -> Hello: ...
    def on_welcome(self, welcome: Welcome) -> None: ...
    def renew_lease(self, until_ms: int) -> None: ...
    def usage_reports(self) -> list[Message]: ...
    async def handle(self, message: FromManager, reply: Callable[[Message], None]) -> None: ...


class ManagerLink:
    """Dials each manager in turn until the leader answers, passes messages, and renews the lease by pings."""

    def __init__(self, address: ManagerAddress) -> None:
        self._address = address
        self.url = address.urls[0]  # of the manager that last welcomed it
        self.is_up = False
        self._outbox: asyncio.Queue[Message] | None = None
        self._welcome: Welcome | None = None
        self._lease_end_ms = 0
        self._not_leader_ms: dict[str, int] = {}  # by address: a moment after which its manager was not the leader

    def send(self, message: Message) -> None:
        """While the link is down the message is dropped, since the next `Hello` reports everything."""
        if self._outbox:
            self._outbox.put_nowait(message)

    async def stay_connected(self, handler: LinkHandler) -> None:
        retry_s, logged, timeouts = FIRST_RETRY_S, dict[str, str](), Counter[str]()
        for url in cycle(self._address.urls):
            began_ms, timeout_s = uptime_ms(), dial_timeout_s(self._address, timeouts[url])
            try:
                async with open_session(self._address, url, timeout_s) as session:
                    socket = await _dial(session, timeout_s)
                    timeouts.clear()
                    await self._serve(socket, handler, url, logged.clear)
            except (aiohttp.ClientError, OSError, TreadleError, msgspec.DecodeError) as error:
                if _proves_not_leader(url, error):
                    self._not_leader_ms[url] = began_ms
                    self._extend_lease_without_leader(handler)
                timeouts[url] = timeouts[url] + 1 if uptime_ms() - began_ms >= timeout_s * 1000 else 0
                if logged.get(url) != (cause := _cause(error)):
                    logged[url] = cause
                    log.warning("no link to the manager at %s: %s", url, cause)
            lasted = uptime_ms() - began_ms > SLOWEST_RETRY_S * 1000
            retry_s = FIRST_RETRY_S if lasted else min(2 * retry_s, SLOWEST_RETRY_S / len(self._address.urls))
            await asyncio.sleep(retry_s * random.uniform(0.5, 1))

    def _extend_lease_without_leader(self, handler: LinkHandler) -> None:
        """While no manager leads, tasks may go on, because a new leader gives each node a whole lease.

        A lease that has expired is not extended: an earlier leader may have given its tasks up.
        """
        welcome, seen_ms = self._welcome, [self._not_leader_ms.get(url, 0) for url in self._address.urls]
        if not (welcome and 0 < welcome.managers <= len(seen_ms) and all(seen_ms)):
            return
        if uptime_ms() < self._lease_end_ms < (until_ms := min(seen_ms) + welcome.lease_ms):
            self._renew(handler, until_ms)

    def _renew(self, handler: LinkHandler, until_ms: int) -> None:
        self._lease_end_ms = until_ms
        handler.renew_lease(until_ms)

    async def _serve(
        self, socket: aiohttp.ClientWebSocketResponse, handler: LinkHandler, url: str, on_welcome: Callable[[], None]
    ) -> None:
        self._outbox = outbox = asyncio.Queue[Message]()
        pinged_ms = {0: uptime_ms()}  # `Hello` is the first
        outbox.put_nowait(handler.hello())
        sender = asyncio.create_task(_send_forever(outbox, socket))
        loop, numbers = asyncio.get_running_loop(), count(1)
        timer: asyncio.TimerHandle | None = None

        def ping() -> None:
            pinged_ms[number := next(numbers)] = uptime_ms()
            for message in (*handler.usage_reports(), agent.Ping(number)):
                outbox.put_nowait(message)
            deadline.reschedule(loop.time() + max(welcome.ping_ms / 1000, 1))

        try:
            async with asyncio.timeout(WELCOME_TIMEOUT_S) as deadline:
                while (frame := await socket.receive()).type == aiohttp.WSMsgType.BINARY:
                    for message in agent.decode_from_manager(frame.data):
                        if isinstance(message, agent.Rejected):
                            raise Refused(message.reason)
                        if self.is_up and uptime_ms() >= self._lease_end_ms:  # the agent was paused
                            raise Refused("its orders are older than the lease")
                        if isinstance(message, Welcome):
                            handler.on_welcome(welcome := message)
                            self._welcome = welcome
                            self.url, self.is_up, message = url, True, agent.Pong(0)
                            on_welcome()
                            log.info("linked to the manager", extra={"fields": {"url": url, "epoch": welcome.epoch}})
                        if not isinstance(message, agent.Pong):
                            await handler.handle(message, outbox.put_nowait)
                        elif message.number in pinged_ms:
                            self._renew(handler, pinged_ms.pop(message.number) + welcome.lease_ms)
                            deadline.reschedule(None)
                            timer = loop.call_later(welcome.ping_ms / 1000, ping)
            raise ConnectionResetError("it hung up")
        finally:
            self._outbox, self.is_up = None, False
            sender.cancel()
            if timer:
                timer.cancel()


async def _send_forever(outbox: asyncio.Queue[Message], socket: aiohttp.ClientWebSocketResponse) -> None:
    with suppress(ConnectionError):
        while True:
            messages = [await outbox.get()]
            messages += [outbox.get_nowait() for _ in range(min(outbox.qsize(), FRAME_MESSAGES - 1))]
            await socket.send_bytes(agent.encode(messages))


async def _dial(session: aiohttp.ClientSession, timeout_s: float) -> aiohttp.ClientWebSocketResponse:
    async with asyncio.timeout(timeout_s):
        try:
            return await session.ws_connect(LINK_PATH, max_msg_size=LARGEST_FRAME_BYTES)
        except aiohttp.WSServerHandshakeError:  # which leaves out the body, where the reason is
            async with session.get(LINK_PATH) as response:
                if response.status == HTTPStatus.BAD_REQUEST:  # it would take a WebSocket now
                    raise Refused("it has only just become the leader") from None
                kind = NotSent if response.status == HTTPStatus.SERVICE_UNAVAILABLE else Refused
                raise kind((await response.json()).get("error", response.reason)) from None


def _proves_not_leader(url: str, error: Exception) -> bool:
    """True if the manager said so, or nobody holds its local socket. A refused port may be only a firewall."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return url.startswith("/") and error.errno in (errno.ENOENT, errno.ECONNREFUSED)
    return isinstance(error, NotSent)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ServerFingerprintMismatch):
        return "its certificate is not the one in this node's ticket"
    if isinstance(error, aiohttp.ClientConnectorError):
        return error.strerror or str(error)
    return str(error) or "it does not answer"
