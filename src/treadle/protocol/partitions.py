"""What Slurm's commands ask about partitions, and about the sizes of nodes."""

from typing import Annotated

from msgspec import Meta, Struct

from treadle.model.bounds import Name, Text
from treadle.model.partitions import PartitionSettings
from treadle.model.resources import Resources
from treadle.protocol.request import Request


class Partition(Struct, frozen=True):
    name: str
    settings: PartitionSettings  # with its queue filled in, its queue's time limits, and `default` on just one
    expression: str = ""  # holds on its nodes; empty is every node
    nodes: tuple[str, ...] = ()  # that have joined, if they were asked for
    implied: bool = False  # it stands for a queue, as no partitions are set


class ListPartitions(Request[list[Partition]], frozen=True):
    """Lists the partitions named that exist, or all. Where none are set, each leaf queue is one."""

    names: Annotated[tuple[Name, ...], Meta(max_length=1000)] = ()
    with_nodes: bool = False


class NodeCount(Struct, frozen=True):
    """Nodes of one size."""

    size: Resources
    count: int


class CountNodes(Request[list[NodeCount]], frozen=True):
    """Counts the nodes, up or down, for which an expression holds. Sizes have only the devices that it allows."""

    expression: Text = ""
