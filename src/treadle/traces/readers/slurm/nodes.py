"""Slurm's nodes, from slurm.conf, `scontrol show nodes` or `sinfo`, as text or JSON."""

import re
from collections.abc import Iterable
from math import prod

from msgspec import Struct, convert

from treadle.model.attributes import check_host
from treadle.model.devices import Device
from treadle.model.errors import InputError
from treadle.model.nodes import NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_memory_mib
from treadle.traces.partitions import in_partitions
from treadle.traces.readers.nodes import MAX_DEVICES
from treadle.traces.readers.slurm import syntax
from treadle.traces.readers.slurm.conf import HEADS, ConfReader, head_of
from treadle.traces.rows import Row, natural, split_rows
from treadle.traces.source import Source
from treadle.traces.trace import Trace, check_node_count

UNTRACKED_MIB = 1 << 24
HOW = "save it with: scontrol show nodes"
_READ = (
    "Of Slurm's nodes, only CPUs, memory, GPUs and partitions are read, and all are up from the start."
    " `treadle slurm convert` turns the other settings into a file for --conf."
)
_NOTHING = ("", "(null)", "N/A", "n/a")
_SINFO = {
    **dict.fromkeys(("NODELIST", "HOSTNAMES"), "nodename"),
    **dict.fromkeys(("CPUS", "CPUS(A/I/O/T)"), "cpus"),
    "MEMORY": "realmemory",
    "GRES": "gres",
    "PARTITION": "partitions",
}


class SlurmCluster:
    """Nodes and partitions by name, each as its keys in lower case."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.nodes: dict[str, tuple[NodeSpec, Row]] = {}
        self.members: dict[str, set[str]] = {}  # of each partition: nodes, sets of nodes, or ALL
        self.partitions: dict[str, Row] = {}
        self.sets: dict[str, Row] = {}
        self.defaults: dict[str, dict[str, str]] = {head: {} for head in HEADS}

    def add(self, keys: dict[str, str]) -> None:
        if (head := head_of(keys)) not in HEADS:
            return
        keys = {key: value for key, value in (self.defaults[head] | keys).items() if value not in _NOTHING}
        counted = (item.partition("=") for item in keys.get("cfgtres", "").split(","))
        keys = _from_tres({name: amount for name, _, amount in counted}) | keys
        row = Row(keys, {})
        if (name := row.need(head, str)).upper() == "DEFAULT":
            self.defaults[head] = keys
        elif head == "partitionname":
            if row.text("oversubscribe").upper().startswith("FORCE"):
                self.trace.warn(f"the partition {name} has OverSubscribe=FORCE, and a replay never shares a CPU")
            self.members[name] = set(row.get("nodes", syntax.hosts, ()))
            self.partitions[name] = row
        elif head == "nodeset":
            self.sets[name] = row
        elif row.text("state").upper() == "FUTURE":
            self.trace.note("Nodes in the state FUTURE are left out.")
        elif not ("name" in row and "cpus" not in row):  # a line of gres.conf
            self._add_nodes(row)

    def _add_nodes(self, row: Row) -> None:
        hosts, devices = row.need("nodename", syntax.hosts), self._devices(row)
        size = Resources.of(self._size(row) | {GPU: len(devices) * MILLI})
        for host in hosts:
            check_host(host)
            self.nodes[host] = NodeSpec(host, size, devices=devices), row
        check_node_count(len(self.nodes))
        for partition in filter(None, row.text("partitions").split(",")):
            self.members.setdefault(partition.removesuffix("*"), set()).update(hosts)

    def _size(self, row: Row) -> dict[str, int]:
        """Less what is kept for the system."""
        threads = row.get("threadspercore", natural, 1)
        sockets = row.get("boards", natural, 1) * row.get("socketsperboard", natural, row.get("sockets", natural, 1))
        counts = (row.get(name, natural, 0) for name in ("cputot", "cpus", "procs"))
        cpus = next(filter(None, counts), 0) or prod((sockets, row.get("corespersocket", natural, 1), threads))
        kept = len(syntax.hosts(f"[{row.text('cpuspeclist')}]")) if "cpuspeclist" in row else 0
        cpus = row.get("cpuefctv", natural, cpus - (kept or row.get("corespeccount", natural, 0) * threads))
        memory_mib = row.get("realmemory", natural, 1) - row.get("memspeclimit", natural, 0)
        if memory_mib <= 1:
            self.trace.note("Nodes with no RealMemory have enough for any job, as Slurm does not count it there.")
        return {CPU: max(0, cpus) * MILLI, MEMORY: memory_mib if memory_mib > 1 else UNTRACKED_MIB}

    def _devices(self, row: Row) -> tuple[Device, ...]:
        models: list[str] = []
        for name, model, number in syntax.gres(row.text("gres")):
            if name != GPU:
                self.trace.note(f"The nodes' {name} is left out.")
            elif len(models) + (count := syntax.count(number)) > MAX_DEVICES:
                raise InputError(f"a node has from 0 to {MAX_DEVICES:,} devices", place="gres")
            else:
                models += [model] * count
        return tuple(Device(GPU, str(number), model=model) for number, model in enumerate(models))

    def finish(self) -> None:
        self.trace.note(_READ)
        partitions: dict[str, set[str]] = {host: set() for host in self.nodes}
        for partition in self.members:
            for host in partitions.keys() & self.hosts_of(partition):
                partitions[host].add(partition)
        if unused := [host for host, names in partitions.items() if self.members and not names]:
            self.trace.note(f"Nodes in no partition, which are left out: {len(unused):,}, such as {unused[0]}.")
        for host, (node, _) in self.nodes.items():
            if partitions[host] or not self.members:
                self.trace.add_node(in_partitions(node, partitions[host]))

    def hosts_of(self, partition: str) -> set[str]:
        return {host for member in self.members[partition] for host in self._hosts(member)}

    def _hosts(self, member: str) -> Iterable[str]:
        if member.upper() == "ALL":
            return self.nodes
        if not (row := self.sets.get(member)):
            return (member,)
        featured = (host for host, (_, own) in self.nodes.items() if row.text("feature") in features_of(own))
        listed = row.get("nodes", syntax.hosts, list[str]())
        return self.nodes if "ALL" in listed else (*listed, *featured)


def features_of(node: Row) -> list[str]:
    return list(filter(None, (node.text("feature") or node.text("features")).split(",")))


def _from_tres(amounts: dict[str, str]) -> dict[str, str]:
    """For a list that was trimmed down to CfgTRES."""
    keys = {"procs": amounts["cpu"]} if "cpu" in amounts else {}
    keys |= {"realmemory": str(parse_memory_mib(amounts["mem"]))} if "mem" in amounts else {}
    return keys | ({"gres": f"gpu:{amounts['gres/gpu']}"} if "gres/gpu" in amounts else {})


def read_conf(source: Source, trace: Trace) -> None:
    """scontrol prints the keys of slurm.conf, with a node's later lines indented."""
    cluster = SlurmCluster(trace)
    ConfReader(trace, cluster.add).read(source)
    cluster.finish()


def read_sinfo(source: Source, trace: Trace) -> None:
    cluster, lines = SlurmCluster(trace), source.lines()
    header = next((line for line in lines if re.search(r"\b(NODELIST|HOSTNAMES)\b", line.upper())), "")
    delimiter = next((each for each in "|;\t," if each in header), None)
    titles = _cells(header.upper(), delimiter)
    if not {"nodename", "cpus", "realmemory"} <= {_SINFO.get(title) for title in titles}:
        raise InputError(f"this lacks the nodes' CPUs or memory; {HOW}")
    if "GRES" not in titles:
        trace.warn(f"{source.path.name} has no GRES column, so its nodes have no GPUs; {HOW}")
    if "S:C:T" in titles and not delimiter:
        trace.warn(f"sinfo -l cuts memory to six digits, and long names short; to be sure, {HOW}")
    for line in lines:
        if any(cells := _cells(line, delimiter)) and line != header:
            cluster.add(_sinfo_keys(titles, cells))
    cluster.finish()


def _cells(line: str, delimiter: str | None) -> list[str]:
    return next(split_rows([line], delimiter), []) if delimiter else line.split()


def _sinfo_keys(titles: list[str], cells: list[str]) -> dict[str, str]:
    last = max(index for index, title in enumerate(titles) if title in _SINFO)
    if len(cells) <= last or (len(cells) > len(titles) and not {"REASON", "OS"} & set(titles[last:])):
        raise InputError(f"{len(cells)} cells under {len(titles)} columns; {HOW}")
    keys = {"nodename": ""} | {
        _SINFO[title]: cell for title, cell in zip(titles, cells, strict=False) if title in _SINFO
    }
    if keys["cpus"].endswith("+") or keys["realmemory"].endswith("+"):
        raise InputError(f"this line stands for nodes of several sizes; add sinfo's -N, or {HOW}")
    for name, form in (("cpus", r"\d+(/\d+){3}|\d+"), ("realmemory", r"\d+")):
        if not re.fullmatch(form, keys[name]):
            raise InputError(f"{keys[name]!r} is not a whole number", place=name)
    if not re.fullmatch(r"(\(null\))?|.*:\d+[KMGT]?(\([^()]*\))?", keys.get("gres", "")):
        raise InputError(f"{keys['gres']!r} is cut short; {HOW}", place="GRES")
    if "/" in keys["cpus"]:  # allocated, idle, other and total, over all the nodes of the line
        total = natural(keys["cpus"].rpartition("/")[2])
        keys["cpus"] = str(total // max(1, len(syntax.hosts(keys["nodename"]))))
    return keys


class _JsonNode(Struct):
    name: str
    cpus: int
    real_memory: int
    effective_cpus: int = 0
    specialized_memory: int = 0
    gres: str | None = None
    partitions: list[str] | None = None
    state: str | list[str] = ""


def read_json(source: Source, trace: Trace) -> None:
    cluster = SlurmCluster(trace)
    for keys in source.items("nodes"):
        node = convert(keys, _JsonNode, strict=False)
        cluster.add(
            {
                "nodename": node.name,
                "cpus": str(node.effective_cpus or node.cpus),
                "realmemory": str(node.real_memory),
                "memspeclimit": str(node.specialized_memory),
                "gres": node.gres or "",
                "partitions": ",".join(node.partitions or ()),
                "state": node.state if isinstance(node.state, str) else "FUTURE" * ("FUTURE" in node.state),
            }
        )
    cluster.finish()
