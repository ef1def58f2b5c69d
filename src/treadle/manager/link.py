"""The manager's end of one agent's connection."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from itertools import count

from treadle.model.errors import Refused
from treadle.protocol.agent import Attempt, Call, Done, Look, Message, Output, encode
from treadle.protocol.errors import Unavailable

FRAME_MESSAGES = 8  # so that even the largest launches fit one frame


class Link:
    def __init__(self, node: str) -> None:
        self.node = node
        self.heard = time.monotonic()
        self.containers: set[Attempt] = set()  # unfinished, that the agent has or has been sent
        self.problems: tuple[str, ...] = ()  # of its device plugins
        self.open = True
        self._outbox: list[Message] = []
        self._stirred = asyncio.Event()
        self._calls: dict[int, asyncio.Future[Output | Done]] = {}
        self._numbers = count(1)

    def send(self, message: Message) -> None:
        self._outbox.append(message)
        self._stirred.set()

    async def frames(self) -> AsyncIterator[bytes]:
        """What there is to send, until the link is closed."""
        while self.open or self._outbox:
            await self._stirred.wait()
            self._stirred.clear()
            messages, self._outbox = self._outbox, []
            for start in range(0, len(messages), FRAME_MESSAGES):
                yield encode(messages[start : start + FRAME_MESSAGES])

    async def call(self, make: Callable[[int], Call | Look]) -> Output | Done:
        """Sends the call that `make` makes of a fresh number, and waits for its answer."""
        number = next(self._numbers)
        answer = self._calls[number] = asyncio.Future[Output | Done]()
        self.send(make(number))
        try:
            return await answer
        finally:
            del self._calls[number]

    def answered(self, message: Output | Done) -> None:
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
