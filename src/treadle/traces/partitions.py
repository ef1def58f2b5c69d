"""A node's partitions, in Slurm's sense: any number of them, kept as one attribute."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from treadle.model.attributes import Attribute
from treadle.model.nodes import NodeSpec

PARTITIONS = "partitions"


def partitions_of(node: NodeSpec) -> tuple[str, ...]:
    return next((tuple(each.value.split(",")) for each in node.attributes if each.name == PARTITIONS), ())


def in_partitions(node: NodeSpec, names: Collection[str]) -> NodeSpec:
    if not names:
        return node
    others = (each for each in node.attributes if each.name != PARTITIONS)
    return replace(node, attributes=(*others, Attribute(PARTITIONS, ",".join(sorted(names)))))


def keeping_partitions(before: Sequence[NodeSpec], after: Sequence[NodeSpec]) -> list[NodeSpec]:
    """A node stays in the partitions of its namesake, as those may have been learnt from the jobs."""
    known = {node.name: partitions_of(node) for node in before}
    return [node if partitions_of(node) else in_partitions(node, known.get(node.name, ())) for node in after]
