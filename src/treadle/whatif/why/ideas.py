"""What might start a job. These are only guesses: none is shown unless a trial bears it out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from treadle.core.events import CancelBooking
from treadle.model.reasons import JOBS, KeptFor, Limited, NoMatch, NoNodes, NoRoom, Pending, Reason
from treadle.model.resources import CPU, MEMORY, MILLI, Quota, resource_name
from treadle.model.settings import Settings
from treadle.model.settings.capacity import PREFIX
from treadle.model.status import QueueStatus
from treadle.whatif.why import asking, hardware
from treadle.whatif.why.asking import changed, typed
from treadle.whatif.why.plans import Ladder, Plan, Scene, admins_command, option, setting

MOST_LABELS = 3
_FAIR = "yarn.scheduler.fair."
_TENTHS = range(10, 101, 10)
_GROWTH = (1, 2, 4, 16, 100)


def leaves(queues: Sequence[QueueStatus]) -> list[str]:
    parents = {each.queue.rpartition(".")[0] for each in queues}
    return [each.queue for each in queues if each.queue not in parents]


def lifting(reason: Reason, scene: Scene) -> Ladder:
    """Ways to take this very blocker away."""
    if isinstance(reason, Limited):
        return [setting(*changes) for changes in _higher_limits(reason, scene)]
    if isinstance(reason, NoMatch):
        return asking.unconstrained(scene)
    if isinstance(reason, KeptFor) and reason.what == "booking":
        return [admins_command(["book", "--cancel", reason.name], CancelBooking(reason.name))]
    if reason == Pending("held"):
        return asking.released(scene)
    return [asking.uncapped()] if reason == Pending("max_running") else []


def easing(reasons: Sequence[Reason], scene: Scene) -> Iterator[Ladder]:
    """Ways round the blockers. The owner's come first, in case time runs out."""
    kinds = {type(reason) for reason in reasons}
    causes = {reason.cause for reason in reasons if isinstance(reason, Pending)}
    crowded = bool(kinds & {NoRoom, KeptFor} or "turn" in causes)
    for reason in reasons:
        yield from asking.smaller_sizes(reason, scene)
    if crowded or NoNodes in kinds:
        yield asking.unconstrained(scene)
    if crowded or Limited in kinds:
        yield asking.shorter_limits(reasons, scene)
        yield asking.other_queues(scene)
        yield from _going_first(scene)
    if kinds & {NoRoom, NoNodes, NoMatch, KeptFor}:
        yield from hardware.idle_nodes(scene)
        yield hardware.more_nodes(scene)
        yield from _other_labels(scene)
    if crowded:
        yield from _taking_back(scene)
    if "beat" in causes:
        yield from _quicker_beats(scene)


def _higher_limits(limited: Limited, scene: Scene) -> Iterable[Sequence[str]]:
    user, need = scene.spec.user, limited.used + limited.asked
    key = limited.setting.replace(f"_by_user.{user}", f"_by_user.{_as_key(user)}")
    ending = key.rpartition(".")[2]
    total = Counter[str]()
    for node in scene.nodes:
        devices = Counter(resource_name(device.kind) for device in node.spec.devices)
        amounts = node.spec.resources.amounts() | {name: count * MILLI for name, count in devices.items()}
        total.update(amounts if node.up else {})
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
    elif (quota := _own_quota(key, scene)) and quota.amounts:
        return [[f"{key}.{_as_key(limited.resource)}={typed(limited.resource, need * times)}"] for times in _GROWTH]
    else:
        values = (f"{percent}%" for percent in enough)
    return [[f"{key}={value}"] for value in values]


def _is_absolute(settings: Settings) -> bool:
    return bool(settings.capacity and any(queue.absolute for queue in settings.capacity.root.children))


def _own_quota(key: str, scene: Scene) -> Quota | None:
    """The maximum of treadle.toml that has this key."""
    user = scene.spec.user
    for path, queue in scene.settings.queues.items():
        quotas = {"maximum": queue.maximum, "user_maximum": queue.user_maximum}
        quotas[f"maximum_by_user.{_as_key(user)}"] = queue.maximum_by_user.get(user)
        if quota := quotas.get(key.removeprefix(f"queues.{path}.")):
            return quota
    return None


def _as_key(name: str) -> str:
    return f'"{name}"' if "." in name else name


def _label_changes(label: str, scene: Scene) -> list[str]:
    """Opens a partition to the job's queue, and gives it all."""
    parts = scene.queue.split(".")
    lineage = [".".join(parts[: depth + 1]) for depth in range(len(parts))]
    return [f"{PREFIX}{path}.accessible-node-labels.{label}.capacity=100" for path in lineage]


def _going_first(scene: Scene) -> Iterator[Ladder]:
    settings, queue, present = scene.settings, scene.queue, scene.spec.priority or 0
    priority = max(scene.top_priority + 1, present)
    urgent = Plan() if priority == present else changed(scene, "--priority", str(priority), priority=priority)
    if settings.capacity:
        yield [urgent, urgent + setting(f"yarn.cluster.max-application-priority={priority}")]
        yield [setting(f"{PREFIX}{queue}.ordering-policy=fair")]
        yield [setting(f"{PREFIX}{queue}.minimum-user-limit-percent={percent}") for percent in (50, 25, 10)]
    elif settings.fair:
        yield [setting(f"{queue}.schedulingPolicy=fair")]
        yield [setting(f"{queue}.weight={weight}") for weight in (2, 4, 10, 100)]
    else:
        own = settings.queues.get(queue)
        yield [urgent]  # which passes only its owner's other jobs, unless an admin grants more
        granted = urgent + setting(f"queues.{queue}.user_max_priority.{_as_key(scene.spec.user)}={priority}")
        if scene.kind == "live" and not scene.rights.owner_is_admin:
            granted = changed(scene, "--priority", str(priority), admin=True, priority=priority)
        yield [granted]
        preempting = _on("scheduler.preempt_for_priority", settings.scheduler.preempt_for_priority)
        yield [preempting, urgent + preempting, granted + preempting]
        yield [setting(f"queues.{queue}.weight={(own.weight if own else 1) * times:g}") for times in (2, 4, 10)]


def _taking_back(scene: Scene) -> Iterator[Ladder]:
    if scene.settings.capacity:
        monitor = _on("yarn.resourcemanager.scheduler.monitor.enable", bool(scene.settings.capacity.preemption))
        keys = "yarn.resourcemanager.monitor.capacity.preemption."
        yield [monitor, monitor + setting(f"{keys}max_ignored_over_capacity=0", f"{keys}natural_termination_factor=1")]
    elif scene.settings.fair:
        on = _on(f"{_FAIR}preemption", scene.settings.fair.preemption.enabled)
        timed = on + setting(f"{scene.queue}.fairSharePreemptionTimeout=30")
        yield [on, timed, timed + setting(f"{scene.queue}.fairSharePreemptionThreshold=1")]
    else:
        on = _on("scheduler.preempt_for_guarantees", scene.settings.scheduler.preempt_for_guarantees)
        yield [on, *(on + setting(f"queues.{scene.queue}.guarantee={percent}%") for percent in (10, 25, 50))]


def _quicker_beats(scene: Scene) -> Iterator[Ladder]:
    if scene.settings.capacity:
        yield [setting(f"{PREFIX}node-locality-delay=0")]
        yield [setting(f"{PREFIX}per-node-heartbeat.maximum-offswitch-assignments={count}") for count in (4, 100)]
    else:
        yield [setting(f"{_FAIR}locality.threshold.node=-1", f"{_FAIR}locality.threshold.rack=-1")]
        yield [setting(f"{_FAIR}assignmultiple=true")]


def _other_labels(scene: Scene) -> Iterator[Ladder]:
    if scene.kind in ("live", "draft") and not scene.spec.open:  # only YARN's clients can name one
        return
    labels = dict.fromkeys(node.spec.labels[0] if node.spec.labels else "" for node in scene.nodes)
    for label in [label for label in labels if label != scene.spec.label][:MOST_LABELS]:
        asked = option("label", f"the label {label}" if label else "no label", partial(replace, label=label))
        yield [asked]
        if label and scene.settings.capacity:
            given = asked + setting(*_label_changes(label, scene))
            yield [given, given + setting(f"{PREFIX}{scene.queue}.accessible-node-labels=*")]


def _on(switch: str, is_on: bool) -> Plan:
    return Plan() if is_on else setting(f"{switch}=true")
