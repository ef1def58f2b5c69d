"""The keys of the monitor that preempts for the Capacity scheduler."""

from collections import Counter

from treadle.config.hadoop.capacity.claims import f32
from treadle.config.hadoop.properties import Properties
from treadle.model.settings.capacity import PREFIX, CapacityQueue, Preemption, WithinQueues

MONITORS = "yarn.resourcemanager.scheduler.monitor."
PREEMPTION = "yarn.resourcemanager.monitor.capacity.preemption."
WITHIN = f"{PREEMPTION}intra-queue-preemption."
BALANCE = f"{PREEMPTION}preemption-to-balance-queue-after-satisfied."
BY_PRIORITY = f"{PREFIX}ordering-policy.priority-utilization.underutilized-preemption."
PROPORTIONAL = "ProportionalCapacityPreemptionPolicy"


def read_preemption(properties: Properties, root: CapacityQueue) -> Preemption | None:
    if not _monitor_runs(properties):
        # Hadoop does not so much as parse them.
        properties.asked.update(properties.under(PREEMPTION), properties.under(BY_PRIORITY))
        for key in (f"{WITHIN}enabled", f"{BALANCE}enabled", f"{BY_PRIORITY}enabled"):
            if properties.flag(key, False):
                properties.warn(key, f"has no effect until {MONITORS}enable is true")
        return None
    interval_ms = properties.integer(f"{PREEMPTION}monitoring_interval", 3000, bits=64)
    if interval_ms <= 0:
        properties.refuse(f"{PREEMPTION}monitoring_interval", f"is {interval_ms}; make it 1 or more")
    wait_ms = properties.integer(f"{PREEMPTION}max_wait_before_kill", 15_000, bits=64)
    balance_wait_ms = properties.integer(f"{BALANCE}max-wait-before-kill", 300_000, bits=64)
    balance_wait_ms = balance_wait_ms if balance_wait_ms > 0 else wait_ms
    priority_delay_ms = properties.integer(f"{BY_PRIORITY}reserved-container-delay-ms", 60_000, bits=64)
    if properties.flag(f"{BY_PRIORITY}allow-move-reservation", False):
        properties.warn(f"{BY_PRIORITY}allow-move-reservation", "is not modelled, so Hadoop may decide otherwise")
    preemption = Preemption(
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


def _note_hadoops_faults(properties: Properties, preemption: Preemption, queues: list[CapacityQueue]) -> None:
    """Where Hadoop's monitor throws an exception, ours does what that one was meant to."""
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
            properties.warn(f"{MONITORS}policies", f"{policy} is not modelled, so Hadoop may decide otherwise")
    return PROPORTIONAL in policies


def _within_queues(properties: Properties) -> WithinQueues | None:
    order = properties.text(f"{WITHIN}preemption-order-policy", "userlimit_first")
    if order.lower() not in ("userlimit_first", "priority_first"):
        properties.refuse(f"{WITHIN}preemption-order-policy", f"is {order!r}; write userlimit_first or priority_first")
    within = WithinQueues(
        threshold=properties.real(f"{WITHIN}minimum-threshold", 0.5),
        most=properties.real(f"{WITHIN}max-allowable-limit", f32(0.2)),
        users_first=order.lower() == "userlimit_first",
        cautious=properties.flag(f"{WITHIN}conservative-drf", True),
    )
    return within if properties.flag(f"{WITHIN}enabled", False) else None
