"""What a cluster has, and the names of resources that mean something in it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from treadle.model.errors import nearest_hint
from treadle.model.nodes import NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources, resource_name
from treadle.model.workload import RecordedJob
from treadle.words.amounts import resources
from treadle.words.text import counted


class Hardware(Struct, frozen=True):
    nodes: int
    resources: dict[str, int]  # MiB of memory, and thousandths of the rest
    models: dict[str, int]  # devices, where their model is known

    @classmethod
    def of(cls, nodes: Sequence[NodeSpec]) -> "Hardware":
        total = Counter[str]()
        for node in nodes:
            total.update(amounts_of(node))
        models = Counter(device.model for node in nodes for device in node.devices if device.model and device.healthy)
        return cls(len(nodes), dict(total), dict(sorted(models.items())))

    def __str__(self) -> str:
        models = ", ".join(f"{count:,} x {model}" for model, count in self.models.items())
        return f"{counted(self.nodes, 'node')} ({resources(Resources.of(self.resources))}{models and '; '}{models})"


def amounts_of(node: NodeSpec, faulty: bool = False) -> dict[str, int]:
    """An agent lists its devices, and leaves them out of its node's resources."""
    counts = Counter[str]()
    for device in node.devices:
        counts[resource_name(device.kind)] += MILLI * (faulty or device.healthy)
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
    """The refusal of a name that is most likely a slip, with what may have been meant."""
    spelt = sorted(f"{each}s" if each in (CPU, GPU) else each for each in known)
    models = [device.model for node in nodes for device in node.devices if name.lower() in device.model.lower()]
    if name.lower() in ("node", "nodes"):
        hint = "; count GPUs, CPUs or memory, or write nodes as '2 x 64G, 8 gpus'"
    elif models or (GPU in known and any(map(str.isdigit, name))):
        hint = f"; did you mean gpus? A node's model is written like '8 gpus, model={[*models, name][0]}'"
    else:
        hint = nearest_hint(name.lower(), spelt) or f"; there are {', '.join(spelt)}"
    return f"no job or node has a resource named {name}{hint}"
