"""Backups. Each is a store in a SQLite file, whichever database it was taken from or is restored to."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path

from msgspec.structs import replace

from treadle.manager.limits import ID_BURST, IDS_PER_SECOND
from treadle.manager.records import Counters
from treadle.manager.store import Store, schema
from treadle.manager.store.batch import Batch
from treadle.manager.store.database import Database, Row, StoreFailed
from treadle.manager.store.sqlite import Sqlite
from treadle.model.errors import InputError


async def back_up(database: Database, file: Path) -> None:
    """Safe while a manager runs."""
    if file.exists():
        raise InputError("it exists already", file)
    if not os.access(file.parent, os.W_OK):
        raise InputError("its folder is missing, or you may not write there", file)
    partial = file.with_name(f".{file.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        async with aclosing(database), aclosing(Sqlite(partial)) as copy:
            await _counters(database)
            await Store(copy).prepare()
            async for table, rows in _rows(database):
                await copy.write({table.put: rows})
        partial.rename(file)
    finally:
        partial.unlink(missing_ok=True)


async def restore(file: Path, database: Database) -> int:
    """Fills an empty store, and returns the next job's id."""
    async with aclosing(database), aclosing(Sqlite(file)) as source:
        counters = await _counters(source)
        await Store(database).prepare()
        if await Store(database).records():
            raise InputError("this store is in use; move it away, or name an empty one", database.name)

        # Skip every id and epoch that the cluster can have given out since.
        now_ms = max(counters.now_ms, time.time_ns() // 10**6)
        skipped = ID_BURST + (now_ms - counters.now_ms) * IDS_PER_SECOND // 1000
        counters = replace(counters, last_id=counters.last_id + skipped, epoch=counters.epoch + skipped, now_ms=now_ms)
        last = Batch()
        last.put_record(counters)

        # The records go last and together, so that a restore that was cut short can be run again.
        records: list[Row] = []
        async for table, rows in _rows(source):
            if table is schema.RECORDS:
                records += rows
            else:
                await database.write({table.put: rows})
        await database.write({schema.RECORDS.put: records + last.statements()[schema.RECORDS.put]})
        return counters.last_id + 1


async def _counters(database: Database) -> Counters:
    store = Store(database)
    try:
        records = await store.records()
    except StoreFailed as error:
        raise InputError(f"no store can be read here ({error.__cause__})", database.name) from None
    await store.prepare()
    for record in records:
        if isinstance(record, Counters):
            return record
    raise InputError("no manager has used this store", database.name)


async def _rows(database: Database) -> AsyncIterator[tuple[schema.Table, list[Row]]]:
    tables = {table.select: table for table in schema.TABLES}
    async for sql, rows in database.scan(*((sql, ()) for sql in tables)):
        yield tables[sql], rows
