"""What one user can get in a leaf queue, and the traps in their way."""

from collections.abc import Iterator

from treadle.model.errors import Refused
from treadle.model.reasons import JOBS, Limited
from treadle.model.resources import MEMORY
from treadle.model.settings.capacity import PREFIX
from treadle.whatif.check.findings import QueueRoom, Trap
from treadle.whatif.check.simulation import Bound, Simulation
from treadle.words.amounts import amount, memory
from treadle.words.text import counted

USUAL_MASTER_MIB = 8192  # few masters are larger
USER_LIMIT_SLACK = 0.9  # a user who can have this much of the queue's maximum is not held back


def try_leaf(bench: Simulation, room: QueueRoom) -> Iterator[Trap]:
    """Fills in the room's figures for one user."""
    queue = room.queue
    room.one_user, room.jobs_at_once = dict.fromkeys(bench.counted, 0), 0
    if bench.is_hadoops and not room.on_demand:
        admitted, refusal = bench.jobs_admitted(queue)
        if not admitted:
            yield Trap("rejected", f"an ordinary user's job for {queue} is rejected: {refusal}", "", [queue])
            if (declared := bench.capacity_queue(queue)) and declared.stopped:
                return
        elif refusal:
            message = f"{queue} takes only {counted(admitted, 'job')} from a user, and rejects the next; raise this"
            yield Trap("few-admitted", message, f"{PREFIX}{queue}.maximum-applications", [queue])
    with bench.job(queue) as job:
        room.partition = job.partition
        if job.partition not in bench.cluster.partitions:
            yield _no_nodes(bench, room)
            return
        reaches = {resource: bench.reach(job, resource) for resource in bench.counted}
    try:
        room.jobs_at_once, stop = bench.jobs_at_once(queue)
    except Refused as refused:
        yield Trap("rejected", f"a job of the default size for {queue} is rejected: {refused}", "", [queue])
        return
    if stop and not room.jobs_at_once:
        message = f"no job can start in {queue}, even on an idle cluster; raise this"
        yield Trap("never-starts", message, (bench.limit_on_any(queue) or stop).setting, [queue])
        return
    room.one_user = {resource: most for resource, (most, _) in reaches.items()}
    if bench.is_hadoops:
        yield from _endless_waits(bench, queue, room.one_user[MEMORY])
        yield from _idle_room(room, reaches[MEMORY], stop)


def _no_nodes(bench: Simulation, room: QueueRoom) -> Trap:
    if not room.partition:
        return Trap("no-nodes", f"jobs in {room.queue} need a node with no label, and there is none", "", [room.queue])
    fix = "label some" if bench.sees_labels else "label some, and set yarn.node-labels.enabled to true"
    message = f"jobs in {room.queue} need a node labelled {room.partition}, and there is none; {fix}"
    return Trap("no-nodes", message, f"{PREFIX}{room.queue}.default-node-label-expression", [room.queue])


def _endless_waits(bench: Simulation, queue: str, user_mib: int) -> Iterator[Trap]:
    """Sizes that are accepted, and that a limit then holds back for ever."""
    most_mib, limited = bench.largest_master(queue, min(bench.largest_container(MEMORY), USUAL_MASTER_MIB))
    if limited:
        whose = f"whose master is above {memory(most_mib)} " if most_mib else ""
        message = f"a job {whose}never gets a task in {queue}, even on an idle cluster; raise this"
        yield Trap("large-master", message, limited.setting, [queue])
    for resource in bench.counted if most_mib else ():
        most, limited = bench.largest_task(queue, resource)
        if limited:
            message = f"a task above {amount(resource, most)} is accepted in {queue}, and waits for ever; raise this"
            yield Trap("large-task", message, limited.setting, [queue])
    if most_mib > bench.settings.replay.master_size.memory_mib and bench.masters_can_fill(queue, user_mib):
        key = f"{PREFIX}{queue}.maximum-am-resource-percent" if bench.settings.capacity else f"{queue}.maxAMShare"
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
