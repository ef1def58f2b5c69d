"""Backups. Each is a store in a SQLite file, whichever database it was taken from or is restored to."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from treadle.manager.limits import ID_BURST, IDS_PER_SECOND
from treadle.manager.records import Counters
from treadle.manager.store import Store, migrations, schema
from treadle.manager.store.batch import Batch
from treadle.manager.store.database import Database, Row, StoreFailed
from treadle.manager.store.sqlite import Sqlite
from treadle.model.errors import InputError

_USED = "SELECT 1 FROM records WHERE kind = 'Counters'"


async def back_up(database: Database, file: Path) -> None:
    """Safe while a manager runs, even one of an earlier version: the store is only read."""
    async with aclosing(database):
        if file.exists():
            raise InputError("it exists already", file)
        if not os.access(file.parent, os.W_OK):
            raise InputError("its folder is missing, or you may not write there", file)
        partial = file.with_name(f".{file.name}.partial")
        partial.unlink(missing_ok=True)
        try:
            async with aclosing(Sqlite(partial)) as copy:
                await _copy(database, copy)
            partial.rename(file)
        finally:
            partial.unlink(missing_ok=True)


async def restore(file: Path, database: Database) -> int:
    """Fills an empty store, and returns the next job's id."""
    async with aclosing(database), _upgraded_copy(file) as source:
        await migrations.create(database)
        if await database.read(_USED):
            raise InputError("this store is in use; move it away, or name an empty one", database.name)
        await migrations.upgrade(database)
        counters = next(record for record in await Store(source).records() if isinstance(record, Counters))

        # Skip every id and epoch that the cluster can have given out since.
        now_ms = max(counters.now_ms, time.time_ns() // 10**6)
        skipped = ID_BURST + (now_ms - counters.now_ms) * IDS_PER_SECOND // 1000
        counters = replace(counters, last_id=counters.last_id + skipped, epoch=counters.epoch + skipped, now_ms=now_ms)
        last = Batch()
        last.put_record(counters)
        await source.write(last.statements())

        # The records go last and together, so that a restore that was cut short can be run again.
        tables = {table.select: table for table in schema.TABLES}
        records: list[Row] = []
        async for sql, rows in source.scan(*((sql, ()) for sql in tables)):
            if tables[sql] is schema.RECORDS:
                records += rows
            else:
                await database.write({tables[sql].put: rows})
        await database.write({schema.RECORDS.put: records})
        return counters.last_id + 1


@asynccontextmanager
async def _upgraded_copy(file: Path) -> AsyncIterator[Database]:
    with TemporaryDirectory(prefix="treadle-restore-") as folder:
        async with aclosing(Sqlite(file)) as backup, aclosing(Sqlite(Path(folder, "store.db"))) as copy:
            await _copy(backup, copy)
            await migrations.upgrade(copy)
            yield copy


async def _copy(source: Database, empty: Database) -> None:
    """The copy has the source's version."""
    try:
        version, used = await migrations.version_of(source), await source.read(_USED)
    except StoreFailed as error:
        raise InputError(f"no store can be read here ({error.__cause__})", source.name) from None
    if not used:
        raise InputError("no manager has used this store", source.name)
    await migrations.upgrade(empty, to=version)
    tables = {f"SELECT * FROM {table.name}": table.name for table in schema.TABLES}
    async for sql, rows in source.scan(*((sql, ()) for sql in tables)):
        await empty.write({f"INSERT INTO {tables[sql]} VALUES ({', '.join('?' * len(rows[0]))})": rows})
