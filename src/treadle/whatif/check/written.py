"""Traps that can be read off the settings, whatever the nodes."""

from collections.abc import Iterator

from treadle.model.errors import nearest_hint
from treadle.model.settings import Settings
from treadle.model.settings.capacity import ANY, PREFIX, CapacityQueue
from treadle.model.settings.fair import FairSettings
from treadle.whatif.check.findings import QueueRoom, Trap


def written_traps(settings: Settings, rooms: list[QueueRoom]) -> Iterator[Trap]:
    paths = {room.queue: None for room in rooms}
    for path, queue in settings.queues.items():
        if path not in paths:
            yield Trap(
                "no-such-queue", f"Hadoop's files have no queue {path}{nearest_hint(path, paths)}", f"queues.{path}"
            )
        if queue.max_time_ms is not None and (queue.default_time_ms or 0) > queue.max_time_ms:
            message = f"the default time limit in {path} is above its maximum; lower it"
            yield Trap("default-time", message, f"queues.{path}.default_time", [path])
    if settings.capacity:
        yield from _in_queue(settings, settings.capacity.root, "root", "")
        if settings.capacity.beats.most_anywhere == 1:
            yield _slow_ramp(f"{PREFIX}per-node-heartbeat.maximum-offswitch-assignments", "raise this")
    if settings.fair:
        if not settings.fair.assign_multiple:
            yield _slow_ramp("yarn.scheduler.fair.assignmultiple", "set this to true")
        timeouts = {(each.min_share_timeout_ms, each.fair_share_timeout_ms) for each in settings.fair.queues.values()}
        if settings.fair.preemption.enabled and timeouts <= {(None, None)}:
            message = "nothing is preempted, as no queue has a timeout; set defaultFairSharePreemptionTimeout"
            yield Trap("no-preemption", message, "yarn.scheduler.fair.preemption")
        yield from _fair_acls(settings, settings.fair)


def _fair_acls(settings: Settings, fair: FairSettings) -> Iterator[Trap]:
    root = fair.queues.get("root")
    open_ancestor = "root" if root is None or root.submitters is None or root.submitters.strip() == ANY else ""
    for path, queue in fair.queues.items():
        if queue.submitters is not None and queue.submitters.strip() != ANY:
            yield from _idle_acl(settings, f"{path}.aclSubmitApps", path, open_ancestor)


def _idle_acl(settings: Settings, key: str, path: str, open_ancestor: str) -> Iterator[Trap]:
    if not settings.yarn.acls_enabled:
        yield Trap("idle-acl", "has no effect until yarn.acl.enable is true", key, [path])
    elif open_ancestor:
        message = f"has no effect, since {open_ancestor} admits everyone; set that queue's ACL to one space"
        yield Trap("idle-acl", message, key, [path])


def _slow_ramp(setting: str, fix: str) -> Trap:
    return Trap("slow-ramp", f"a node takes one container a heartbeat, so an idle cluster fills slowly; {fix}", setting)


def _in_queue(settings: Settings, queue: CapacityQueue, path: str, open_ancestor: str) -> Iterator[Trap]:
    """`open_ancestor` is one whose ACL admits everyone, if there is one."""
    is_open = any(acl.strip() == ANY for acl in queue.acls)
    acl_key = f"{PREFIX}{path}.acl_submit_applications"
    if acl_key in settings.origins and not is_open:
        yield from _idle_acl(settings, acl_key, path, open_ancestor)
    if leaf := queue.leaf:
        if leaf.default_priority > settings.yarn.max_priority:
            message = f"is cut to {settings.yarn.max_priority}; raise yarn.cluster.max-application-priority"
            yield Trap("idle-priority", message, f"{PREFIX}{path}.default-application-priority", [path])
        if leaf.ordering == "fifo" and leaf.user_percent == 100:
            message = (
                f"one large job in {path} makes all later ones wait; write fair, or lower minimum-user-limit-percent"
            )
            yield Trap("first-come", message, f"{PREFIX}{path}.ordering-policy", [path])
    for child in queue.children:
        yield from _in_queue(settings, child, f"{path}.{child.name}", open_ancestor or (path if is_open else ""))
