"""A node's partitions, in Slurm's sense: any number of them, kept as one attribute."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from treadle.model.attributes import Attribute
from treadle.model.expressions import Compare, Expression, Not, Placement, all_of, clauses_of, leaves_of
from treadle.model.job import JobSpec, Tasks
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
    """The new nodes. One that names no partition gets those of the old node with its name."""
    known = {node.name: partitions_of(node) for node in before}
    return [node if partitions_of(node) else in_partitions(node, known.get(node.name, ())) for node in after]


class Partitions:
    """A cluster's partitions. A job is kept to its partition by a constraint that excludes the other nodes."""

    def __init__(self, nodes: Iterable[NodeSpec]) -> None:
        self._memberships = {names for node in nodes if (names := partitions_of(node))}
        self.names = sorted({name for names in self._memberships for name in names})

    def outside(self, partition: str) -> set[tuple[str, ...]]:
        return {names for names in self._memberships if partition not in names}

    def constraint(self, partition: str) -> Expression | None:
        outside = sorted(",".join(names) for names in self.outside(partition))
        return Not(Compare(PARTITIONS, "in", tuple(outside))) if outside and partition in self.names else None

    def moved(self, spec: JobSpec, queue: str) -> JobSpec:
        """The job in another queue and, if that queue is a partition, constrained to its nodes."""
        if (partition := queue.removeprefix("root.")) not in self.names:
            return replace(spec, queue=queue)

        def bound(tasks: Tasks) -> Tasks:
            placement = tasks.placement or Placement()
            others = [each for each in clauses_of(placement.where) if not is_binding(each)] if placement.where else []
            return replace(tasks, placement=replace(placement, where=all_of([self.constraint(partition), *others])))

        return replace(spec, queue=queue, stages=tuple(tuple(map(bound, stage)) for stage in spec.stages))


def is_binding(clause: Expression) -> bool:
    return isinstance(clause, Not) and [leaf.name for leaf in leaves_of(clause)] == [PARTITIONS]
