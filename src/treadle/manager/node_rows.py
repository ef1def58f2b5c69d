"""Each node as the overview shows it: who holds its devices, which are free, and what is in the way of the rest."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, partial

from treadle.core.jobs.projects import with_project
from treadle.core.jobs.validation import task_size, under_queue_rules
from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.model.errors import Refused
from treadle.model.facts import BookingFact, NodeFact
from treadle.model.job import JobSpec
from treadle.model.resources import CPU, MEMORY, MILLI, Resources, resource_name
from treadle.model.settings import Settings
from treadle.protocol import views
from treadle.protocol.overview import DeviceGroup, DeviceState, Holder, NodeRow
from treadle.words.amounts import duration
from treadle.words.reasons import brief

Verdict = tuple[DeviceState, str]  # with its note
Claims = dict[tuple[str, ...], Verdict]  # by node, or by node, kind and id
Needs = Callable[[Resources, str], dict[str, int]]

_LACKS = {CPU: "no CPUs left", MEMORY: "no memory left"}


def node_rows(manager: Manager, user: str, nodes: Iterable[views.Node]) -> list[NodeRow]:
    """What is free depends on the user, as nodes and bookings can be someone's own, and users take turns."""
    claims: Claims = {}
    kept: dict[str, Resources] = {}
    for job, room in manager.core.kept_room(user):
        kept[room.node] = room.size
        for device in room.devices:
            claims[room.node, *device] = "kept", f"kept for job {manager.jobs[job].fact.spec.shown_id}"
    claims |= _bookings(manager, user)
    needs = cache(partial(_default_needs, manager.site.settings))
    return [_row(manager, user, node, claims, kept.get(node.name), needs) for node in nodes]


def own_limit(manager: Manager, caller: Caller, rows: Iterable[NodeRow], resource: str) -> str:
    """What would keep the caller's default job from all that is free. Its size depends on the node."""
    settings, device = manager.site.settings, "" if resource == CPU else resource
    totals = dict.fromkeys(row.total for row in rows if row.available.amounts().get(resource))
    sizes = [Resources.of(_default_needs(settings, total, device)) for total in totals]
    try:
        spec = with_project(JobSpec("", (), user=caller.user, groups=caller.groups), settings)
        limits = [manager.core.limit_on_new(spec, size) for size in sizes]
    except Refused:  # they must name a queue, and which is not known
        return ""
    return brief(limits[0]) if limits and limits[0] and all(limits) else ""


def _row(
    manager: Manager, user: str, node: views.Node, claims: Claims, kept: Resources | None, needs: Needs
) -> NodeRow:
    closure = _closure(manager, node, user) or claims.get((node.name,))
    room, lacks = node.free.amounts(), _LACKS
    if kept:
        room = {name: max(0, value - kept.amounts().get(name, 0)) for name, value in room.items()}
        lacks = dict.fromkeys(_LACKS, "room kept for a waiting job")
    groups: list[DeviceGroup] = []
    slots: dict[str, tuple[int, str]] = {}
    free: Counter[str] = Counter()
    last = None
    for device in node.devices:
        resource = resource_name(device.kind)
        state, note = _in_use(device) or closure or claims.get((node.name, device.kind, device.id)) or ("free", "")
        if state == "free" and resource not in slots:
            slots[resource] = _slots(room, needs(node.total, resource))
        if state == "free" and free[resource] >= slots[resource][0]:
            state, note = "stranded", lacks[slots[resource][1]]
        free[resource] += state == "free"
        if (device.kind, state, device.jobs, note) != last:
            last = (device.kind, state, device.jobs, note)
            specs = [manager.jobs[job].fact.spec for job in dict.fromkeys(device.jobs)]
            holders = [Holder(spec.shown_id, spec.name, spec.user) for spec in specs]
            groups.append(DeviceGroup(device.kind, [], state, holders, note))
        groups[-1].ids.append(device.id)
    fitting, lack = _slots(room, needs(node.total, ""))
    obstacle = closure[1] if closure else "" if fitting or free.total() else lacks[lack]
    amounts = {} if obstacle else room | {name: MILLI * count for name, count in free.items()}
    models = ", ".join(dict.fromkeys(device.model or device.kind for device in node.devices))
    note = "; ".join(node.notes())
    return NodeRow(node.name, node.state, note, models, node.total, node.free, groups, Resources.of(amounts), obstacle)


def _in_use(device: views.NodeDevice) -> Verdict | None:
    match state := device.state():
        case "free":
            return None
        case "idle":
            return state, duration(device.idle_ms // 60_000 * 60_000)
        case "busy":
            return state, device.outside_user
        case "failed":
            return state, device.status
    return state, ""


def _closure(manager: Manager, node: views.Node, user: str) -> Verdict | None:
    spec = manager.records(NodeFact)[node.name].spec
    if node.state != "up":
        return "closed", node.state
    if node.only_user not in ("", user):
        return "closed", f"only for {node.only_user}"
    if spec.labels and spec.exclusive:
        return "closed", f"only for the label {spec.labels[0]}"
    return None


def _bookings(manager: Manager, user: str) -> Claims:
    """One that has yet to begin counts too, unless the default queue's time limit would end a job before then."""
    claims: Claims = {}
    default = under_queue_rules(JobSpec("", (), user=user), "root.default", manager.site.settings)
    for fact in sorted(manager.records(BookingFact).values(), key=lambda fact: -fact.booking.start_ms):
        booking, now_ms = fact.booking, manager.now_ms()
        in_time = default.time_limit_ms and now_ms + default.time_limit_ms + (default.grace_ms or 0) <= booking.start_ms
        if booking.user != user and now_ms < booking.end_ms and not in_time:
            note = f"booked for {booking.user or 'maintenance'}"
            if booking.start_ms > now_ms:
                note += f" in {duration(-((now_ms - booking.start_ms) // 60_000) * 60_000)}"
            for room in fact.rooms:
                for device in room.devices or [()]:
                    claims[room.node, *device] = "booked", note
    return claims


def _default_needs(settings: Settings, total: Resources, device: str) -> dict[str, int]:
    """What a task that asks for one such device, or with "" for nothing, would take on a node of this size."""
    size, proportional = task_size({device: MILLI} if device else {}, 0, settings)
    needs, amounts = size.amounts(), total.amounts()
    for name in proportional:
        needs[name] = amounts[name] * MILLI // (amounts.get(device) or MILLI)
    if CPU in proportional:
        needs[CPU] = needs[CPU] // MILLI * MILLI or needs[CPU]
    return needs


def _slots(room: dict[str, int], needs: dict[str, int]) -> tuple[int, str]:
    """How many such tasks the room's CPUs and memory would serve, and which of the two runs out first."""
    return min((max(0, room[name]) // max(1, needs[name]), name) for name in _LACKS)
