"""Constrains a Slurm job to its partition and its type of GPU.

A constraint names the nodes to avoid, so a node that a what-if adds serves every job.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from treadle.model.devices import model_words
from treadle.model.expressions import Compare, Not, Placement, all_of
from treadle.model.nodes import NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, Resources
from treadle.traces.builder import GangShape
from treadle.traces.partitions import Partitions, in_partitions, partitions_of
from treadle.traces.trace import Trace

_LEARNT = "A partition's nodes are those where its jobs ran. For the real ones, give slurm.conf with --nodes."


def with_partitions(nodes: Mapping[str, NodeSpec], seen: Mapping[str, set[str]], trace: Trace) -> dict[str, NodeSpec]:
    """The nodes that change, once each is in the partitions whose jobs it ran."""
    known = {host: names for host, names in seen.items() if host in nodes}
    if any(map(partitions_of, nodes.values())):
        return {
            host: in_partitions(nodes[host], {*listed, *names})
            for host, names in known.items()
            if (listed := partitions_of(nodes[host])) and not names <= set(listed)
        }
    if len({frozenset(names) for names in known.values()}) < 2:
        return {}
    trace.note(_LEARNT)
    return {host: in_partitions(nodes[host], names) for host, names in known.items()}


class EligibleNodes:
    """The sizes of the nodes that some jobs may use."""

    def __init__(self, nodes: Collection[NodeSpec]) -> None:
        self._sizes = Counter(node.resources for node in nodes)
        self.usual = max(self._sizes, key=self._sizes.__getitem__, default=None)

    def hold(self, split: GangShape, apart: bool) -> bool:
        asked = [(name, amount) for name, amount in split.size.amounts().items() if amount]
        places = 0
        for size, count in self._sizes.items():
            fitting = min(size.amounts().get(name, 0) // amount for name, amount in asked)
            places += count * (min(1, fitting) if apart else fitting)
        return places >= split.tasks

    def largest(self, total: Mapping[str, int]) -> list[Resources]:
        order = [name for name in (GPU, CPU, MEMORY) if name in total]
        sizes = sorted(self._sizes, key=lambda size: [-size.amounts().get(name, 0) for name in order])
        return [size for size in sizes for _ in range(self._sizes[size])]


class SlurmConstraints:
    """Gives the placement, and the eligible nodes, for each partition and set of GPU types."""

    def __init__(self, nodes: Mapping[str, NodeSpec], partitions: set[str], trace: Trace) -> None:
        self.nodes = nodes
        self._trace = trace
        self._several_partitions = len(partitions - {""}) > 1
        self._partitions = Partitions(nodes.values())
        self._models = {model for node in nodes.values() for model in _models(node) if model}
        self._known: dict[tuple[str, tuple[str, ...]], tuple[Placement | None, EligibleNodes]] = {}

    def of(self, partition: str, gpu_types: tuple[str, ...]) -> tuple[Placement | None, EligibleNodes]:
        if (partition, gpu_types) not in self._known:
            outside, others = self._outside(partition), self._other_models(gpu_types)
            on_type = Not(Compare("gpu.model", "in", tuple(sorted(others)))) if others else None
            where = all_of([self._partitions.constraint(partition), on_type])
            nodes = [node for node in self.nodes.values() if partitions_of(node) not in outside]
            nodes = [node for node in nodes if not (others and _models(node) and _models(node) <= others)]
            self._known[partition, gpu_types] = Placement(where) if where else None, EligibleNodes(nodes)
        return self._known[partition, gpu_types]

    def _outside(self, partition: str) -> set[tuple[str, ...]]:
        if partition in self._partitions.names:
            return self._partitions.outside(partition)
        if partition and self._partitions.names:
            self._trace.warn(f"no node is known to be in the partition {partition}, so its jobs may run on any")
        elif self._several_partitions:
            self._trace.note("Jobs may run on any partition's nodes. To keep them apart, give slurm.conf with --nodes.")
        return set()

    def _other_models(self, types: tuple[str, ...]) -> set[str]:
        """Slurm's a100 is also a list's 'NVIDIA A100-SXM4', unless the list has one that is spelt as Slurm's."""
        own = {model for model in self._models for name in types if _words(model) == _words(name)}
        own = own or {model for model in self._models for name in types if _words(name) <= _words(model)}
        if types and not own:
            self._trace.warn(f"no node is known to have GPUs of the type {', '.join(types)}, so its jobs may take any")
        return self._models - own if own else set()


def _models(node: NodeSpec) -> set[str]:
    return {device.model for device in node.devices if device.kind.rpartition("/")[2] == GPU}


def _words(model: str) -> set[str]:
    return set(model_words(model)) - {"nvidia", "tesla"}
