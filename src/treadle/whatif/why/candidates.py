"""Which plans are worth trying for each blocker, and those that change settings. A trial decides which are shown."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import ceil

from msgspec.structs import replace

from treadle.core.events import CancelBooking
from treadle.core.scheduler.paths import lineage
from treadle.model.reasons import JOBS, KeptFor, Limited, NoMatch, NoNodes, NoRoom, OverBudget, Pending, Reason
from treadle.model.resources import CPU, MEMORY, MILLI, Quota
from treadle.model.settings import Settings
from treadle.model.settings.capacity import PREFIX
from treadle.whatif.hardware import amounts_of
from treadle.whatif.why import job_changes, node_changes
from treadle.whatif.why.job_changes import as_typed, changed
from treadle.whatif.why.plans import Ladder, Plan, PlanContext, admin_command, option, setting

MOST_LABELS = 3
_FAIR = "yarn.scheduler.fair."
_TENTHS = range(10, 101, 10)
_GROWTH = (1, 2, 4, 16, 100)


def plans_to_lift(reason: Reason, context: PlanContext) -> Ladder:
    """Plans that remove this blocker."""
    if isinstance(reason, Limited):
        return [setting(*changes) for changes in _higher_limits(reason, context)]
    if isinstance(reason, OverBudget):
        key = f"projects.{_as_key(reason.project)}.gpu_hours"
        return [setting(f"{key}={ceil(max(reason.spent_hours, 1) * times)}") for times in (1.25, 2, 4)]
    if isinstance(reason, NoMatch):
        return job_changes.unconstrained(context)
    if isinstance(reason, KeptFor) and reason.what == "booking":
        return [admin_command(["book", "--cancel", reason.name], CancelBooking(reason.name))]
    if reason == Pending("held"):
        return job_changes.released(context)
    return [job_changes.uncapped()] if reason == Pending("max_running") else []


def plans_to_avoid(reasons: Sequence[Reason], context: PlanContext) -> Iterator[Ladder]:
    """Plans that start the job in spite of the blockers. The owner's come first, in case time runs out."""
    kinds = {type(reason) for reason in reasons}
    causes = {reason.cause for reason in reasons if isinstance(reason, Pending)}
    crowded = bool(kinds & {NoRoom, KeptFor} or "turn" in causes)
    for reason in reasons:
        yield from job_changes.smaller_sizes(reason, context)
    if OverBudget in kinds:
        yield from job_changes.other_projects(context)
    if crowded or NoNodes in kinds:
        yield job_changes.unconstrained(context)
    if crowded or Limited in kinds:
        yield job_changes.shorter_limits(reasons, context)
        yield job_changes.other_queues(context)
        yield from _going_first(context)
    if kinds & {NoRoom, NoNodes, NoMatch, KeptFor}:
        yield from node_changes.idle_nodes(context)
        yield node_changes.more_nodes(context)
        yield from _other_labels(context)
    if crowded:
        yield from _preemption(context)
    if "heartbeat" in causes:
        yield from _faster_heartbeats(context)


def _higher_limits(limited: Limited, context: PlanContext) -> Iterable[Sequence[str]]:
    user, need = context.spec.user, limited.used + limited.asked
    key = limited.setting.replace(f"_by_user.{user}", f"_by_user.{_as_key(user)}")
    ending = key.rpartition(".")[2]
    total = Counter[str]()
    for node in context.nodes:
        total.update(amounts_of(node.spec) if node.up else {})
    enough = [percent for percent in _TENTHS if percent * total[limited.resource] >= 100 * need] or [100]
    values: Iterable[object]
    if limited.resource == JOBS:
        values = (need * times for times in _GROWTH)
    elif ending == "user-limit-factor":
        values = (1, 2, 3, 4, 5, 10, 20, 100)
    elif ending in ("maximum-am-resource-percent", "maxAMShare", "queueMaxAMShareDefault", "master_share"):
        values = (percent / 100 for percent in _TENTHS)
    elif ending == "capacity":  # of a label, which the queue lacks
        return [_label_changes(context.spec.label or key.split(".")[-2], context)]
    elif ending == "maximum-capacity" and _is_absolute(context.settings):
        mib, cpus = total[MEMORY], total[CPU] // MILLI
        values = (f"[memory={mib * percent // 100},vcores={cpus * percent // 100}]" for percent in enough)
    elif key.startswith(PREFIX):
        values = enough
    elif (quota := _own_quota(key, context)) and quota.amounts:
        return [[f"{key}.{_as_key(limited.resource)}={as_typed(limited.resource, need * times)}"] for times in _GROWTH]
    else:
        values = (f"{percent}%" for percent in enough)
    return [[f"{key}={value}"] for value in values]


def _is_absolute(settings: Settings) -> bool:
    return bool(settings.capacity and any(queue.absolute for queue in settings.capacity.root.children))


def _own_quota(key: str, context: PlanContext) -> Quota | None:
    """The maximum of treadle.toml that has this key."""
    user = context.spec.user
    for path, queue in context.settings.queues.items():
        quotas = {"maximum": queue.maximum, "user_maximum": queue.user_maximum}
        quotas[f"maximum_by_user.{_as_key(user)}"] = queue.maximum_by_user.get(user)
        if quota := quotas.get(key.removeprefix(f"queues.{path}.")):
            return quota
    return None


def _as_key(name: str) -> str:
    return f'"{name}"' if "." in name else name


def _label_changes(label: str, context: PlanContext) -> list[str]:
    """Opens a partition to the job's queue, and gives it all."""
    return [f"{PREFIX}{path}.accessible-node-labels.{label}.capacity=100" for path in reversed(lineage(context.queue))]


def _going_first(context: PlanContext) -> Iterator[Ladder]:
    settings, queue, present = context.settings, context.queue, context.spec.priority or 0
    priority = max(context.top_priority + 1, present)
    urgent = Plan() if priority == present else changed(context, "--priority", str(priority), priority=priority)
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
        granted = urgent + setting(f"queues.{queue}.user_max_priority.{_as_key(context.spec.user)}={priority}")
        if context.kind == "live" and not context.permissions.owner_is_admin:
            granted = changed(context, "--priority", str(priority), admin=True, priority=priority)
        yield [granted]
        preempting = _on("scheduler.preempt_for_priority", settings.scheduler.preempt_for_priority)
        yield [preempting, urgent + preempting, granted + preempting]
        yield [setting(f"queues.{queue}.weight={(own.weight if own else 1) * times:g}") for times in (2, 4, 10)]


def _preemption(context: PlanContext) -> Iterator[Ladder]:
    if context.settings.capacity:
        monitor = _on("yarn.resourcemanager.scheduler.monitor.enable", bool(context.settings.capacity.preemption))
        keys = "yarn.resourcemanager.monitor.capacity.preemption."
        yield [monitor, monitor + setting(f"{keys}max_ignored_over_capacity=0", f"{keys}natural_termination_factor=1")]
    elif context.settings.fair:
        on = _on(f"{_FAIR}preemption", context.settings.fair.preemption.enabled)
        timed = on + setting(f"{context.queue}.fairSharePreemptionTimeout=30")
        yield [on, timed, timed + setting(f"{context.queue}.fairSharePreemptionThreshold=1")]
    else:
        on = _on("scheduler.preempt_for_guarantees", context.settings.scheduler.preempt_for_guarantees)
        yield [on, *(on + setting(f"queues.{context.queue}.guarantee={percent}%") for percent in (10, 25, 50))]


def _faster_heartbeats(context: PlanContext) -> Iterator[Ladder]:
    if context.settings.capacity:
        yield [setting(f"{PREFIX}node-locality-delay=0")]
        yield [setting(f"{PREFIX}per-node-heartbeat.maximum-offswitch-assignments={count}") for count in (4, 100)]
    else:
        yield [setting(f"{_FAIR}locality.threshold.node=-1", f"{_FAIR}locality.threshold.rack=-1")]
        yield [setting(f"{_FAIR}assignmultiple=true")]


def _other_labels(context: PlanContext) -> Iterator[Ladder]:
    if context.kind in ("live", "draft") and not context.spec.open:  # only YARN's clients can name one
        return
    labels = dict.fromkeys(node.spec.labels[0] if node.spec.labels else "" for node in context.nodes)
    for label in [label for label in labels if label != context.spec.label][:MOST_LABELS]:
        asked = option("label", f"the label {label}" if label else "no label", partial(replace, label=label))
        yield [asked]
        if label and context.settings.capacity:
            given = asked + setting(*_label_changes(label, context))
            yield [given, given + setting(f"{PREFIX}{context.queue}.accessible-node-labels=*")]


def _on(switch: str, is_on: bool) -> Plan:
    return Plan() if is_on else setting(f"{switch}=true")
