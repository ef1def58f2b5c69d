"""The cluster at a glance: who holds what now, and its load over time."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.node_rows import node_rows, own_limit
from treadle.manager.operations.jobs import view, wait_kind
from treadle.manager.operations.nodes import list_nodes
from treadle.manager.operations.registry import operation
from treadle.manager.records import LoadRecord
from treadle.model.devices import Device
from treadle.model.facts import NodeFact
from treadle.model.resources import CPU, GPU, Resources
from treadle.protocol.client import ListNodes
from treadle.protocol.overview import (
    CountWaiting,
    ListDevices,
    ListLoad,
    Load,
    Overview,
    ReadOverview,
    UserHolding,
    WaitingCount,
)

LONGEST_WAITERS = 6
SAMPLE_S = 5
FINE_MS = 3_600_000  # every sample is kept for this long,
COARSE_STEP_MS = 300_000  # and after that one in each such step,
KEPT_MS = 7 * 86_400_000  # for this long


@operation()
def read_overview(manager: Manager, caller: Caller, request: ReadOverview) -> Overview:
    nodes = list_nodes(manager, caller, ListNodes(request.nodes))
    rows = node_rows(manager, caller.user, nodes)
    total = _sum(node.total for node in nodes).amounts()
    resource = GPU if GPU in total else max((name for name in list(total)[2:]), key=total.__getitem__, default=CPU)
    free = [row.available.amounts().get(resource, 0) for row in rows]
    root = manager.core.queues()[0]
    waits = Counter(wait_kind(manager, job) for job in manager.jobs.values())
    return Overview(
        rows,
        resource,
        total[resource],
        sum(free),
        max(free, default=0),
        sorted(_holdings(manager), key=lambda holding: (-holding.size.amounts().get(resource, 0), holding.user)),
        root.running_jobs,
        waits["waiting"],
        root.waiting.amounts().get(resource, 0),
        [view(manager, job) for job in _longest_waiters(manager)],
        waits["deferred"],
        waits["held"],
        own_limit(manager, caller, rows, resource),
    )


@operation()
def count_waiting(manager: Manager, caller: Caller, request: CountWaiting) -> list[WaitingCount]:
    waits = ((job.fact, wait_kind(manager, job)) for job in manager.jobs.values())
    counts = Counter((fact.queue, fact.spec.user, kind) for fact, kind in waits if kind)
    return [WaitingCount(*key, count) for key, count in counts.items()]


@operation()
def list_devices(manager: Manager, caller: Caller, request: ListDevices) -> list[Device]:
    (node,) = list_nodes(manager, caller, ListNodes((request.node,)))
    return list(manager.records(NodeFact)[node.name].spec.devices)


@operation()
def list_load(manager: Manager, caller: Caller, request: ListLoad) -> list[Load]:
    """Begins with the sample that held when the period began, and ends with the present."""
    loads, since_ms = _loads(manager), manager.now_ms() - request.period_ms
    earlier = sum(load.at_ms <= since_ms for load in loads)
    return [*loads[max(0, earlier - 1) :], _load(manager)]


async def sample_load(manager: Manager) -> None:
    while True:
        for at_ms in samples_to_drop([load.at_ms for load in _loads(manager)], manager.now_ms()):
            manager.drop(LoadRecord, str(at_ms))
        for _ in range(COARSE_STEP_MS // 1000 // SAMPLE_S):
            await asyncio.sleep(SAMPLE_S)
            keep_load(manager)


def keep_load(manager: Manager) -> None:
    """Only a change is stored, so a quiet cluster writes nothing."""
    load, kept = _load(manager), manager.records(LoadRecord)
    record = LoadRecord(str(load.at_ms), load.total, load.used, load.waiting)
    if not kept or replace(kept[max(kept, key=int)], key=record.key) != record:
        manager.keep(record)


def samples_to_drop(moments_ms: list[int], now_ms: int) -> set[int]:
    """Thins old samples to the last of each step. A sample holds until the next, so the last expired one stays too."""
    old = [at_ms for at_ms in moments_ms if at_ms < now_ms - FINE_MS]
    last_by_step = {max(at_ms, now_ms - KEPT_MS) // COARSE_STEP_MS: at_ms for at_ms in old}
    return set(old) - set(last_by_step.values())


def _load(manager: Manager) -> Load:
    root = manager.core.queues()[0]
    return Load(manager.now_ms(), root.guarantee, root.used, root.waiting)


def _loads(manager: Manager) -> list[Load]:
    loads = (Load(int(key), kept.total, kept.used, kept.waiting) for key, kept in manager.records(LoadRecord).items())
    return sorted(loads, key=lambda load: load.at_ms)


def _longest_waiters(manager: Manager) -> list[ManagedJob]:
    """Each user's oldest job that asks for room. With more than one each, a single user could fill the list."""
    first: dict[str, ManagedJob] = {}
    for job in manager.jobs.values():
        if wait_kind(manager, job) == "waiting":
            first.setdefault(job.fact.spec.user, job)
            if len(first) == LONGEST_WAITERS:
                break
    return list(first.values())


def _holdings(manager: Manager) -> list[UserHolding]:
    sizes, jobs = defaultdict[str, list[Resources]](list), defaultdict[str, set[str]](set)
    for runs in manager.allocations.on_node.values():
        for attempt, run in runs.items():
            user = manager.jobs[attempt.job].fact.spec.user
            sizes[user].append(run.size)
            jobs[user].add(attempt.job)
    return [UserHolding(user, len(jobs[user]), _sum(sizes[user])) for user in sizes]


def _sum(sizes: Iterable[Resources]) -> Resources:
    total: Counter[str] = Counter()
    for size, count in Counter(sizes).items():
        total.update({name: value * count for name, value in size.amounts().items()})
    return Resources.of(total)
