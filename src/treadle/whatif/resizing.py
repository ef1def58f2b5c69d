"""Nodes added to a cluster, taken from it, or put in its place."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from treadle.model.errors import InputError, nearest_hint
from treadle.model.nodes import NodeSpec
from treadle.model.settings.replay import ReplaySettings
from treadle.model.units import parse_amounts
from treadle.traces.cluster import SHORT_FORM, parse_nodes
from treadle.traces.intake import MAX_NODES
from treadle.traces.load import read_nodes
from treadle.words.text import counted


def resized(
    nodes: list[NodeSpec], text: str, reading: ReplaySettings, files: bool, warn: Callable[[str], object]
) -> list[NodeSpec]:
    """'12', '+4', '+4 x 64G, rack=new', '-2', '-2 x label=old', '-node3,node4', or all that --nodes takes."""
    sign, rest = (text[0], text[1:].strip()) if text.startswith(("+", "-")) else ("", text)
    if re.fullmatch("[0-9]{1,9}", rest):
        wanted = {"": 0, "+": len(nodes), "-": len(nodes)}[sign] + int(sign + rest)
        if not 0 < wanted <= MAX_NODES:
            raise InputError(f"that leaves {wanted:,} nodes; a cluster has from 1 to {MAX_NODES:,}")
        return _in_proportion(nodes, wanted)
    if sign == "-":
        return _without(nodes, rest)
    if sign and re.match(r"0\s*x", rest):
        return nodes
    described = read_nodes(rest, reading, warn) if files else parse_nodes(rest, reading)
    return joined(nodes, described) if sign else described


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
    kinds = [(node.resources, node.labels, tuple(device.model for device in node.devices)) for node in nodes]
    sizes, seen, turns = Counter(kinds), Counter[object](), []
    for index, kind in enumerate(kinds):
        turns.append((seen[kind] / sizes[kind], -sizes[kind], index))
        seen[kind] += 1
    order = [index for *_, index in sorted(turns)]
    kept = [nodes[index] for index in sorted(order[:wanted])]
    return joined(kept, (nodes[order[number % len(nodes)]] for number in range(wanted - len(nodes))))


def _without(nodes: list[NodeSpec], text: str) -> list[NodeSpec]:
    names = [node.name for node in nodes]
    listed = [name.strip() for name in text.split(",")]
    match = SHORT_FORM.fullmatch(text)
    if listed[0] in names or not (match or "=" in text):
        if unknown := [name for name in listed if name not in names]:
            raise InputError(f"there is no node {unknown[0]!r}{nearest_hint(unknown[0], names)}")
        gone = set(listed)
    else:
        traits = (match[2] or "") if match else text
        alike = [node.name for node in nodes if all(_has(node, trait) for trait in traits.split(",") if trait)]
        number = int(match[1]) if match else len(alike)
        if not alike or number > len(alike):
            raise InputError(f"the cluster has {counted(len(alike), 'such node')}")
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
        return any(device.model == value for device in node.devices)
    return parse_amounts(trait).items() <= node.resources.amounts().items()
