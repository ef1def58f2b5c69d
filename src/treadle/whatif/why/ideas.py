"""What might start a job. These are only guesses: none is shown unless a trial bears it out."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events
from treadle.model.facts import NodeFact
from treadle.model.jobs import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.reasons import JOBS, KeptFor, Limited, NoMatch, NoNodes, NoRoom, Pending, Reason
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.settings import Settings
from treadle.model.settings.capacity import PREFIX
from treadle.model.status import QueueStatus
from treadle.traces.options import count_of
from treadle.whatif.resizing import joined
from treadle.whatif.why.trials import Plan
from treadle.words.answer import Step

Ladder = list[Plan]  # one idea, from its mildest form to its strongest
Item = TypeVar("Item")

MOST_QUEUES = 6
MOST_LABELS = 3
MOST_KINDS = 3
_FAIR = "yarn.scheduler.fair."
_TENTHS = range(10, 101, 10)
_GROWTH = (1, 2, 4, 16, 100)


class Scene(Struct):
    """What ideas are made from."""

    settings: Settings
    spec: JobSpec
    queue: str
    now_ms: int
    nodes: list[NodeFact]
    queues: list[str]  # the leaves
    top_priority: int  # of the other jobs
    started: bool  # if so, it is not submitted again
    live: bool  # whether commands can change it
    longest_ms: int = 0  # of its tasks, where that is known

    @property
    def size(self) -> Resources:
        """Of its first tasks. A YARN application has none until its master asks."""
        return next((tasks.size for stage in self.spec.stages for tasks in stage), self.spec.master or Resources())


def leaves(queues: Sequence[QueueStatus]) -> list[str]:
    parents = {each.queue.rpartition(".")[0] for each in queues}
    return [each.queue for each in queues if each.queue not in parents]


def lifting(reason: Reason, scene: Scene) -> Iterator[Ladder]:
    """Ways to take this very blocker away."""
    job = scene.spec.id
    if isinstance(reason, Limited):
        yield [_set(*changes) for changes in _higher_limits(reason, scene)]
    elif isinstance(reason, NoMatch):
        yield [_option("no --where", _without_where), _option("no constraint", _without_placement)]
    elif isinstance(reason, KeptFor) and reason.what == "booking":
        yield [_command(f"book --cancel {reason.name}", events.Unbook(reason.name))]
    elif reason == Pending("held"):
        yield [_command(f"release {job}", events.Change(job, held=False))]
    elif reason == Pending("max_running"):
        yield [_option("no --max-running", partial(replace, max_running=None))]


def easing(reasons: Sequence[Reason], scene: Scene) -> Iterator[Ladder]:
    """Ways round the blockers."""
    kinds = {type(reason) for reason in reasons}
    causes = {reason.cause for reason in reasons if isinstance(reason, Pending)}
    crowded = bool(kinds & {NoRoom, KeptFor} or "turn" in causes)
    if kinds & {NoRoom, NoNodes, NoMatch, KeptFor}:
        yield from _idle_nodes(scene)
    for reason in reasons:
        yield from _asking_less(reason, scene)
    if crowded or Limited in kinds:
        yield from _going_first(scene)
        others = [queue for queue in scene.queues if queue != scene.queue]
        names = {queue: shlex.quote(queue.removeprefix("root.")) for queue in others[:MOST_QUEUES]}
        yield [_change(scene, f"--queue {name}", queue=queue) for queue, name in names.items()]
    if crowded:
        yield from _taking_back(scene)
    if crowded or NoNodes in kinds:
        yield from _more_nodes(reasons, scene)
    if "beat" in causes:
        yield from _quicker_beats(scene)


# Settings.


def _higher_limits(limited: Limited, scene: Scene) -> Iterable[Sequence[str]]:
    key, need = limited.setting, limited.used + limited.asked
    ending = key.rpartition(".")[2]
    total = Counter[str]()
    for node in scene.nodes:
        total.update(node.spec.resources.amounts() if node.up else {})
    enough = [percent for percent in _TENTHS if percent * total[limited.resource] >= 100 * need] or [100]
    values: Iterable[object]
    if limited.resource == JOBS:
        values = (need * times for times in _GROWTH)
    elif ending == "user-limit-factor":
        values = (1, 2, 3, 4, 5, 10, 20, 100)
    elif ending in ("maximum-am-resource-percent", "maxAMShare", "queueMaxAMShareDefault", "master_share"):
        values = (percent / 100 for percent in _TENTHS)
    elif ending == "capacity":  # of a label, which the queue lacks
        return [_label_changes(scene.spec.label or key.split(".")[-2], scene)]
    elif ending == "maximum-capacity" and _is_absolute(scene.settings):
        mib, cpus = total[MEMORY], total[CPU] // MILLI
        values = (f"[memory={mib * percent // 100},vcores={cpus * percent // 100}]" for percent in enough)
    elif key.startswith(PREFIX):
        values = enough
    elif key.startswith("queues.") and _quota_names_amounts(key, scene.settings):
        resource = f'"{limited.resource}"' if "." in limited.resource else limited.resource
        return [[f"{key}.{resource}={_typed(limited.resource, need * times)}"] for times in _GROWTH]
    else:
        values = (f"{percent}%" for percent in enough)
    return [[f"{key}={value}"] for value in values]


def _is_absolute(settings: Settings) -> bool:
    return bool(settings.capacity and any(queue.absolute for queue in settings.capacity.root.children))


def _quota_names_amounts(key: str, settings: Settings) -> bool:
    path, _, name = key.removeprefix("queues.").rpartition(".")
    return bool(getattr(settings.queues[path], name).amounts)


def _label_changes(label: str, scene: Scene) -> list[str]:
    """Opens a partition to the job's queue, and gives it all."""
    parts = scene.queue.split(".")
    lineage = [".".join(parts[: depth + 1]) for depth in range(len(parts))]
    return [f"{PREFIX}{path}.accessible-node-labels.{label}.capacity=100" for path in lineage]


def _going_first(scene: Scene) -> Iterator[Ladder]:
    settings, queue, priority = scene.settings, scene.queue, max(scene.top_priority + 1, scene.spec.priority or 0)
    urgent = Plan() if priority == scene.spec.priority else _change(scene, f"--priority {priority}", priority=priority)
    if settings.capacity:
        yield [urgent, urgent + _set(f"yarn.cluster.max-application-priority={priority}")]
        yield [_set(f"{PREFIX}{queue}.ordering-policy=fair")]
        yield [_set(f"{PREFIX}{queue}.minimum-user-limit-percent={percent}") for percent in (50, 25, 10)]
    elif settings.fair:
        yield [_set(f"{queue}.schedulingPolicy=fair")]
        yield [_set(f"{queue}.weight={weight}") for weight in (2, 4, 10, 100)]
    else:
        own = settings.queues.get(queue)
        yield [urgent]
        yield [urgent + _on("scheduler.preempt_for_priority", settings.scheduler.preempt_for_priority)]
        yield [_set(f"queues.{queue}.weight={(own.weight if own else 1) * times:g}") for times in (2, 4, 10)]


def _taking_back(scene: Scene) -> Iterator[Ladder]:
    if scene.settings.capacity:
        monitor = _on("yarn.resourcemanager.scheduler.monitor.enable", bool(scene.settings.capacity.preemption))
        keys = "yarn.resourcemanager.monitor.capacity.preemption."
        yield [monitor, monitor + _set(f"{keys}max_ignored_over_capacity=0", f"{keys}natural_termination_factor=1")]
    elif scene.settings.fair:
        on = _on(f"{_FAIR}preemption", scene.settings.fair.preemption.enabled)
        timed = on + _set(f"{scene.queue}.fairSharePreemptionTimeout=30")
        yield [on, timed, timed + _set(f"{scene.queue}.fairSharePreemptionThreshold=1")]
    else:
        on = _on("scheduler.preempt_for_guarantees", scene.settings.scheduler.preempt_for_guarantees)
        yield [on, *(on + _set(f"queues.{scene.queue}.guarantee={percent}%") for percent in (10, 25, 50))]


def _quicker_beats(scene: Scene) -> Iterator[Ladder]:
    if scene.settings.capacity:
        yield [_set(f"{PREFIX}node-locality-delay=0")]
        yield [_set(f"{PREFIX}per-node-heartbeat.maximum-offswitch-assignments={count}") for count in (4, 100)]
    else:
        yield [_set(f"{_FAIR}locality.threshold.node=-1", f"{_FAIR}locality.threshold.rack=-1")]
        yield [_set(f"{_FAIR}assignmultiple=true")]


# Nodes.


def _idle_nodes(scene: Scene) -> Iterator[Ladder]:
    drained = [node.key for node in scene.nodes if node.drain is not None]
    for some in _first_and_all(drained):
        yield [_command(f"resume {shlex.join(some)}", *(events.Drain(name, None) for name in some))]
    for down in _first_and_all([node for node in scene.nodes if not node.up]):
        words = f"{', '.join(node.key for node in down[:5])}{' and the rest' * (len(down) > 5)} came back up"
        yield [Plan((Step("action", words),), nodes=tuple(node.spec for node in down))]
    labels = dict.fromkeys(node.spec.labels[0] if node.spec.labels else "" for node in scene.nodes)
    for label in [label for label in labels if label != scene.spec.label][:MOST_LABELS]:
        asked = _option(f"the label {label}" if label else "no label", partial(replace, label=label))
        yield [asked]
        if label and scene.settings.capacity:
            given = asked + _set(*_label_changes(label, scene))
            yield [given, given + _set(f"{PREFIX}{scene.queue}.accessible-node-labels=*")]


def _first_and_all(items: list[Item]) -> list[list[Item]]:
    return [items[:count] for count in sorted({1, len(items)}) if items]


def _more_nodes(reasons: Sequence[Reason], scene: Scene) -> Iterator[Ladder]:
    """Copies of the smallest kinds of node that are large enough."""
    size = next((each.size for each in reasons if isinstance(each, NoRoom)), scene.size).amounts()
    specs = [node.spec for node in scene.nodes]
    able = [
        spec
        for spec in specs
        if scene.spec.label in (spec.labels or ("",))
        and all(spec.resources.amounts().get(name, 0) >= amount for name, amount in size.items())
    ]
    kinds = {(spec.resources.named_milli, spec.resources.memory_mib, _models(spec)): spec for spec in reversed(able)}
    yield [
        Plan((Step("action", f"the cluster had {words} like {model.name}"),), nodes=tuple(more[len(specs) :]))
        for count, words in ((1, "one more node"), (2, "2 more nodes"), (4, "4 more nodes"))
        for model in [kinds[kind] for kind in sorted(kinds)[:MOST_KINDS]]
        for more in [joined(specs, [model] * count)]
    ]


def _models(node: NodeSpec) -> tuple[str, ...]:
    return tuple(device.model for device in node.devices)


# The job itself.


def _asking_less(reason: Reason, scene: Scene) -> Iterator[Ladder]:
    spec = scene.spec
    if isinstance(reason, KeptFor) and reason.what == "job" and reason.until_ms is not None:
        grace_ms = scene.settings.scheduler.grace_ms if spec.grace_ms is None else spec.grace_ms
        minutes = (reason.until_ms - scene.now_ms - grace_ms - 1) // 60_000
        if minutes * 60_000 > scene.longest_ms:
            yield [_change(scene, f"--time {minutes}m", time_limit_ms=minutes * 60_000)]
    size = scene.size.amounts()
    if isinstance(reason, NoRoom):
        free = reason.most_free.amounts()
        lacking = [name for name in size if size[name] > free.get(name, 0)] or [GPU if GPU in size else MEMORY]
    elif isinstance(reason, Limited) and reason.scope in ("queue", "user") and reason.resource in size:
        lacking = [reason.resource]
    else:
        return
    smaller = (
        tuple((name, less) for name in lacking if (less := _part(name, size[name], part))) for part in (6, 4, 2, 1)
    )
    yield [
        _option(" ".join(_flag(*each) for each in amounts), _each_group(partial(_at_most, dict(amounts))))
        for amounts in dict.fromkeys(smaller)
        if amounts
    ]
    if spec.gang and len(spec.stages) == 1:
        count, unit = spec.task_count(), spec.per_node or 1
        fewer = dict.fromkeys(count * part // 4 // unit * unit for part in (3, 2, 1))
        yield [_option(f"-n {n}", _each_group(partial(replace, count=n, places=()))) for n in fewer if n]


def _part(resource: str, amount: int, eighths: int) -> int:
    """So many eighths, in whole devices, CPUs or GiB where the amount is. Only devices go below a quarter."""
    unit = 1024 if resource == MEMORY else MILLI
    part = amount * (max(eighths, 2) if resource in (MEMORY, CPU) else eighths) // 8
    return part // unit * unit


def _at_most(most: dict[str, int], tasks: Tasks) -> Tasks:
    amounts = {name: min(amount, most.get(name, amount)) for name, amount in tasks.size.amounts().items()}
    return replace(tasks, size=Resources.of(amounts))


def _flag(resource: str, amount: int) -> str:
    flag = {MEMORY: "--memory ", CPU: "--cpus ", GPU: "--gpus "}.get(resource, f"--device {resource}=")
    return flag + _typed(resource, amount)


def _typed(resource: str, amount: int) -> str:
    if resource != MEMORY:
        return str(count_of(amount))
    return f"{amount}M" if amount % 1024 else f"{amount // 1024}G"


def _each_group(edit: Callable[[Tasks], Tasks]) -> Callable[[JobSpec], JobSpec]:
    return lambda spec: replace(spec, stages=tuple(tuple(map(edit, stage)) for stage in spec.stages))


_without_placement = _each_group(partial(replace, placement=None))
_without_where = _each_group(
    lambda each: replace(each, placement=each.placement and replace(each.placement, where=None))
)


# Plans.


def _set(*changes: str) -> Plan:
    return Plan(tuple(Step("change", change) for change in changes), changes)


def _on(switch: str, is_on: bool) -> Plan:
    return Plan() if is_on else _set(f"{switch}=true")


def _command(words: str, *told: events.Event) -> Plan:
    return Plan((Step("command", f"treadle {words}"),), events=told)


def _option(words: str, edit: Callable[[JobSpec], JobSpec]) -> Plan:
    return Plan((Step("option", words),), edits=(edit,))


def _change(scene: Scene, words: str, **values: Any) -> Plan:
    """A live job can be changed where it stands; any other has to be submitted so."""
    if scene.live:
        return _command(f"change {scene.spec.id} {words}", events.Change(scene.spec.id, **values))
    return _option(words, partial(replace, **values))
