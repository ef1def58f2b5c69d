"""PostgreSQL as the store, and leader election through it, for failover to a standby.

The leader counts heartbeats in the `charge` row. A standby that has watched the count stand still for `TAKEOVER_S`
puts its own name there. Every write first locks that row by name, so a deposed manager can store nothing, and what is
not stored is never carried out. Each machine reads only its own clock.
"""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import psycopg
from psycopg.conninfo import conninfo_to_dict

from treadle.manager.store.database import SCAN_ROWS, Database, Row, StoreFailed
from treadle.manager.store.escapes import escaped, unescaped
from treadle.model.errors import InputError

HEARTBEAT_S = 1
SURE_S = 4  # for which a heartbeat proves that it leads
TAKEOVER_S = 5
PATIENCE_S = 30  # with any one transaction

Connection = psycopg.AsyncConnection[Row]


class Postgres(Database):
    """A pool of connections, and this manager's part in leader election."""

    has_standby = True

    def __init__(self, url: str) -> None:
        try:
            parts = conninfo_to_dict(url)
        except psycopg.Error:  # its text would quote the password
            raise InputError("this is not a PostgreSQL URL", place="manager.store") from None
        self.name = f"postgresql://{parts.get('host', '')}/{parts.get('dbname', '')}"
        self._url = url
        self._encoding = "UTF8"
        self._idle: list[Connection] = []
        self._slots = asyncio.Semaphore(8)  # for reads, so that they never hold up a write or a heartbeat
        self._holder = ""
        self._sure_until = 0.0

    async def read(self, sql: str, *arguments: object) -> list[Row]:
        async with self._slots:
            return await self._query(sql, arguments)

    async def scan(self, *queries: tuple[str, Row]) -> AsyncGenerator[tuple[str, list[Row]], None]:
        async with self._connection(None) as connection, connection.transaction():
            await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            for sql, arguments in queries:
                async with connection.cursor("scan") as cursor:
                    await cursor.execute(_spelt(sql), escaped(arguments, connection.info.encoding))
                    while rows := await cursor.fetchmany(SCAN_ROWS):
                        yield sql, unescaped(rows)

    async def write(self, statements: Mapping[str, Sequence[Row]], *, slow: bool = False) -> None:
        timeout_s = None if slow else PATIENCE_S
        async with self._connection(timeout_s) as connection, connection.transaction(), connection.cursor() as cursor:
            # Or a manager that froze in the middle would keep the row from its standby.
            await cursor.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{SURE_S}s'")
            if self._holder:
                await cursor.execute("SELECT 1 FROM charge WHERE holder = %s FOR KEY SHARE", [self._holder])
                if not cursor.rowcount:
                    raise StoreFailed("another manager has become the leader")
            else:
                await cursor.execute("SELECT pg_advisory_xact_lock(0)")  # two managers may find the store empty
            storable = partial(escaped, encoding=connection.info.encoding)
            for sql, rows in statements.items():
                await (cursor.executemany(_spelt(sql), map(storable, rows)) if rows else cursor.execute(sql))

    async def become_leader(self) -> None:
        watched, since = None, 0.0
        while True:
            ((holder, beat),) = await self._query("SELECT holder, beat FROM charge", ())
            if (holder, beat) != watched:
                watched, since = (holder, beat), time.monotonic()
            if holder in ("", self._holder) or time.monotonic() - since >= TAKEOVER_S:
                name, asked = f"{os.getpid()}:{secrets.token_hex(8)}", time.monotonic()
                claim = "UPDATE charge SET holder = ? WHERE holder = ? AND beat = ? RETURNING 1"
                if await self._query(claim, (name, holder, beat)):
                    self._holder, self._sure_until = name, asked + SURE_S
                    return
            await asyncio.sleep(HEARTBEAT_S / 2)

    async def stay_leader(self) -> None:
        while True:
            asked = time.monotonic()
            beat = "UPDATE charge SET beat = beat + 1 WHERE holder = ? RETURNING 1"
            if not await self._query(beat, (self._holder,), SURE_S):
                raise StoreFailed("another manager has become the leader")
            self._sure_until = asked + SURE_S
            await asyncio.sleep(HEARTBEAT_S)

    def is_leader(self) -> bool:
        return time.monotonic() < self._sure_until

    async def aclose(self) -> None:
        if self.is_leader():
            with suppress(StoreFailed):
                await self._query(
                    "UPDATE charge SET holder = '' WHERE holder = ? RETURNING 1", (self._holder,), HEARTBEAT_S
                )
        await self._drop_idle()

    async def _query(self, sql: str, arguments: Row, timeout_s: float = PATIENCE_S) -> list[Row]:
        async with self._connection(timeout_s) as connection:
            cursor = await connection.execute(_spelt(sql), escaped(arguments, connection.info.encoding))
            return unescaped(await cursor.fetchall())

    @asynccontextmanager
    async def _connection(self, timeout_s: float | None) -> AsyncIterator[Connection]:
        try:
            connection = self._idle.pop() if self._idle else await self._connect()
            cutter = timeout_s and asyncio.get_running_loop().call_later(timeout_s, _cut, connection)
            try:
                yield connection
            except BaseException:
                await connection.close()
                raise
            finally:
                if cutter:
                    cutter.cancel()
            self._idle.append(connection)
        except psycopg.Error as error:
            await self._drop_idle()
            raise StoreFailed(f"{self.name}: {' '.join(str(error).split())}") from error

    async def _connect(self) -> Connection:
        """Speaks the database's own encoding, so that the server converts nothing. SQL_ASCII takes any bytes."""
        connect = partial(Connection.connect, self._url, autocommit=True, connect_timeout=SURE_S)
        while True:
            connection = await connect(client_encoding=self._encoding)
            own = connection.info.parameter_status("server_encoding")
            if not own or own in ("SQL_ASCII", connection.info.parameter_status("client_encoding")):
                return connection
            self._encoding = own
            await connection.close()

    async def _drop_idle(self) -> None:
        while self._idle:
            await self._idle.pop().close()


def _spelt(sql: str) -> str:
    return sql.replace("?", "%s")


def _cut(connection: Connection) -> None:
    """Fails whatever waits on the connection. Cancelling would ask the server, which may be the one that is frozen."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as wire:
        wire.shutdown(socket.SHUT_RDWR)
