"""The defaults that a job is given, and the checks that it must pass to be admitted."""

from typing import Final

from msgspec.structs import replace

from treadle.core.scheduler.needs import ANY_UNIT
from treadle.core.scheduler.nodes import Layout, NodeKind
from treadle.core.scheduler.paths import lineage
from treadle.core.scheduler.requests import RoomRequest
from treadle.model.errors import InputError, Refused
from treadle.model.job import JobSpec, Tasks
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.settings import Settings
from treadle.words.amounts import amount, duration, memory, resources
from treadle.words.text import counted

MAX_TASKS: Final = 10_000_000
MAX_GANG: Final = 1_000_000


def task_size(stated: dict[str, int], gpu_memory_mib: int, settings: Settings) -> tuple[Resources, tuple[str, ...]]:
    """Completes the amounts that a user stated. Returns the size, and the value of `Tasks.proportional`.

    A task with GPUs gets their part of its node's memory and CPUs. One that states only CPUs gets their part of the
    memory, or the admin's amount for each. The default size gives the rest, and is the least memory that it gets.
    """
    if stated.get(GPU) or gpu_memory_mib:
        return Resources.of(stated), tuple([name for name in (MEMORY, CPU) if name not in stated])
    size = Resources.of(settings.manager.default_size.amounts() | stated)
    if MEMORY in stated or CPU not in stated:
        return size, ()
    per_cpu_mib: int | None = settings.manager.default_memory_per_cpu_mib
    if per_cpu_mib is None:
        return size, (MEMORY,)
    return replace(size, memory_mib=max(size.memory_mib, per_cpu_mib * size.cpu_milli // MILLI)), ()


def check_job_count(user: str, live_jobs: int, settings: Settings) -> None:
    most: int = settings.manager.max_user_jobs
    if live_jobs >= most:
        raise Refused(f"{user} has {most:,} jobs already, which is manager.max_user_jobs")


def check_devices(size: Resources) -> None:
    for resource, milli in size.named_milli:
        if milli > MILLI and milli % MILLI:
            raise InputError(f"{amount(resource, milli)} is neither a share of one nor a whole number")


def check_spec(spec: JobSpec, settings: Settings, layout: Layout) -> None:
    if sum([tasks.count for stage in spec.stages for tasks in stage]) > MAX_TASKS:
        raise Refused(f"the job has {spec.task_count():,} tasks; the limit is {MAX_TASKS:,}")
    if spec.time_limit_ms is not None and spec.time_limit_ms <= 0:
        raise Refused("a time limit must be longer than 0")
    if spec.max_running is not None and spec.max_running <= 0:
        raise Refused("at least one task must be allowed to run at a time")
    if spec.grace_ms is not None and not 0 <= spec.grace_ms <= settings.scheduler.max_notice_ms:
        raise Refused(f"a grace may be at most {duration(settings.scheduler.max_notice_ms)} (scheduler.max_notice)")
    if spec.open and len(spec.stages) != 1:
        raise Refused("a job whose master asks for its tasks has one stage")
    if spec.gang and (spec.open or spec.master):
        raise Refused("a gang cannot have a master, which would hold room while the gang waits")
    for stage in spec.stages:
        if spec.gang and len(stage) > 1:
            raise Refused("the tasks of a gang must all be of one size")
        for tasks in stage:
            _check_tasks(spec, tasks, layout)


def _check_tasks(spec: JobSpec, tasks: Tasks, layout: Layout) -> None:
    size = tasks.size
    negative = tasks.count < 0 or tasks.gpu_memory_mib < 0 or size.memory_mib < 0 or size.cpu_milli < 0
    if negative or any(milli < 0 for _, milli in size.named_milli):
        raise Refused("a size or a number of tasks is negative")
    check_devices(size)
    if spec.gang and spec.per_node and tasks.count % spec.per_node:
        raise InputError(f"{counted(tasks.count, 'task')} cannot be laid out with {spec.per_node} on each node")
    if spec.gang and tasks.count > min(spec.max_running or MAX_GANG, MAX_GANG):
        raise Refused(f"the gang has {tasks.count:,} tasks, and only {spec.max_running or MAX_GANG:,} may run at once")
    for constraint in (tasks.placement.where, tasks.placement.prefer) if tasks.placement else ():
        if constraint is not None:
            layout.attributes.resolve(constraint)


def under_queue_rules(spec: JobSpec, queue: str, settings: Settings) -> JobSpec:
    """The job with its queue's time limit, if it has none. A rule of a queue holds for all below it."""
    if not settings.queues:
        return spec
    rules = [(path, settings.queues[path]) for path in lineage(queue) if path in settings.queues]
    longest = [each.max_time_ms for _, each in rules if each.max_time_ms is not None]
    defaults = [each.default_time_ms for _, each in rules if each.default_time_ms is not None]
    if spec.time_limit_ms is None and (defaults or longest):
        spec = replace(spec, time_limit_ms=min(defaults[:1] + longest))
    for path, each in rules:
        if each.max_time_ms is not None and (spec.time_limit_ms or 0) > each.max_time_ms:
            raise Refused(f"the time limit may be at most {duration(each.max_time_ms)} (queues.{path}.max_time)")
        if each.max_idle_ms is not None and (spec.idle_limit_ms or 0) > each.max_idle_ms:
            raise Refused(f"the idle limit may be at most {duration(each.max_idle_ms)} (queues.{path}.max_idle)")
        key = "user_max_priority" if spec.user in each.user_max_priority else "max_priority"
        highest = each.user_max_priority.get(spec.user, each.max_priority)
        if highest is not None and spec.priority is not None and spec.priority > highest:
            raise Refused(f"the priority may be at most {highest} (queues.{path}.{key})")
        if highest is not None and spec.priority is None and highest < 0:
            spec = replace(spec, priority=highest)
    return spec


def check_size(request: RoomRequest, master: RoomRequest | None, layout: Layout) -> None:
    """Every known node counts, even a busy or down one. With none known, the job waits."""
    kinds = list(layout.kinds.values())
    able = [kind for kind in kinds if _slots(request, kind, 1)]
    if kinds and not able:
        who = "its master" if request.for_master else "a task"
        raise Refused(f"{who} needs {_wording(request)}, and no node has that much; {_largest(request, kinds)}")
    if kinds and request.gang:
        slots = sum([kind.nodes * request.bundled(_slots(request, kind, request.together)) for kind in able])
        if slots < request.together:
            layout_rule = f", {request.per_node} on each node" if request.per_node else ""
            raise Refused(
                f"the gang needs {counted(request.together, 'task')} of {_wording(request)} at once{layout_rule},"
                f" and the whole cluster holds {slots:,}"
            )
    if master is not None and request is not master and len(able) == 1 and able[0].nodes == 1:
        beside = able[0].whole.copy()
        beside.amount.add(master.size, -1)
        elsewhere = [kind for kind in kinds if kind is not able[0] and _slots(master, kind, 1)]
        if not elsewhere and request.shape.need.fit(able[0], able[0].units, beside, ANY_UNIT) is None:
            raise Refused(
                f"a task needs {_wording(request)} while its master holds {_wording(master)},"
                f" and the only node for them has {resources(able[0].total.frozen())}"
            )


def _slots(request: RoomRequest, kind: NodeKind, most: int) -> int:
    return request.shape.need.count(kind, kind.units, kind.whole, ANY_UNIT, most)


def _wording(request: RoomRequest) -> str:
    need = request.shape.need
    if not need.gpu_memory_mib:
        return resources(need.resources)
    return f"{memory(need.gpu_memory_mib)} of one GPU's memory"


def _largest(request: RoomRequest, kinds: list[NodeKind]) -> str:
    need = request.shape.need
    if need.gpu_memory_mib:
        sizes = [unit.device.memory_mib for kind in kinds for unit in kind.units if unit.resource == GPU]
        return f"the largest GPU has {memory(max(sizes))}" if sizes else "none has a GPU"
    most = {name: max([kind.total.get(name) for kind in kinds]) for name in need.resources.amounts()}
    lacking = [name for name, asked in need.resources.amounts().items() if asked > most[name]]
    if not lacking:
        return f"the most is {resources(Resources.of(most))}, on different nodes"
    return "the most on one node is " + " and ".join([amount(name, most[name]) for name in lacking])
