"""Plays a cluster as one node, and each gang as one task, where no job can tell the nodes apart.

A gang of single processors starts wherever enough are free, so only their number matters. It then costs one container,
however wide it is.
"""

from typing import Final

from msgspec.structs import replace

from treadle.model.job import Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import MILLI, Resources
from treadle.model.settings import Settings
from treadle.model.workload import RecordedJob, Workload

POOLED: Final = (
    "No job can tell the nodes apart, so they are played as one node, and each job as one container."
    " Keep them apart with --set replay.pool_nodes=false."
)


def pooled(settings: Settings, workload: Workload) -> Workload | None:
    """The same work on one node, or None if that is not wanted, or some jobs would fit where they do not now."""
    wanted = workload.pooled if settings.replay.pool_nodes is None else settings.replay.pool_nodes
    if not wanted or not workload.nodes or settings.capacity or settings.fair:  # Hadoop's files limit each container
        return None
    if not all(map(_is_plain, workload.nodes)) or not all(map(_wants_processors, workload.jobs)):
        return None
    rooms = [node.resources for node in workload.nodes]
    whole = Resources(sum([room.memory_mib for room in rooms]), sum([room.cpu_milli for room in rooms]))
    sizes_mib = {job.spec.stages[0][0].size.memory_mib for job in workload.jobs}
    largest_mib = max(sizes_mib)
    if sum([_slots(room, largest_mib) for room in rooms]) < _slots(whole, min(sizes_mib)):
        return None
    stages: dict[Tasks, tuple[tuple[Tasks, ...], ...]] = {}
    return replace(workload, jobs=[_as_one_task(job, stages) for job in workload.jobs], nodes=[NodeSpec("pool", whole)])


def _is_plain(node: NodeSpec) -> bool:
    return not (node.devices or node.resources.named_milli or node.labels or node.only_user)


def _wants_processors(job: RecordedJob) -> bool:
    """Whether it is a gang of tasks with one CPU each, which end together and may run anywhere."""
    spec, durations_ms = job.spec, job.durations_ms
    if not spec.gang or spec.per_node or spec.max_running or spec.label or len(spec.stages) != 1 or job.unstarted_ms:
        return False
    tasks = spec.stages[0][0]
    plain = Tasks(len(durations_ms), Resources(tasks.size.memory_mib, MILLI))
    return bool(tasks == plain and durations_ms.count(job.longest_ms()) == tasks.count)


def _slots(room: Resources, task_mib: int) -> int:
    cpus: int = room.cpu_milli // MILLI
    return min(cpus, room.memory_mib // task_mib) if task_mib else cpus


def _as_one_task(job: RecordedJob, stages: dict[Tasks, tuple[tuple[Tasks, ...], ...]]) -> RecordedJob:
    """Equal gangs share their entry in `stages`."""
    tasks = job.spec.stages[0][0]
    if tasks not in stages:
        stages[tasks] = ((Tasks(1, Resources(tasks.count * tasks.size.memory_mib, tasks.count * MILLI)),),)
    spec = replace(job.spec, stages=stages[tasks], gang=False)
    return replace(job, spec=spec, durations_ms=(job.longest_ms(),), recorded_delays_ms=job.recorded_delays_ms[:1])
