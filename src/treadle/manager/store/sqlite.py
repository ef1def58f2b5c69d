"""The default database: one file, on the manager's own disk."""

import asyncio
import os
import re
import shutil
import sqlite3
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from typing import TypeVar

from treadle.manager.store.database import SCAN_ROWS, Database, Row, StoreFailed
from treadle.manager.store.escapes import escaped, unescaped
from treadle.manager.store.reserve import MIB, Reserve
from treadle.model.errors import InputError

NETWORK_FILE_SYSTEMS = (
    *("nfs", "nfs4", "cifs", "smb3", "afs", "ceph", "lustre", "gpfs", "beegfs", "wekafs", "panfs", "9p"),
    *("fuse.sshfs", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone", "fuse.juicefs"),
)
# A full quota, or a full disk under one of the side files, is not reported as SQLITE_FULL.
NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_SHMOPEN)
FIRST_STEP_BYTES = 32 * 2**10
Result = TypeVar("Result")


def require_local_disk(path: Path) -> None:
    """Locks and write-ahead logs cannot be trusted over a network."""
    if (kind := file_system_of(path, Path("/proc/self/mounts").read_bytes())) in NETWORK_FILE_SYSTEMS:
        cause = f"the store cannot be on a network file system ({kind}); set TREADLE_HOME to a local folder"
        raise InputError(cause, path)


def file_system_of(path: Path, mounts: bytes) -> str:
    """Its type, by a table in the form of fstab(5). Of two mounts at one point, the later hides the earlier."""
    kinds = {}
    for line in mounts.splitlines():
        _, point, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), point)
        kinds[os.fsdecode(point)] = os.fsdecode(kind)
    resolved = path.resolve()
    return next((kinds[str(each)] for each in (resolved, *resolved.parents) if str(each) in kinds), "")


class Sqlite(Database):
    """The lock on the manager's home keeps other managers out, so this one is always the leader."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        path.touch(0o600)
        self._reserve = Reserve(path)
        with self._failing():
            for step_bytes in _steps():
                with self._releasing(step_bytes):
                    self._writer, self._reader = self._open()
                    break

    async def read(self, sql: str, *arguments: object) -> list[Row]:
        with self._failing():
            return unescaped(self._reader.execute(sql, escaped(arguments)).fetchall())

    async def scan(self, *queries: tuple[str, Row]) -> AsyncGenerator[tuple[str, list[Row]], None]:
        with self._failing(), closing(self._connect()) as connection:
            connection.execute("BEGIN")
            for sql, arguments in queries:
                cursor = await _in_thread(connection.execute, sql, escaped(arguments))
                while rows := cursor.fetchmany(SCAN_ROWS):
                    yield sql, unescaped(rows)
                    await asyncio.sleep(0)

    async def write(self, statements: Mapping[str, Sequence[Row]], *, slow: bool = False) -> None:
        with self._failing():
            for step_bytes in _steps():
                with self._releasing(step_bytes):
                    if step_bytes:  # so that the log's room is used again
                        await _in_thread(self._writer.executescript, "PRAGMA wal_checkpoint(PASSIVE)")
                    await self._commit(statements)
                    break

    def free_mib(self) -> float:
        return shutil.disk_usage(self.name).free / MIB

    def reserved_mib(self) -> float:
        return self._reserve.spendable_bytes() / MIB

    async def reserve(self, mib: int) -> None:
        await _in_thread(self._reserve.refill, mib)

    def unlock_reserve(self) -> None:
        self._reserve.unlock()

    async def become_leader(self) -> None:
        pass

    async def stay_leader(self) -> None:
        await asyncio.Future()

    def is_leader(self) -> bool:
        return True

    async def aclose(self) -> None:
        self._reader.close()
        self._writer.close()

    async def _commit(self, statements: Mapping[str, Sequence[Row]]) -> None:
        # Only the wait for the disk leaves this thread: another would have to win the interpreter back for every row.
        try:
            self._writer.execute("BEGIN IMMEDIATE")
            for sql, rows in statements.items():
                self._writer.executemany(sql, map(escaped, rows)) if rows else self._writer.execute(sql)
            await _in_thread(self._writer.commit)
        finally:
            self._writer.rollback()

    def _open(self) -> tuple[sqlite3.Connection, sqlite3.Connection]:
        with ExitStack() as on_failure:
            writer = on_failure.enter_context(closing(self._connect()))
            writer.execute("PRAGMA journal_mode = WAL")
            writer.execute("PRAGMA synchronous = FULL")
            reader = self._connect()
            on_failure.pop_all()
        return writer, reader

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.name, isolation_level=None, check_same_thread=False)

    @contextmanager
    def _releasing(self, step_bytes: int) -> Iterator[None]:
        """Swallows a failure for want of room, if some of the reserve could be given up."""
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in NO_ROOM or not self._reserve.release(step_bytes):
                raise

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreFailed(f"{self.name}: {error}") from error


def _steps() -> Iterator[int]:
    """The reserve goes a little at a time, since whatever filled the disk will take what a write leaves."""
    yield 0
    yield from (FIRST_STEP_BYTES << tries for tries in count())


async def _in_thread(function: Callable[..., Result], *arguments: object) -> Result:
    """Even when cancelled, waits for the thread to let go of the connection."""
    future = asyncio.get_running_loop().run_in_executor(None, function, *arguments)
    try:
        return await asyncio.shield(future)
    finally:
        if not future.done():
            await asyncio.wait([future])
