"""capacity-scheduler.xml, and the keys of yarn-site.xml that only the Capacity scheduler reads."""

from collections import Counter

from treadle.config.hadoop.capacity.mappings import read_mappings
from treadle.config.hadoop.capacity.queues import QueueTreeReader
from treadle.config.hadoop.properties import Properties, f32
from treadle.config.hadoop.yarn import BY_DOMINANT, BY_MEMORY
from treadle.model.errors import nearest_hint
from treadle.model.settings.capacity import (
    ANY,
    PREFIX,
    UNLIMITED,
    CapacityPreemption,
    CapacityQueue,
    CapacitySettings,
    HeartbeatSettings,
    IntraQueuePreemption,
)
from treadle.model.settings.yarn import YarnSettings

CALCULATOR = f"{PREFIX}resource-calculator"
MASTER_LABELS = "yarn.resourcemanager.node-labels.am."
MONITORS = "yarn.resourcemanager.scheduler.monitor."
PREEMPTION = "yarn.resourcemanager.monitor.capacity.preemption."
WITHIN = f"{PREEMPTION}intra-queue-preemption."
BALANCE = f"{PREEMPTION}preemption-to-balance-queue-after-satisfied."
BY_PRIORITY = f"{PREFIX}ordering-policy.priority-utilization.underutilized-preemption."
PROPORTIONAL = "ProportionalCapacityPreemptionPolicy"


def read_capacity(properties: Properties, yarn: YarnSettings) -> CapacitySettings:
    dominant = _is_dominant(properties, yarn)
    legacy = properties.flag(f"{PREFIX}legacy-queue-mode.enabled", True)
    root = QueueTreeReader(properties, yarn, dominant, legacy).root()
    return CapacitySettings(
        root=root,
        dominant=dominant,
        legacy=legacy,
        max_jobs=properties.integer(f"{PREFIX}maximum-applications", 10_000),
        queue_max_jobs=properties.integer(f"{PREFIX}global-queue-max-application", -1),
        user_max_running=_user_max_running(properties),
        mappings=read_mappings(properties, root),
        mappings_override=properties.flag(f"{PREFIX}queue-mappings-override.enable", False),
        heartbeats=_heartbeats(properties),
        preemption=_read_preemption(properties, root),
    )


def _is_dominant(properties: Properties, yarn: YarnSettings) -> bool:
    name = properties.trimmed(CALCULATOR, BY_MEMORY)
    if name not in (BY_MEMORY, BY_DOMINANT):
        hint = nearest_hint(name, (BY_MEMORY, BY_DOMINANT)) or f"; write {BY_MEMORY} or {BY_DOMINANT}"
        properties.refuse(CALCULATOR, f"{name!r} is not one of Hadoop's calculators{hint}")
    if name == BY_MEMORY and len(yarn.resource_types) > 2:
        cause = f"the default calculator cannot count {yarn.resource_types[2].name}; set {CALCULATOR} to {BY_DOMINANT}"
        properties.refuse(CALCULATOR if CALCULATOR in properties else "yarn.resource-types", cause)
    return name == BY_DOMINANT


def _user_max_running(properties: Properties) -> dict[str, int]:
    prefix, suffix = f"{PREFIX}user.", ".max-parallel-apps"
    keys = dict.fromkeys([f"{PREFIX}user{suffix}", *(key for key in properties.under(prefix) if key.endswith(suffix))])
    return {key[len(prefix) : -len(suffix)] or ANY: properties.integer(key, UNLIMITED) for key in keys}


def _heartbeats(properties: Properties) -> HeartbeatSettings:
    usual, prefix = HeartbeatSettings(), f"{PREFIX}per-node-heartbeat."
    several = properties.flag(f"{prefix}multiple-assignments-enabled", True)
    most = properties.integer(f"{prefix}maximum-container-assignments", usual.most_grants)
    properties.flag(f"{PREFIX}skip-allocate-on-nodes-with-reserved-containers", False)  # only for multi-node placement
    return HeartbeatSettings(
        most_grants=1 if not several else UNLIMITED if most == -1 else max(most, 1),
        most_anywhere=max(properties.integer(f"{prefix}maximum-offswitch-assignments", usual.most_anywhere), 1),
        host_delay=properties.integer(f"{PREFIX}node-locality-delay", usual.host_delay),
        rack_delay=properties.integer(f"{PREFIX}rack-locality-additional-delay", usual.rack_delay),
        reset_on_rack=properties.flag(f"{PREFIX}rack-locality-full-reset", usual.reset_on_rack),
        trade_reservations=properties.flag(f"{PREFIX}reservations-continue-look-all-nodes", usual.trade_reservations),
        user_metrics=properties.flag(f"{PREFIX}user-metrics.enable", usual.user_metrics),
        master_label=properties.trimmed(f"{MASTER_LABELS}default-node-label-expression", usual.master_label),
        masters_borrow=properties.flag(f"{MASTER_LABELS}allow-non-exclusive-allocation", usual.masters_borrow),
    )


def _read_preemption(properties: Properties, root: CapacityQueue) -> CapacityPreemption | None:
    if not _monitor_runs(properties):
        # Hadoop does not so much as parse them.
        properties.asked.update(properties.under(PREEMPTION), properties.under(BY_PRIORITY))
        for key in (f"{WITHIN}enabled", f"{BALANCE}enabled", f"{BY_PRIORITY}enabled"):
            if properties.flag(key, False):
                properties.warn(key, f"has no effect until {MONITORS}enable is true")
        return None
    interval_ms = properties.integer(f"{PREEMPTION}monitoring_interval", 3000, bits=64, least=1)
    wait_ms = properties.integer(f"{PREEMPTION}max_wait_before_kill", 15_000, bits=64)
    balance_wait_ms = properties.integer(f"{BALANCE}max-wait-before-kill", 300_000, bits=64)
    balance_wait_ms = balance_wait_ms if balance_wait_ms > 0 else wait_ms
    priority_delay_ms = properties.integer(f"{BY_PRIORITY}reserved-container-delay-ms", 60_000, bits=64)
    if properties.flag(f"{BY_PRIORITY}allow-move-reservation", False):
        properties.ignore(f"{BY_PRIORITY}allow-move-reservation", "is not modelled, so Hadoop may decide otherwise")
    preemption = CapacityPreemption(
        interval_ms=interval_ms,
        wait_ms=wait_ms,
        most_per_round=properties.real(f"{PREEMPTION}total_preemption_per_round", f32(0.1)),
        dead_zone=properties.real(f"{PREEMPTION}max_ignored_over_capacity", 0.1, bits=64),
        pace=properties.real(f"{PREEMPTION}natural_termination_factor", 0.2, bits=64),
        cautious=properties.flag(f"{PREEMPTION}conservative-drf", False),
        reserved_is_wanted=properties.flag(f"{PREEMPTION}additional_res_balance_based_on_reserved_containers", False),
        for_reservations=properties.flag(f"{PREEMPTION}select_based_on_reserved_containers", False),
        for_priority_after_ms=priority_delay_ms if properties.flag(f"{BY_PRIORITY}enabled", False) else None,
        balance_wait_ms=balance_wait_ms if properties.flag(f"{BALANCE}enabled", False) else None,
        within_queues=_within_queues(properties),
    )
    if properties.flag(f"{PREEMPTION}observe_only", False):
        return None
    _note_hadoops_faults(properties, preemption, _all_below(root))
    return preemption


def _all_below(queue: CapacityQueue) -> list[CapacityQueue]:
    return [each for child in queue.children for each in (child, *_all_below(child))]


def _note_hadoops_faults(properties: Properties, preemption: CapacityPreemption, queues: list[CapacityQueue]) -> None:
    """Notes settings under which Hadoop's monitor throws an exception, as Treadle's carries on."""
    names = Counter(queue.name for queue in queues)
    waits = (preemption.for_priority_after_ms, preemption.balance_wait_ms)
    plain = waits == (None, None) and not preemption.for_reservations and not preemption.within_queues
    for queue in queues:
        if queue.leaf and names[queue.name] > 1 and not plain:
            cause = f"several queues are named {queue.name}"
        elif queue.creation and queue.creation.legacy and queue.preemptible and not queue.children:
            cause = f"{queue.name} has made no leaf yet"
        else:
            continue
        properties.approximations.append(f"Hadoop's preemption can fail while {cause}, and Treadle's goes on")
        return


def _monitor_runs(properties: Properties) -> bool:
    policies = [name.rpartition(".")[2] for name in properties.names(f"{MONITORS}policies")] or [PROPORTIONAL]
    if not properties.flag(f"{MONITORS}enable", False):
        return False
    for policy in policies:
        if policy != PROPORTIONAL:
            properties.ignore(f"{MONITORS}policies", f"{policy} is not modelled, so Hadoop may decide otherwise")
    return PROPORTIONAL in policies


def _within_queues(properties: Properties) -> IntraQueuePreemption | None:
    order = properties.text(f"{WITHIN}preemption-order-policy", "userlimit_first")
    if order.lower() not in ("userlimit_first", "priority_first"):
        properties.refuse(f"{WITHIN}preemption-order-policy", f"is {order!r}; write userlimit_first or priority_first")
    within = IntraQueuePreemption(
        threshold=properties.real(f"{WITHIN}minimum-threshold", 0.5),
        most=properties.real(f"{WITHIN}max-allowable-limit", f32(0.2)),
        users_first=order.lower() == "userlimit_first",
        cautious=properties.flag(f"{WITHIN}conservative-drf", True),
    )
    return within if properties.flag(f"{WITHIN}enabled", False) else None
