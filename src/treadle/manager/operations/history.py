"""What the past adds up to: the audit trail and a trace to replay."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from msgspec.structs import replace

from treadle.config.load import without_access_lists
from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.manager.operations.registry import operation
from treadle.manager.operations.usage import spent_before
from treadle.manager.records import TokenRecord
from treadle.manager.store.usage import held_by_day
from treadle.manager.trace import Period
from treadle.model.facts import NodeFact, SpendingFact
from treadle.model.months import HOUR_MS
from treadle.protocol import views
from treadle.protocol.client import ExportHistory, ListAudit

HISTORY_VERSION = 2
FORGOTTEN_AT_ONCE = 500  # jobs


@operation("admin")
async def list_audit(manager: Manager, caller: Caller, request: ListAudit) -> list[views.AuditEntry]:
    await manager.journal.settled()
    return await manager.site.store.audit(request.limit)


@operation()
async def export_history(manager: Manager, caller: Caller, request: ExportHistory) -> AsyncIterator[dict[str, Any]]:
    await manager.journal.settled()
    settings, since_ms, live = manager.site.settings, _since_ms(manager, request.period_ms), dict(manager.jobs)
    period, snapshot = Period(since_ms, manager.now_ms(), settings), settings.source.snapshot
    yield {"treadle_history": HISTORY_VERSION}
    yield {"settings": snapshot if caller.admin else without_access_lists(snapshot)}
    if manager.records(SpendingFact):
        yield {"spent": await spent_before(manager, since_ms)}
    async for job in manager.site.store.ended_jobs(since_ms):
        if job.id not in live and (recorded := period.job(job)):
            yield {"job": recorded}
    for job_id in sorted(live, key=int):
        if recorded := period.job(live[job_id]):
            yield {"job": recorded}
    for node in period.nodes(sorted(manager.records(NodeFact).values(), key=lambda fact: fact.rank)):
        yield {"node": replace(node, attributes=manager.core.attributes.of(node.name))}
    for remark in period.remarks():
        yield remark
    yield {"end": True}


def _since_ms(manager: Manager, period_ms: int | None) -> int:
    return manager.now_ms() - period_ms if period_ms else 0


async def forget_the_old(manager: Manager) -> None:
    """Deletes what has outlived `manager.history`, every hour. Its usage is kept."""
    while True:
        before_ms = manager.clock.sure_ms() - manager.site.settings.manager.history_ms
        old = await manager.site.store.ended_before(before_ms)
        for start in range(0, len(old) + 1, FORGOTTEN_AT_ONCE):
            jobs = old[start : start + FORGOTTEN_AT_ONCE]
            held = await held_by_day(manager.site.store.database, jobs) if jobs else {}
            jobs = [job for job in jobs if job not in manager.jobs]
            for job in held.keys() & jobs:
                manager.journal.batch.add_past_usage(held[job])
            manager.journal.batch.delete_history(jobs, before_ms)
            await manager.journal.settled()
        manager.allocations.last_words.forget(before_ms)
        for record in list(manager.records(TokenRecord).values()):
            if (record.token.expires_ms or before_ms) < before_ms:
                manager.drop(TokenRecord, record.key)
        await asyncio.sleep(min(HOUR_MS, manager.site.settings.manager.history_ms) / 1000)
