"""Measures every queue, and looks for traps."""

from collections.abc import Iterator, Sequence

from treadle.model.errors import Refused
from treadle.model.nodes import NodeSpec
from treadle.model.reasons import JOBS, Limited
from treadle.model.resources import MEMORY, Resources
from treadle.model.settings import Settings
from treadle.whatif.check.bench import Bench
from treadle.whatif.check.cluster import cluster_traps
from treadle.whatif.check.findings import Amounts, Findings, QueueRoom, Trap, gathered
from treadle.whatif.check.written import written_traps
from treadle.words.amounts import memory
from treadle.words.text import counted


def check_settings(settings: Settings, nodes: Sequence[NodeSpec]) -> Findings:
    bench = Bench(settings, nodes)

    def amounts(size: Resources) -> Amounts:
        return {resource: min(size.amounts().get(resource, 0), whole) for resource, whole in bench.counted.items()}

    rooms = [QueueRoom(status.queue, amounts(status.guarantee), amounts(status.maximum)) for status in bench.queues]
    leaves = [room for room in rooms if room.queue in bench.leaves]
    traps = [trap for room in leaves for trap in _try_queue(bench, room)]
    traps += [*cluster_traps(bench, rooms, leaves), *written_traps(settings, rooms)]
    return Findings(
        policy="capacity" if settings.capacity else "fair" if settings.fair else "share",
        nodes=len(nodes),
        total=bench.cluster.total.frozen().amounts(),
        queues=rooms,
        traps=gathered(traps, settings),
        warnings=settings.warnings,
        approximations=settings.approximations,
    )


def _try_queue(bench: Bench, room: QueueRoom) -> Iterator[Trap]:
    """Fills in what one user can get in a leaf, and yields what is in their way."""
    queue = room.queue
    room.one_user, room.jobs_at_once = dict.fromkeys(bench.counted, 0), 0
    if bench.is_hadoops and (refusal := bench.refusal(bench.spec(queue))):
        yield Trap("rejected", f"{queue} rejects an ordinary user's job: {refusal}", queues=[queue])
    try:
        with bench.job(bench.spec(queue, master=False)) as job:
            room.partition = job.partition
            if job.partition not in bench.cluster.partitions:
                nodes = f"the label {job.partition}" if job.partition else "no label"
                yield Trap(
                    "no-nodes", f"jobs in {queue} wait for a node with {nodes}, and there is none", queues=[queue]
                )
                return
            reaches = {resource: bench.reach(job, resource) for resource in bench.counted}
        room.jobs_at_once, stop = bench.jobs_at_once(queue)
        if stop and not room.jobs_at_once:
            yield Trap("never-starts", f"no job can start in {queue}, even on an idle cluster", stop.setting, [queue])
            return
        room.one_user = {resource: most for resource, (most, _) in reaches.items()}
        if bench.is_hadoops:
            yield from _idle_room_traps(bench, room, reaches[MEMORY][1], stop)
    except Refused as refusal:
        yield Trap("too-large", f"{queue} refuses a container of the default size: {refusal}", queues=[queue])


def _idle_room_traps(bench: Bench, room: QueueRoom, cap: Limited | None, stop: Limited | None) -> Iterator[Trap]:
    """`cap` is what ends one user's memory, and `stop` what keeps their next job from starting."""
    queue, mib = room.queue, (room.one_user or {})[MEMORY]
    if cap and cap.scope == "user" and not room.partition:
        message = (
            f"one user in {queue} gets at most {memory(mib)}, though the queue may have {memory(room.maximum[MEMORY])}"
        )
        yield Trap("user-limit", f"{message}; raise this to let them use idle room", cap.setting, [queue])
    if stop and (stop.resource == JOBS or stop.scope in ("masters", "user's masters")):
        message = f"one user in {queue} runs only {counted(room.jobs_at_once or 0, 'job')} at once"
        yield Trap("few-jobs", f"{message}, and the next waits on an idle cluster; raise this", stop.setting, [queue])
    if room.jobs_at_once == 1 and stop and stop.resource != JOBS and stop.scope in ("queue", "user"):
        message = f"{queue} has room for a job's master and none for its tasks; raise this"
        yield Trap("no-room-for-tasks", message, stop.setting, [queue])
    elif (room.jobs_at_once or 0) > 1 and bench.masters_can_fill(queue, mib):
        message = f"masters can fill {queue}, so that none of their tasks starts; lower the masters' share"
        yield Trap("masters-fill", message, queues=[queue])
