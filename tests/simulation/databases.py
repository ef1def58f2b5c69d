"""The two kinds of database, each able to fail."""

import asyncio

from tests.simulation.clock import timeline
from tests.simulation.network import LATENCY_S
from treadle.manager.store.database import StoreFailed
from treadle.manager.store.postgres import Postgres
from treadle.manager.store.sqlite import Sqlite


def _reach():
    if timeline.process.machine.database_outages:
        raise StoreFailed("the database does not answer")


class File(Sqlite):
    """The real thing, on a disk that can fail or fill."""

    def __init__(self, path, commit_s):
        super().__init__(path)
        self.commit_s = commit_s
        self._machine = timeline.process.machine
        timeline.process.on_exit += self._reader.close, self._writer.close

    def free_mib(self):
        return 0 if self._machine.disk_full else 10**6

    def reserved_mib(self):
        return 0 if self._machine.reserve_spent else 64

    async def reserve(self, mib):
        pass

    async def read(self, *query):
        _reach()
        return await super().read(*query)

    def scan(self, *queries):
        _reach()
        return super().scan(*queries)

    async def write(self, statements, **options):
        await asyncio.sleep(self.commit_s)
        _reach()
        if self._machine.reserve_spent and any(statements.values()):
            raise StoreFailed("database or disk is full")
        await super().write(statements, **options)
        _reach()  # so a commit may be made, and its answer lost


class Server(Postgres):
    """Taking, keeping and losing the charge are the real code. SQLite runs the statements, each at one instant."""

    def __init__(self, path, commit_s):
        super().__init__("postgresql://db/treadle")
        self._file = File(path, commit_s)
        self.scan, self._sql = self._file.scan, self._file._writer

    async def write(self, statements, **options):
        await asyncio.sleep(self._file.commit_s)
        await self._cross()
        if self._holder and not self._sql.execute("SELECT 1 FROM charge WHERE holder = ?", [self._holder]).fetchall():
            raise StoreFailed("another manager has taken charge")
        with self._sql:
            self._sql.execute("BEGIN")
            for sql, rows in statements.items():
                if "ADD CONSTRAINT" not in sql:  # which SQLite lacks, and only keeps out an earlier release
                    self._sql.executemany(sql, rows) if rows else self._sql.execute(sql)
        await self._cross()

    async def _query(self, sql, arguments, timeout_s=None):
        await self._cross()
        return self._sql.execute(sql, arguments).fetchall()

    async def aclose(self):
        await super().aclose()
        await self._file.aclose()

    async def _cross(self):
        await asyncio.sleep(LATENCY_S)
        _reach()
