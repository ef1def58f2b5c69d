"""What sinfo and scontrol show of nodes and partitions."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from treadle.model.attributes import OF_NODE
from treadle.model.hostlist import compress, ranges
from treadle.model.resources import MILLI, Resources, resource_name
from treadle.protocol.batch import CLUSTER_NAME
from treadle.protocol.client import ListHostAttributes, ListNodes
from treadle.protocol.partitions import ListPartitions, Partition
from treadle.protocol.views import Node, NodeDevice
from treadle.slurm.columns import Field, Fields, Figure, span, whole
from treadle.slurm.job_fields import NULL
from treadle.slurm.queries import ask

STATES = {  # with their short forms, in the order in which sinfo lists them
    "down*": "down*",
    "draining": "drng",
    "drained": "drain",
    "mixed": "mix",
    "allocated": "alloc",
    "idle": "idle",
}


class Host(NamedTuple):
    """A node, with its features."""

    node: Node
    features: str

    @property
    def used(self) -> Resources:
        free = self.node.free.amounts()
        amounts = {name: total - free.get(name, 0) for name, total in self.node.total.amounts().items()}
        return Resources.of(amounts) if self.node.containers else Resources()

    @property
    def cpus(self) -> int:
        return self.node.total.cpu_milli // MILLI

    @property
    def used_cpus(self) -> int:
        return min(self.cpus, whole(self.used.cpu_milli))

    @property
    def load(self) -> str:
        return "idle" if not self.node.containers else "mixed" if self.used_cpus < self.cpus else "allocated"

    @property
    def state(self) -> str:
        return {"up": self.load, "down": "down*"}.get(self.node.state, self.node.state)

    @property
    def reason(self) -> str:
        return self.node.reason or ("Not responding" if self.node.state == "down" else "none")


class NodeSet(NamedTuple):
    """Some nodes of one partition."""

    partition: Partition
    hosts: list[Host]


def load_partitions() -> list[NodeSet]:
    """Each with all of its nodes."""
    hosts = {host.node.name: host for host in load_hosts()}
    partitions = ask(ListPartitions(with_nodes=True), "partitions")
    return [NodeSet(each, [hosts[name] for name in each.nodes if name in hosts]) for each in partitions]


def load_hosts() -> list[Host]:
    """A feature is an attribute of the site's own that has no value, or is true."""
    features = {
        host: [each.name for each in attributes if each.value in ("", "true") and not each.name.startswith(OF_NODE)]
        for host, attributes in ask(ListHostAttributes(), "partitions").items()
    }
    return [Host(node, ",".join(features.get(node.name, ())) or NULL) for node in ask(ListNodes(), "partitions")]


def _gres_name(device: NodeDevice) -> str:
    """With its type as Slurm spells one that it detects: 'gpu:nvidia_a100-sxm4-80gb'."""
    return f"{resource_name(device.kind)}:{re.sub(r'[^a-z0-9.-]+', '_', device.model.lower())}".removesuffix(":")


def gres(host: Host) -> str:
    counts = Counter(map(_gres_name, host.node.devices))
    of_devices = {resource_name(device.kind) for device in host.node.devices}
    counts.update({name: milli // MILLI for name, milli in host.node.total.named_milli if name not in of_devices})
    return ",".join(f"{name}:{count}" for name, count in counts.items()) or NULL


def gres_used(host: Host) -> str:
    held: dict[str, list[str]] = {_gres_name(device): [] for device in host.node.devices}
    places = Counter[str]()
    for device in host.node.devices:
        held[_gres_name(device)] += [str(places[device.kind])] * bool(device.jobs)
        places[device.kind] += 1
    return ",".join(f"{name}:{len(used)}(IDX:{ranges(used) or 'N/A'})" for name, used in held.items()) or "gpu:0"


def _each(value: Callable[[Host], object], none: str = "n/a") -> Callable[[NodeSet], object]:
    """For what all of a line's nodes have in common."""
    return lambda line: value(line.hosts[0]) if line.hosts else none


def _least(value: Callable[[Host], int], rest: str = "") -> Callable[[NodeSet], Figure]:
    def least(line: NodeSet) -> Figure:
        values = {value(host) for host in line.hosts} or {0}
        return Figure(f"{min(values)}{'+' * (len(values) > 1)}{rest}", min(values))

    return least


def _sums(parts: Callable[[Host], Iterable[int]], count: int = 4) -> Callable[[NodeSet], str]:
    """Allocated, idle, other and total."""

    def sums(line: NodeSet) -> str:
        totals = [sum(column) for column in zip((0, 0, 0), *map(parts, line.hosts), strict=True)]
        return "/".join(map(str, [*totals, sum(totals)][:count]))

    return sums


def _cpus_by_state(host: Host) -> tuple[int, int, int]:
    rest = host.cpus - host.used_cpus
    return (host.used_cpus, rest, 0) if host.node.state == "up" else (host.used_cpus, 0, rest)


def _node_by_state(host: Host) -> tuple[int, int, int]:
    busy = host.state in ("mixed", "allocated", "draining")
    return int(busy), int(host.state == "idle"), int(not busy and host.state != "idle")


def _state(host: Host, name: str) -> Figure:
    return Figure(name, -list(STATES).index(host.state))


SUMMED: tuple[Field[NodeSet], ...] = (
    Field("N nodelist", "NODELIST", lambda line: compress(host.node.name for host in line.hosts)),
    Field("D nodes", "NODES", lambda line: len(line.hosts)),
    Field("A nodeai", "NODES(A/I)", _sums(_node_by_state, 2)),
    Field("F nodeaiot", "NODES(A/I/O/T)", _sums(_node_by_state)),
    Field("C cpusstate", "CPUS(A/I/O/T)", _sums(_cpus_by_state)),
)
SIZES: tuple[Field[NodeSet], ...] = (  # in which a line's nodes may differ, unless sinfo is to be exact
    Field("c cpus", "CPUS", _least(lambda host: host.cpus)),
    Field("m memory", "MEMORY", _least(lambda host: host.node.total.memory_mib)),
    Field("e freemem", "FREE_MEM", _least(lambda host: host.node.total.memory_mib - host.used.memory_mib)),
    Field("z socketcorethread", "S:C:T", _least(lambda host: host.cpus, ":1:1")),
    Field("X sockets", "SOCKETS", _least(lambda host: host.cpus)),
)
OF_PARTITION: tuple[Field[NodeSet], ...] = (
    Field("P partition", "PARTITION", lambda line: line.partition.name + "*" * line.partition.settings.default),
    Field("R partitionname", "PARTITION", lambda line: line.partition.name),
    Field("l time", "TIMELIMIT", lambda line: span(line.partition.settings.max_time_ms, unlimited="infinite")),
    Field("L defaulttime", "DEFAULTTIME", lambda line: span(line.partition.settings.default_time_ms, unlimited="n/a")),
)
_FIXED = {  # what Treadle does not set or measure, as Slurm shows it then
    "a available": ("AVAIL", "up"),
    "s size": ("JOB_SIZE", "1-infinite"),
    "r root": ("ROOT", "no"),
    "h oversubscribe": ("OVERSUBSCRIBE", "NO"),
    "g groups": ("GROUPS", "all"),
    "d disk": ("TMP_DISK", "0"),
    "w weight": ("WEIGHT", "1"),
    "Y cores": ("CORES", "1"),
    "Z threads": ("THREADS", "1"),
    "O cpusload": ("CPU_LOAD", "N/A"),
    "H timestamp": ("TIMESTAMP", "Unknown"),
    "u user": ("USER", "Unknown"),
    "U userlong": ("USER", "Unknown"),
    "B maxcpuspernode": ("MAX_CPUS_PER_NODE", "UNLIMITED"),
}
NODE_FIELDS = Fields(
    "node",
    *(*OF_PARTITION, *SUMMED, *SIZES),
    Field("t statecompact", "STATE", _each(lambda host: _state(host, STATES[host.state]))),
    Field("T statelong", "STATE", _each(lambda host: _state(host, host.state))),
    Field("E reason", "REASON", _each(lambda host: host.reason, "none")),
    Field("n nodehost", "HOSTNAMES", _each(lambda host: host.node.name, "")),
    Field("o nodeaddr", "NODE_ADDR", _each(lambda host: host.node.address, "")),
    Field("f features", "AVAIL_FEATURES", _each(lambda host: host.features, NULL)),
    Field("b features_act", "ACTIVE_FEATURES", _each(lambda host: host.features, NULL)),
    Field("G gres", "GRES", _each(gres, NULL)),
    Field("gresused", "GRES_USED", _each(gres_used, NULL)),
    Field("allocmem", "ALLOCMEM", _each(lambda host: host.used.memory_mib, "0")),
    Field("V cluster", "CLUSTER", lambda line: CLUSTER_NAME),
    *(Field.fixed(names, title, text) for names, (title, text) in _FIXED.items()),
)
