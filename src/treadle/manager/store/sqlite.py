"""The default database: one file, on the manager's own disk."""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import psutil

from treadle.manager.store.database import SCAN_ROWS, Database, Row, StoreFailed
from treadle.model.errors import InputError

NETWORK_FILE_SYSTEMS = (
    *("nfs", "nfs4", "cifs", "smb3", "afs", "ceph", "lustre", "gpfs", "beegfs", "wekafs", "panfs", "9p"),
    *("fuse.sshfs", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone", "fuse.juicefs"),
)
Result = TypeVar("Result")


def require_local_disk(path: Path) -> None:
    """Locks and write-ahead logs cannot be trusted over a network."""
    resolved = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)]
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if mount and mount.fstype in NETWORK_FILE_SYSTEMS:
        cause = f"the store cannot be on a network file system ({mount.fstype}); set TREADLE_HOME to a local folder"
        raise InputError(cause, path)


class Sqlite(Database):
    """The lock on the manager's home keeps other managers out, so this one is always in charge."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        path.touch(0o600)
        with self._failing():
            self._writer = self._connect()
            self._writer.execute("PRAGMA journal_mode = WAL")
            self._writer.execute("PRAGMA synchronous = FULL")
            self._reader = self._connect()

    async def read(self, sql: str, *arguments: object) -> list[Row]:
        with self._failing():
            return self._reader.execute(sql, arguments).fetchall()

    async def scan(self, *queries: tuple[str, Row]) -> AsyncGenerator[tuple[str, list[Row]], None]:
        with self._failing(), closing(self._connect()) as connection:
            connection.execute("BEGIN")
            for sql, arguments in queries:
                cursor = await _in_thread(connection.execute, sql, arguments)
                while rows := cursor.fetchmany(SCAN_ROWS):
                    yield sql, rows
                    await asyncio.sleep(0)

    async def write(self, statements: Mapping[str, Sequence[Row]], *, slow: bool = False) -> None:
        # Only the wait for the disk leaves this thread: another would have to win the interpreter back for every row.
        with self._failing():
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                for sql, rows in statements.items():
                    self._writer.executemany(sql, rows) if rows else self._writer.execute(sql)
                await _in_thread(self._writer.commit)
            finally:
                self._writer.rollback()

    def free_mib(self) -> float:
        return psutil.disk_usage(self.name).free / 2**20

    async def take_charge(self) -> None:
        pass

    async def keep_charge(self) -> None:
        await asyncio.Future()

    def in_charge(self) -> bool:
        return True

    async def aclose(self) -> None:
        self._reader.close()
        self._writer.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.name, isolation_level=None, check_same_thread=False)

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreFailed(f"{self.name}: {error}") from error


async def _in_thread(function: Callable[..., Result], *arguments: object) -> Result:
    """Even when cancelled, waits for the thread to let go of the connection."""
    future = asyncio.get_running_loop().run_in_executor(None, function, *arguments)
    try:
        return await asyncio.shield(future)
    finally:
        if not future.done():
            await asyncio.wait([future])
