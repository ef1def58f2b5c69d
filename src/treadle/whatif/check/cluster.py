"""Traps that lie in how the settings meet the nodes."""

from collections import Counter
from collections.abc import Iterator

from treadle.model.errors import nearest_hint
from treadle.model.resources import CPU, GPU, MEMORY, MILLI
from treadle.model.settings.capacity import PREFIX
from treadle.model.settings.yarn import ResourceType
from treadle.whatif.check.findings import QueueRoom, Trap
from treadle.whatif.check.simulation import Simulation
from treadle.words.amounts import amount, resources

_SUFFIXES = {MEMORY: "mb", CPU: "vcores"}


def cluster_traps(bench: Simulation, rooms: list[QueueRoom], leaves: list[QueueRoom]) -> Iterator[Trap]:
    yield from over_promised([room for room in rooms if not room.on_demand])
    yield from _no_preemption(bench, leaves)
    yield from _unknown_resources(bench)
    if bench.is_hadoops:
        yield from _uncounted(bench)
        yield from _sizes(bench)
        yield from _partitions(bench, leaves)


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


def _no_preemption(bench: Simulation, leaves: list[QueueRoom]) -> Iterator[Trap]:
    settings = bench.settings
    owed = bench.policy.guarantees() and len(leaves) > 1 and any(leaf.maximum != leaf.guarantee for leaf in leaves)
    if owed and not (bench.policy.preempts() or settings.scheduler.preempt_for_guarantees):
        setting, fix = "scheduler.preempt_for_guarantees", "set this to true"
        if settings.capacity:
            setting = "yarn.resourcemanager.scheduler.monitor.enable"
        elif settings.fair:
            setting, fix = "yarn.scheduler.fair.preemption", f"{fix}, and give the queues a preemption timeout"
        message = f"a queue gets its guarantee back only as the borrowers' tasks end; to preempt them, {fix}"
        yield Trap("no-preemption", message, setting)


def _unknown_resources(bench: Simulation) -> Iterator[Trap]:
    for path, queue in bench.settings.queues.items():
        for name in ("guarantee", "maximum", "user_maximum"):
            quota = getattr(queue, name)
            for resource in [each for each in quota.amounts if each not in bench.total] if quota else ():
                message = f"no node has any {resource}{nearest_hint(resource, {*bench.total, GPU} - {resource})}"
                yield Trap("no-effect", message, f"queues.{path}.{name}")


def _uncounted(bench: Simulation) -> Iterator[Trap]:
    declared = [kind.resource for kind in bench.settings.yarn.resource_types]
    for resource, total in bench.total.items():
        if total and resource not in bench.counted:
            setting = f"{PREFIX}resource-calculator" if resource in declared else "yarn.resource-types"
            fix = "name the DominantResourceCalculator" if resource in declared else "list the resource here"
            message = f"Hadoop does not count the nodes' {amount(resource, total)}, whatever a job asks for; {fix}"
            yield Trap("not-counted", message, setting)


def _sizes(bench: Simulation) -> Iterator[Trap]:
    yarn, usual = bench.settings.yarn, bench.settings.replay.container_size.amounts()
    for kind in yarn.resource_types:
        resource, on_node = kind.resource, bench.largest_node.get(kind.resource, 0)
        least, most = yarn.minimum.amounts().get(resource, 0), yarn.maximum.amounts().get(resource, 0)
        if resource in bench.counted and on_node < least:
            message = f"no job can start: a container has at least {amount(resource, least)}, and no node has that much"
            yield Trap("no-usable-node", message, _allocation_key(bench, kind, "minimum"))
        elif resource in bench.counted and least > usual.get(resource, 0):
            message = f"every container is rounded up to at least {amount(resource, least)}; lower this"
            yield Trap("rounded-up", message, _allocation_key(bench, kind, "minimum"))
        if on_node and most * 2 <= on_node:
            message = (
                f"a container above {amount(resource, most)} is refused, and a node has {amount(resource, on_node)}"
            )
            yield Trap("small-maximum", f"{message}; raise this", _allocation_key(bench, kind, "maximum"))


def _allocation_key(bench: Simulation, kind: ResourceType, bound: str) -> str:
    key = f"yarn.resource-types.{kind.name}.{bound}-allocation"
    if key in bench.settings.origins or kind.resource not in _SUFFIXES:
        return key
    return f"yarn.scheduler.{bound}-allocation-{_SUFFIXES[kind.resource]}"


def _partitions(bench: Simulation, leaves: list[QueueRoom]) -> Iterator[Trap]:
    if not bench.sees_labels and any(node.labels for node in bench.nodes):
        if bench.settings.capacity:
            yield Trap("no-effect", "Hadoop ignores the nodes' labels; set this to true", "yarn.node-labels.enabled")
        else:
            yield Trap("no-effect", "the Fair scheduler ignores the nodes' labels")
    for label, total in bench.cluster.partitions.items():
        if label and not any(_can_use(bench, leaf.queue, label) for leaf in leaves):
            message = f"no queue can ask for the nodes labelled {label}, which have {resources(total.frozen())}"
            key = f"{PREFIX}root.accessible-node-labels.{label}.capacity"
            yield Trap("idle-partition", f"{message}; give the root, and a queue in it, a capacity there", key)


def _can_use(bench: Simulation, queue: str, label: str) -> bool:
    """Whether a job could have more there than the two containers that Hadoop allows a user with no capacity."""
    with bench.job(queue, label) as job:
        return bench.reach(job, MEMORY)[0] > 2 * bench.settings.yarn.minimum.memory_mib
