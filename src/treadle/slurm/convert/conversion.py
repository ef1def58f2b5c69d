"""Carries over each key whose meaning holds in Treadle."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import combinations
from pathlib import Path
from typing import TypeVar

import tomlkit

from treadle.model.errors import InputError
from treadle.model.hostlist import compress
from treadle.model.resources import MILLI
from treadle.model.settings.replay import ReplaySettings
from treadle.slurm import values
from treadle.slurm.convert.verdicts import KeyVerdict, verdict_on
from treadle.slurm.placement import TMP_ATTRIBUTE
from treadle.traces.readers.slurm import syntax
from treadle.traces.readers.slurm.conf import HEADS, ConfReader, head_of
from treadle.traces.readers.slurm.nodes import SlurmCluster, features_of
from treadle.traces.source import opened
from treadle.traces.trace import Trace
from treadle.words.text import natural_order

_MEMORY_DEFAULTS = {
    "defmempercpu": "default_memory_per_cpu",
    "defmempernode": "default_memory_per_node",
    "defmempergpu": "default_memory_per_gpu",
}
_MOST_LISTED_NODES = 1000
_MANY_NODES = KeyVerdict(
    True, "So many nodes may not fit in a list; give them an attribute, and use the partition's where"
)
_NO_NODES = KeyVerdict(True, "A partition without nodes is left out")
_OPEN_NODES = KeyVerdict(True, "It binds the queue, not the nodes: Treadle's own commands reach them from any queue")
_OTHER_GRES = KeyVerdict(True, "List such devices under [[node.devices.listed]] on their nodes")
_SHARED_GPUS = KeyVerdict(True, "Ask for a part of a GPU instead, as with treadle run --gpus 0.25")
T = TypeVar("T")


class _Keys:
    """The keys of the cluster, a partition or a node. Those that nothing takes are left for a verdict."""

    def __init__(self, cells: dict[str, str], place: str = "") -> None:
        self.cells = cells
        self.place = place
        self.taken: set[str] = set(HEADS)

    def word(self, key: str, default: str = "") -> str:
        """A value to decide by, which does not take its key."""
        return self.cells.get(key, default).lower()

    def read(self, key: str, parse: Callable[[str], T], default: str = "0") -> T:
        try:
            return parse(self.cells.get(key, default))
        except ValueError:
            raise InputError(f"{self.cells[key][:40]!r} is not a value for {key}", place=self.place) from None

    def take(self, key: str, parse: Callable[[str], T], default: str = "0") -> T:
        self.taken.add(key)
        return self.read(key, parse, default)

    def left(self) -> Iterable[tuple[str, str]]:
        return ((key, value) for key, value in self.cells.items() if key not in self.taken)


class Conversion:
    """Treadle's settings and attributes for a Slurm cluster, and a verdict on each key that they do not stand for."""

    def __init__(self, slurm_conf: Path, gres_conf: Path | None = None) -> None:
        self.sections: defaultdict[tuple[str, ...], dict[str, object]] = defaultdict(dict)
        self.attributes: dict[str, list[str]] = {}  # by host
        self.verdicts: defaultdict[KeyVerdict, dict[str, list[str]]] = defaultdict(dict)  # keys, and their partitions
        self._trace = Trace(ReplaySettings())
        self._cluster = SlurmCluster(self._trace)
        self._global = _Keys({})
        self._spellings: dict[str, str] = {}
        self._read(slurm_conf, self._add)
        if not self._cluster.nodes:
            hint = "".join(f"; {warning}" for warning in self.warnings()[:1])
            raise InputError(f"it has no NodeName line; is it Slurm's slurm.conf?{hint}", slurm_conf)
        if gres_conf:
            self._read(gres_conf, self._add_gres)
        try:
            self._carry_scheduler()
            self._carry_hooks()
            self._carry_partitions()
            self._carry_nodes()
        except InputError as error:
            raise InputError(error.cause, slurm_conf, error.place) from None
        self._judge(self._global)

    def toml(self) -> str:
        headers = {path: ".".join(tomlkit.key(part).as_string() for part in path) for path in self.sections}
        sections = (f"[{headers[path]}]\n{tomlkit.dumps(settings)}" for path, settings in self.sections.items())
        return "\n".join(["# Converted from Slurm's settings.\n", *sections])

    def mappings(self) -> str:
        """The attributes, as `treadle attributes add` reads them."""
        return "".join(f"{host}:{','.join(names)}\n" for host, names in self.attributes.items())

    def warnings(self) -> list[str]:
        return [warning for warning in self._trace.warnings if "OverSubscribe" not in warning]  # that has a verdict

    def _read(self, path: Path, add: Callable[[dict[str, str]], None]) -> None:
        reader = ConfReader(self._trace, add, strict=True)
        with opened(path, self._trace.settings.max_expansion) as source:
            reader.read(source)
        self._spellings = reader.spellings | self._spellings

    def _add(self, keys: dict[str, str]) -> None:
        if (head := head_of(keys)) not in HEADS:
            self._global.cells |= keys
        elif "=" in keys[head]:
            raise InputError(f"{keys[head][:40]!r} is not a name; quotes go around one value", place=head)
        else:
            self._cluster.add(keys)

    def _add_gres(self, keys: dict[str, str]) -> None:
        name = keys.get("name", "gpu")
        if name.lower() == "gpu":
            self._note(verdict_on("gres", name), "gres.conf")
        else:
            self._note_gres(name)

    def _carry_scheduler(self) -> None:
        keys, scheduler = self._global, self.sections["scheduler",]
        scheduler["grace"] = f"{keys.take('killwait', _number, '30')}s"
        shares = keys.word("prioritytype") != "priority/basic" and keys.read("priorityweightfairshare", _number)
        if shares and (half_life_ms := keys.read("prioritydecayhalflife", values.time_limit_ms, "7-0")):
            scheduler["half_life"] = _duration(half_life_ms)
            keys.taken |= {"prioritytype", "priorityweightfairshare", "prioritydecayhalflife"}
        if seconds := keys.take("unkillablesteptimeout", _number):
            self.sections["node", "health"]["unkillable"] = f"{seconds}s"

    def _carry_hooks(self) -> None:
        keys = self._global
        for name in ("prolog", "epilog"):
            if keys.word(name) and not re.search(r"[*?[]", keys.word(name)):
                hook = self.sections["node", name]
                hook["command"] = [keys.take(name, str)]
                if seconds := keys.take(f"{name}timeout", _number, str(keys.take("prologepilogtimeout", _number))):
                    hook["timeout"] = f"{seconds}s"

    def _carry_partitions(self) -> None:
        """They share the default queue, as Slurm orders all jobs together, unless one needs a queue's settings."""
        partitions: dict[str, _Keys] = {}
        hosts = {name: self._cluster.hosts_of(name) for name in self._cluster.partitions}
        for name, row in self._cluster.partitions.items():
            if hosts[name]:
                partitions[name] = _Keys(row.cells, f"partition {name}")
            else:
                self._note(_NO_NODES, "nodes", name)
        defaults = [name for name, keys in partitions.items() if keys.take("default", _is_yes, "no")]
        guarantees = self._guarantees(partitions, hosts)
        for name, keys in partitions.items():
            partition = self.sections["partitions", name]
            if keys.take("nodes", str.upper) != "ALL":
                partition["nodes"] = compress(sorted(hosts[name], key=natural_order))
                if len(hosts[name]) > _MOST_LISTED_NODES:
                    self._note(_MANY_NODES, "nodes", name)
            if cluster := self._global.take("clustername", str, ""):
                partition["cluster"] = cluster
            if [name] == defaults[-1:]:
                partition["default"] = True
            partition |= _time_limits(keys) | self._default_sizes(keys)
            own = self._access(name, keys) | guarantees.get(name, {})
            partition["queue"] = queue = _queue_name(name, partitions) if own else "default"
            self.sections["queues", queue] |= own
            self._judge(keys, name)

    def _default_sizes(self, keys: _Keys) -> dict[str, object]:
        """A partition's default for memory replaces all of the cluster's."""
        cluster = self._global
        cpus = keys.take("defcpupergpu", _number, str(cluster.take("defcpupergpu", _number)))
        sizes: dict[str, object] = {"default_cpus_per_gpu": cpus} if cpus else {}
        if "memory" in cluster.word("selecttypeparameters"):
            own, usual = ({key: each.take(key, _number) for key in _MEMORY_DEFAULTS} for each in (keys, cluster))
            chosen = own if keys.cells.keys() & {"defmempercpu", "defmempernode"} else usual
            chosen["defmempergpu"] = own["defmempergpu"] or usual["defmempergpu"]
            sizes |= {_MEMORY_DEFAULTS[key]: f"{mib}M" for key, mib in chosen.items() if mib}
        return sizes

    def _access(self, name: str, keys: _Keys) -> dict[str, object]:
        queue: dict[str, object] = {}
        if keys.word("allowgroups", "all") != "all":
            queue["users"] = [f"@{group}" for group in keys.take("allowgroups", str).split(",") if group]
            self._note(_OPEN_NODES, "allowgroups", name)
        if keys.take("rootonly", _is_yes, "no"):
            queue["users"] = ["root"]
        state = keys.take("state", str.lower, "up")
        if state in ("drain", "inactive"):
            queue["users"] = []
        if state in ("down", "inactive"):
            queue["max_running_jobs"] = 0
        return queue

    def _guarantees(self, partitions: dict[str, _Keys], hosts: dict[str, set[str]]) -> dict[str, dict[str, object]]:
        """A partition of a higher tier is guaranteed its nodes. That holds only if no two such have one in common."""
        tiers = {
            name: keys.read("prioritytier", _number, keys.word("priority", "1")) for name, keys in partitions.items()
        }
        higher = [name for name, tier in tiers.items() if tier > min(tiers.values())]
        if any(hosts[one] & hosts[other] for one, other in combinations(higher, 2)):
            return {}
        for keys in partitions.values():
            keys.taken |= {"prioritytier", "priority"}
        owned = {host for name in higher for host in hosts[name]}
        victims = [keys for name, keys in partitions.items() if name not in higher and hosts[name] & owned]
        modes = {keys.word("preemptmode", self._global.word("preemptmode")) for keys in victims}
        if self._global.word("preempttype") == "preempt/partition_prio" and modes == {"requeue"}:
            self.sections["scheduler",]["preempt_for_guarantees"] = True
            for keys in (self._global, *partitions.values()):
                keys.taken |= {"preempttype", "preemptmode"}
        return {name: {"guarantee": self._total(hosts[name])} for name in higher}

    def _total(self, hosts: set[str]) -> str:
        sizes = [node.resources for host, (node, _) in self._cluster.nodes.items() if host in hosts]
        totals = {name: sum(size.amounts().get(name, 0) for size in sizes) // MILLI for name in ("cpu", "gpu")}
        return ", ".join(f"{count} {name}s" for name, count in totals.items() if count) or "0%"

    def _carry_nodes(self) -> None:
        lines = {id(row): _Keys(row.cells, f"node {row.text('nodename')}") for _, row in self._cluster.nodes.values()}
        for host, (_, row) in self._cluster.nodes.items():
            names = list(filter(None, dict.fromkeys(map(values.feature_attribute, features_of(row)))))
            if tmp_mib := lines[id(row)].take("tmpdisk", _number):
                names.append(f"{TMP_ATTRIBUTE}(size)={tmp_mib}M")
            if names:
                self.attributes[host] = names
        kept_mib = {keys.read("memspeclimit", _number) for keys in lines.values()}
        for keys in lines.values():
            keys.taken |= {"feature", "features"}
            if len(kept_mib) == 1 and (mib := keys.take("memspeclimit", _number)):
                self.sections["node",]["reserved_memory"] = f"{mib}M"
            if keys.word("nodehostname") == keys.word("nodename"):
                keys.taken.add("nodehostname")
            for name, _, _ in syntax.gres(keys.word("gres")):
                if name != "gpu":
                    self._note_gres(name)
            self._judge(keys)

    def _note_gres(self, name: str) -> None:
        self._note(_SHARED_GPUS if name.lower() in ("mps", "shard") else _OTHER_GRES, f"Gres={name}")

    def _judge(self, keys: _Keys, partition: str = "") -> None:
        for key, value in keys.left():
            self._note(verdict_on(key, value), key, partition)

    def _note(self, verdict: KeyVerdict, key: str, partition: str = "") -> None:
        self.verdicts[verdict].setdefault(self._spellings.get(key, key), []).extend(filter(None, [partition]))


def _time_limits(keys: _Keys) -> dict[str, object]:
    longest_ms = keys.take("maxtime", values.time_limit_ms)
    default_ms = keys.take("defaulttime", lambda text: None if text.lower() == "none" else values.time_limit_ms(text))
    limits_ms = {"default_time": default_ms and min(default_ms, longest_ms or default_ms), "max_time": longest_ms}
    return {name: _duration(ms) for name, ms in limits_ms.items() if ms}


def _queue_name(partition: str, others: Iterable[str]) -> str:
    """A queue's name has fewer characters to choose from, and two names are taken."""
    name = re.sub(r"[^\w@+-]", "_", partition)
    return f"{name}_" if name in ("root", "default") or (name != partition and name in others) else name


def _duration(ms: int) -> str:
    hours, minutes = divmod(ms // values.MINUTE_MS, 60)
    return "".join(f"{count}{unit}" for count, unit in zip((*divmod(hours, 24), minutes), "dhm", strict=True) if count)


def _number(text: str) -> int:
    """No limit counts as 0, and a K after the number is 1,024."""
    if text.lower() in ("unlimited", "infinite"):
        return 0
    digits, kilo = values.matched(r"([0-9]{1,12})([kK]?)", text).groups()
    return int(digits) * (1024 if kilo else 1)


def _is_yes(text: str) -> bool:
    return bool(values.matched("(yes|true|up|1)|no|false|down|0", text.lower())[1])
