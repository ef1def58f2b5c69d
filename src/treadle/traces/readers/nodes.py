"""Lists of nodes: SLS's, Rumen's topology, and tables such as Alibaba's."""

from collections import Counter
from typing import Any

from msgspec import Struct, convert
from msgspec.structs import replace

from treadle.model.attributes import Attribute, check_host
from treadle.model.devices import Device
from treadle.model.errors import InputError
from treadle.model.nodes import DEFAULT_RACK, NodeSpec
from treadle.model.resources import GPU, MILLI, Resources, resource_name
from treadle.model.units import parse_memory_mib
from treadle.traces.options import SIZE_OPTIONS, size_of
from treadle.traces.partitions import PARTITIONS, in_partitions
from treadle.traces.rows import CsvTable, Row, positive, with_amounts, words
from treadle.traces.source import Source
from treadle.traces.trace import Trace, check_node_count

MAX_DEVICES = 1024  # of one node
COLUMNS = ("name", *SIZE_OPTIONS, "count", "rack", "labels", "attributes", "gpu_model", "gpu_memory", PARTITIONS)
ALIASES = {
    **dict.fromkeys(("sn", "node", "host", "hostname"), "name"),
    **dict.fromkeys(("cpu", "cores", "vcores"), "cpus"),
    "nodes": "count",
    "mem": "memory",
    "gpu": "gpus",
    "model": "gpu_model",
    "label": "labels",
    "partition": PARTITIONS,
}
Attributes = str | dict[str, Any]


class _SlsDevices(Struct, forbid_unknown_fields=True):
    kind: str = GPU
    count: int = 1
    id: str | int | None = None
    model: str = ""
    memory: str | int = 0
    numa_node: int | None = None
    healthy: bool = True
    attributes: Attributes = ""
    links: dict[str, int] = {}


class _SlsNode(Struct):
    node: str | None = None
    labels: str | list[str] = ""
    attributes: Attributes = ""
    devices: list[_SlsDevices] = []


class _SlsRack(Struct):
    nodes: list[dict[str, Any]]
    rack: str = DEFAULT_RACK


class _TopologyNode(Struct):
    name: str = ""
    children: "list[_TopologyNode] | None" = None


def read_topology(source: Source, trace: Trace) -> None:
    def walk(branch: _TopologyNode, rack: str) -> None:
        for child in branch.children or ():
            name = child.name.replace("\\.", ".").strip("/")
            if child.children or (not rack and child.children is not None):
                walk(child, f"{rack}/{name}")
            else:
                trace.add_node(NodeSpec(name, trace.settings.node_size, rack or DEFAULT_RACK))

    for root in source.values(_TopologyNode):
        walk(root, "")


def read_table(source: Source, trace: Trace) -> None:
    table = CsvTable(source.lines(), COLUMNS, ALIASES)
    trace.pass_over_columns(source.path, table.unknown)
    for row in table:
        if "name" in table.names and "count" not in row:
            row.need("name", str)
        add_described(row, trace)
        for name in ("memory", "cpus"):
            if name in table.names and name not in row:
                trace.warn(f"{source.path.name}: rows with no {name}, which get that of replay.node_size: {{}}")


def add_described(row: Row, trace: Trace) -> None:
    """With a count, the name is the stem of that many."""
    size = size_of(row, trace.settings.node_size)
    model, mib = row.text("gpu_model"), row.get("gpu_memory", parse_memory_mib, 0)
    gpus = _SlsDevices(count=size.amounts().get(GPU, 0) // MILLI, model=model, memory=mib)
    entry = _SlsNode(row.text("name"), row.text("labels"), row.text("attributes"), [gpus] if model or mib else [])
    if entry.node:
        check_host(entry.node)
    node = in_partitions(_node(entry, size, row.text("rack", DEFAULT_RACK)), words(row.text(PARTITIONS)))
    count = row.get("count", positive, 1)
    check_node_count(count)
    for _ in range(count):
        numbered = f"{node.name or 'node'}{len(trace.nodes)}"
        trace.add_node(node if node.name and count == 1 else replace(node, name=numbered))


def add_rack(keys: dict[str, Any], trace: Trace) -> None:
    """One object of SLS's node file. A node's keys that mean nothing else are its resources."""
    rack = convert(keys, _SlsRack)
    for written in rack.nodes:
        given = {key: value for key, value in written.items() if value is not None}
        entry = convert(given, _SlsNode)
        try:
            if entry.node:
                amounts = (("", key, given[key]) for key in given if key not in _SlsNode.__struct_fields__)
                size = with_amounts(trace.settings.node_size, amounts)
                trace.add_node(_node(entry, size, rack.rack))
            elif given:
                raise InputError('a node has no name; give it under "node"')
        except InputError as error:
            raise InputError(error.cause, place=f"node {entry.node}" if entry.node else "") from None


def _node(entry: _SlsNode, size: Resources, rack: str) -> NodeSpec:
    written = entry.labels.split(",") if isinstance(entry.labels, str) else entry.labels
    labels = [label.partition("(") for label in written if label.strip()]
    devices = _devices(entry.devices)
    counts = Counter(resource_name(device.kind) for device in devices)
    return NodeSpec(
        entry.node or "",
        Resources.of(size.amounts() | {name: count * MILLI for name, count in counts.items()}) if counts else size,
        "/" + rack.lstrip("/"),
        devices,
        _attributes(entry.attributes),
        tuple(name.strip() for name, _, _ in labels),
        exclusive=not labels or "exclusive=false" not in labels[0][2].lower().replace(" ", ""),
    )


def _devices(entries: list[_SlsDevices]) -> tuple[Device, ...]:
    if any(entry.count < 0 for entry in entries) or sum(entry.count for entry in entries) > MAX_DEVICES:
        raise InputError(f"a node has from 0 to {MAX_DEVICES:,} devices")
    kinds: dict[str, dict[str, Device]] = {}
    for entry in entries:
        by_id = kinds.setdefault(entry.kind, {})
        device = Device(
            entry.kind,
            "",
            numa_node=entry.numa_node,
            healthy=entry.healthy,
            model=entry.model,
            memory_mib=parse_memory_mib(str(entry.memory)),
            attributes=_attributes(entry.attributes),
            links=entry.links,
        )
        for _ in range(entry.count):
            id = str(len(by_id) if entry.id is None else entry.id)
            if id in by_id:
                raise InputError(f"device {id} of {entry.kind} is listed twice")
            by_id[id] = replace(device, id=id)
    return tuple(device for by_id in kinds.values() for device in by_id.values())


def _attributes(given: Attributes) -> tuple[Attribute, ...]:
    if not given:
        return ()
    from treadle.model.syntax.mappings import attributes_from, parse_attributes

    return parse_attributes(given) if isinstance(given, str) else attributes_from(given)
