"""Saved replies of a ResourceManager's REST port, in JSON or XML: applications, nodes and labels.

An application has only its totals there, so it holds its mean use for as long as it ran.
"""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct, convert, field

from treadle.model.attributes import Attribute
from treadle.model.nodes import DEFAULT_RACK, NodeSpec
from treadle.model.resources import CPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_amount
from treadle.traces import demand
from treadle.traces.builder import JobBuilder, application_key
from treadle.traces.rows import with_amounts
from treadle.traces.source import Source
from treadle.traces.trace import Detail, Trace

# XML does not mark these as lists.
_LISTS = ("nodeLabels", "nodeAttributeInfo", "resourceInformation", "entry", "resourceRequests")
_RUNNING = "Applications that were still running, which hold their mean use until they were last seen: {}."
_GONE = ("DECOMMISSIONED", "LOST", "SHUTDOWN", "REBOOTED", "UNHEALTHY")


class _ResourceInfo(Struct, rename="camel"):
    memory: int = 0
    v_cores: int = 0


class _ResourceRequestInfo(Struct):
    capability: _ResourceInfo


class _AppInfo(Struct, rename="camel"):
    id: str
    started_time: int
    user: str = "default"
    name: str = ""
    queue: str = ""
    state: str = ""
    application_type: str = ""
    priority: int = 0
    launch_time: int | None = None
    finished_time: int = 0
    elapsed_time: int = 0
    memory_seconds: int = 0
    vcore_seconds: int = 0
    app_node_label_expression: str = ""
    resource_seconds_map: Raw = Raw(b"{}")
    resource_requests: list[_ResourceRequestInfo] = []


class _ResourceInformation(Struct):
    name: str
    value: int


class _ResourceInformations(Struct, rename="camel"):
    resource_informations: dict[str, list[_ResourceInformation]] = {}


class _NodeAttributeInfo(Struct):
    prefix: str
    name: str
    value: str = ""


class _NodeInfo(Struct, rename="camel"):
    id: str
    state: str = ""
    rack: str = DEFAULT_RACK
    used_mib: int = field(default=0, name="usedMemoryMB")
    free_mib: int = field(default=0, name="availMemoryMB")
    used_virtual_cores: int = 0
    available_virtual_cores: int = 0
    used_resource: _ResourceInformations | None = None
    available_resource: _ResourceInformations | None = None
    node_labels: list[str] = []
    node_attributes_info: dict[str, list[_NodeAttributeInfo]] = {}


class _NodeLabelInfo(Struct):
    name: str
    exclusivity: bool = True


class _RestReply(Struct, rename="camel"):
    apps: dict[str, list[_AppInfo]] | None = None
    app: _AppInfo | None = None
    nodes: dict[str, list[_NodeInfo]] | None = None
    node: _NodeInfo | None = None
    node_label_info: list[_NodeLabelInfo] | _NodeLabelInfo = []


def read(source: Source, trace: Trace) -> None:
    for reply in _from_xml(source) if source.head().lstrip().startswith(b"<") else source.values(_RestReply):
        for app in [reply.app] if reply.app else (reply.apps or {}).get("app", ()):
            _add_application(app, trace)
        for node in [reply.node] if reply.node else (reply.nodes or {}).get("node", ()):
            if node.state in _GONE:
                trace.note("Nodes that were out of service, and are left out: {}.")
            else:
                _add_node(node, trace)
        labels = reply.node_label_info if isinstance(reply.node_label_info, list) else [reply.node_label_info]
        trace.shared_labels.update(label.name for label in labels if not label.exclusivity)


def _from_xml(source: Source) -> Iterator[_RestReply]:
    def plain(element: Any) -> Any:
        keys: dict[str, Any] = {}
        for child in element.iterchildren("*"):
            if (value := plain(child)) and child.tag in _LISTS:
                keys.setdefault(child.tag, []).append(value)
            elif value:
                keys[child.tag] = value
        return keys or (element.text or "").strip()

    for element in source.elements("app", "node"):
        keys = plain(element)
        if "resourceSecondsMap" in keys:
            keys["resourceSecondsMap"] = Raw(json.dumps(keys["resourceSecondsMap"]))
        yield convert({element.tag: keys}, _RestReply, strict=False)


def _add_application(app: _AppInfo, trace: Trace) -> None:
    spec = {"user": app.user, "name": app.name, "queue": app.queue, "label": app.app_node_label_expression}
    builder = JobBuilder(app.id, app.started_time, type=app.application_type.lower(), **spec)
    builder.spec["priority"] = app.priority if app.priority > 0 else None
    note = demand.TOTALS_NOTE if app.finished_time else _RUNNING
    if app.memory_seconds > 0:
        builder.start_ms = max(app.started_time, app.launch_time or 0)
        builder.finish_ms = max(builder.start_ms, app.finished_time or app.started_time + app.elapsed_time)
        seconds = _resource_seconds(app) | {MEMORY: app.memory_seconds, CPU: app.vcore_seconds * MILLI}
        demand.add_totals(builder, {name: amount * 1000 for name, amount in seconds.items()}, trace.settings)
    elif app.state in ("ACCEPTED", "KILLED") and not app.launch_time:
        asked = (Resources(each.capability.memory, each.capability.v_cores * MILLI) for each in app.resource_requests)
        demand.add_unstarted(builder, next(asked, trace.settings.master_size))
        note = demand.UNSTARTED_NOTE
    trace.add_job(builder.build(), Detail.TOTALS, application_key(app.id), note)


def _resource_seconds(app: _AppInfo) -> dict[str, int]:
    """Hadoop repeats the key `entry` in one object, so each is caught as it is parsed."""
    amounts: dict[str, int] = {}

    def catch(entry: dict[str, Any]) -> None:
        if "key" in entry:
            amounts.update([parse_amount(str(entry["key"]), str(entry.get("value", 0)))])

    json.loads(bytes(app.resource_seconds_map), object_hook=catch)
    return amounts


def _add_node(node: _NodeInfo, trace: Trace) -> None:
    totals: dict[str, int] = {}
    for part in filter(None, (node.used_resource, node.available_resource)):
        for each in part.resource_informations.get("resourceInformation", ()):
            totals[each.name] = totals.get(each.name, 0) + each.value
    totals["memory-mb"] = node.used_mib + node.free_mib
    totals["vcores"] = node.used_virtual_cores + node.available_virtual_cores
    size = with_amounts(Resources(), ((f"node {node.id}", name, total) for name, total in totals.items()))
    written = node.node_attributes_info.get("nodeAttributeInfo", ())
    attributes = tuple(Attribute(each.name, each.value, prefix=each.prefix) for each in written)
    host = node.id.rpartition(":")[0] or node.id
    name = node.id if trace.has_node(host) else host  # a host may run several
    trace.add_node(NodeSpec(name, size, node.rack, attributes=attributes, labels=tuple(node.node_labels)))
