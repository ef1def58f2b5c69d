"""The manager's end of one agent's connection."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from itertools import count

from msgspec import Raw

from treadle.manager.revisions import beyond
from treadle.model.errors import Refused
from treadle.protocol.agent import LARGEST_FRAME_BYTES, Answer, Attempt, Call, Done, Message, Rescan, encode
from treadle.protocol.errors import Unavailable, VersionSkew

FRAME_BYTES = 2**20  # at which a frame is full
LARGEST_MESSAGE_BYTES = LARGEST_FRAME_BYTES // 2


class Link:
    """Queues messages for one agent, and matches its answers to calls."""

    def __init__(self, node: str, revision: int) -> None:
        self.node = node
        self._revision = revision
        self.heard = time.monotonic()
        self.containers: set[Attempt] = set()  # unfinished, that the agent has or has been sent
        self.problems: tuple[str, ...] = ()  # of its device plugins
        self.open = True
        self.leaving = False
        self._outbox: deque[Raw] = deque()
        self._stirred = asyncio.Event()
        self._calls: dict[int, asyncio.Future[Answer]] = {}
        self._numbers = count(1)

    def require_understood(self, message: Message) -> None:
        if lacking := beyond(self._revision, message):
            raise VersionSkew(f"the agent on {self.node} is too old for {lacking}; an admin must upgrade it")

    def send(self, message: Message) -> None:
        """Refuses a message that the agent would hang up on, or misread."""
        self.require_understood(message)
        if len(encoded := encode(message)) > LARGEST_MESSAGE_BYTES:
            raise Refused(f"its command, variables and paths take over {LARGEST_MESSAGE_BYTES >> 20} MiB")
        self._outbox.append(Raw(encoded))
        self._stirred.set()

    async def frames(self) -> AsyncIterator[bytes]:
        """What there is to send, until the link is closed."""
        while self.open or self._outbox:
            await self._stirred.wait()
            self._stirred.clear()
            while self._outbox:
                frame, size_bytes = [], 0
                while self._outbox and size_bytes < FRAME_BYTES:
                    frame.append(self._outbox.popleft())
                    size_bytes += len(frame[-1])
                yield encode(frame)

    async def call(self, make: Callable[[int], Call | Rescan]) -> Answer:
        """Sends the call that `make` makes of a fresh number, and waits for its answer."""
        number = next(self._numbers)
        answer = self._calls[number] = asyncio.Future[Answer]()
        try:
            self.send(make(number))
            return await answer
        finally:
            del self._calls[number]

    def answered(self, message: Answer) -> None:
        answer = self._calls.get(message.call)
        if answer and not answer.done():
            if isinstance(message, Done) and message.error:
                answer.set_exception(Refused(f"{self.node}: {message.error}"))
            else:
                answer.set_result(message)

    def close(self) -> None:
        self.open = False
        self._stirred.set()
        for answer in self._calls.values():
            if not answer.done():
                answer.set_exception(Unavailable(f"node {self.node} is out of reach"))
