"""Nodes, queues and bookings."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from treadle.core import events
from treadle.manager.agents import count_devices
from treadle.manager.host_lists import why_shut_out
from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.manager.operations.access import revoke_keys
from treadle.manager.operations.registry import operation
from treadle.manager.operations.submit import device_amounts
from treadle.manager.records import NodeRecord
from treadle.model.errors import InputError, Refused, nearest_hint
from treadle.model.facts import BookingFact, NodeFact
from treadle.model.nodes import Booking
from treadle.model.resources import Resources
from treadle.model.status import NodeStatus, QueueStatus
from treadle.protocol import views
from treadle.protocol.client import Book, Drain, ListBookings, ListNodes, ListQueues, RemoveNodes, Resume, Unbook
from treadle.protocol.errors import NotFound
from treadle.words.text import counted, natural_order


@operation()
def list_nodes(manager: Manager, caller: Caller, request: ListNodes) -> list[views.Node]:
    wanted = {fact.key for fact in _known(manager, request.nodes)}
    found = [_view(manager, status) for status in manager.core.nodes() if not wanted or status.spec.name in wanted]
    return sorted(found, key=lambda node: natural_order(node.name))


@operation()
def list_queues(manager: Manager, caller: Caller, request: ListQueues) -> list[QueueStatus]:
    return manager.core.queues()


@operation("admin", changes=True)
def drain(manager: Manager, caller: Caller, request: Drain) -> None:
    manager.apply_or_raise(
        *(events.DrainNode(fact.key, request.reason, request.evict) for fact in _known(manager, request.nodes))
    )


@operation("admin", changes=True)
async def resume(manager: Manager, caller: Caller, request: Resume) -> None:
    await asyncio.gather(*(manager.agents.rescan(fact.key) for fact in _known(manager, request.nodes)))
    facts = _known(manager, request.nodes)
    for fact in facts:
        if cause := why_shut_out(manager.site.settings, fact.key, manager.records(NodeRecord)[fact.key].address):
            raise Refused(f"{fact.key} stays out, as {cause}; change that file, and run `treadle reload`")
        if (shortfall := manager.agents.shortfall(fact.spec)) and not request.force:
            raise Refused(f"{fact.key} stays out: {shortfall}; --force accepts it as it is")
    for fact in facts:
        manager.keep(replace(manager.records(NodeRecord)[fact.key], device_counts=dict(count_devices(fact.spec))))
    manager.apply_or_raise(*(events.DrainNode(fact.key, None) for fact in facts))


@operation("admin", changes=True)
def remove_nodes(manager: Manager, caller: Caller, request: RemoveNodes) -> None:
    names = [fact.key for fact in _known(manager, request.nodes)]
    for name in names:
        _check_removable(manager, name, force=request.force)
    for name in names:
        manager.agents.remove(name)
        revoke_keys(manager, name)
        manager.notify({"event": "node.removed", "node": name})


def _check_removable(manager: Manager, name: str, *, force: bool) -> None:
    for fact in manager.records(BookingFact).values():
        if any(room.node == name for room in fact.rooms):
            raise Refused(f"{name} is in booking {fact.key}; end that first, with `treadle book --cancel {fact.key}`")
    if running := len(manager.allocations.on_node[name]):
        tasks = counted(running, "task")
        if manager.agents.is_connected(name):
            raise Refused(f"{name} is connected, and runs {tasks}; use `treadle drain {name} --evict --wait` first")
        if not force:
            raise Refused(f"{name} is out of reach, and may still run {tasks}; use --force if you know that it is off")


@operation("admin", changes=True)
def book(manager: Manager, caller: Caller, request: Book) -> Booking:
    devices = Resources.of(device_amounts(request.devices_milli))
    if not request.nodes and not devices.named_milli:
        raise InputError("say what to book: nodes, devices or both")
    if devices.named_milli and not request.user:
        raise InputError("say for which user the devices are booked")
    if warning := manager.clock.warning():
        raise Refused(warning)
    start_ms = manager.now_ms() if request.start_ms is None else request.start_ms
    if start_ms + request.duration_ms <= manager.now_ms():
        raise InputError("that period is over already")
    nodes = tuple(fact.key for fact in _known(manager, request.nodes))
    booking = Booking(
        manager.new_id(), start_ms, start_ms + request.duration_ms, nodes, request.user, devices, request.note
    )
    manager.apply_or_raise(events.AddBooking(booking))
    manager.spend_id()
    return booking


@operation("admin", changes=True)
def unbook(manager: Manager, caller: Caller, request: Unbook) -> None:
    if request.booking not in manager.records(BookingFact):
        raise NotFound(f"there is no booking {request.booking}")
    manager.apply_or_raise(events.CancelBooking(request.booking))


@operation()
def list_bookings(manager: Manager, caller: Caller, request: ListBookings) -> list[Booking]:
    """Each with the nodes that the scheduler chose for it."""
    facts = sorted(manager.records(BookingFact).values(), key=lambda fact: (fact.booking.start_ms, fact.key))
    return [replace(fact.booking, nodes=tuple(dict.fromkeys(room.node for room in fact.rooms))) for fact in facts]


def _known(manager: Manager, names: Sequence[str]) -> list[NodeFact]:
    facts = manager.records(NodeFact)
    for name in names:
        if name not in facts:
            raise NotFound(f"there is no node {name}{nearest_hint(name, facts)}")
    return [facts[name] for name in dict.fromkeys(names)]


def _view(manager: Manager, status: NodeStatus) -> views.Node:
    spec = status.spec
    record = manager.records(NodeRecord)[spec.name]
    idle_ms: dict[tuple[str, str], int] = {}
    for run in manager.allocations.on_node[spec.name].values():
        for device in run.devices:
            idle_ms[device] = min(run.usage.gpu_idle_ms, idle_ms.get(device, run.usage.gpu_idle_ms))
    devices = [
        views.NodeDevice(
            *(device.kind, device.id, device.model, device.healthy, device.status, device.outside_user),
            jobs=status.holders.get(device.name, []),
            idle_ms=idle_ms.get((device.kind, device.id), 0),
            draining=device.draining,
        )
        for device in spec.devices
    ]
    link = manager.agents.links.get(spec.name)
    problems = [text for text in (link.problems if link else ()) if not any(text in each.status for each in devices)]
    problems += [] if record.remote else [manager.clock.warning()]
    warnings = (manager.agents.shortfall(spec), *problems, *manager.core.attributes.refused.get(spec.name, ()))
    return views.Node(
        spec.name,
        "down" if not status.up else "up" if status.drain is None else "draining" if status.containers else "drained",
        status.drain or "",
        record.isolation,
        record.address,
        spec.rack,
        spec.only_user,
        status.total,
        status.free,
        status.containers,
        devices,
        tuple(warning for warning in warnings if warning and warning != status.drain),
    )
