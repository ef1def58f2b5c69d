"""What the past adds up to: usage, the audit trail, and a trace to replay."""

import asyncio

from treadle.manager.identity import Caller
from treadle.manager.operations.registry import operation
from treadle.manager.records import TokenRecord
from treadle.manager.term import Manager
from treadle.model.facts import NodeFact
from treadle.model.resources import MILLI
from treadle.model.workload import History
from treadle.protocol import views
from treadle.protocol.client import ListAudit, ReadHistory, SumUsage

HOUR_MS = 3_600_000
MOST_HISTORY_FACTS = 1_000_000  # jobs and tasks, in one reply
FORGOTTEN_AT_ONCE = 500  # jobs


@operation()
async def sum_usage(manager: Manager, caller: Caller, request: SumUsage) -> list[views.Spent]:
    await manager.journal.settled()
    rows = await manager.site.store.held_ms(_since_ms(manager, request.period_ms), manager.now_ms())
    spent: dict[tuple[str, str], views.Spent] = {}
    for user, queue, size, held_ms in rows:
        entry = spent.setdefault((user, queue), views.Spent(user, queue))
        entry.cpu_hours += size.cpu_milli / MILLI * held_ms / HOUR_MS
        for name, milli in size.named_milli:
            entry.device_hours[name] = entry.device_hours.get(name, 0) + milli / MILLI * held_ms / HOUR_MS
    return [spent[key] for key in sorted(spent)]


@operation("admin")
async def list_audit(manager: Manager, caller: Caller, request: ListAudit) -> list[views.AuditEntry]:
    await manager.journal.settled()
    return await manager.site.store.audit(request.limit)


@operation()
async def read_history(manager: Manager, caller: Caller, request: ReadHistory) -> History:
    await manager.journal.settled()
    now_ms = manager.now_ms()
    jobs, tasks = await manager.site.store.history(_since_ms(manager, request.period_ms), MOST_HISTORY_FACTS)
    nodes = [fact.spec for fact in sorted(manager.records(NodeFact).values(), key=lambda fact: fact.rank)]
    return History(now_ms, nodes, manager.core.attributes.by_host(), jobs, tasks)


def _since_ms(manager: Manager, period_ms: int | None) -> int:
    return manager.now_ms() - period_ms if period_ms else 0


async def forget_the_old(manager: Manager) -> None:
    """Deletes what has outlived `manager.history`, every hour."""
    while True:
        before_ms = _since_ms(manager, manager.site.settings.manager.history_ms)
        old = await manager.site.store.ended_before(before_ms)
        for start in range(0, len(old) + 1, FORGOTTEN_AT_ONCE):
            jobs = [job for job in old[start : start + FORGOTTEN_AT_ONCE] if job not in manager.jobs]
            manager.journal.batch.delete_history(jobs, before_ms)
            await manager.journal.settled()
        for record in list(manager.records(TokenRecord).values()):
            if (record.token.expires_ms or before_ms) < before_ms:
                manager.drop(TokenRecord, record.key)
        await asyncio.sleep(min(HOUR_MS, manager.site.settings.manager.history_ms) / 1000)
