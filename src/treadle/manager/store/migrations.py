"""The steps from an empty database to the present store. A new store takes them all, so it equals an upgraded one.

A released step never changes. It works on SQL and plain JSON, since the classes will move on.
"""

import logging

import msgspec

from treadle import __version__
from treadle.manager.store.database import Database, Statements
from treadle.model.errors import InputError

log = logging.getLogger("treadle.manager")

_FIRST_TABLES = (
    "records (kind TEXT, name TEXT, body TEXT, PRIMARY KEY (kind, name))",
    "jobs (job BIGINT, stage INTEGER, state TEXT, owner TEXT, name TEXT, queue TEXT, finish_ms BIGINT, tally TEXT, "
    "body TEXT, PRIMARY KEY (job))",
    "submissions (job BIGINT, resend_key TEXT UNIQUE, attached INTEGER, body TEXT, PRIMARY KEY (job))",
    "tasks (job BIGINT, task INTEGER, body TEXT, PRIMARY KEY (job, task))",
    "runs (job BIGINT, task INTEGER, attempt INTEGER, start_ms BIGINT, finish_ms BIGINT, size TEXT, body TEXT, "
    "PRIMARY KEY (job, task, attempt))",
    "audit (at_ms BIGINT, serial BIGINT, body TEXT, PRIMARY KEY (at_ms, serial))",
    "charge (holder TEXT UNIQUE, beat BIGINT)",
)


class TooNew(InputError):
    """A later Treadle wrote the store."""


async def create(database: Database) -> int:
    """Makes a store of version 1 if there is none, and returns the version. Two managers may do so at once."""
    await database.write({"CREATE TABLE IF NOT EXISTS version (number INTEGER)": ()})
    if not await database.read("SELECT number FROM version"):
        statements = (
            *(f"CREATE TABLE IF NOT EXISTS {table}" for table in _FIRST_TABLES),
            "CREATE INDEX IF NOT EXISTS jobs_listed ON jobs (stage, job DESC)",
            "INSERT INTO charge (holder, beat) SELECT '', 0 WHERE NOT EXISTS (SELECT 1 FROM charge)",
            "INSERT INTO version SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM version)",
        )
        await database.write(dict.fromkeys(statements, ()))
    return await version_of(database)


async def _to_version_2(database: Database) -> Statements:
    statements: Statements = {}
    if database.has_standby:
        # A standby of version 1 looks at the version only when it starts. Its name has no colon.
        fence = "ALTER TABLE charge ADD CONSTRAINT upgrade_this_manager CHECK (holder = '' OR strpos(holder, ':') > 0)"
        statements[fence] = ()

    # A run names its queue, so that moving its job leaves past usage alone.
    statements["ALTER TABLE runs ADD COLUMN queue TEXT"] = ()
    if queues := await database.read("SELECT DISTINCT queue FROM jobs"):
        name_queue = (
            "UPDATE runs SET queue = ?, body = ? || substr(body, 2) WHERE job IN (SELECT job FROM jobs WHERE queue = ?)"
        )
        statements[name_queue] = [(queue, f'{{"queue":{_json(queue)},', queue) for (queue,) in queues]

    # Removing a booked node deleted the manager's record of it, and left the scheduler's and the booking.
    half_removed = (
        "SELECT name FROM records WHERE kind = 'NodeFact' EXCEPT SELECT name FROM records WHERE kind = 'NodeRecord'"
    )
    blank = {"type": "NodeRecord", "isolation": "", "address": "", "lease_ms": 0, "device_counts": {}}
    if nodes := [node for (node,) in await database.read(half_removed)]:
        log.warning("listed again, since a booking kept them from being removed: %s", ", ".join(nodes))
        rows = [(node, _json(blank | {"key": node})) for node in nodes]
        statements["INSERT INTO records VALUES ('NodeRecord', ?, ?)"] = rows
    return statements


STEPS = {2: _to_version_2}  # each reads the version before, and returns what to write
VERSION = max(STEPS)


async def version_of(database: Database) -> int:
    version: int = (await database.read("SELECT COALESCE(MAX(number), 0) FROM version"))[0][0]
    if version > VERSION:
        cause = f"the store has version {version}, and Treadle {__version__} reads up to {VERSION}; upgrade Treadle"
        raise TooNew(cause, database.name)
    return version


async def upgrade(database: Database, to: int = VERSION) -> bool:
    """Takes each missing step in a transaction of its own, and says if there was any. The caller is in charge."""
    missing = range(await create(database) + 1, to + 1)
    for version in missing:
        statements = await STEPS[version](database)
        await database.write(statements | {"UPDATE version SET number = ?": [(version,)]}, slow=True)
    return bool(missing)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
