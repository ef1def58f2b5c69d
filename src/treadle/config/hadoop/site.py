"""The rest of the site's files: replay's default sizes, users' groups, and the keys that are for clients."""

import re

from msgspec.structs import replace

from treadle.config.hadoop.nodes import read_node, read_node_size
from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.yarn import read_amount
from treadle.model.resources import MEMORY, Resources
from treadle.model.settings import Settings
from treadle.model.settings.yarn import ResourceType

_HADOOPS_NODE = Resources(8192, 8000)
FOR_CLIENTS = re.compile(r"yarn\.(application\.classpath|app\.mapreduce\..+|client\.(?!failover).+)")


def read_site(properties: Properties, settings: Settings) -> Settings:
    kinds, replay = settings.yarn.resource_types, settings.replay
    named = read_node_size(properties, kinds)
    node_size = Resources.of(_HADOOPS_NODE.amounts() | named) if named else replay.node_size
    replay = replace(
        replay,
        node_size=_simulated(properties, kinds, "nm", "memory.mb", node_size),
        container_size=_simulated(properties, kinds, "container", "memory.mb", replay.container_size),
        master_size=_simulated(properties, kinds, "am.container", "memory", replay.master_size),
    )
    for_clients = {key: properties.trimmed(key, "") for key in filter(FOR_CLIENTS.fullmatch, properties.values)}
    settings = replace(settings, replay=replay, groups=_groups(properties), yarn_clients=for_clients)
    return read_node(properties, settings, named)


def _simulated(
    properties: Properties, kinds: tuple[ResourceType, ...], thing: str, memory_name: str, default: Resources
) -> Resources:
    amounts = default.amounts()
    for kind in kinds:
        key = f"yarn.sls.{thing}.{memory_name if kind.resource == MEMORY else kind.name}"
        if (amount := read_amount(properties, key, kind)) is not None:
            amounts[kind.resource] = amount
    return Resources.of(amounts)


def _groups(properties: Properties) -> dict[str, tuple[str, ...]]:
    entries = properties.text("hadoop.user.group.static.mapping.overrides", "").split(";")
    pairs = (entry.strip().partition("=") for entry in entries if entry.strip())
    return {user: tuple(filter(None, names.split(","))) for user, _, names in pairs}
