"""Group commit: nothing leaves the manager before the facts behind it are durable."""

import asyncio
from collections.abc import Callable

from treadle.manager.store.batch import Batch
from treadle.manager.store.database import Database
from treadle.protocol.errors import Unavailable


class Journal:
    """Gathers changes while one commit is written, stores them in the next, and then runs their effects."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._batch = Batch()
        self._effects: list[Callable[[], object]] = []
        self._waiters: set[asyncio.Future[None]] = set()
        self._wanted = asyncio.Event()
        self._writing = False
        self._failure: Exception | None = None

    @property
    def batch(self) -> Batch:
        """Takes changes for the next commit."""
        self._wanted.set()
        return self._batch

    def then(self, effect: Callable[[], object]) -> None:
        """Calls `effect` once every change so far is durable, after earlier effects; if that never is, never."""
        self._effects.append(effect)
        self._wanted.set()

    async def settled(self) -> None:
        """Waits until every change so far is durable."""
        if self._failure:
            raise Unavailable(str(self._failure))
        if self._writing or self._wanted.is_set():
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.add(waiter)
            waiter.add_done_callback(self._waiters.discard)
            self.then(lambda: None if waiter.done() else waiter.set_result(None))
            await waiter

    def fail(self, failure: Exception) -> None:
        """Gives up all that is not yet stored. The manager is then ahead of its store, and must be built again."""
        self._failure = self._failure or failure
        self._wanted.set()
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_exception(Unavailable(str(self._failure)))

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            if self._failure:
                raise self._failure
            self._wanted.clear()
            batch, effects = self._batch, self._effects
            self._batch, self._effects = Batch(), []
            if batch:
                self._writing = True
                await self._database.write(batch.statements())
                self._writing = False
            for effect in effects:
                effect()
