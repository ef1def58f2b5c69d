"""Slurm's partitions, and the sizes of the nodes in them."""

from collections import Counter

from msgspec.structs import replace

from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.manager.operations.registry import operation
from treadle.model.facts import NodeFact
from treadle.model.hostlist import expand
from treadle.model.nodes import NodeSpec
from treadle.model.partitions import PartitionSettings
from treadle.model.resources import MILLI, Resources, resource_name
from treadle.model.settings.scheduler import QueueSettings
from treadle.model.syntax.expression import parse_expression
from treadle.protocol.partitions import CountNodes, ListPartitions, NodeCount, Partition
from treadle.words.text import natural_order


@operation()
def list_partitions(manager: Manager, caller: Caller, request: ListPartitions) -> list[Partition]:
    settings = manager.site.settings
    leaves = _leaf_queues(manager)
    if settings.partitions:
        known = settings.partitions
        default = next((name for name, each in known.items() if each.default), next(iter(known)))
    else:
        allowed = [name for name in request.names if settings.scheduler.create_queues or _short(name) in leaves]
        known = {name: PartitionSettings(queue=name) for name in (*(leaves or ["default"]), *allowed)}
        default = "default" if "default" in known else leaves[0]
    found = []
    for name in filter(known.__contains__, dict.fromkeys(request.names or known)):
        own = replace(known[name], default=name == default)
        own = _within_queue(manager, replace(own, queue=own.queue or (name if name in leaves else "")))
        nodes = _nodes_of(manager, own) if request.with_nodes else ()
        found.append(Partition(name, own, own.expression(), nodes, implied=not settings.partitions))
    return found


def _short(queue: str) -> str:
    return queue.removeprefix("root.")


def _leaf_queues(manager: Manager) -> list[str]:
    paths = [status.queue for status in manager.core.queues()]
    parents = {"root", *(path.rpartition(".")[0] for path in paths)}
    return [_short(path) for path in paths if path not in parents]


def _within_queue(manager: Manager, partition: PartitionSettings) -> PartitionSettings:
    queue = manager.site.settings.queues.get(f"root.{_short(partition.queue) or 'default'}", QueueSettings())
    longest_ms = min(filter(None, (partition.max_time_ms, queue.max_time_ms)), default=None)
    default_ms = partition.default_time_ms or queue.default_time_ms
    default_ms = min(default_ms, longest_ms) if default_ms and longest_ms else default_ms
    return replace(partition, default_time_ms=default_ms, max_time_ms=longest_ms)


def _nodes_of(manager: Manager, partition: PartitionSettings) -> tuple[str, ...]:
    names = set(manager.records(NodeFact))
    if partition.nodes:
        names &= set(expand(partition.nodes))
    if partition.where:
        names &= set(manager.core.attributes.matching(parse_expression(partition.where)))
    return tuple(sorted(names, key=natural_order))


@operation()
def count_nodes(manager: Manager, caller: Caller, request: CountNodes) -> list[NodeCount]:
    specs = {name: fact.spec for name, fact in manager.records(NodeFact).items()}
    names: tuple[str, ...] = tuple(specs)
    allowed: dict[str, tuple[str, ...]] = {}
    if request.expression:
        match = manager.core.attributes.match(parse_expression(request.expression))
        names, allowed = match.nodes, match.devices
    sizes = Counter(_size(specs[name], allowed.get(name)) for name in names if name in specs)
    return [NodeCount(size, count) for size, count in sizes.items()]


def _size(node: NodeSpec, allowed_ids: tuple[str, ...] | None) -> Resources:
    counts = Counter(resource_name(device.kind) for device in node.devices)
    allowed = Counter(resource_name(device.kind) for device in node.devices if device.id in (allowed_ids or ()))
    devices = {name: (allowed[name] or count) * MILLI for name, count in counts.items()}
    return Resources.of(node.resources.amounts() | devices) if devices else node.resources
