"""What yarn-site.xml and node-resources.xml say of nodes: their size, GPUs, health, attributes and folders."""

import getpass
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.yarn import inner_amount, read_amount
from treadle.model.resources import CPU, GPU, MEMORY, Resources
from treadle.model.settings import Settings
from treadle.model.settings.node import HealthScript
from treadle.model.settings.yarn import ResourceType

NODE = "yarn.nodemanager."
SIZE_KEYS = {MEMORY: f"{NODE}resource.memory-mb", CPU: f"{NODE}resource.cpu-vcores"}
RUNTIMES = f"{NODE}runtime.linux.allowed-runtimes"
_DEFAULT_FOLDERS = ("${hadoop.tmp.dir}", "${yarn.log.dir}")
_ALLOWED_GPUS = f"{NODE}resource-plugins.gpu.allowed-gpu-devices"
_HEALTH = f"{NODE}health-checker."
_ATTRIBUTES = f"{NODE}node-attributes.provider"
_LABELS = f"{NODE}node-labels.provider"


def read_node_size(properties: Properties, kinds: tuple[ResourceType, ...]) -> dict[str, int]:
    """The amounts that the files name. Those of node-resources.xml come first, as in NodeManagerHardwareUtils."""
    amounts = {}
    for kind in kinds:
        amount = read_amount(properties, f"{NODE}resource-type.{kind.name}", kind)
        if kind.resource in SIZE_KEYS:
            count = properties.integer(SIZE_KEYS[kind.resource], -1)
            amount = amount or (inner_amount(kind, count) if count >= 0 else None)
        if amount is not None:
            amounts[kind.resource] = amount
    return amounts


def read_node(properties: Properties, settings: Settings, size: dict[str, int]) -> Settings:
    node = settings.node
    if "yarn.io/gpu" in properties.names(f"{NODE}resource-plugins"):  # the GPUs that are found take the count's place
        size = {resource: amount for resource, amount in size.items() if resource != GPU}
    if (runtimes := properties.names(RUNTIMES)) and "docker" not in runtimes:
        properties.ignore(RUNTIMES, "does not keep containers out of images, which any user may run as themselves")
    reserved_mib = properties.integer(f"{NODE}resource.system-reserved-memory-mb", -1)
    node = replace(
        node,
        resources=Resources.of(size),
        reserved_memory_mib=reserved_mib if reserved_mib >= 0 else None,
        labels=_labels(properties),
        local_dirs=_folders(properties, "local-dirs"),
        logs=replace(node.logs, folder=next(iter(_folders(properties, "log-dirs")), "")),
        devices=replace(node.devices, allowed_gpus=_allowed_gpus(properties)),
        health=replace(node.health, scripts=_health_scripts(properties)),
        attributes=replace(node.attributes, **_attributes(properties)),
    )
    include, exclude = (_host_file(properties, which) for which in ("include", "exclude"))
    return replace(settings, node=node, manager=replace(settings.manager, include_file=include, exclude_file=exclude))


def _path(text: str) -> str:
    """Hadoop takes a file: URL for a path, and has Java's name for the daemon's own user."""
    path = re.sub(r"^file:(//)?", "", text)
    return path.replace("${user.name}", getpass.getuser()) if "${user.name}" in path else path


def _folders(properties: Properties, ending: str) -> tuple[str, ...]:
    """Hadoop's defaults begin with variables that only its own scripts set. Those stand for ours."""
    folders = tuple(_path(each) for each in properties.names(NODE + ending) if not each.startswith(_DEFAULT_FOLDERS))
    for folder in folders:
        if not folder.startswith("/") or "${" in folder:
            properties.warn(NODE + ending, f"an agent cannot use {folder}; write a whole path, or set its variable")
    return folders


def _host_file(properties: Properties, which: str) -> str:
    """A relative path begins beside the file that gives it."""
    key = f"yarn.resourcemanager.nodes.{which}-path"
    path = _path(properties.trimmed(key, ""))
    return path and str(Path(properties.origins[key].file).parent / path)


def _labels(properties: Properties) -> tuple[str, ...]:
    if properties.trimmed(_LABELS, "").lower() != "config":
        return ()
    return properties.names(f"{_LABELS}.configured-node-partition")


def _allowed_gpus(properties: Properties) -> tuple[int, ...] | None:
    if properties.trimmed(_ALLOWED_GPUS, "auto").lower() == "auto":
        return None
    minors = []
    for entry in properties.names(_ALLOWED_GPUS):
        if not (pair := re.fullmatch(r"[0-9]{1,4} *: *([0-9]{1,4})", entry)):
            properties.refuse(_ALLOWED_GPUS, f"{entry!r} is not INDEX:MINOR; write a list like 0:0,1:1, or auto")
        minors.append(int(pair[1]))
    return tuple(minors)


def _health_scripts(properties: Properties) -> tuple[HealthScript, ...]:
    scripts = []
    for name in properties.names(f"{_HEALTH}scripts") or ("script",):
        command = (_path(properties.trimmed(f"{_HEALTH}{name}.path", "")), *properties.names(f"{_HEALTH}{name}.opts"))
        times = {}
        for field, ending in (("interval_ms", "interval-ms"), ("timeout_ms", "timeout-ms")):
            general, own = (properties.integer(f"{_HEALTH}{whose}{ending}", 0, bits=64) for whose in ("", f"{name}."))
            if (time_ms := own or general) > 0:
                times[field] = time_ms
        if command[0]:
            scripts.append(HealthScript(command, **times))
    return tuple(scripts)


def _attributes(properties: Properties) -> dict[str, Any]:
    """The fields of [node.attributes] that the provider in use sets."""
    values = properties.trimmed(f"{_ATTRIBUTES}.configured-node-attributes", None)
    script = properties.trimmed(f"{_ATTRIBUTES}.script.path", None)
    interval_ms = properties.integer(f"{_ATTRIBUTES}.fetch-interval-ms", None, bits=64)
    timeout_ms = properties.integer(f"{_ATTRIBUTES}.fetch-timeout-ms", 0, bits=64)
    provider = properties.trimmed(_ATTRIBUTES, "").lower()
    fields = {
        "values": None if provider == "script" else values,
        "script": None if provider == "config" else script,
        "script_args": properties.names(f"{_ATTRIBUTES}.script.opts") or None,
        "interval_ms": interval_ms,
        "timeout_ms": timeout_ms if timeout_ms > 0 else None,
    }
    return {name: value for name, value in fields.items() if value is not None}
