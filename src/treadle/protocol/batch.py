"""Batch jobs, as Slurm's: one allocation on each of several nodes, and a script that runs once, on the first."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from treadle.model.bounds import Amount, Name, Positive, Text
from treadle.model.job import WholeResource

MOST_ELEMENTS = 100_000
CLUSTER_NAME = "treadle"


class BatchJob(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Makes a submission a batch job. Its size is then that of each node's allocation, and it gives no `tasks`."""

    tasks_per_node: Annotated[tuple[Positive, ...], Meta(min_length=1)] = (1,)  # Slurm's tasks, for `srun` and MPI
    whole: tuple[WholeResource, ...] = ()  # of each node
    partition: Name = ""  # as it is shown; the submission's queue and placement do its work
    options: dict[Name, Text] = {}  # as they were given, by long name; `srun` inherits some, and the rest are a record

    elements: Annotated[tuple[Amount, ...], Meta(max_length=MOST_ELEMENTS)] = ()  # an array's indexes, rising
    max_running: Positive | None = None  # of its elements

    begin_ms: Amount | None = None  # the earliest start
    singleton: bool = False  # waits for the user's earlier jobs of the same name
    after_corresponding: tuple[Name, ...] = ()  # arrays: each element waits for the success of the one with its index
    no_requeue: bool = False
    stdin: Text = ""  # a pattern for the name of a file that the script reads
    open_mode: Literal["truncate", "append"] = "truncate"  # of its output files, at its first start


class BatchLaunch(Struct, frozen=True):
    """What the manager tells a node about a batch job, in each `Launch`."""

    name: str
    partition: str
    nodes: tuple[str, ...]  # by task
    cpus_per_node: tuple[int, ...]
    tasks_per_node: tuple[int, ...]
    gpu_indexes: tuple[int, ...] = ()  # of its GPUs, among all of this node's
    array: tuple[str, int] | None = None  # its array's id, and its index
    project: str = ""
