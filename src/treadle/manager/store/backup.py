"""Backups. Each is a store in a SQLite file, whichever database it was taken from or is restored to."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from treadle.manager.records import Counters, Restoration, TokenRecord
from treadle.manager.store import Store, migrations, schema
from treadle.manager.store.batch import Batch
from treadle.manager.store.database import Database, Row, StoreFailed
from treadle.manager.store.sqlite import Sqlite
from treadle.model.errors import InputError

_USED = "SELECT 1 FROM records WHERE kind = 'Counters'"
_MARK = "a backup"  # in the place of the leader's name
SKIPPED_IDS = 10**7  # more than a cluster gives out between a backup and its restore; YARN's ids have only 31 bits


class Restored(NamedTuple):
    next_id: int
    held_jobs: int
    nodes: list[str]  # whose keys work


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
                await copy.write({"UPDATE charge SET holder = ?": [(_MARK,)]})
            partial.rename(file)
        finally:
            partial.unlink(missing_ok=True)


async def refuse_backup(database: Database) -> None:
    if await database.read("SELECT 1 FROM charge WHERE holder = ?", _MARK):
        raise InputError("this is a backup; move it away, and give it to `treadle restore`", database.name)


async def restore(file: Path, database: Database) -> Restored:
    """Fills an empty store. Nothing here reads the clock."""
    async with aclosing(database), _upgraded_copy(file) as source:
        await migrations.create(database)
        if await database.read(_USED):
            raise InputError("this store is in use; move it away, or name an empty one", database.name)
        await migrations.upgrade(database)
        restored = await _distrust(source)

        # The records go last and together, so that a restore that was cut short can be run again.
        await database.write({f"DELETE FROM {table.name}": () for table in schema.TABLES}, slow=True)
        tables = {table.select: table for table in schema.TABLES}
        records: list[Row] = []
        async for sql, rows in source.scan(*((sql, ()) for sql in tables)):
            if tables[sql] is schema.RECORDS:
                records += rows
            else:
                await database.write({tables[sql].put: rows})
        await database.write({schema.RECORDS.put: records})
        return restored


async def _distrust(copy: Database) -> Restored:
    """Allows for whatever may have happened since the backup."""
    store, batch = Store(copy), Batch()
    records, jobs = await store.records(), await store.live_jobs()
    counters = next(record for record in records if isinstance(record, Counters))
    # Chance keeps two restores of one backup apart. Under a new name, agents take any epoch.
    last_id = counters.last_id + SKIPPED_IDS + secrets.randbelow(SKIPPED_IDS)
    batch.put_record(replace(counters, cluster=secrets.token_hex(8), last_id=last_id))

    tokens = [record for record in records if isinstance(record, TokenRecord)]
    for record in tokens:
        if record.token.kind != "node":
            batch.delete_record(record.tag(), record.key)

    batch.put_record(Restoration("", frozenset(jobs)))
    for job in jobs.values():
        job.fact = replace(job.fact, spec=replace(job.fact.spec, held=True))
        batch.put_job(job)
        for allocation in job.latest.values():
            if allocation.finish_ms is None:
                allocation.backed_up_ms = allocation.backed_up_ms or counters.now_ms
                batch.put_allocation(allocation)
    await copy.write(batch.statements())
    return Restored(last_id + 1, len(jobs), sorted(each.token.name for each in tokens if each.token.kind == "node"))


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
    tables = {f"SELECT * FROM {table.name}": table.name for table in schema.TABLES if table.since_version <= version}
    async for sql, rows in source.scan(*((sql, ()) for sql in tables)):
        await empty.write({f"INSERT INTO {tables[sql]} VALUES ({', '.join('?' * len(rows[0]))})": rows})
