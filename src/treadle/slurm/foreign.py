"""The #PBS and #BSUB lines of other schedulers, which sbatch reads too unless it is given --ignore-pbs."""

import re
from collections.abc import Iterable, Iterator
from math import ceil

from treadle.model.errors import InputError
from treadle.slurm.getopt import Grammar
from treadle.slurm.options import Options, checked

Pairs = Iterator[tuple[str, str]]

_PBS = Grammar(*(f"{letter}=" for letter in "aAcCejJklmMNopqrStuvW"), *"hIVz")
_PBS_NAMES = {"A": "account", "e": "error", "o": "output", "h": "hold", "J": "array", "t": "array", "M": "mail-user"}
_PBS_NAMES |= {"N": "job-name", "p": "nice", "q": "partition"}
_PBS_MAIL = {"a": "FAIL", "b": "BEGIN", "e": "END"}
_PBS_RESOURCES = {"walltime": "time", "cput": "time", "pcput": "time", "file": "tmp", "mem": "mem", "nice": "nice"}
_PBS_RESOURCES |= {"mppwidth": "ntasks", "mppnppn": "ntasks-per-node", "mppdepth": "cpus-per-task"}
_BSUB = Grammar("c=", "e=", "J=", "m=", "M=", "n=", "o=", "q=", "W=", "x")
_BSUB_NAMES = {"e": "error", "J": "job-name", "o": "output", "q": "partition", "W": "time", "x": "exclusive"}


def pbs_options(words: list[str]) -> Options:
    """As in Slurm, a flag or a resource that has no counterpart is passed over."""
    pairs: list[tuple[str, str]] = []
    resources: dict[str, str] = {}
    for flag, value in _flags(_PBS, words, "#PBS"):
        if flag in _PBS_NAMES:
            pairs.append((_PBS_NAMES[flag], value))
        elif flag == "l":
            resources |= dict(re.findall(r"(\w+)=([^,]*)", value))
        elif flag == "v":
            pairs.append(("export", f"ALL,{value}"))
        elif flag == "W" and value.startswith("depend="):
            pairs.append(("dependency", value.removeprefix("depend=")))
        elif flag == "m":
            pairs.append(("mail-type", ",".join(_PBS_MAIL.get(letter, "NONE") for letter in value or "n")))
        elif flag == "a":
            pairs.append(("begin", value))
    return checked("sbatch", [*pairs, *_pbs_resources(resources)])


def _pbs_resources(resources: dict[str, str]) -> Pairs:
    """Such as nodes=2:ppn=4:gpus=2, or select=2:ncpus=4:mpiprocs=2:mem=4gb."""
    chunk = resources.get("nodes") or resources.get("select") or ""
    count, *parts = chunk.split(":")
    if chunk and ("+" in chunk or not count.isdecimal()):
        raise InputError(f"#PBS -l {chunk} cannot be honoured; use #SBATCH --nodelist, or --ignore-pbs")
    resources = resources | dict(part.partition("=")[::2] for part in parts)
    yield from ((name, resources[key]) for key, name in _PBS_RESOURCES.items() if key in resources)
    if chunk:
        yield "nodes", count
    if per_node := resources.get("ppn") or resources.get("mpiprocs"):
        yield "ntasks-per-node", per_node
    if chunk and (cpus := resources.get("ncpus", "")).isdecimal():
        yield "mincpus", cpus
        if per_node and per_node.isdecimal() and 0 < int(per_node) < int(cpus):
            yield "cpus-per-task", str(ceil(int(cpus) / int(per_node)))
    if gpus := resources.get("naccelerators") or resources.get("gpus"):
        yield "gres", f"gpu:{gpus}"


def bsub_options(words: list[str]) -> Options:
    pairs = []
    for flag, value in _flags(_BSUB, words, "#BSUB"):
        pairs += {
            "c": [("chdir", value)],
            "m": [("nodelist", ",".join(value.split()))],
            "M": [("mem-per-cpu", f"{value}K" if value.isdecimal() else value)],
            "n": [("ntasks", value.rpartition(",")[2])],
        }.get(flag) or [(_BSUB_NAMES[flag], value)]
    return checked("sbatch", pairs)


def _flags(grammar: Grammar, words: list[str], mark: str) -> Iterable[tuple[str, str]]:
    try:
        flags, rest = grammar.parse(words, permute=True)
    except InputError as error:
        raise InputError(f"{mark}: {error}; --ignore-pbs makes such lines comments") from None
    if rest:
        raise InputError(f"{mark}: {rest[0]} is no option; --ignore-pbs makes such lines comments")
    return flags
