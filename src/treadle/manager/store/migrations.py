"""The steps from an empty database to the present store. A new store takes them all, so it equals an upgraded one.

A released step never changes. It works on SQL and plain JSON, since the classes will move on.
"""

import logging
import re

import msgspec

from treadle import __version__
from treadle.manager.store.database import Database, Row, Statements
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
    for change in (_queues_of_runs, _usage, _steps, _arrays, _ends, _half_removed_nodes, _secret_names):
        statements |= await change(database)
    if database.has_standby:
        # A standby of version 1, whose name has no colon, checks the version only when it starts.
        # This goes last, since it holds up the leader's heartbeats until the commit.
        fence = "ALTER TABLE charge ADD CONSTRAINT upgrade_this_manager CHECK (holder = '' OR strpos(holder, ':') > 0)"
        statements[fence] = ()
    return statements


async def _queues_of_runs(database: Database) -> Statements:
    """A run names its queue, so that moving its job leaves past usage alone."""
    statements: Statements = {"ALTER TABLE runs ADD COLUMN queue TEXT": ()}
    if queues := await database.read("SELECT DISTINCT queue FROM jobs"):
        sql = (
            "UPDATE runs SET queue = ?, body = ? || substr(body, 2) WHERE job IN (SELECT job FROM jobs WHERE queue = ?)"
        )
        statements[sql] = [(queue, f'{{"queue":{_json(queue)},', queue) for (queue,) in queues]
    return statements


async def _usage(database: Database) -> Statements:
    """Usage outlives its job. Jobs and runs name their project, and a run its GPUs' model if that is still known."""
    key = "day_ms, owner, queue, project, gpu_model, size"
    columns = "day_ms BIGINT, owner TEXT, queue TEXT, project TEXT, gpu_model TEXT, size TEXT, held_ms BIGINT"
    statements: Statements = {
        f"ALTER TABLE runs ADD COLUMN {name} TEXT DEFAULT ''": () for name in ("project", "gpu_model")
    }
    statements["ALTER TABLE jobs ADD COLUMN project TEXT DEFAULT ''"] = ()
    statements[f"CREATE TABLE past_usage ({columns}, PRIMARY KEY ({key}))"] = ()
    models = {
        (node, device["kind"], device["id"]): device.get("model", "")
        for node, body in await database.read("SELECT name, body FROM records WHERE kind = 'NodeFact'")
        for device in msgspec.json.decode(body)["spec"].get("devices", ())
        if device["kind"].rpartition("/")[2] == "gpu"
    }
    changed: list[Row] = []
    async for _, rows in database.scan(("SELECT body FROM runs WHERE size LIKE ?", ('%"gpu"%',))):
        for run in (msgspec.json.decode(body) for (body,) in rows):
            known = {models.get((run["node"], *device), "") for device in run["devices"]}
            if model := " + ".join(sorted(known - {""})):
                changed.append((model, f'{{"gpu_model":{_json(model)},', *map(int, run["attempt"])))
    sql = "UPDATE runs SET gpu_model = ?, body = ? || substr(body, 2) WHERE job = ? AND task = ? AND attempt = ?"
    return statements | ({sql: changed} if changed else {})


async def _steps(database: Database) -> Statements:
    """Steps have a table, a job names the extension that launches it, and a cause is more than a message."""
    key = "job BIGINT, task INTEGER, attempt INTEGER, step INTEGER"
    causes = {'"message":"preempted"': "preempted", '"message":"ran out of memory': "out_of_memory"}
    # JSON escapes the quotes in users' text, so these patterns match only fields.
    return {
        f"CREATE TABLE steps ({key}, body TEXT, PRIMARY KEY (job, task, attempt, step))": (),
        "ALTER TABLE submissions ADD COLUMN extension TEXT DEFAULT ''": (),
        "UPDATE submissions SET extension = 'yarn' WHERE job IN (SELECT job FROM jobs WHERE body LIKE ?)": [
            ('%"open":true%',)
        ],
        "UPDATE runs SET body = ? || substr(body, 2) WHERE body LIKE ?": [
            (f'{{"cause":"{cause}",', f"%{message}%") for message, cause in causes.items()
        ],
    }


async def _arrays(database: Database) -> Statements:
    """A job can be an element of an array."""
    columns = (f"ALTER TABLE jobs ADD COLUMN {name} BIGINT" for name in ("array_id", "array_index"))
    index = "CREATE INDEX jobs_in_arrays ON jobs (array_id, array_index) WHERE array_id IS NOT NULL"
    return dict.fromkeys((*columns, index), ())


async def _ends(database: Database) -> Statements:
    """The jobs that ended lately can be found without reading all the others."""
    return {"CREATE INDEX jobs_ended ON jobs (finish_ms) WHERE finish_ms IS NOT NULL": ()}


async def _half_removed_nodes(database: Database) -> Statements:
    """Removing a booked node deleted the manager's record of it, and left the scheduler's and the booking."""
    sql = "SELECT name FROM records WHERE kind = 'NodeFact' EXCEPT SELECT name FROM records WHERE kind = 'NodeRecord'"
    if not (nodes := [node for (node,) in await database.read(sql)]):
        return {}
    log.warning("listed again, since a booking kept them from being removed: %s", ", ".join(nodes))
    blank = {"type": "NodeRecord", "isolation": "", "address": "", "lease_ms": 0, "device_counts": {}}
    return {"INSERT INTO records VALUES ('NodeRecord', ?, ?)": [(node, _json(blank | {"key": node})) for node in nodes]}


async def _secret_names(database: Database) -> Statements:
    """Every user saw a command's first word in its job's name and message, even if that was `KEY=secret`."""
    changed: list[Row] = []
    async for _, rows in database.scan(("SELECT job, jobs.body, s.body FROM jobs JOIN submissions s USING (job)", ())):
        for job, body, submission in rows:
            asked = msgspec.json.decode(submission)
            program = asked["program"]
            if "script" in program or all(re.fullmatch(r"[\w.+/-]*", word) for word in program["argv"][:1]):
                continue
            fact = msgspec.json.decode(body)
            name = fact["spec"]["name"] = asked.get("name", "command")
            fact["message"] = re.sub("(?s)(could not start).*", r"\1", fact.get("message", ""))
            changed.append((name, _json(fact), job))
    return {"UPDATE jobs SET name = ?, body = ? WHERE job = ?": changed} if changed else {}


STEPS = {2: _to_version_2}  # each reads the version before, and returns what to write
VERSION = max(STEPS)


async def version_of(database: Database) -> int:
    version: int = (await database.read("SELECT COALESCE(MAX(number), 0) FROM version"))[0][0]
    if version > VERSION:
        cause = f"the store has version {version}, and Treadle {__version__} reads up to {VERSION}; upgrade Treadle"
        raise TooNew(cause, database.name)
    return version


async def upgrade(database: Database, to: int = VERSION) -> None:
    """Takes each missing step in a transaction of its own. No other manager may be the leader."""
    for version in range(await create(database) + 1, to + 1):
        statements = await STEPS[version](database)
        await database.write(statements | {"UPDATE version SET number = ?": [(version,)]}, slow=True)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
