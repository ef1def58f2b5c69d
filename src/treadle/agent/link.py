"""The agent's end of its connection: finds the manager in charge, and finds it again."""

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

from treadle.agent.lease_file import uptime_ms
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


class Speaker(Protocol):
    def hello(self) -> Hello: ...
    def welcomed(self, welcome: Welcome) -> None: ...
    def renew(self, until_ms: int) -> None: ...
    def news(self) -> list[Message]: ...
    async def obey(self, message: FromManager, reply: Callable[[Message], None]) -> None: ...


class Link:
    def __init__(self, address: ManagerAddress) -> None:
        self._address = address
        self.url = address.urls[0]  # of the manager that last welcomed it
        self.is_up = False
        self._outbox: Outbox | None = None
        self._welcome: Welcome | None = None
        self._lease_end_ms = 0
        self._idle_ms: dict[str, int] = {}  # by address: a moment after which its manager was not in charge

    def send(self, message: Message) -> None:
        """With no link it is dropped: the next `Hello` says it all."""
        if self._outbox:
            self._outbox.put(message)

    async def keep(self, speaker: Speaker) -> None:
        retry_s, said, timeouts = FIRST_RETRY_S, dict[str, str](), Counter[str]()
        for url in cycle(self._address.urls):
            began_ms, patience_s = uptime_ms(), dial_timeout_s(self._address, timeouts[url])
            try:
                async with open_session(self._address, url, patience_s) as session:
                    socket = await _dial(session, patience_s)
                    timeouts.clear()
                    await self._converse(socket, speaker, url, said.clear)
            except (aiohttp.ClientError, OSError, TreadleError, msgspec.DecodeError) as error:
                if _shows_no_leader(url, error):
                    self._idle_ms[url] = began_ms
                    self._run_on(speaker)
                timeouts[url] = timeouts[url] + 1 if uptime_ms() - began_ms >= patience_s * 1000 else 0
                if said.get(url) != (cause := _cause(error)):
                    said[url] = cause
                    log.warning("no link to the manager at %s: %s", url, cause)
            lasted = uptime_ms() - began_ms > SLOWEST_RETRY_S * 1000
            retry_s = FIRST_RETRY_S if lasted else min(2 * retry_s, SLOWEST_RETRY_S / len(self._address.urls))
            await asyncio.sleep(retry_s * random.uniform(0.5, 1))

    def _run_on(self, speaker: Speaker) -> None:
        """Whoever takes charge gives each node a whole lease, so tasks may run on while nobody has.

        But not once the lease has run out: an earlier manager may have given them up.
        """
        welcome, seen_ms = self._welcome, [self._idle_ms.get(url, 0) for url in self._address.urls]
        if not (welcome and 0 < welcome.managers <= len(seen_ms) and all(seen_ms)):
            return
        if uptime_ms() < self._lease_end_ms < (until_ms := min(seen_ms) + welcome.lease_ms):
            self._renew(speaker, until_ms)

    def _renew(self, speaker: Speaker, until_ms: int) -> None:
        self._lease_end_ms = until_ms
        speaker.renew(until_ms)

    async def _converse(
        self, socket: aiohttp.ClientWebSocketResponse, speaker: Speaker, url: str, on_welcome: Callable[[], None]
    ) -> None:
        self._outbox = outbox = Outbox()
        pinged_ms = {0: uptime_ms()}  # `Hello` is the first
        outbox.put(speaker.hello())
        sender = asyncio.create_task(outbox.pour(socket))
        loop, numbers = asyncio.get_running_loop(), count(1)
        timer: asyncio.TimerHandle | None = None

        def ping() -> None:
            pinged_ms[number := next(numbers)] = uptime_ms()
            for message in (*speaker.news(), agent.Ping(number)):
                outbox.put(message)
            patience.reschedule(loop.time() + max(welcome.ping_ms / 1000, 1))

        try:
            async with asyncio.timeout(WELCOME_TIMEOUT_S) as patience:
                while (frame := await socket.receive()).type == aiohttp.WSMsgType.BINARY:
                    for message in agent.decode_from_manager(frame.data):
                        if isinstance(message, agent.Rejected):
                            raise Refused(message.reason)
                        if self.is_up and uptime_ms() >= self._lease_end_ms:  # the agent was paused
                            raise Refused("its orders are older than the lease")
                        if isinstance(message, Welcome):
                            speaker.welcomed(welcome := message)
                            self._welcome = welcome
                            self.url, self.is_up, message = url, True, agent.Pong(0)
                            on_welcome()
                            log.info("linked to the manager", extra={"fields": {"url": url, "epoch": welcome.epoch}})
                        if not isinstance(message, agent.Pong):
                            await speaker.obey(message, outbox.put)
                        elif message.number in pinged_ms:
                            self._renew(speaker, pinged_ms.pop(message.number) + welcome.lease_ms)
                            patience.reschedule(None)
                            timer = loop.call_later(welcome.ping_ms / 1000, ping)
            raise ConnectionResetError("it hung up")
        finally:
            self._outbox, self.is_up = None, False
            sender.cancel()
            if timer:
                timer.cancel()


class Outbox:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._stirred = asyncio.Event()

    def put(self, message: Message) -> None:
        self._messages.append(message)
        self._stirred.set()

    async def pour(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        with suppress(ConnectionError):
            while await self._stirred.wait():
                self._stirred.clear()
                messages, self._messages = self._messages, []
                for start in range(0, len(messages), FRAME_MESSAGES):
                    await socket.send_bytes(agent.encode(messages[start : start + FRAME_MESSAGES]))


async def _dial(session: aiohttp.ClientSession, patience_s: float) -> aiohttp.ClientWebSocketResponse:
    async with asyncio.timeout(patience_s):
        try:
            return await session.ws_connect(LINK_PATH, max_msg_size=LARGEST_FRAME_BYTES)
        except aiohttp.WSServerHandshakeError:  # which leaves out the body, where the reason is
            async with session.get(LINK_PATH) as response:
                if response.status == HTTPStatus.BAD_REQUEST:  # it would take a WebSocket now
                    raise Refused("it has only just taken charge") from None
                kind = NotSent if response.status == HTTPStatus.SERVICE_UNAVAILABLE else Refused
                raise kind((await response.json()).get("error", response.reason)) from None


def _shows_no_leader(url: str, error: Exception) -> bool:
    """Its own word, or a socket on this machine that nobody holds. A refused port may be a firewall's doing."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return url.startswith("/") and error.errno in (errno.ENOENT, errno.ECONNREFUSED)
    return isinstance(error, NotSent)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ServerFingerprintMismatch):
        return "its certificate is not the one in this node's ticket"
    if isinstance(error, aiohttp.ClientConnectorError):
        return error.strerror or str(error)
    return str(error) or "it does not answer"
