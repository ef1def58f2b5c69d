"""Traps that lie in how the settings meet the nodes."""

from collections.abc import Iterator

from treadle.model.errors import Refused, nearest_hint
from treadle.model.resources import MEMORY
from treadle.model.settings.capacity import PREFIX
from treadle.whatif.check.bench import Bench
from treadle.whatif.check.findings import QueueRoom, Trap
from treadle.words.amounts import amount, memory, resources


def cluster_traps(bench: Bench, rooms: list[QueueRoom], leaves: list[QueueRoom]) -> Iterator[Trap]:
    yield from _guarantees(bench, rooms, leaves)
    yield from _unknown_resources(bench)
    if not bench.is_hadoops:
        return
    if refusal := bench.refusal(bench.spec("")):
        yield Trap("no-default-queue", f"a job that names no queue is rejected: {refusal}")
    yield from _sizes(bench)
    for label, total in bench.cluster.partitions.items():
        if label and not any(_can_use(bench, leaf.queue, label) for leaf in leaves):
            message = f"no queue can ask for the nodes labelled {label}, which have {resources(total.frozen())}"
            yield Trap("idle-partition", f"{message}; enable labels, and give a queue access and capacity there")


def _guarantees(bench: Bench, rooms: list[QueueRoom], leaves: list[QueueRoom]) -> Iterator[Trap]:
    promised: dict[tuple[str, str], int] = {}
    for room in rooms[1:]:
        for resource, due in room.guarantee.items():
            key = room.queue.rpartition(".")[0], resource
            promised[key] = promised.get(key, 0) + due
    for room in rooms:
        for resource, most in room.maximum.items():
            due = max(room.guarantee[resource], promised.get((room.queue, resource), 0))
            if due > most * 1.001:  # Hadoop lets percentages add up to a little over 100
                message = (
                    f"{amount(resource, due)} is guaranteed in {room.queue}, which can have {amount(resource, most)}"
                )
                yield Trap("over-promised", message, queues=[room.queue])
                break

    owed = [room.queue for room in rooms[1:] if any(room.guarantee.values())]
    borrows = any(leaf.maximum != leaf.guarantee for leaf in leaves)
    scheduler = bench.settings.scheduler
    if owed and borrows and len(leaves) > 1 and not (bench.policy.preempts() or scheduler.preempt_for_guarantees):
        setting, fix = "scheduler.preempt_for_guarantees", "set this to true"
        if bench.settings.capacity:
            setting = "yarn.resourcemanager.scheduler.monitor.enable"
        elif bench.settings.fair:
            setting, fix = "yarn.scheduler.fair.preemption", f"{fix}, and give the queues a preemption timeout"
        message = f"a queue gets its guarantee back only as the borrowers' tasks end; to preempt them, {fix}"
        yield Trap("no-preemption", message, setting)


def _unknown_resources(bench: Bench) -> Iterator[Trap]:
    known = bench.cluster.total.frozen().amounts()
    for path, queue in bench.settings.queues.items():
        for name, quota in (
            ("guarantee", queue.guarantee),
            ("maximum", queue.maximum),
            ("user_maximum", queue.user_maximum),
        ):
            for resource in quota.amounts if quota else ():
                if resource not in known:
                    message = f"no node has any {resource}{nearest_hint(resource, known)}"
                    yield Trap(f"no-{resource}", message, f"queues.{path}.{name}", [path])


def _sizes(bench: Bench) -> Iterator[Trap]:
    settings, yarn = bench.settings, bench.settings.yarn
    for resource, total in bench.cluster.total.frozen().amounts().items():
        if total and resource not in bench.counted:
            declared = any(kind.resource == resource for kind in yarn.resource_types)
            setting = f"{PREFIX}resource-calculator" if declared else "yarn.resource-types"
            fix = "name the DominantResourceCalculator" if declared else "list it here"
            message = f"the nodes' {amount(resource, total)} are not counted, whatever a job asks for; {fix}"
            yield Trap("not-counted", message, setting)

    largest_mib = max(node.total.get(MEMORY) for node in bench.cluster.nodes.values())
    usual_mib = settings.replay.container_size.memory_mib
    lowest, highest = "yarn.scheduler.minimum-allocation-mb", "yarn.scheduler.maximum-allocation-mb"
    if largest_mib < max(yarn.minimum.memory_mib, settings.replay.master_size.memory_mib):
        yield Trap("no-usable-node", f"no job can start, since the largest node has only {memory(largest_mib)}", lowest)
    elif yarn.minimum.memory_mib > usual_mib:
        message = f"a container of {memory(usual_mib)} is rounded up to {memory(yarn.minimum.memory_mib)}; lower this"
        yield Trap("rounded-up", message, lowest)
    if yarn.maximum.memory_mib * 2 <= largest_mib:
        message = (
            f"a container above {memory(yarn.maximum.memory_mib)} is refused, though a node has {memory(largest_mib)}"
        )
        yield Trap("small-maximum", f"{message}; raise this", highest)


def _can_use(bench: Bench, queue: str, label: str) -> bool:
    try:
        with bench.job(bench.spec(queue, label, master=False)) as job:
            return job.partition == label and bench.reach(job, MEMORY)[0] > 0
    except Refused:
        return False
