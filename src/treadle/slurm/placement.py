"""Settles where a job may run: its partitions, its nodes' features and names, and so its shape."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from treadle.client.connection import ManagerConnection
from treadle.model.errors import InputError
from treadle.model.expressions import Compare, Not
from treadle.model.hostlist import expand
from treadle.model.resources import GPU
from treadle.protocol.batch import CLUSTER_NAME
from treadle.protocol.partitions import CountNodes, ListPartitions, Partition
from treadle.slurm import values
from treadle.slurm.geometry import (
    BAD_GRES,
    NO_SUCH_NODES,
    Geometry,
    JobRejected,
    Sizing,
    memory_option,
    settle,
    shape_on,
    sizing_of,
)
from treadle.slurm.options import Options
from treadle.words.text import counted

BAD_FEATURE = "Invalid feature specification"
LONGEST_LISTING = 15_000  # characters of a partition's nodes, to keep within the limit of an expression
TMP_ATTRIBUTE = "tmp_disk"  # a size, for --tmp


class Destination(NamedTuple):
    """Where a job is to run, and in what shape."""

    partitions: list[Partition]  # they share a queue, and the first gives the defaults
    where: list[str]
    shape: Geometry
    time_limit_ms: int | None

    def memory_option(self, options: Options) -> tuple[str, int]:
        return memory_option(options, self.partitions[0].settings, self.shape.devices.get(GPU, 0))


class Wishes(NamedTuple):
    """What a job's options ask of its nodes, in any partition."""

    sizing: Sizing
    where: list[str]
    features: list[str]  # all its nodes must pass the same one of these


def wishes_of(options: Options, where: Sequence[str] = ()) -> Wishes:
    listed = hosts(options["nodefile"], is_file=True) if "nodefile" in options else hosts(options.get("nodelist", ""))
    excluded = hosts(options.get("exclude", ""))
    if both := set(listed) & set(excluded):
        raise JobRejected("Invalid node name specified", f"{min(both)} is both asked for and excluded")
    sizing = sizing_of(options, len(listed))
    clauses = [
        *where,
        *sizing.where(),
        *_licenses(options),
        listed and str(Compare("node.name", "in", listed)),
        excluded and str(Not(Compare("node.name", "in", excluded))),
        (tmp_mib := values.memory_mib(options.get("tmp", "0"))) and f"{TMP_ATTRIBUTE} >= {tmp_mib}M",
    ]
    return Wishes(sizing, [str(clause) for clause in clauses if clause], features(options.get("constraint", "")))


def _licenses(options: Options) -> list[str]:
    """Licenses are not counted. An admin declares one that need not be, such as a file system's, on its nodes."""
    names = (re.split("[:*@]", item)[0] for item in options.get("licenses", "").split(",") if item)
    return [values.feature_attribute(f"license.{name}") for name in names]


def hosts(text: str, *, is_file: bool = False) -> tuple[str, ...]:
    """A hostlist, or with a '/' the name of a file of them."""
    if is_file or "/" in text:
        try:
            text = " ".join(line.partition("#")[0] for line in Path(text).read_text(errors="replace").splitlines())
        except OSError as error:
            raise InputError(error.strerror or "it cannot be read", text) from None
    return tuple(dict.fromkeys(expand(text)))


def features(text: str) -> list[str]:
    try:
        return values.constraint(text)
    except ValueError:
        raise JobRejected(
            BAD_FEATURE, f"{text!r} is not like a&b, a|(b&c) or [a|b]; a job's nodes are all alike"
        ) from None


def choose_destination(connection: ManagerConnection, options: Options, wishes: Wishes) -> Destination:
    """In the first partition named that could hold the job, and in those named that have the same queue."""
    partitions = _in_time(_partitions(connection, options), options)
    for first in partitions:
        alike = [each for each in partitions[partitions.index(first) :] if each.settings.queue == first.settings.queue]
        if destination := next(_destinations(connection, options, wishes, alike), None):
            return destination
    if not connection.call(CountNodes()):  # with no nodes yet, there is nothing to go by
        shape = shape_on(wishes.sizing.least_nodes, wishes.sizing, partitions[0].settings)
        where = _where(wishes, partitions[:1], wishes.features[:1])
        return Destination(partitions[:1], where, shape, _time_limit_ms(partitions[0], options))
    raise _why_nowhere(connection, options, wishes, partitions[0])


def _destinations(
    connection: ManagerConnection, options: Options, wishes: Wishes, alike: list[Partition]
) -> Iterator[Destination]:
    """One node may have any of the alternative features. Several must agree on one."""
    choices = [wishes.features, *([each] for each in wishes.features if len(wishes.features) > 1)]
    for choice in choices:
        where = _where(wishes, alike, choice)
        shape = settle(wishes.sizing, alike[0].settings, connection.call(CountNodes(_joined("and", where))))
        if shape and (len(choice) < 2 or len(shape.tasks_per_node) == 1):
            limits_ms = filter(None, (_time_limit_ms(each, options) for each in alike))
            yield Destination(alike, where, shape, min(limits_ms, default=None))


def _where(wishes: Wishes, partitions: list[Partition], features: list[str]) -> list[str]:
    expressions = [partition.expression for partition in partitions]
    if sum(map(len, expressions)) > LONGEST_LISTING:
        raise InputError(
            f"{partitions[0].name} lists too many nodes; an admin can give them an attribute, and use `where`"
        )
    clauses = [_joined("or", expressions) if all(expressions) else "", *wishes.where, _joined("or", features)]
    return list(filter(None, clauses))


def _joined(operator: str, expressions: list[str]) -> str:
    return f" {operator} ".join(f"({each})" if len(expressions) > 1 else each for each in expressions)


def _partitions(connection: ManagerConnection, options: Options) -> list[Partition]:
    """Those named, or else the default, of the clusters named."""
    names = tuple(filter(None, options.get("partition", "").split(",")))
    found = connection.call(ListPartitions(names))
    known = {partition.name for partition in found}
    if "partition" in options and (unknown := [name for name in names or ["(null)"] if name not in known]):
        raise JobRejected("Invalid partition name specified", f"invalid partition specified: {unknown[0]}")
    clusters = set((options.get("clusters") or "all").split(","))
    found = [each for each in found if clusters & {"all", CLUSTER_NAME, each.settings.cluster or "all"}]
    if not found:
        raise JobRejected("Invalid cluster name", f"no such partition has {options['clusters']} as its `cluster`")
    return found if names else [max(found, key=lambda partition: partition.settings.default)]


def _in_time(partitions: list[Partition], options: Options) -> list[Partition]:
    """Those that allow the job's time limit, or at least its --time-min."""
    asked_ms, least_ms = (values.time_limit_ms(options.get(name, "0")) for name in ("time", "time-min"))
    if asked_ms and least_ms and least_ms > asked_ms:
        raise JobRejected("Invalid time-min specification", "--time-min is longer than --time")
    needed_ms = least_ms or asked_ms or 0
    if allowing := [each for each in partitions if needed_ms <= (each.settings.max_time_ms or needed_ms)]:
        return allowing
    most = f"{partitions[0].name} allows {(partitions[0].settings.max_time_ms or 0) // values.MINUTE_MS:,} minutes"
    raise JobRejected("Requested time limit is invalid (missing or exceeds some limit)", most)


def _time_limit_ms(partition: Partition, options: Options) -> int | None:
    asked_ms = values.time_limit_ms(options["time"]) if "time" in options else partition.settings.default_time_ms
    return min(filter(None, (asked_ms, partition.settings.max_time_ms)), default=None)


def _why_nowhere(connection: ManagerConnection, options: Options, wishes: Wishes, partition: Partition) -> JobRejected:
    def count(expression: str) -> int:
        return sum(group.count for group in connection.call(CountNodes(expression)))

    if wishes.features and not count(_joined("or", wishes.features)):
        return JobRejected(BAD_FEATURE, f"no node has the attributes {options['constraint']}")
    if missing := [attribute for attribute in _licenses(options) if not count(attribute)]:
        return JobRejected("Invalid license specification", f"no node has the attribute {missing[0]}")
    listed = hosts(options.get("nodelist", ""))
    if listed and count(str(Compare("node.name", "in", listed))) < len(listed):
        return JobRejected("Invalid node name specified", f"not all of {options['nodelist']} are nodes")
    inside = partition.expression
    if listed and inside and count(_joined("and", [inside, str(Compare("node.name", "in", listed))])) < len(listed):
        return JobRejected("Requested nodes not in this partition", f"{partition.name} lacks some of those nodes")
    if wishes.sizing.least_nodes > (size := count(inside)):
        cause = f"the partition {partition.name} has {counted(size, 'node')}"
        return JobRejected("Node count specification invalid", cause)
    known = {name.rpartition("/")[2] for group in connection.call(CountNodes()) for name, _ in group.size.named_milli}
    shape = shape_on(wishes.sizing.least_nodes, wishes.sizing, partition.settings)
    if unknown := shape.devices.keys() - known:
        return JobRejected(BAD_GRES, f"no node has any {min(unknown)}")
    where = f" where {_joined('and', clauses)}" if (clauses := [*wishes.where, *wishes.features[:1]]) else ""
    return JobRejected(NO_SUCH_NODES, f"the partition {partition.name} has no nodes for {shape}{where}")
