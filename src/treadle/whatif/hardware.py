"""What a cluster has, and the `nodes=` change that adds to it, takes from it or replaces it."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import count
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.scheduler.records import devices_of
from treadle.model.devices import Device
from treadle.model.errors import InputError, nearest_hint
from treadle.model.nodes import NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources, resource_name
from treadle.model.settings.replay import ReplaySettings
from treadle.model.units import parse_amounts
from treadle.model.workload import RecordedJob, Workload
from treadle.traces.cluster import SHORT_FORM, parse_nodes, within_limits
from treadle.traces.load import read_nodes
from treadle.traces.partitions import keeping_partitions, partitions_of
from treadle.traces.trace import MAX_NODES
from treadle.words.amounts import resources
from treadle.words.text import counted


class Hardware(Struct, frozen=True):
    """A cluster's totals. As in the scheduler's, faulty devices count."""

    nodes: int
    resources: dict[str, int]  # MiB of memory, and thousandths of the rest
    models: dict[str, int]  # devices, where their model is known or they are faulty

    @classmethod
    def of(cls, nodes: Sequence[NodeSpec]) -> "Hardware":
        total = Counter[str]()
        for node in nodes:
            total.update(amounts_of(node))
        models = Counter(filter(None, (_described(device) for node in nodes for device in node.devices)))
        return cls(len(nodes), dict(total), dict(sorted(models.items())))

    def __str__(self) -> str:
        models = ", ".join(f"{count:,} x {model}" for model, count in self.models.items())
        return f"{counted(self.nodes, 'node')} ({resources(Resources.of(self.resources))}{models and '; '}{models})"


def _described(device: Device) -> str:
    return device.model if device.healthy else f"faulty {device.model or resource_name(device.kind)}"


def repaired(node: NodeSpec) -> NodeSpec:
    """With every device in use, as on a new node like it."""
    devices = (
        each if each.healthy and not each.outside_user else replace(each, healthy=True, draining=False, outside_user="")
        for each in node.devices
    )
    return replace(node, devices=tuple(devices))


def amounts_of(node: NodeSpec) -> dict[str, int]:
    """A node's resources and its devices together, faulty or not."""
    counts = Counter[str]()
    for device in node.devices:
        counts[resource_name(device.kind)] += MILLI
    return node.resources.amounts() | counts


def resource_names(nodes: Sequence[NodeSpec], jobs: Iterable[RecordedJob] = ()) -> set[str]:
    """All that these nodes have, or these jobs ask for."""
    sizes, names = {node.resources for node in nodes}, {MEMORY, CPU}
    names.update(resource_name(device.kind) for node in nodes for device in node.devices)
    for spec in (job.spec for job in jobs):
        sizes.add(spec.master or Resources())
        for tasks in (tasks for stage in spec.stages for tasks in stage):
            sizes.add(tasks.size)
            names.add(GPU if tasks.gpu_memory_mib else CPU)
    return names.union(name for size in sizes for name, _ in size.named_milli)


def unknown_resource(name: str, known: Collection[str], nodes: Sequence[NodeSpec]) -> str:
    """The message for a resource name that is probably a typo, with a hint."""
    spelt = sorted(f"{each}s" if each in (CPU, GPU) else each for each in known)
    models = [device.model for node in nodes for device in node.devices if name.lower() in device.model.lower()]
    if name.lower() in ("node", "nodes"):
        hint = "; count GPUs, CPUs or memory, or write nodes as '2 x 64G, 8 gpus'"
    elif models or (GPU in known and any(map(str.isdigit, name))):
        hint = f"; did you mean gpus? A node's model is written like '8 gpus, model={[*models, name][0]}'"
    else:
        hint = nearest_hint(name.lower(), spelt) or f"; there are {', '.join(spelt)}"
    return f"no job or node has a resource named {name}{hint}"


def resized(
    workload: Workload, text: str, reading: ReplaySettings, files: bool, warn: Callable[[str], object]
) -> list[NodeSpec]:
    """'12', '+4', '+4 x 64G, rack=new', '-2', '-2 x label=old', '-node3,node4', or all that --nodes takes."""
    sign, rest = (text[0], text[1:].strip()) if text.startswith(("+", "-")) else ("", text)
    nodes, counted_only = workload.nodes, re.fullmatch(r"([0-9]{1,9})\s*(?:(?:more\s+)?nodes?)?", rest, re.IGNORECASE)
    if counted_only:
        wanted = {"": 0, "+": len(nodes), "-": len(nodes)}[sign] + int(sign + counted_only[1])
        if not 0 < wanted <= MAX_NODES:
            raise InputError(f"that leaves {wanted:,} nodes; a cluster has from 1 to {MAX_NODES:,}")
        return _in_proportion(nodes, wanted)
    if sign == "-":
        return _without(nodes, rest)
    if sign and re.match(r"0\s*x", rest):
        return nodes
    if re.match(r"\d+\s+[^x*\s]", rest) and not is_description(rest) and not Path(rest[:255]).exists():
        raise InputError(f"write how many nodes, and what each has: 'nodes={sign}1 x 8 gpus, model=A100'")
    if is_description(rest) and reading.node_size == ReplaySettings().node_size:
        reading = replace(reading, node_size=_usual_size(nodes, parse_nodes(rest, reading)[0]))
    described = read_nodes(rest, reading, warn) if files else within_limits(parse_nodes(rest, reading))
    if is_description(rest):
        check_described(described, workload.jobs, nodes)
        described = _with_usual_gpus(described, nodes)
    return joined(nodes, described) if sign else keeping_partitions(nodes, described)


def is_description(text: str) -> bool:
    return bool(SHORT_FORM.fullmatch(text.split("+")[0])) and not (len(text) < 256 and Path(text).exists())


def check_described(described: list[NodeSpec], jobs: list[RecordedJob], others: Sequence[NodeSpec] = ()) -> None:
    """Refuses unknown resources. Any word parses as one, so '8 A100' would give nodes that no job can use."""
    known = resource_names(others) | {GPU}
    if new := {name for name in resource_names(described) - known if "/" not in name}:
        known |= resource_names((), jobs)
        for name in sorted(new - known):
            raise InputError(unknown_resource(name, known, others))


def _usual_size(nodes: list[NodeSpec], wanted: NodeSpec) -> Resources:
    """The memory and CPUs of the commonest node with as many GPUs, or else of the commonest with any."""
    gpus = amounts_of(wanted).get(GPU, 0)
    sizes = Counter(
        (node.resources.memory_mib, node.resources.cpu_milli, amounts_of(node).get(GPU, 0)) for node in nodes
    )
    memory_mib, cpu_milli, _ = max(sizes, key=lambda size: (size[2] == gpus, bool(size[2]) == bool(gpus), sizes[size]))
    return Resources(memory_mib, cpu_milli)


def _with_usual_gpus(described: list[NodeSpec], nodes: list[NodeSpec]) -> list[NodeSpec]:
    """GPUs have the cluster's commonest model and memory unless told otherwise, since jobs may ask by those."""
    known = Counter(
        (each.model, each.memory_mib) for node in nodes for each in node.devices if resource_name(each.kind) == GPU
    )

    def usual(device: Device) -> Device:
        for (model, memory_mib), _ in known.most_common() if resource_name(device.kind) == GPU else ():
            if _is_model(model, device.model) or not device.model:
                return replace(device, model=model, memory_mib=device.memory_mib or memory_mib)
        return device

    return [replace(node, devices=tuple(map(usual, devices_of(node)))) for node in described] if known else described


def joined(nodes: Sequence[NodeSpec], more: Iterable[NodeSpec]) -> list[NodeSpec]:
    """A new node whose name is taken gets another."""
    by_name = {node.name: node for node in nodes}
    free_names = (name for number in count(1) if (name := f"added{number}") not in by_name)
    for node in more:
        name = next(free_names) if node.name in by_name else node.name
        by_name[name] = replace(node, name=name)
    return list(by_name.values())


def _in_proportion(nodes: list[NodeSpec], wanted: int) -> list[NodeSpec]:
    """Keeps the mix of kinds. A smaller cluster is always a part of a larger one, which a search relies on."""
    kinds = [
        (node.resources, node.labels, partitions_of(node), tuple(device.model for device in node.devices))
        for node in nodes
    ]
    sizes, seen, turns = Counter(kinds), Counter[object](), []
    for index, kind in enumerate(kinds):
        turns.append((seen[kind] / sizes[kind], -sizes[kind], index))
        seen[kind] += 1
    order = [index for *_, index in sorted(turns)]
    kept = [nodes[index] for index in sorted(order[:wanted])]
    return joined(kept, (repaired(nodes[order[number % len(nodes)]]) for number in range(wanted - len(nodes))))


def _without(nodes: list[NodeSpec], text: str) -> list[NodeSpec]:
    names = [node.name for node in nodes]
    listed = [name.strip() for name in text.split(",")]
    match = SHORT_FORM.fullmatch(text)
    if listed[0] in names or not (match or "=" in text):
        if unknown := [name for name in listed if name not in names]:
            raise InputError(f"the replay has no node {unknown[0]!r}{nearest_hint(unknown[0], names)}")
        gone = set(listed)
    else:
        traits = (match[2] or "") if match else text
        alike = [node.name for node in nodes if all(_has(node, trait) for trait in traits.split(",") if trait)]
        number = int(match[1]) if match else len(alike)
        if not alike or number > len(alike):
            raise InputError(f"the cluster has {counted(len(alike), 'such node')}; a model is written like model=A100")
        gone = set(alike[len(alike) - number :])
    if len(gone) == len(nodes):
        raise InputError("that leaves no node")
    return [node for node in nodes if node.name not in gone]


def _has(node: NodeSpec, trait: str) -> bool:
    name, _, value = map(str.strip, trait.partition("="))
    if name == "rack":
        return node.rack.lstrip("/") == value.lstrip("/")
    if name == "label":
        return value in (node.labels or ("",))
    if name == "model":
        return any(_is_model(device.model, value) for device in node.devices)
    return all(amounts_of(node).get(name, 0) == amount for name, amount in parse_amounts(trait).items())


def _is_model(model: str, name: str) -> bool:
    """A100 matches a driver's 'NVIDIA A100-SXM4-80GB', and A10 does not."""
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", model, re.IGNORECASE))
