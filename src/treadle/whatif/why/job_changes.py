"""Plans that a job's owner can carry out: asking for less, for a shorter time, or elsewhere."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from treadle.core.events import ChangeJob
from treadle.core.jobs.projects import is_member, member_names
from treadle.model.expressions import all_of, clauses_of
from treadle.model.job import Tasks
from treadle.model.reasons import GPU_MEMORY, KeptFor, Limited, NoMatch, NoNodes, NoRoom, Reason, ResourceShortage
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.traces.options import count_of
from treadle.traces.partitions import Partitions, is_binding
from treadle.whatif.why.plans import Action, Edit, Ladder, Plan, PlanContext, option
from treadle.words.answer import RemedyStep

MOST_QUEUES = 20
MINUTE_MS = 60_000
_USUAL_LIMITS_MS = [minutes * MINUTE_MS for minutes in (240, 60, 15, 5)]
_FLAGS = {MEMORY: "--memory ", CPU: "--cpus ", GPU: "--gpus ", GPU_MEMORY: "--gpu-memory "}


def changed(context: PlanContext, flag: str, text: str, admin: bool = False, **values: Any) -> Plan:
    """Sets one option: with `treadle change` for a live job, and otherwise by submitting it again."""
    words = f"{flag} {shlex.quote(text)}"
    event = ChangeJob(context.spec.id, by_admin=admin or context.permissions.owner_is_admin, **values)
    command = Action(RemedyStep("command", f"treadle change {context.spec.shown_id} {words}", admin), (event,))
    return option(flag, words, partial(replace, **values), command if context.kind == "live" else None)


def released(context: PlanContext) -> Ladder:
    releaser, job = context.permissions.releaser, context.spec.id
    command = Action(
        RemedyStep("command", f"treadle release {context.spec.shown_id}", releaser == "admin"),
        (ChangeJob(job, held=False),),
    )
    plan = option("--hold", "no --hold", partial(replace, held=False), command if context.kind == "live" else None)
    return [] if releaser == "nobody" else [plan]


def uncapped() -> Plan:
    return option("--max-running", "no --max-running", partial(replace, max_running=None))


def unconstrained(context: PlanContext) -> Ladder:
    """Drops the job's constraints. A replayed Slurm job keeps its partition, which its user did not write as one."""
    placements = [tasks.placement for tasks in context.tasks if tasks.placement]
    clauses = [clause for each in placements if each.where for clause in clauses_of(each.where)]
    kept = all_of({each: None for each in clauses if is_binding(each)}) if context.kind == "replay" else None
    anywhere = _each_group(lambda each: replace(each, placement=each.placement and replace(each.placement, where=kept)))
    words = "no constraint but its partition" if kept else "no --where"
    ladder = [option("--where", words, anywhere)] * any(not (kept and is_binding(each)) for each in clauses)
    anyhow = option("--where", "no constraint", _each_group(partial(replace, placement=None)))
    return ladder + [anyhow] * any(each.affinity for each in placements)


def other_queues(context: PlanContext) -> Ladder:
    """Hadoop knows a queue by its whole path, but not by the part below the root."""
    partitions = Partitions(node.spec for node in context.nodes if context.kind == "replay")
    if others := [name for name in partitions.names if f"root.{name}" != context.queue][:MOST_QUEUES]:
        return [option("--queue", f"the partition {name}", partial(partitions.moved, queue=name)) for name in others]
    hadoops = context.settings.capacity or context.settings.fair
    names = [queue if hadoops else queue.removeprefix("root.") for queue in context.queues if queue != context.queue]
    return [changed(context, "--queue", name, queue=name) for name in names[:MOST_QUEUES] if not partitions.names]


def other_projects(context: PlanContext) -> Iterator[Ladder]:
    """Only those that list the user: a project that is open to all is not theirs to be sent to."""
    names = member_names(context.spec.user, context.spec.groups, context.settings)
    for name, project in context.settings.projects.items():
        if name != context.spec.project and is_member(names, project.members or ()):
            anew = option("--account", f"--account {shlex.quote(name)}", partial(replace, project=name))
            yield [anew if context.started else changed(context, "--account", name, project=name)]


def shorter_limits(reasons: Sequence[Reason], context: PlanContext) -> Ladder:
    """To use room that is kept for later. A started job is left alone, as a shorter limit could end its tasks."""
    spec, settings = context.spec, context.settings
    if context.started or context.kind == "yarn":
        return []
    grace_ms = settings.scheduler.grace_ms if spec.grace_ms is None else spec.grace_ms
    limits_ms = [spec.time_limit_ms // part for part in (2, 4, 8)] if spec.time_limit_ms else [*_USUAL_LIMITS_MS]
    limits_ms += [context.longest_ms + MINUTE_MS] * bool(context.longest_ms)
    for kept in (reason for reason in reasons if isinstance(reason, KeptFor)):
        gap_ms = ((kept.until_ms if kept.from_ms is None else kept.from_ms) or 0) - context.now_ms - grace_ms
        typing_ms = 0 if context.kind == "replay" else min(MINUTE_MS, gap_ms // 5)  # the gap shrinks meanwhile
        limits_ms.append(gap_ms - typing_ms)
    whole_ms = sorted({ms - ms % (MINUTE_MS if ms >= MINUTE_MS else 1000) for ms in limits_ms}, reverse=True)
    return [
        changed(context, "--time", f"{ms // 1000}s" if ms % MINUTE_MS else f"{ms // MINUTE_MS}m", time_limit_ms=ms)
        for ms in whole_ms
        if context.longest_ms < ms < (spec.time_limit_ms or ms + 1)
    ]


def smaller_sizes(reason: Reason, context: PlanContext) -> Iterator[Ladder]:
    shorts = _shorts(reason, context)
    yield _less_of(shorts)
    for short in shorts if len(shorts) > 1 else ():
        yield _less_of([short])
    gpus = max((tasks.size.amounts().get(GPU, 0) for tasks in context.tasks), default=0)
    if gpus and any(short.implied for short in shorts):
        yield _less_of([ResourceShortage(GPU, 1, gpus, 0)])
    if shorts and context.spec.gang and len(context.spec.stages) == 1:
        count, unit = context.spec.task_count(), context.spec.per_node or 1
        counts = [count * part // 4 for part in (3, 2, 1)] + ([reason.slots] if isinstance(reason, NoRoom) else [])
        fewer = sorted({n - n % unit for n in counts if unit <= n < count}, reverse=True)
        yield [option("-n", f"-n {n}", _each_group(partial(replace, count=n, places=()))) for n in fewer]


def _shorts(reason: Reason, context: PlanContext) -> Sequence[ResourceShortage]:
    if isinstance(reason, NoRoom | NoNodes | NoMatch):
        return reason.short
    if not isinstance(reason, Limited) or reason.scope not in ("queue", "user"):
        return ()
    together = context.spec.task_count() if context.spec.gang and len(context.spec.stages) == 1 else 1
    needed, left = reason.asked // together, max(0, reason.limit - reason.used) // together
    for tasks in context.tasks:
        if reason.resource == GPU and tasks.gpu_memory_mib:
            return [
                ResourceShortage(GPU_MEMORY, 1, tasks.gpu_memory_mib, tasks.gpu_memory_mib * left // max(needed, 1))
            ]
        if tasks.size.amounts().get(reason.resource) or reason.resource in tasks.proportional:
            return [ResourceShortage(reason.resource, 1, needed, left, reason.resource in tasks.proportional)]
    return ()


def _less_of(shorts: Sequence[ResourceShortage]) -> Ladder:
    """Asks for three quarters, a half, a quarter or an eighth, or for exactly what is free; the largest first."""
    rungs = [[_rounded_down(short, short.needed * eighths // 8) for short in shorts] for eighths in (6, 4, 2, 1)]
    rungs.append([_rounded_down(short, short.free) for short in shorts])
    rungs.sort(key=lambda rung: -sum(amount / short.needed for short, amount in zip(shorts, rung, strict=True)))
    return [
        sum((_at_most(short.resource, amount) for short, amount in zip(shorts, rung, strict=True) if amount), Plan())
        for rung in rungs
    ]


def _rounded_down(short: ResourceShortage, amount: int) -> int:
    """Rounds down to GiB, whole CPUs or devices, or hundredths of one. Under a quarter of the memory gives 0."""
    if short.resource in (MEMORY, GPU_MEMORY):
        return amount // 1024 * 1024 if short.implied or 4 * amount >= short.needed else 0
    unit = MILLI if short.needed >= MILLI else 10
    return amount // unit * unit


def _at_most(resource: str, most: int) -> Plan:
    def edit(tasks: Tasks) -> Tasks:
        if resource == GPU_MEMORY:
            return replace(tasks, gpu_memory_mib=min(tasks.gpu_memory_mib, most))
        amounts = tasks.size.amounts()
        amounts[resource] = most if resource in tasks.proportional else min(amounts.get(resource, 0), most)
        implied = tuple(name for name in tasks.proportional if name != resource)
        return replace(tasks, size=Resources.of(amounts), proportional=implied)

    flag = _FLAGS.get(resource, f"--device {resource}=")
    return option(flag, flag + as_typed(resource, most), _each_group(edit))


def as_typed(resource: str, amount: int) -> str:
    if resource not in (MEMORY, GPU_MEMORY):
        return str(count_of(amount))
    return f"{amount}M" if amount % 1024 else f"{amount // 1024}G"


def _each_group(edit: Callable[[Tasks], Tasks]) -> Edit:
    return lambda spec: replace(spec, stages=tuple(tuple(map(edit, stage)) for stage in spec.stages))
