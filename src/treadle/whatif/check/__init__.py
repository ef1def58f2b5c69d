"""What a configuration really allows: each queue is measured by trying made-up jobs on its policy."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from treadle.config.hosts import with_host_lists
from treadle.config.load import missing_services
from treadle.model.errors import InputError, Refused
from treadle.model.nodes import NodeSpec
from treadle.model.reasons import JOBS, Limited
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.settings import Settings
from treadle.model.settings.capacity import PREFIX
from treadle.model.status import QueueStatus
from treadle.whatif.check.findings import Amounts, ContainerSizes, Findings, QueueRoom, Trap, gathered
from treadle.whatif.check.simulation import SOMEONE, Bound, Simulation
from treadle.whatif.check.traps import cluster_traps, over_promised, settings_traps
from treadle.words.amounts import amount, memory
from treadle.words.text import counted

ASSUMED_NODES = (10, 30, 100, 300, 1000)
ASSUMED_DEVICES = 4
USUAL_MASTER_MIB = 8192  # few masters are larger
USER_LIMIT_SLACK = 0.9  # a user who can have this much of the queue's maximum is not held back


def check_settings(settings: Settings, nodes: Sequence[NodeSpec] = ()) -> Findings:
    simulation = Simulation(settings, nodes) if nodes else _assumed(settings)
    rooms = _declared(simulation)
    traps = list(settings_traps(settings, [room.queue for room in rooms]))
    parents = {room.queue.rpartition(".")[0] for room in rooms}
    leaves = [room for room in rooms if room.queue not in parents and _is_leaf(simulation, room.queue)]
    empty = [room.queue for room in rooms[1:] if room.queue not in parents and not _is_leaf(simulation, room.queue)]
    traps += _add_on_demand(simulation, rooms, leaves, empty)
    traps += [trap for room in leaves for trap in _try_leaf(simulation, room)]
    traps += [trap for trap in cluster_traps(simulation, rooms, leaves) if nodes or trap.kind != "small-maximum"]
    return Findings(
        policy="capacity" if settings.capacity else "fair" if settings.fair else "share",
        nodes=len(simulation.nodes),
        nodes_assumed=not nodes,
        total=simulation.total,
        containers=_container_sizes(simulation) if simulation.is_hadoops else None,
        queues=rooms,
        traps=gathered(traps, settings),
        warnings=(*settings.warnings, *missing_services(settings), *_faults_of_host_lists(settings)),
        approximations=settings.approximations,
        keys=settings.yarn_keys,
    )


def _faults_of_host_lists(settings: Settings) -> list[str]:
    """Only a warning, as this may not be the manager's machine."""
    try:
        with_host_lists(settings)
    except InputError as error:
        return [f"{error} (a manager on this machine would not start)"]
    return []


def _assumed(settings: Settings) -> Simulation:
    """Nodes of replay's default size, with the devices that the settings speak of: enough for the guarantees."""
    quotas = [(queue.guarantee, queue.maximum, queue.user_maximum) for queue in settings.queues.values()]
    named = {kind.resource for kind in settings.yarn.resource_types} - {MEMORY, CPU}
    named |= {GPU for each in quotas for quota in each if quota and GPU in quota.amounts}
    size = Resources.of(dict.fromkeys(named, ASSUMED_DEVICES * MILLI) | settings.replay.node_size.amounts())
    simulations = []
    for count in ASSUMED_NODES:
        simulations.append(Simulation(settings, [NodeSpec(f"node{number}", size) for number in range(count)]))
        if not any(trap.queues == ["root"] for trap in over_promised(_declared(simulations[-1]))):
            return simulations[-1]
    return simulations[0]


def _declared(simulation: Simulation) -> list[QueueRoom]:
    return [_room(simulation, status) for status in simulation.policy.queues()]


def _room(simulation: Simulation, status: QueueStatus, on_demand: bool = False) -> QueueRoom:
    maximum = {name: min(most, simulation.total[name]) for name, most in _counted(simulation, status.maximum).items()}
    return QueueRoom(status.queue, _counted(simulation, status.guarantee), maximum, on_demand)


def _counted(simulation: Simulation, size: Resources) -> Amounts:
    return {resource: size.amounts().get(resource, 0) for resource in simulation.counted}


def _is_leaf(simulation: Simulation, path: str) -> bool:
    """A queue with no children may yet be a parent, of queues that are made on demand."""
    if queue := simulation.capacity_queue(path):
        return queue.leaf is not None
    declared = simulation.settings.fair.queues.get(path) if simulation.settings.fair else None
    return path != "root" and (declared is None or declared.leaf)


def _add_on_demand(
    simulation: Simulation, rooms: list[QueueRoom], leaves: list[QueueRoom], empty: list[str]
) -> Iterator[Trap]:
    """Adds the queues that are made for a job that names none, or that is sent to a parent with none."""
    for parent in ["", *empty]:
        try:
            path = _reached(simulation, parent)
        except Refused as refusal:
            if parent:
                yield Trap("rejected", f"{parent} has no queues in it, and a job is rejected: {refusal}", "", [parent])
            else:
                yield Trap("no-default-queue", f"a job that names no queue is rejected: {refusal}")
            continue
        with simulation.job(path):
            statuses = simulation.policy.queues()
        for status in statuses:
            paths = [room.queue for room in rooms]
            if status.queue not in paths:
                room = _room(simulation, status, on_demand=True)
                rooms.insert(paths.index(status.queue.rpartition(".")[0]) + 1, room)
                leaves += [room] * (status.queue == path)


def _reached(simulation: Simulation, parent: str) -> str:
    with suppress(Refused):
        return simulation.policy.route(simulation.spec(parent))
    return simulation.policy.route(simulation.spec(parent and f"{parent}.{SOMEONE}"))


def _container_sizes(simulation: Simulation) -> ContainerSizes:
    yarn = simulation.settings.yarn
    largest = {resource: simulation.largest_container(resource) for resource in simulation.counted}
    return ContainerSizes(_counted(simulation, yarn.minimum), _counted(simulation, yarn.increment), largest)


def _try_leaf(simulation: Simulation, room: QueueRoom) -> Iterator[Trap]:
    """Fills in the room's figures for one user."""
    queue = room.queue
    room.one_user, room.jobs_at_once = dict.fromkeys(simulation.counted, 0), 0
    if simulation.is_hadoops and not room.on_demand:
        admitted, refusal = simulation.jobs_admitted(queue)
        if not admitted:
            yield Trap("rejected", f"an ordinary user's job for {queue} is rejected: {refusal}", "", [queue])
            if (declared := simulation.capacity_queue(queue)) and declared.stopped:
                return
        elif refusal:
            message = f"{queue} takes only {counted(admitted, 'job')} from a user, and rejects the next; raise this"
            yield Trap("few-admitted", message, f"{PREFIX}{queue}.maximum-applications", [queue])
    with simulation.job(queue) as job:
        room.partition = job.partition
        if job.partition not in simulation.cluster.partitions:
            yield _no_nodes(simulation, room)
            return
        reaches = {resource: simulation.reach(job, resource) for resource in simulation.counted}
    try:
        room.jobs_at_once, stop = simulation.jobs_at_once(queue)
    except Refused as refused:
        yield Trap("rejected", f"a job of the default size for {queue} is rejected: {refused}", "", [queue])
        return
    if stop and not room.jobs_at_once:
        message = f"no job can start in {queue}, even on an idle cluster; raise this"
        yield Trap("never-starts", message, (simulation.limit_on_any(queue) or stop).setting, [queue])
        return
    room.one_user = {resource: most for resource, (most, _) in reaches.items()}
    if simulation.is_hadoops:
        yield from _endless_waits(simulation, queue, room.one_user[MEMORY])
        yield from _idle_room(room, reaches[MEMORY], stop)


def _no_nodes(simulation: Simulation, room: QueueRoom) -> Trap:
    if not room.partition:
        return Trap("no-nodes", f"jobs in {room.queue} need a node with no label, and there is none", "", [room.queue])
    fix = "label some" if simulation.sees_labels else "label some, and set yarn.node-labels.enabled to true"
    message = f"jobs in {room.queue} need a node labelled {room.partition}, and there is none; {fix}"
    return Trap("no-nodes", message, f"{PREFIX}{room.queue}.default-node-label-expression", [room.queue])


def _endless_waits(simulation: Simulation, queue: str, user_mib: int) -> Iterator[Trap]:
    """Sizes that are accepted, and that a limit then holds back for ever."""
    most_mib, limited = simulation.largest_master(queue, min(simulation.largest_container(MEMORY), USUAL_MASTER_MIB))
    if limited:
        whose = f"whose master is above {memory(most_mib)} " if most_mib else ""
        message = f"a job {whose}never gets a task in {queue}, even on an idle cluster; raise this"
        yield Trap("large-master", message, limited.setting, [queue])
    for resource in simulation.counted if most_mib else ():
        most, limited = simulation.largest_task(queue, resource)
        if limited:
            message = f"a task above {amount(resource, most)} is accepted in {queue}, and waits for ever; raise this"
            yield Trap("large-task", message, limited.setting, [queue])
    if most_mib > simulation.settings.replay.master_size.memory_mib and simulation.masters_can_fill(queue, user_mib):
        key = f"{PREFIX}{queue}.maximum-am-resource-percent" if simulation.settings.capacity else f"{queue}.maxAMShare"
        yield Trap(
            "masters-fill", f"masters can fill {queue}, and none of their tasks starts; lower this", key, [queue]
        )


def _idle_room(room: QueueRoom, reach: Bound, stop: Limited | None) -> Iterator[Trap]:
    """`reach` is one user's, in memory, and `stop` is what keeps their next job from starting."""
    queue, (mib, cap), most_mib = room.queue, reach, room.maximum[MEMORY]
    if cap and cap.scope == "user" and (room.partition or mib < most_mib * USER_LIMIT_SLACK):
        message = f"one user in {queue} gets at most {memory(mib)}, however much is idle; raise this"
        yield Trap("user-limit", message, cap.setting, [queue])
    if stop and (stop.resource == JOBS or stop.scope in ("masters", "user's masters")):
        message = f"one user in {queue} runs only {counted(room.jobs_at_once or 0, 'job')} at once"
        yield Trap("few-jobs", f"{message}, and the next waits on an idle cluster; raise this", stop.setting, [queue])
