"""From what a job asks for by task, by GPU and by node, to a number of nodes that all give it the same."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import NamedTuple

from msgspec import Struct

from treadle.model.devices import model_words
from treadle.model.errors import InputError, Refused
from treadle.model.job import WholeResource
from treadle.model.partitions import PartitionSettings
from treadle.model.resources import CPU, GPU, MEMORY, MILLI
from treadle.protocol.partitions import NodeCount
from treadle.slurm import values
from treadle.slurm.options import Options

BAD_GRES = "Invalid generic resource (gres) specification"
NO_SUCH_NODES = "Requested node configuration is not available"
MOST_NODES = 100_000


class JobRejected(Refused):
    """What Slurm's controller would refuse. `phrase` is its wording, which clients parse, and `detail` is ours."""

    def __init__(self, phrase: str, detail: str) -> None:
        super().__init__(f"{phrase}: {detail}")
        self.phrase = phrase
        self.detail = detail


class Geometry(NamedTuple):
    """A job's nodes, and what it holds on each."""

    tasks_per_node: tuple[int, ...]
    tasks: int | None  # None where the options do not say
    cpus: int
    memory_mib: int | None  # None leaves it to the job's GPUs, or is all of the node's
    devices: dict[str, int]  # by resource
    whole: tuple[WholeResource, ...]

    def fits(self, group: NodeCount) -> bool:
        has = group.size.amounts()
        wanted = {name: count * MILLI for name, count in (self.devices | {CPU: self.cpus}).items()}
        return all(has.get(name, 0) >= amount for name, amount in (wanted | {MEMORY: self.memory_mib or 0}).items())

    def __str__(self) -> str:
        amounts = {"CPUs": self.cpus, "MiB": self.memory_mib, **self.devices}
        each = ", ".join(f"{amount:,} {name}" for name, amount in amounts.items() if amount)
        return f"{len(self.tasks_per_node):,} x ({each})"


class Sizing(Struct):
    """The options that size a job, as numbers. 0 is not given."""

    options: Options
    least_nodes: int = 1
    most_nodes: int = MOST_NODES
    tasks: int = 0
    tasks_per_node: int = 0
    gpus: int = 0
    gpus_per_node: int = 0
    gpus_per_task: int = 0
    others: dict[str, int] = {}  # generic resources of each node
    types: dict[str, str] = {}  # by generic resource

    def number(self, name: str) -> int:
        return values.count(self.options[name]) if name in self.options else 0

    def where(self) -> list[str]:
        """Expressions for the types of its devices."""
        return [f"{name}.type = {word}" for name, kind in self.types.items() for word in model_words(kind)]


def sizing_of(options: Options, listed_nodes: int = 0) -> Sizing:
    """`listed_nodes` is how many `--nodelist` names."""
    if len(options.keys() & {"mem", "mem-per-cpu", "mem-per-gpu"}) > 1:
        raise InputError("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
    sizing = Sizing(options)
    sizing.tasks, sizing.tasks_per_node = sizing.number("ntasks"), sizing.number("ntasks-per-node")
    _read_devices(sizing)
    _derive_tasks(sizing)
    _bound_nodes(sizing, listed_nodes)
    return sizing


def _read_devices(sizing: Sizing) -> None:
    options = sizing.options

    def counts(name: str) -> dict[str, int]:
        try:
            asked = (values.gres_list if name == "gres" else values.gpus)(options[name]) if name in options else []
        except ValueError:
            raise JobRejected(BAD_GRES, f"--{name}={options[name]} is not like gpu:2 or gpu:a100:2") from None
        for gres in asked:
            if gres.type and gres.amount and sizing.types.setdefault(gres.name, gres.type) != gres.type:
                raise JobRejected(BAD_GRES, f"a job can have only one type of {gres.name}")
        return {gres.name: gres.amount for gres in asked}

    per_node = counts("gpus-per-node") | counts("gres")
    if per_socket := counts("gpus-per-socket").get(GPU):
        if not (sockets := _layout(options)[0]):
            raise JobRejected(BAD_GRES, "--gpus-per-socket needs --sockets-per-node")
        per_node.setdefault(GPU, per_socket * sockets)
    sizing.gpus_per_node = per_node.pop(GPU, 0)
    sizing.others = {name: count for name, count in per_node.items() if count}
    sizing.gpus, sizing.gpus_per_task = counts("gpus").get(GPU, 0), counts("gpus-per-task").get(GPU, 0)


def _layout(options: Options) -> list[int]:
    """The sockets of a node, the cores of a socket and the threads of a core that were asked for."""
    together = [*options.get("extra-node-info", "").split(":"), "", ""]
    names = ("sockets-per-node", "cores-per-socket", "threads-per-core")
    given = (options.get(name, part) for name, part in zip(names, together, strict=False))
    return [int(text.partition("-")[0].strip("*") or 0) for text in given]


def _derive_tasks(sizing: Sizing) -> None:
    per_gpu = sizing.number("ntasks-per-gpu")
    has_gpus = sizing.gpus or sizing.gpus_per_node or sizing.gpus_per_task
    if per_gpu and not has_gpus and (sizing.tasks or sizing.tasks_per_node):
        sizing.gpus = ceil(sizing.tasks / per_gpu)
        sizing.gpus_per_node = 0 if sizing.tasks else ceil(sizing.tasks_per_node / per_gpu)
    elif not has_gpus and (needy := sizing.options.keys() & {"ntasks-per-gpu", "mem-per-gpu"}):
        raise JobRejected(BAD_GRES, f"--{min(needy)} needs GPUs")
    if 0 < sizing.gpus_per_node < sizing.gpus_per_task * max(1, sizing.tasks_per_node):
        raise JobRejected(BAD_GRES, "a node's tasks would need more GPUs than the job has there")
    if sizing.tasks or sizing.tasks_per_node:
        return
    if per_gpu:
        sizing.tasks, sizing.tasks_per_node = sizing.gpus * per_gpu, sizing.gpus_per_node * per_gpu
    elif sizing.gpus_per_task:
        sizing.tasks = sizing.gpus // sizing.gpus_per_task
        sizing.tasks_per_node = 0 if sizing.tasks else 1
    elif "nodes" in sizing.options and any(layout := _layout(sizing.options)):
        sizing.tasks_per_node = prod(filter(None, layout))


def _bound_nodes(sizing: Sizing, listed: int) -> None:
    least, most = listed or 1, listed or MOST_NODES
    if "nodes" in sizing.options:
        least, most = values.node_range(sizing.options["nodes"])
        if not least:
            raise JobRejected("Node count specification invalid", "a job needs a node")
        if least > listed > 0:
            raise InputError(f"--nodelist must name all of the job's {least} nodes, or none")
        most = min(most, listed or most)
    if sizing.tasks:
        least, most = min(least, sizing.tasks), min(most, sizing.tasks)
    if 0 < sizing.gpus < least:
        raise JobRejected(BAD_GRES, "--gpus must be at least the number of nodes")
    most = min(most, sizing.gpus or most)
    for total, per_node in ((sizing.tasks, sizing.tasks_per_node), (sizing.gpus, sizing.gpus_per_node)):
        least = max(least, ceil(total / per_node) if per_node else 0)
    if sizing.gpus_per_task and sizing.gpus_per_node:
        least = max(least, ceil(sizing.tasks / max(1, sizing.gpus_per_node // sizing.gpus_per_task)))
    if least > min(most, MOST_NODES):
        raise JobRejected(NO_SUCH_NODES, f"the job needs {least:,} nodes, and may have {min(most, MOST_NODES):,}")
    sizing.least_nodes, sizing.most_nodes = least, most


def settle(sizing: Sizing, partition: PartitionSettings, groups: Sequence[NodeCount]) -> Geometry | None:
    """The shape on the fewest of these nodes that could hold the job, or with `--spread-job` on the most."""
    for nodes in _node_counts(sizing, sum(group.count for group in groups)):
        shape = _with_resources(shape_on(nodes, sizing, partition), groups)
        fitting = [group for group in groups if shape.fits(group)]
        if sum(group.count for group in fitting) >= nodes:
            break
    else:
        return None
    if shape.memory_mib or MEMORY in shape.whole or GPU in shape.devices:
        return shape
    parts = (group.size.memory_mib * shape.cpus * MILLI // group.size.cpu_milli for group in fitting)
    return shape._replace(memory_mib=max(1, min(parts)))


def _node_counts(sizing: Sizing, existing: int) -> Iterator[int]:
    counts = range(sizing.least_nodes, min(sizing.most_nodes, existing) + 1)
    if not (sizing.tasks or sizing.gpus):  # more nodes would each need just as much
        counts = counts[:1]
    return reversed(counts) if "spread-job" in sizing.options else iter(counts)


def _with_resources(shape: Geometry, groups: Sequence[NodeCount]) -> Geometry:
    """A generic resource goes by the last part of its name: 'fpga' is 'xilinx.com/fpga'."""
    known = {name.rpartition("/")[2]: name for group in groups for name, _ in group.size.named_milli}
    return shape._replace(devices={known.get(name, name): count for name, count in shape.devices.items()})


def shape_on(nodes: int, sizing: Sizing, partition: PartitionSettings) -> Geometry:
    options = sizing.options
    each, more = divmod(sizing.tasks_per_node * nodes or sizing.tasks or nodes, nodes)
    most_tasks = each + bool(more)
    gpus = sizing.gpus_per_node or max(sizing.gpus_per_task * most_tasks, ceil(sizing.gpus / nodes))
    per_task = sizing.number("cpus-per-task")
    per_gpu = sizing.number("cpus-per-gpu") or (0 if per_task else partition.default_cpus_per_gpu or 0)
    cpus = max(
        (per_task or 1) * (1 if "overcommit" in options else most_tasks), per_gpu * gpus, sizing.number("mincpus")
    )

    whole: list[WholeResource] = ["cpu", "devices"] if "exclusive" in options else []
    name, amount_mib = memory_option(options, partition, gpus)
    if (name and not amount_mib) or (whole and name != "mem"):
        whole.append("memory")
    memory_mib = amount_mib * {"mem-per-cpu": cpus, "mem-per-gpu": gpus}.get(name, 1)
    return Geometry(
        (each + 1,) * more + (each,) * (nodes - more),
        sizing.tasks or sizing.tasks_per_node * nodes or None,
        cpus,
        memory_mib or None,
        sizing.others | ({GPU: gpus} if gpus else {}),
        tuple(whole),
    )


def memory_option(options: Options, partition: PartitionSettings, gpus: int) -> tuple[str, int]:
    """The option that sets the job's memory, or that its partition's default stands for, and its amount in MiB."""
    defaults = {
        "mem-per-gpu": partition.default_memory_per_gpu_mib if gpus else None,
        "mem-per-cpu": partition.default_memory_per_cpu_mib,
        "mem": partition.default_memory_per_node_mib,
    }
    given = ((name, values.memory_mib(options[name])) for name in defaults if name in options)
    return next(given, None) or next(((name, mib) for name, mib in defaults.items() if mib), ("", 0))
