"""Traps that can be read off the settings, alone or beside the nodes."""

from collections import Counter
from collections.abc import Iterator

from treadle.model.errors import nearest_hint
from treadle.model.resources import CPU, GPU, MEMORY, MILLI
from treadle.model.settings import Settings
from treadle.model.settings.capacity import ANY, PREFIX, CapacityQueue
from treadle.model.settings.fair import ROOT, FairSettings
from treadle.model.settings.yarn import ResourceType
from treadle.whatif.check.findings import QueueRoom, Trap
from treadle.whatif.check.simulation import Simulation
from treadle.words.amounts import amount, resources

_SUFFIXES = {MEMORY: "mb", CPU: "vcores"}


def settings_traps(settings: Settings, paths: list[str]) -> Iterator[Trap]:
    """Those that hold whatever the nodes. `paths` are the queues that the policy has."""
    for path, queue in settings.queues.items():
        if path not in paths:
            message = f"Hadoop's files declare no queue {path}{nearest_hint(path, paths)}"
            yield Trap("no-effect", message, f"queues.{path}")
        if queue.max_time_ms is not None and (queue.default_time_ms or 0) > queue.max_time_ms:
            yield Trap("no-effect", "is above the queue's max_time; lower it", f"queues.{path}.default_time", [path])
    if settings.capacity:
        yield from _in_capacity_queue(settings, settings.capacity.root, ROOT, "")
        if settings.capacity.heartbeats.most_anywhere == 1:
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


def cluster_traps(simulation: Simulation, rooms: list[QueueRoom], leaves: list[QueueRoom]) -> Iterator[Trap]:
    yield from over_promised([room for room in rooms if not room.on_demand])
    yield from _no_preemption(simulation, leaves)
    yield from _unknown_resources(simulation)
    if simulation.is_hadoops:
        yield from _uncounted(simulation)
        yield from _sizes(simulation)
        yield from _partitions(simulation, leaves)


def over_promised(rooms: list[QueueRoom]) -> Iterator[Trap]:
    promised: Counter[tuple[str, str]] = Counter()
    for room in rooms:
        for resource, due in room.guarantee.items():
            # Hadoop's rounding can give each queue one unit too many.
            promised[room.queue.rpartition(".")[0], resource] += max(due - (1 if resource == MEMORY else MILLI), 0)
    for room in rooms:
        for resource, most in room.maximum.items():
            if promised[room.queue, resource] > most * 1.001:  # and it lets percentages add up to a little over 100
                due = sum(each.guarantee[resource] for each in rooms if each.queue.rpartition(".")[0] == room.queue)
                message = f"the queues in {room.queue} are promised {amount(resource, due)}"
                yield Trap("over-promised", f"{message}, and it can have {amount(resource, most)}", "", [room.queue])
                break


def _no_preemption(simulation: Simulation, leaves: list[QueueRoom]) -> Iterator[Trap]:
    settings = simulation.settings
    owed = simulation.policy.guarantees() and len(leaves) > 1 and any(leaf.maximum != leaf.guarantee for leaf in leaves)
    if owed and not (simulation.policy.preempts() or settings.scheduler.preempt_for_guarantees):
        setting, fix = "scheduler.preempt_for_guarantees", "set this to true"
        if settings.capacity:
            setting = "yarn.resourcemanager.scheduler.monitor.enable"
        elif settings.fair:
            setting, fix = "yarn.scheduler.fair.preemption", f"{fix}, and give the queues a preemption timeout"
        message = f"a queue gets its guarantee back only as the borrowers' tasks end; to preempt them, {fix}"
        yield Trap("no-preemption", message, setting)


def _unknown_resources(simulation: Simulation) -> Iterator[Trap]:
    for path, queue in simulation.settings.queues.items():
        for name in ("guarantee", "maximum", "user_maximum"):
            quota = getattr(queue, name)
            for resource in [each for each in quota.amounts if each not in simulation.total] if quota else ():
                message = f"no node has any {resource}{nearest_hint(resource, {*simulation.total, GPU} - {resource})}"
                yield Trap("no-effect", message, f"queues.{path}.{name}")


def _uncounted(simulation: Simulation) -> Iterator[Trap]:
    declared = [kind.resource for kind in simulation.settings.yarn.resource_types]
    for resource, total in simulation.total.items():
        if total and resource not in simulation.counted:
            setting = f"{PREFIX}resource-calculator" if resource in declared else "yarn.resource-types"
            fix = "name the DominantResourceCalculator" if resource in declared else "list the resource here"
            message = f"Hadoop does not count the nodes' {amount(resource, total)}, whatever a job asks for; {fix}"
            yield Trap("not-counted", message, setting)


def _sizes(simulation: Simulation) -> Iterator[Trap]:
    yarn, usual = simulation.settings.yarn, simulation.settings.replay.container_size.amounts()
    for kind in yarn.resource_types:
        resource, on_node = kind.resource, simulation.largest_node.get(kind.resource, 0)
        least, most = yarn.minimum.amounts().get(resource, 0), yarn.maximum.amounts().get(resource, 0)
        if resource in simulation.counted and on_node < least:
            message = f"no job can start: a container has at least {amount(resource, least)}, and no node has that much"
            yield Trap("no-usable-node", message, _allocation_key(simulation, kind, "minimum"))
        elif resource in simulation.counted and least > usual.get(resource, 0):
            message = f"every container is rounded up to at least {amount(resource, least)}; lower this"
            yield Trap("rounded-up", message, _allocation_key(simulation, kind, "minimum"))
        if on_node and most * 2 <= on_node:
            message = (
                f"a container above {amount(resource, most)} is refused, and a node has {amount(resource, on_node)}"
            )
            yield Trap("small-maximum", f"{message}; raise this", _allocation_key(simulation, kind, "maximum"))


def _allocation_key(simulation: Simulation, kind: ResourceType, bound: str) -> str:
    key = f"yarn.resource-types.{kind.name}.{bound}-allocation"
    if key in simulation.settings.origins or kind.resource not in _SUFFIXES:
        return key
    return f"yarn.scheduler.{bound}-allocation-{_SUFFIXES[kind.resource]}"


def _partitions(simulation: Simulation, leaves: list[QueueRoom]) -> Iterator[Trap]:
    if not simulation.sees_labels and any(node.labels for node in simulation.nodes):
        if simulation.settings.capacity:
            yield Trap("no-effect", "Hadoop ignores the nodes' labels; set this to true", "yarn.node-labels.enabled")
        else:
            yield Trap("no-effect", "the Fair scheduler ignores the nodes' labels")
    for label, total in simulation.cluster.partitions.items():
        if label and not any(_can_use(simulation, leaf.queue, label) for leaf in leaves):
            message = f"no queue can ask for the nodes labelled {label}, which have {resources(total.frozen())}"
            key = f"{PREFIX}root.accessible-node-labels.{label}.capacity"
            yield Trap("idle-partition", f"{message}; give the root, and a queue in it, a capacity there", key)


def _can_use(simulation: Simulation, queue: str, label: str) -> bool:
    """Whether a job could have more there than the two containers that Hadoop allows a user with no capacity."""
    with simulation.job(queue, label) as job:
        return simulation.reach(job, MEMORY)[0] > 2 * simulation.settings.yarn.minimum.memory_mib
