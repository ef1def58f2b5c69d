"""yarn-site.xml and resource-types.xml: what both of Hadoop's schedulers share."""

import re
from fractions import Fraction
from typing import Literal

from treadle.config.hadoop.properties import Properties
from treadle.model.errors import InputError
from treadle.model.resources import CPU, MEMORY, MILLI, Resources, resource_name
from treadle.model.settings.yarn import ResourceType, YarnSettings
from treadle.model.units import LARGEST

SCHEDULER_CLASS = "yarn.resourcemanager.scheduler.class"
TYPES = "yarn.resource-types"
BY_MEMORY = "org.apache.hadoop.yarn.util.resource.DefaultResourceCalculator"
BY_DOMINANT = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"

_STANDARD = YarnSettings()
_SUFFIXES = {MEMORY: "mb", CPU: "vcores"}
_TYPE_NAME = re.compile(r"(?:(?:[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?\.)*[A-Za-z0-9-]{1,63}/)?[A-Za-z][\w.-]*")
_UNITS = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate(("p", "n", "u", "m", "", *"kMGTP"), -4)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTP", 1)},
}


def inner_amount(kind: ResourceType, count: int, units: str = "") -> int:
    """Hadoop's count of a resource, in these units or else the type's own, as MiB or thousandths."""
    if units not in _UNITS:
        raise InputError(f"{units!r} is not one of Hadoop's units: {', '.join(filter(None, _UNITS))}")
    if units:
        count = int(count * _UNITS[units] / _UNITS[kind.units])
    return min(count if kind.resource == MEMORY else count * MILLI, LARGEST)


def read_amount(properties: Properties, key: str, kind: ResourceType) -> int | None:
    """A count with optional units, such as 5Gi, as MiB or thousandths."""
    value = properties.trimmed(key, None)
    if value is None:
        return None
    match = re.fullmatch(r"([0-9]{1,19}) ?([A-Za-z]*)", value)
    if not match or match[2] not in _UNITS:
        properties.refuse(key, f"{value!r} is not an amount; write a whole number, with units such as G or Gi or none")
    return inner_amount(kind, int(match[1]), match[2])


def read_yarn(properties: Properties, scheduler: Literal["capacity", "fair"]) -> YarnSettings:
    kinds = _resource_types(properties)
    minimum, maximum = _allocations(properties, kinds, least=1 if scheduler == "capacity" else 0)
    sls_heartbeat_ms = properties.integer("yarn.sls.nm.heartbeat.interval.ms", _STANDARD.node_heartbeat_ms, least=1)
    return YarnSettings(
        scheduler=scheduler,
        resource_types=kinds,
        minimum=minimum,
        maximum=maximum,
        increment=_increment(properties, kinds) if scheduler == "fair" else minimum,
        max_priority=properties.integer("yarn.cluster.max-application-priority", _STANDARD.max_priority),
        max_attempts=properties.integer("yarn.resourcemanager.am.max-attempts", _STANDARD.max_attempts, least=1),
        labels_enabled=properties.flag("yarn.node-labels.enabled", _STANDARD.labels_enabled),
        acls_enabled=properties.flag("yarn.acl.enable", _STANDARD.acls_enabled),
        admins=properties.text("yarn.admin.acl", _STANDARD.admins),
        node_heartbeat_ms=properties.integer(
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", sls_heartbeat_ms, least=1
        ),
        master_heartbeat_ms=properties.integer(
            "yarn.sls.am.heartbeat.interval.ms", _STANDARD.master_heartbeat_ms, least=1
        ),
    )


def named_scheduler(properties: Properties) -> Literal["capacity", "fair"] | None:
    name = properties.trimmed(SCHEDULER_CLASS, None)
    if name is None:
        return None
    if not name.endswith(("CapacityScheduler", "FairScheduler")):
        properties.refuse(SCHEDULER_CLASS, f"{name} is not modelled; name Hadoop's CapacityScheduler or FairScheduler")
    return "fair" if name.endswith("FairScheduler") else "capacity"


def _resource_types(properties: Properties) -> tuple[ResourceType, ...]:
    kinds = {kind.resource: kind for kind in _STANDARD.resource_types}
    for name in properties.names(TYPES):
        if name in ("memory", "memory-mb", "vcores"):
            properties.refuse(TYPES, f"{name} is built in; take it out of the list")
        if not _TYPE_NAME.fullmatch(name):
            properties.refuse(TYPES, f"{name!r} is not a resource's name; write it like gpu or yarn.io/gpu")
        if twin := kinds.get(resource_name(name)):
            properties.refuse(TYPES, f"{twin.name} and {name} are the same resource; keep one")
        units = properties.trimmed(f"{TYPES}.{name}.units", "")
        if units not in _UNITS:
            properties.refuse(f"{TYPES}.{name}.units", f"{units!r} is not one of {', '.join(filter(None, _UNITS))}")
        if properties.text(f"{TYPES}.{name}.type", "COUNTABLE") != "COUNTABLE":
            properties.refuse(f"{TYPES}.{name}.type", "must be COUNTABLE")
        kinds[resource_name(name)] = ResourceType(name, resource_name(name), units)
    return tuple(kinds.values())


def _allocations(properties: Properties, kinds: tuple[ResourceType, ...], least: int) -> tuple[Resources, Resources]:
    minima, maxima = {}, {}
    for kind in kinds:
        low_key, low = _allocation(properties, kind, "minimum", _STANDARD.minimum.amounts().get(kind.resource, 0))
        high_key, high = _allocation(
            properties, kind, "maximum", _STANDARD.maximum.amounts().get(kind.resource, LARGEST)
        )
        if kind.resource in _SUFFIXES and low < least:
            properties.refuse(low_key, f"must be {least} or more")
        if kind.resource in _SUFFIXES and low > high:
            blamed = low_key if low_key in properties.origins else high_key
            properties.refuse(blamed, f"the minimum is above the maximum; lower {low_key} or raise {high_key}")
        minima[kind.resource], maxima[kind.resource] = low, high
    return Resources.of(minima), Resources.of(maxima)


def _allocation(properties: Properties, kind: ResourceType, bound: str, default: int) -> tuple[str, int]:
    """The key that sets one bound on a container's size, and the amount."""
    key = f"{TYPES}.{kind.name}.{bound}-allocation"
    count = properties.integer(key, -1, bits=64)
    if count != -1:
        return key, inner_amount(kind, count)
    if kind.resource not in _SUFFIXES:
        return key, default
    key = f"yarn.scheduler.{bound}-allocation-{_SUFFIXES[kind.resource]}"
    older = properties.integer(key, None)
    return key, default if older is None else inner_amount(kind, older)


def _increment(properties: Properties, kinds: tuple[ResourceType, ...]) -> Resources:
    steps = {}
    for kind in kinds:
        key = f"{TYPES}.{kind.name}.increment-allocation"
        step = read_amount(properties, key, kind)
        if step is None and kind.resource in _SUFFIXES:
            key = f"yarn.scheduler.increment-allocation-{_SUFFIXES[kind.resource]}"
            step = inner_amount(kind, properties.integer(key, 1024 if kind.resource == MEMORY else 1))
        if step is not None and step <= 0:
            properties.refuse(key, "must be 1 or more")
        steps[kind.resource] = step or MILLI
    return Resources.of(steps)
