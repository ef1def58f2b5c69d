"""`sinfo`: partitions and their nodes."""

import time
from collections.abc import Callable, Container, Sequence

from treadle.model.errors import InputError
from treadle.model.hostlist import expand
from treadle.slurm import queries
from treadle.slurm.columns import Field, OutputColumn, print_table
from treadle.slurm.node_fields import NODE_FIELDS, OF_PARTITION, SIZES, STATES, SUMMED, Host, NodeSet, load_partitions
from treadle.words.text import natural_order

OPTIONS = (
    *("p,partition=", "n,nodes=", "t,states=", "d,dead", "r,responding", "R,list-reasons", "M,clusters=", "a,all"),
    *("local", "N,Node", "l,long", "s,summarize", "e,exact", "o,format=", "O,Format=", "h,noheader", "S,sort="),
    "i,iterate=",
)
FORMATS = {  # the first whose options were all given; a # is the width of the longest name
    ("summarize",): "%#P %.5a %.10l %.16F %N",
    ("list-reasons", "long"): "%20E %12U %19H %6t %N",
    ("list-reasons",): "%20E %9u %19H %N",
    ("Node", "long"): "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("Node",): "%#N %.6D %.#P %6t",
    ("long",): "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    (): "%#P %.5a %.10l %.6D %.6t %N",
}
OTHER_STATES = ("unknown", "future", "reserved", "resv", "completing", "comp", "fail", "maint", "reboot")  # never held


def main(words: list[str]) -> int:
    given, others = queries.read_options("sinfo", OPTIONS, words)
    options = queries.from_variables("sinfo", PARTITION="partition", SORT="sort") | given
    if others:
        raise InputError(f"Unrecognized option: {others[0]}")
    passes, names = _host_filter(options), queries.listed(options.get("partition", ""))
    for _ in queries.rounds(options):
        partitions = [
            NodeSet(partition, [*filter(passes, hosts)])
            for partition, hosts in load_partitions()
            if not names or partition.name in names
        ]
        columns = _columns(options, partitions)
        lines = _lines(partitions, [column.field for column in columns], options)
        if options.get("sort"):
            NODE_FIELDS.sort(lines, options["sort"].replace("#", ""))
        if "noheader" not in options and options.keys() & {"long", "iterate"}:
            print(time.strftime("%a %b %d %H:%M:%S %Y"))
        print_table(columns, lines, header="noheader" not in options)
    return 0


def _state_names(host: Host) -> set[str]:
    """As in Slurm, a drained node is also idle."""
    names = {host.state.rstrip("*"), STATES[host.state]}
    if host.node.state == "down":
        return names | {"no_respond"}
    return names | {host.load, STATES[host.load]} | ({"drain"} if host.node.state != "up" else set())


def _host_filter(options: dict[str, str]) -> Callable[[Host], bool]:
    names = set(expand(options.get("nodes", "")))
    states = set(queries.listed(options.get("states", "down,drain" if "list-reasons" in options else "").lower()))
    for state in states - {*STATES, *STATES.values(), *OTHER_STATES, "down", "no_respond", "all"}:
        raise InputError(f'Bad state string: "{state}"')

    def passes(host: Host) -> bool:
        return (
            (not names or host.node.name in names)
            and (not states or "all" in states or not states.isdisjoint(_state_names(host)))
            and ("responding" if host.node.state == "down" else "dead") not in options
        )

    return passes


def _columns(options: dict[str, str], partitions: Sequence[NodeSet]) -> list[OutputColumn[NodeSet]]:
    if "Format" in options:
        return NODE_FIELDS.by_names(options["Format"])
    needs, text = next((needs, text) for needs, text in FORMATS.items() if options.keys() >= set(needs))
    text = options.get("format") or (text if needs else queries.from_variables("sinfo", FORMAT="o").get("o", text))
    longest_partition = max([9, *(len(NODE_FIELDS.fill("{P}", line)) for line in partitions)])
    longest_node = max([8, *(len(host.node.name) for line in partitions for host in line.hosts)])
    return NODE_FIELDS.by_letters(text.replace("#P", f"{longest_partition}P").replace("#N", f"{longest_node + 1}N"))


def _lines(partitions: Sequence[NodeSet], shown: Sequence[Field[NodeSet]], options: Container[str]) -> list[NodeSet]:
    """Nodes share a line if all that is shown of them is the same, but for what can be summed."""
    if "Node" in options:
        singles = [NodeSet(partition, [host]) for partition, hosts in partitions for host in hosts]
        return sorted(singles, key=NODE_FIELDS["N"].rank)
    telling = [field for field in shown if field not in SUMMED and (field not in SIZES or "exact" in options)]
    by_partition = any(field in OF_PARTITION for field in shown)
    groups: dict[tuple[object, ...], tuple[NodeSet, dict[str, Host]]] = {}
    for partition, hosts in partitions if by_partition else _as_one(partitions):
        singles = [NodeSet(partition, [host]) for host in hosts]
        NODE_FIELDS.sort(singles, "E,N" if "list-reasons" in options else "-t,N")
        for single in singles or [NodeSet(partition, [])] * (by_partition and "list-reasons" not in options):
            _, members = groups.setdefault(tuple(field.value(single) for field in telling), (single, {}))
            members |= {host.node.name: host for host in single.hosts}
    return [
        NodeSet(first.partition, [members[name] for name in sorted(members, key=natural_order)])
        for first, members in groups.values()
    ]


def _as_one(partitions: Sequence[NodeSet]) -> list[NodeSet]:
    return [NodeSet(first.partition, [host for line in partitions for host in line.hosts]) for first in partitions[:1]]
