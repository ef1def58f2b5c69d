"""What Hadoop's files say of nodes, users and the simulator, which Treadle has settings of its own for."""

from typing import Any

from msgspec.structs import replace

from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.yarn import inner_amount, read_amount
from treadle.model.resources import CPU, MEMORY, Resources
from treadle.model.settings import Settings
from treadle.model.settings.yarn import ResourceType

_NODE_KEYS = {MEMORY: "yarn.nodemanager.resource.memory-mb", CPU: "yarn.nodemanager.resource.cpu-vcores"}
_NODE_DEFAULT = Resources(8192, 8000)
_PROVIDER = "yarn.nodemanager.node-attributes.provider"


def read_site(properties: Properties, settings: Settings) -> Settings:
    kinds, replay = settings.yarn.resource_types, settings.replay
    node_size = _node_size(properties, kinds) or replay.node_size
    replay = replace(
        replay,
        node_size=_simulated(properties, kinds, "nm", "memory.mb", node_size),
        container_size=_simulated(properties, kinds, "container", "memory.mb", replay.container_size),
        master_size=_simulated(properties, kinds, "am.container", "memory", replay.master_size),
    )
    node = settings.node
    if reported := _attributes(properties):
        node = replace(node, attributes=replace(node.attributes, **reported))
    return replace(settings, replay=replay, node=node, groups=_groups(properties))


def _node_size(properties: Properties, kinds: tuple[ResourceType, ...]) -> Resources | None:
    amounts = {}
    for kind in kinds:
        if kind.resource in _NODE_KEYS:
            count = properties.integer(_NODE_KEYS[kind.resource], -1)
            amount = inner_amount(kind, count) if count >= 0 else None
        else:
            amount = read_amount(properties, f"yarn.nodemanager.resource-type.{kind.name}", kind)
        if amount is not None:
            amounts[kind.resource] = amount
    return Resources.of(_NODE_DEFAULT.amounts() | amounts) if amounts else None


def _simulated(
    properties: Properties, kinds: tuple[ResourceType, ...], thing: str, memory_name: str, default: Resources
) -> Resources:
    amounts = default.amounts()
    for kind in kinds:
        key = f"yarn.sls.{thing}.{memory_name if kind.resource == MEMORY else kind.name}"
        if (amount := read_amount(properties, key, kind)) is not None:
            amounts[kind.resource] = amount
    return Resources.of(amounts)


def _attributes(properties: Properties) -> dict[str, Any]:
    """The fields of [node.attributes] that the provider in use sets."""
    values = properties.trimmed(f"{_PROVIDER}.configured-node-attributes", None)
    script = properties.trimmed(f"{_PROVIDER}.script.path", None)
    interval_ms = properties.integer(f"{_PROVIDER}.fetch-interval-ms", None, bits=64)
    timeout_ms = properties.integer(f"{_PROVIDER}.fetch-timeout-ms", 0, bits=64)
    provider = properties.trimmed(_PROVIDER, "").lower()
    fields = {
        "values": None if provider == "script" else values,
        "script": None if provider == "config" else script,
        "script_args": properties.names(f"{_PROVIDER}.script.opts") or None,
        "interval_ms": interval_ms,
        "timeout_ms": timeout_ms if timeout_ms > 0 else None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _groups(properties: Properties) -> dict[str, tuple[str, ...]]:
    entries = properties.text("hadoop.user.group.static.mapping.overrides", "").split(";")
    pairs = (entry.strip().partition("=") for entry in entries if entry.strip())
    return {user: tuple(filter(None, names.split(","))) for user, _, names in pairs}
