"""The Fair scheduler's keys in yarn-site.xml."""

from typing import Any

from treadle.config.hadoop.properties import Properties
from treadle.model.resources import CPU, MEMORY, MILLI, Resources
from treadle.model.settings.fair import FairPreemption, FairSettings
from treadle.model.settings.yarn import YarnSettings

FAIR = "yarn.scheduler.fair."

_STANDARD = FairSettings()


def read_site_keys(properties: Properties, yarn: YarnSettings) -> dict[str, Any]:
    """Fields of FairSettings."""
    update_ms = properties.integer(FAIR + "update-interval-ms", _STANDARD.update_ms, bits=64)
    if update_ms == 0:
        properties.refuse(FAIR + "update-interval-ms", "is 0; make it 1 or more")
    return {
        "update_ms": update_ms if update_ms > 0 else _STANDARD.update_ms,
        "size_based_weight": properties.flag(FAIR + "sizebasedweight", _STANDARD.size_based_weight),
        "assign_multiple": properties.flag(FAIR + "assignmultiple", _STANDARD.assign_multiple),
        "assign_half": properties.flag(FAIR + "dynamic.max.assign", _STANDARD.assign_half),
        "max_assign": properties.integer(FAIR + "max.assign", _STANDARD.max_assign),
        "host_patience": properties.real(FAIR + "locality.threshold.node", _STANDARD.host_patience),
        "rack_patience": properties.real(FAIR + "locality.threshold.rack", _STANDARD.rack_patience),
        "reservable_nodes": properties.real(FAIR + "reservable-nodes", _STANDARD.reservable_nodes),
        "smallest_reservation": _smallest_reservation(properties, yarn),
        "preemption": _preemption(properties),
    }


def _smallest_reservation(properties: Properties, yarn: YarnSettings) -> Resources:
    multiple = properties.real("yarn.scheduler.reservation-threshold.increment-multiple", 2.0)
    amounts = {}
    for kind in yarn.resource_types:
        if kind.resource in (MEMORY, CPU) or f"yarn.resource-types.{kind.name}.increment-allocation" in properties:
            unit = 1 if kind.resource == MEMORY else MILLI
            amounts[kind.resource] = int(yarn.increment.amounts()[kind.resource] // unit * multiple) * unit
    return Resources.of(amounts)


def _preemption(properties: Properties) -> FairPreemption:
    standard, by_queue = _STANDARD.preemption, FAIR + "am.preemption."
    kill_after_ms = properties.integer(FAIR + "waitTimeBeforeKill", standard.kill_after_ms)
    if kill_after_ms < 0:
        properties.refuse(FAIR + "waitTimeBeforeKill", f"is {kill_after_ms}; make it 0 or more")
    return FairPreemption(
        enabled=properties.flag(FAIR + "preemption", standard.enabled),
        utilization=properties.real(FAIR + "preemption.cluster-utilization-threshold", standard.utilization),
        kill_after_ms=kill_after_ms,
        rest_ms=properties.integer(FAIR + "waitTimeBeforeNextStarvationCheck", standard.rest_ms, bits=64),
        masters=properties.flag(FAIR + "am.preemption", standard.masters),
        masters_by_queue={key.removeprefix(by_queue): properties.flag(key, True) for key in properties.under(by_queue)},
    )
