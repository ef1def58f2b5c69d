"""Traps that can be read off the settings, whatever the nodes."""

from collections.abc import Iterator

from treadle.model.errors import nearest_hint
from treadle.model.settings import Settings
from treadle.model.settings.capacity import ANY, PREFIX, CapacityQueue
from treadle.model.settings.fair import ROOT, FairSettings
from treadle.whatif.check.findings import Trap


def written_traps(settings: Settings, paths: list[str]) -> Iterator[Trap]:
    for path, queue in settings.queues.items():
        if path not in paths:
            message = f"Hadoop's files declare no queue {path}{nearest_hint(path, paths)}"
            yield Trap("no-effect", message, f"queues.{path}")
        if queue.max_time_ms is not None and (queue.default_time_ms or 0) > queue.max_time_ms:
            yield Trap("no-effect", "is above the queue's max_time; lower it", f"queues.{path}.default_time", [path])
    if settings.capacity:
        yield from _in_capacity_queue(settings, settings.capacity.root, ROOT, "")
        if settings.capacity.beats.most_anywhere == 1:
            yield _slow_ramp(f"{PREFIX}per-node-heartbeat.maximum-offswitch-assignments", "raise this")
    if settings.fair:
        yield from _in_fair(settings.fair)


def _in_capacity_queue(settings: Settings, queue: CapacityQueue, path: str, open_ancestor: str) -> Iterator[Trap]:
    """`open_ancestor` is one whose ACLs admit everyone, if there is one."""
    is_open = any(acl.strip() == ANY for acl in queue.acls)
    key = f"{PREFIX}{path}.acl_submit_applications"
    if key in settings.origins and any(acl.strip() != ANY for acl in queue.acls[:1]):
        if not settings.yarn.acls_enabled:
            yield Trap("no-effect", "has no effect until yarn.acl.enable is true", key, [path])
        elif open_ancestor or is_open:
            yield _open_acl(key, path, open_ancestor or path, "acl_submit_applications and acl_administer_queue")
    if leaf := queue.leaf:
        highest, fix = settings.yarn.max_priority, "raise yarn.cluster.max-application-priority"
        priorities = {
            "default-application-priority": leaf.default_priority,
            "acl_application_max_priority": 1 if leaf.priority_grants and not highest else 0,
        }
        for ending in [ending for ending, priority in priorities.items() if priority > highest]:
            yield Trap("no-effect", f"every priority is cut to {highest}; {fix}", f"{PREFIX}{path}.{ending}", [path])
        if leaf.ordering == "fifo" and leaf.user_percent == 100:
            message = (
                f"a large job in {path} makes all later ones wait; write fair, or lower minimum-user-limit-percent"
            )
            yield Trap("first-come", message, f"{PREFIX}{path}.ordering-policy", [path])
    for child in queue.children:
        yield from _in_capacity_queue(settings, child, f"{path}.{child.name}", open_ancestor or path * is_open)


def _in_fair(fair: FairSettings) -> Iterator[Trap]:
    if not fair.assign_multiple:
        yield _slow_ramp("yarn.scheduler.fair.assignmultiple", "set this to true")
    timeouts = {(each.min_share_timeout_ms, each.fair_share_timeout_ms) for each in fair.queues.values()}
    if fair.preemption.enabled and timeouts <= {(None, None)}:
        message = "nothing is preempted, as no queue has a timeout; set defaultFairSharePreemptionTimeout"
        yield Trap("no-preemption", message, "yarn.scheduler.fair.preemption")
    open_ones = [
        path
        for path, queue in fair.queues.items()
        if any(path == ROOT if acl is None else acl.strip() == ANY for acl in (queue.submitters, queue.admins))
    ]
    for path, queue in fair.queues.items():
        above = [each for each in open_ones if f"{path}.".startswith(f"{each}.")]
        if above and queue.submitters is not None and queue.submitters.strip() != ANY:
            yield _open_acl(f"{path}.aclSubmitApps", path, min(above), "aclSubmitApps and aclAdministerApps")
        if queue.ordering == "fifo":
            message = f"a large job in {path} makes all later ones wait; write fair"
            yield Trap("first-come", message, f"{path}.schedulingPolicy", [path])


def _open_acl(key: str, path: str, culprit: str, names: str) -> Trap:
    message = f"has no effect, since {culprit} admits everyone; narrow both its {names} (one space is nobody)"
    return Trap("no-effect", message, key, [path])


def _slow_ramp(setting: str, fix: str) -> Trap:
    message = f"Hadoop gives a node one container a heartbeat, so an idle cluster fills slowly; {fix}"
    return Trap("slow-ramp", message, setting)
