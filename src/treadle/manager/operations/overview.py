"""The cluster at a glance: who holds what now, and its load over time."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.operations.jobs import view
from treadle.manager.operations.nodes import list_nodes
from treadle.manager.operations.registry import operation
from treadle.manager.records import LoadRecord
from treadle.model.devices import Device
from treadle.model.facts import BookingFact, NodeFact
from treadle.model.resources import CPU, GPU, MILLI, Resources, resource_name
from treadle.protocol import views
from treadle.protocol.client import ListNodes
from treadle.protocol.overview import (
    DeviceGroup,
    DeviceState,
    Holder,
    ListDevices,
    ListLoad,
    Load,
    NodeRow,
    Overview,
    ReadOverview,
    UserHolding,
)
from treadle.words.amounts import duration

LONGEST_WAITERS = 6
SAMPLE_S = 5
FINE_MS = 3_600_000  # every sample is kept for this long,
COARSE_STEP_MS = 300_000  # and after that one in each such step,
KEPT_MS = 7 * 86_400_000  # for this long

Booked = dict[tuple[str, ...], str]  # for whom: by node, or by node, kind and id


@operation()
def read_overview(manager: Manager, caller: Caller, request: ReadOverview) -> Overview:
    nodes = list_nodes(manager, caller, ListNodes())
    booked = _booked(manager)
    rows = [_row(manager, node, booked) for node in nodes]
    total = _sum(node.total for node in nodes).amounts()
    resource = GPU if GPU in total else max((name for name in list(total)[2:]), key=total.__getitem__, default=CPU)
    free = [_free_milli(row, resource) for row in rows]
    root = manager.core.queues()[0]
    return Overview(
        rows,
        resource,
        total[resource],
        sum(free),
        max(free, default=0),
        sorted(_holdings(manager), key=lambda holding: (-holding.size.amounts().get(resource, 0), holding.user)),
        root.running_jobs,
        root.waiting_jobs,
        root.waiting.amounts().get(resource, 0),
        [view(manager, job) for job in _longest_waiters(manager)],
    )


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


def _row(manager: Manager, node: views.Node, booked: Booked) -> NodeRow:
    groups: list[DeviceGroup] = []
    last = None
    for device in node.devices:
        state, note = _device_state(node, device, booked)
        if (device.kind, state, device.jobs, note) != last:
            last = (device.kind, state, device.jobs, note)
            specs = [manager.jobs[job].fact.spec for job in dict.fromkeys(device.jobs)]
            groups.append(
                DeviceGroup(device.kind, [], state, [Holder(spec.id, spec.name, spec.user) for spec in specs], note)
            )
        groups[-1].ids.append(device.id)
    models = ", ".join(dict.fromkeys(device.model or device.kind for device in node.devices))
    return NodeRow(node.name, node.state, "; ".join(node.notes()), models, node.total, node.free, groups)


def _device_state(node: views.Node, device: views.NodeDevice, booked: Booked) -> tuple[DeviceState, str]:
    match state := device.state():
        case "idle":
            return state, duration(device.idle_ms // 60_000 * 60_000)
        case "busy":
            return state, device.outside_user
        case "failed":
            return state, device.status
        case "free" if node.state != "up":
            return "closed", ""
        case "free" if whom := booked.get((node.name,)) or booked.get((node.name, device.kind, device.id)):
            return "booked", whom
    return state, ""


def _free_milli(row: NodeRow, resource: str) -> int:
    """A device that is shared in part is not free."""
    groups = [each for each in row.groups if resource_name(each.kind) == resource]
    if groups:
        return MILLI * sum(len(each.ids) for each in groups if each.state == "free")
    return row.free.amounts().get(resource, 0) if row.state == "up" else 0


def _longest_waiters(manager: Manager) -> list[ManagedJob]:
    """Each user's oldest waiting job. With more than one each, a single user could fill the list."""
    first: dict[str, ManagedJob] = {}
    for job in manager.jobs.values():
        if job.fact.state == "waiting":
            first.setdefault(job.fact.spec.user, job)
            if len(first) == LONGEST_WAITERS:
                break
    return list(first.values())


def _booked(manager: Manager) -> Booked:
    booked: Booked = {}
    for fact in manager.records(BookingFact).values():
        if fact.booking.start_ms <= manager.now_ms() < fact.booking.end_ms:
            for room in fact.rooms:
                for device in room.devices or [()]:
                    booked[room.node, *device] = fact.booking.user or "maintenance"
    return booked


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
