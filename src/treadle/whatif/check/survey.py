"""Measures every queue, and looks for traps."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from treadle.model.errors import Refused
from treadle.model.nodes import NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.settings import Settings
from treadle.model.status import QueueStatus
from treadle.whatif.check.cluster import cluster_traps, over_promised
from treadle.whatif.check.findings import Amounts, ContainerSizes, Findings, QueueRoom, Trap, gathered
from treadle.whatif.check.leaves import try_leaf
from treadle.whatif.check.simulation import SOMEONE, Simulation
from treadle.whatif.check.written import written_traps

ASSUMED_NODES = (10, 30, 100, 300, 1000)
ASSUMED_DEVICES = 4


def check_settings(settings: Settings, nodes: Sequence[NodeSpec] = ()) -> Findings:
    bench = Simulation(settings, nodes) if nodes else _assumed(settings)
    rooms = _declared(bench)
    traps = list(written_traps(settings, [room.queue for room in rooms]))
    parents = {room.queue.rpartition(".")[0] for room in rooms}
    leaves = [room for room in rooms if room.queue not in parents and _is_leaf(bench, room.queue)]
    empty = [room.queue for room in rooms[1:] if room.queue not in parents and not _is_leaf(bench, room.queue)]
    traps += _add_on_demand(bench, rooms, leaves, empty)
    traps += [trap for room in leaves for trap in try_leaf(bench, room)]
    traps += [trap for trap in cluster_traps(bench, rooms, leaves) if nodes or trap.kind != "small-maximum"]
    return Findings(
        policy="capacity" if settings.capacity else "fair" if settings.fair else "share",
        nodes=len(bench.nodes),
        nodes_assumed=not nodes,
        total=bench.total,
        containers=_container_sizes(bench) if bench.is_hadoops else None,
        queues=rooms,
        traps=gathered(traps, settings),
        warnings=settings.warnings,
        approximations=settings.approximations,
    )


def _assumed(settings: Settings) -> Simulation:
    """Nodes of replay's default size, with the devices that the settings speak of: enough for the guarantees."""
    quotas = [(queue.guarantee, queue.maximum, queue.user_maximum) for queue in settings.queues.values()]
    named = {kind.resource for kind in settings.yarn.resource_types} - {MEMORY, CPU}
    named |= {GPU for each in quotas for quota in each if quota and GPU in quota.amounts}
    size = Resources.of(dict.fromkeys(named, ASSUMED_DEVICES * MILLI) | settings.replay.node_size.amounts())
    benches = []
    for count in ASSUMED_NODES:
        benches.append(Simulation(settings, [NodeSpec(f"node{number}", size) for number in range(count)]))
        if not any(trap.queues == ["root"] for trap in over_promised(_declared(benches[-1]))):
            return benches[-1]
    return benches[0]


def _declared(bench: Simulation) -> list[QueueRoom]:
    return [_room(bench, status) for status in bench.policy.queues()]


def _room(bench: Simulation, status: QueueStatus, on_demand: bool = False) -> QueueRoom:
    maximum = {name: min(most, bench.total[name]) for name, most in _counted(bench, status.maximum).items()}
    return QueueRoom(status.queue, _counted(bench, status.guarantee), maximum, on_demand)


def _counted(bench: Simulation, size: Resources) -> Amounts:
    return {resource: size.amounts().get(resource, 0) for resource in bench.counted}


def _is_leaf(bench: Simulation, path: str) -> bool:
    """A queue with no children may yet be a parent, of queues that are made on demand."""
    if queue := bench.capacity_queue(path):
        return queue.leaf is not None
    declared = bench.settings.fair.queues.get(path) if bench.settings.fair else None
    return path != "root" and (declared is None or declared.leaf)


def _add_on_demand(
    bench: Simulation, rooms: list[QueueRoom], leaves: list[QueueRoom], empty: list[str]
) -> Iterator[Trap]:
    """Adds the queues that are made for a job that names none, or that is sent to a parent with none."""
    for parent in ["", *empty]:
        try:
            path = _reached(bench, parent)
        except Refused as refusal:
            if parent:
                yield Trap("rejected", f"{parent} has no queues in it, and a job is rejected: {refusal}", "", [parent])
            else:
                yield Trap("no-default-queue", f"a job that names no queue is rejected: {refusal}")
            continue
        with bench.job(path):
            statuses = bench.policy.queues()
        for status in statuses:
            paths = [room.queue for room in rooms]
            if status.queue not in paths:
                room = _room(bench, status, on_demand=True)
                rooms.insert(paths.index(status.queue.rpartition(".")[0]) + 1, room)
                leaves += [room] * (status.queue == path)


def _reached(bench: Simulation, parent: str) -> str:
    with suppress(Refused):
        return bench.policy.route(bench.spec(parent))
    return bench.policy.route(bench.spec(parent and f"{parent}.{SOMEONE}"))


def _container_sizes(bench: Simulation) -> ContainerSizes:
    yarn, largest = bench.settings.yarn, {resource: bench.largest_container(resource) for resource in bench.counted}
    return ContainerSizes(_counted(bench, yarn.minimum), _counted(bench, yarn.increment), largest)
