"""Sums what allocations have held. A deleted job's usage lives on in `past_usage`, by the day."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from treadle.manager.records import Allocation
from treadle.manager.store.database import Database
from treadle.model.months import DAY_MS
from treadle.model.resources import Resources

_allocation = msgspec.json.Decoder(Allocation).decode
_size = lru_cache(maxsize=1024)(msgspec.json.Decoder(Resources).decode)


class Charge(NamedTuple):
    """All by which usage can be told apart, but for its time."""

    user: str
    queue: str
    project: str
    gpu_model: str
    size: Resources


HeldTimes = Counter[tuple[int, Charge]]  # milliseconds, by the start of their period and their charge


async def first_use_ms(database: Database) -> int | None:
    sql = "SELECT MIN(start_ms) FROM runs UNION ALL SELECT MIN(day_ms) FROM past_usage"
    found = [at_ms async for _, rows in database.scan((sql, ())) for (at_ms,) in rows if at_ms is not None]
    return min(found, default=None)


async def held_in(database: Database, periods: Sequence[tuple[int, int]], now_ms: int) -> HeldTimes:
    """A day of `past_usage` counts where it begins."""
    named = f"WITH periods (since_ms, until_ms) AS (VALUES {', '.join(f'({a:d}, {b:d})' for a, b in periods)})"
    finish = f"COALESCE(runs.finish_ms, {now_ms:d})"
    runs = f"FROM runs JOIN jobs USING (job) CROSS JOIN periods WHERE start_ms < until_ms AND {finish} > since_ms"
    end = f"CASE WHEN {finish} < until_ms THEN {finish} ELSE until_ms END"
    start = "CASE WHEN start_ms > since_ms THEN start_ms ELSE since_ms END"
    summed = f"""
        {named} SELECT since_ms, owner, runs.queue, runs.project, gpu_model, size, SUM({end} - {start})
        {runs} AND runs.queue IS NOT NULL GROUP BY 1, 2, 3, 4, 5, 6
        UNION ALL SELECT since_ms, owner, queue, project, gpu_model, size, SUM(held_ms)
        FROM past_usage CROSS JOIN periods WHERE day_ms >= since_ms AND day_ms < until_ms GROUP BY 1, 2, 3, 4, 5, 6
    """
    moved = f"{named} SELECT since_ms, until_ms, owner, runs.body {runs} AND runs.queue IS NULL"
    held = HeldTimes()
    async for sql, rows in database.scan((summed, ()), (moved, ())):
        if sql == summed:
            for since_ms, user, queue, project, gpu_model, size, ms in rows:
                held[since_ms, Charge(user, queue, project, gpu_model, _size(size))] += int(ms)
        else:
            for since_ms, until_ms, user, body in rows:
                _add(held, user, _allocation(body), since_ms, until_ms, now_ms)
    return held


async def held_by_day(database: Database, jobs: Sequence[str]) -> dict[str, HeldTimes]:
    """For each of these ended jobs that ever ran."""
    sql = f"SELECT owner, runs.body FROM runs JOIN jobs USING (job) WHERE job IN ({', '.join('?' * len(jobs))})"
    held: dict[str, HeldTimes] = {}
    async for _, rows in database.scan((sql, tuple(map(int, jobs)))):
        for user, body in rows:
            run = _allocation(body)
            for day_ms in range(run.start_ms // DAY_MS * DAY_MS, run.finish_ms or 0, DAY_MS):
                _add(held.setdefault(run.attempt.job, HeldTimes()), user, run, day_ms, day_ms + DAY_MS, 0)
    return held


def _add(held: HeldTimes, user: str, run: Allocation, since_ms: int, until_ms: int, now_ms: int) -> None:
    for queue, ms in run.held_ms(since_ms, until_ms, now_ms):
        held[since_ms, Charge(user, queue, run.project, run.gpu_model, run.size)] += ms
