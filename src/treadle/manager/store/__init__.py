"""What the manager stores: facts, jobs and their history, in SQLite or PostgreSQL."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import msgspec

from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation, Certificate, Record, Step, Tally
from treadle.manager.store import migrations, schema
from treadle.manager.store.batch import text
from treadle.manager.store.database import Database, Row
from treadle.manager.store.sqlite import Sqlite, require_local_disk
from treadle.model.errors import InputError, Refused
from treadle.model.facts import JobFact, TaskFact
from treadle.protocol.client import Selection
from treadle.protocol.views import AuditEntry

FILE = "store.db"
SPARE_MIB = 16  # with less free, new work is refused
LEAST_MIB = 0.25
_SEARCHED = "name || ' ' || owner || ' ' || queue || ' ' || project"
_record, _tally, _job_fact, _task_fact, _allocation, _step = (
    msgspec.json.Decoder(kind).decode for kind in (Record, Tally, JobFact, TaskFact, Allocation, Step)
)


def database_at(url: str, home: Path) -> Database:
    if not url:
        require_local_disk(home)
        return Sqlite(home / FILE)
    if not url.startswith(("postgresql://", "postgres://")):
        raise InputError("it must begin with postgresql://, or be left out for SQLite", place="manager.store")
    try:
        from treadle.manager.store.postgres import Postgres
    except ImportError:
        raise InputError("PostgreSQL needs: pip install 'treadle[postgresql]'", place="manager.store") from None
    return Postgres(url)


def _like(expression: str) -> str:
    return f"lower({expression}) LIKE lower(?) ESCAPE '!'"


def _around(part: str) -> str:
    """The pattern for any text that has this in it."""
    return "%" + re.sub("[!%_]", r"!\g<0>", part) + "%"


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


class Store:
    """The manager's queries. Its writes go through `Batch`."""

    def __init__(self, database: Database) -> None:
        self.database = database

    async def prepare(self) -> None:
        """Makes the tables, or brings them up to date. Only the leader may."""
        await migrations.upgrade(self.database)

    def shortage(self, mib: float = SPARE_MIB) -> str:
        """Why there is no room for new work, if there is none."""
        return f"the disk that holds {self.database.name} is full" if self.database.free_mib() < mib else ""

    def require_room(self, mib: float = SPARE_MIB) -> None:
        if shortage := self.shortage(mib):
            raise Refused(shortage)

    def require_reserve(self) -> None:
        """With less than this, a manager would fail at its first writes, and hang up on its agents each time."""
        if self.database.reserved_mib() < LEAST_MIB:
            self.require_room(LEAST_MIB)

    def unlock_reserve(self) -> bool:
        """Says whether there is now enough of it for a manager on a full disk to begin."""
        self.database.unlock_reserve()
        return self.database.free_mib() < LEAST_MIB <= self.database.reserved_mib()

    async def records(self) -> list[Record]:
        return [_record(body) for (body,) in await self.database.read("SELECT body FROM records ORDER BY kind, name")]

    async def certificate(self, offered: Certificate | None = None) -> Certificate | None:
        """The cluster's certificate, which is the first that any manager offered."""
        if offered:
            offer = "INSERT INTO records VALUES ('Certificate', '', ?) ON CONFLICT DO NOTHING"
            await self.database.write({offer: [(text(offered),)]})
        rows = await self.database.read("SELECT body FROM records WHERE kind = 'Certificate'")
        return _record(rows[0][0]) if rows else None

    async def live_jobs(self) -> dict[str, ManagedJob]:
        return await self._whole_jobs(f"stage < {schema.OVER}", ())

    async def whole_job(self, job: str) -> ManagedJob | None:
        return (await self._whole_jobs("job = ?", (int(job),))).get(job)

    async def whole_jobs(self, jobs: Sequence[str]) -> list[ManagedJob]:
        return [*(await self._whole_jobs(f"job IN ({_marks(jobs)})", tuple(map(int, jobs)))).values()]

    async def ended_since(self, since_ms: int, filters: Mapping[str, Sequence[str]]) -> list[str]:
        """The ids, in order, of those that have one of the values given for each column. None given allows any."""
        tests = "".join(f" AND {column} IN ({_marks(values)})" for column, values in filters.items() if values)
        rows = self._scan(f"SELECT job FROM jobs WHERE finish_ms >= ?{tests}", since_ms, *chain(*filters.values()))
        return [*map(str, sorted([job async for (job,) in rows]))]

    async def ended_jobs(self, since_ms: int) -> AsyncIterator[ManagedJob]:
        """Those that ended since then, whole and in order of submission, with a page in memory at a time."""
        last = 0
        page = "job IN (SELECT job FROM jobs WHERE job > ? AND finish_ms >= ? ORDER BY job LIMIT 200)"
        while jobs := await self._whole_jobs(page, (last, since_ms)):
            for job in jobs.values():
                yield job
                last = int(job.id)

    async def select(
        self, which: Selection, limit: int, offset: int = 0, search: str = "", loosely: bool = False
    ) -> list[ManagedJob]:
        """Jobs without their submissions and tasks. `search` and `loosely` are as in `ListJobs`."""
        tests = [f"job IN ({', '.join(str(int(each)) for each in which.ids)})" if which.ids else "1 = 1"]
        arguments = list[object]()
        for part, values in which.filters().items():
            column = "owner" if part == "user" else part
            if loosely and part in ("user", "queue"):
                test, values = await self._loose_test(column, values[0])
            else:
                test = f"{column} IN ({_marks(values)})"
            tests.append(test)
            arguments += values
        for word in search.split():
            ids = "CAST(job AS TEXT), CAST(array_id AS TEXT), CAST(array_id AS TEXT) || '_' || array_index"
            tests.append(f"({_like(_SEARCHED)} OR ? IN ({ids}))")
            arguments += [_around(word), word]
        sql = f"SELECT body, tally FROM jobs WHERE {' AND '.join(tests)} ORDER BY stage, job DESC LIMIT ? OFFSET ?"
        rows = await self.database.read(sql, *arguments, limit, offset)
        return [ManagedJob(_job_fact(body), _tally(tally)) for body, tally in rows]

    async def _loose_test(self, column: str, name: str) -> tuple[str, tuple[str]]:
        """The name is taken as whole if any job has it so: 'ann' finds joanna's jobs only where ann has none.

        A queue's whole name may be anywhere in its path, so 'lab' and 'vision' both find root.lab.vision.
        """
        test, value = (_like("'.' || queue || '.'"), _around(f".{name}.")) if column == "queue" else ("owner = ?", name)
        if await self.database.read(f"SELECT 1 FROM jobs WHERE {test} LIMIT 1", value):
            return test, (value,)
        return _like(column), (_around(name),)

    async def elements(self, array: int, within: range, states: Sequence[str], limit: int) -> list[ManagedJob]:
        """An array's jobs with indexes in that range, in order, and without their submissions and tasks."""
        in_states = f"AND state IN ({_marks(states)})" if states else ""
        sql = f"SELECT body, tally FROM jobs WHERE array_id = ? AND array_index BETWEEN ? AND ? {in_states}"
        rows = await self.database.read(
            f"{sql} ORDER BY array_index LIMIT ?", array, within[0], within[-1], *states, limit
        )
        return [ManagedJob(_job_fact(body), _tally(tally)) for body, tally in rows]

    async def sent_before(self, resend_key: str) -> str | None:
        rows = await self.database.read("SELECT job FROM submissions WHERE resend_key = ?", resend_key)
        return str(rows[0][0]) if rows else None

    async def attached_jobs(self) -> list[str]:
        sql = f"SELECT job FROM jobs JOIN submissions USING (job) WHERE stage < {schema.OVER} AND attached = 1"
        return [str(job) for (job,) in await self.database.read(sql)]

    async def ended_before(self, before_ms: int) -> list[str]:
        sql = f"SELECT job FROM jobs WHERE stage = {schema.OVER} AND finish_ms < ?"
        return [str(job) async for (job,) in self._scan(sql, before_ms)]

    async def audit(self, limit: int) -> list[AuditEntry]:
        rows = await self.database.read("SELECT body FROM audit ORDER BY at_ms DESC, serial DESC LIMIT ?", limit)
        return [msgspec.json.decode(body, type=AuditEntry) for (body,) in reversed(rows)]

    async def _scan(self, sql: str, *arguments: object) -> AsyncIterator[Row]:
        async for _, rows in self.database.scan((sql, arguments)):
            for row in rows:
                yield row

    async def _whole_jobs(self, test: str, arguments: Row) -> dict[str, ManagedJob]:
        heads = f"""
            SELECT jobs.body, tally, s.body, extension FROM jobs JOIN submissions s USING (job)
            WHERE {test} ORDER BY job
        """
        tasks = f"SELECT tasks.body FROM jobs JOIN tasks USING (job) WHERE {test} ORDER BY job, task"
        runs = f"SELECT runs.body FROM jobs JOIN runs USING (job) WHERE {test} ORDER BY start_ms, task, attempt"
        steps = f"SELECT steps.body FROM jobs JOIN steps USING (job) WHERE {test}"
        jobs: dict[str, ManagedJob] = {}
        async for sql, rows in self.database.scan(*((sql, arguments) for sql in (heads, tasks, runs, steps))):
            for body, *rest in rows:
                if sql == heads:
                    job = ManagedJob(_job_fact(body), _tally(rest[0]), *rest[1:])
                    jobs[job.id] = job
                elif sql == tasks:
                    task = _task_fact(body)
                    jobs[task.job].tasks[task.task] = task
                elif sql == steps:
                    step = _step(body)
                    jobs[step.attempt.job].add_step(step)
                else:
                    allocation = _allocation(body)
                    jobs[allocation.attempt.job].add_allocation(allocation)
        return jobs
