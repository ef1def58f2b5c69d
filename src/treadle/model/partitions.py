"""Settings of Slurm's partitions. Commands read them too, and so should not have to load all the other settings."""

from msgspec import Struct

from treadle.model.bounds import Positive
from treadle.model.expressions import Compare
from treadle.model.hostlist import expand


class PartitionSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    nodes: str = ""  # a hostlist, such as gpu[01-16]; empty is every node
    where: str = ""  # an expression, as for --where, that its nodes must also pass
    queue: str = ""  # that its jobs wait in; by default the queue of its name, if there is one
    cluster: str = ""  # a name by which --clusters chooses it, such as that of the Slurm cluster it came from
    default: bool = False  # for jobs that name no partition; without one, the first is
    default_time_ms: Positive | None = None  # of a job without --time; by default max_time
    max_time_ms: Positive | None = None  # the longest --time
    default_cpus_per_gpu: Positive | None = None  # of a job that does not say how many CPUs
    default_memory_per_gpu_mib: Positive | None = None  # of a job with GPUs that asks for no memory
    default_memory_per_cpu_mib: Positive | None = None  # of any other job that asks for none
    default_memory_per_node_mib: Positive | None = None  # the same, where there is no default for each CPU

    def expression(self) -> str:
        """Holds on its nodes. Empty is every node."""
        named = self.nodes and Compare("node.name", "in", tuple(expand(self.nodes)))
        return " and ".join(f"({part})" for part in (named, self.where) if part)
