"""What the past adds up to: usage, the audit trail, and a trace to replay."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from msgspec.structs import replace

from treadle.manager.identity import Caller
from treadle.manager.job import Job
from treadle.manager.operations.registry import operation
from treadle.manager.records import TokenRecord
from treadle.manager.term import Manager
from treadle.model.facts import NodeFact
from treadle.model.jobs import MASTER, Tasks
from treadle.model.resources import MILLI, Resources
from treadle.model.workload import MASTER_KIND, RecordedJob
from treadle.protocol import views
from treadle.protocol.client import ExportHistory, ListAudit, SumUsage

HOUR_MS = 3_600_000
HISTORY_VERSION = 1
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
async def export_history(manager: Manager, caller: Caller, request: ExportHistory) -> AsyncIterator[dict[str, Any]]:
    await manager.journal.settled()
    yield {"treadle_history": HISTORY_VERSION}
    for fact in sorted(manager.records(NodeFact).values(), key=lambda fact: fact.rank):
        yield {"node": replace(fact.spec, attributes=manager.core.attributes.of(fact.key))}
    exported: set[str] = set()
    async for job in manager.site.store.ended_jobs(_since_ms(manager, request.period_ms)):
        if job.runs:
            exported.add(job.id)
            yield {"job": _recorded(job, exported)}
    yield {"end": True}


def _recorded(job: Job, exported: set[str]) -> RecordedJob:
    """The tasks that ran, each for as long as its last attempt held room. Replay knows no failure, hold or kill."""
    fact, spec, stage, runs, first = job.fact, job.fact.spec, [], [], 0
    master = job.tasks.get(MASTER)
    for tasks in spec.stages[0]:
        ran = [job.tasks[task] for task in range(first, first + tasks.count) if task in job.tasks]
        first += tasks.count
        if ran and spec.open:  # when its master asked is not kept, so the first grant stands for that
            delay_ms = min(run.start_ms for run in ran) - (master.start_ms if master else fact.submit_ms)
            tasks = replace(tasks, delay_ms=max(0, delay_ms), places=(), withdrawn=0)
        stage += [replace(tasks, count=len(ran))] if ran else []
        runs += ran
    if master:
        stage.append(Tasks(1, Resources(), MASTER_KIND))
        runs.append(master)
    after = tuple(replace(earlier, on="either") for earlier in spec.after if earlier.job in exported)
    spec = replace(spec, stages=(tuple(stage),), queue=fact.queue, after=after, held=False, requeue_on_timeout=False)
    return RecordedJob(
        replace(spec, open=False, delays_from_master=bool(master)),
        fact.submit_ms,
        [max(1, (run.finish_ms or run.start_ms) - run.start_ms) for run in runs],
        fact.start_ms,
        fact.finish_ms,
        [run.start_ms - fact.submit_ms for run in runs],
    )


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
