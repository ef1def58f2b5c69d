"""Slurm's `sbatch` options, in Treadle's terms."""

import json
import re
from collections.abc import Callable
from functools import partial
from math import ceil

from treadle.model.devices import model_words
from treadle.model.errors import InputError
from treadle.model.units import parse_array, parse_memory_mib, parse_signal

_SHORT = {
    "J": "job-name",
    "p": "partition",
    "t": "time",
    "c": "cpus-per-task",
    "G": "gpus",
    "N": "nodes",
    "n": "ntasks",
    "a": "array",
    "o": "output",
    "e": "error",
    "D": "chdir",
    "d": "dependency",
    "H": "hold",
    "A": "account",
    "q": "qos",
    "C": "constraint",
    "w": "nodelist",
    "x": "exclude",
}
_RENAMED = {"job-name": "name", "partition": "queue", "output": "output", "error": "error", "chdir": "chdir"}
_COUNTS = ("nodes", "ntasks", "ntasks-per-node", "cpus-per-task")
_GPUS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_FLAGS = {"hold": ["--hold"], "requeue": []}  # a preempted job is always requeued
# These change nothing about where, when or with what a job runs here. Any other option is honoured or refused.
_HARMLESS = ("account", "qos", "comment", "wckey", "mail-type", "mail-user", "acctg-freq", "profile", "parsable")
_OUTCOMES = {"afterok": "success", "afternotok": "failure", "afterany": "either"}


class Sbatch:
    """Gathers a script's lines, since what Slurm counts by job or by node must be divided among the tasks."""

    def __init__(self) -> None:
        self.seen = False
        self._words: list[str] = []
        self._figures: dict[str, int] = {}

    def read(self, words: list[str]) -> list[str]:
        """Takes one line, and returns what was ignored in it."""
        self.seen, words, ignored = True, list(words), []
        while words:
            written = words.pop(0)
            if written.startswith("--"):
                name, _, value = written[2:].partition("=")
            else:
                name, value = _SHORT.get(written[1:2], "") if written.startswith("-") else "", written[2:].lstrip("=")
            if not value and name not in _FLAGS and words and not words[0].startswith("-"):
                value = words.pop(0)
                written += f" {value}"
            try:
                ignored += self._take(name, value, written)
            except InputError as error:
                raise InputError(error.cause, place=written.partition("=")[0].split()[0]) from None
        return ignored

    def translated(self) -> list[str]:
        figure = self._figures.get
        nodes, per_node = figure("nodes"), figure("ntasks-per-node")
        tasks = figure("ntasks") or (nodes or 1) * (per_node or 1)
        per_node = min(tasks, per_node or ceil(tasks / (nodes or 1)))
        gpus = (
            figure("gpus-per-task")
            or (figure("gres") or figure("gpus-per-node") or 0) / per_node
            or figure("gpus", 0) / tasks
        )
        cpus = figure("cpus-per-task")
        memory_mib = (
            figure("mem", 0) / per_node or figure("mem-per-cpu", 0) * (cpus or 1) or figure("mem-per-gpu", 0) * gpus
        )
        sizes = {"gpus": f"{gpus:.3f}" if gpus else "", "cpus": cpus, "memory": ceil(memory_mib)}
        by_node = any(map(figure, ("nodes", "ntasks-per-node", "gres", "gpus-per-node", "mem")))
        gang = [f"--tasks={tasks}", "--gang", *([f"--per-node={per_node}"] if by_node else [])] if tasks > 1 else []
        return [*self._words, *gang, *(f"--{name}={value}" for name, value in sizes.items() if value)]

    def _take(self, name: str, value: str, written: str) -> list[str]:
        if name in _FLAGS:
            self._words += _FLAGS[name]
        elif name in _RENAMED:
            self._words.append(f"--{_RENAMED[name]}={value}")
        elif name in _COUNTS:
            self._figures[name] = _count(value.partition("-")[0] if name == "nodes" else value)
        elif name in _MEMORY and parse_memory_mib(value):  # 0 is all of the node's
            self._figures[name] = parse_memory_mib(value)
        elif name in _GPUS and (gpus := re.fullmatch(_gpu_pattern(name), value, re.IGNORECASE)):
            self._figures[name] = int(gpus["count"] or 1)
            self._words += [f"--where=gpu.type = {word}" for word in model_words(gpus["type"] or "")]
        elif name in _TRANSLATORS:
            self._words += _TRANSLATORS[name](value)
        elif name in _HARMLESS or (name, value) == ("open-mode", "append"):
            return [written]
        else:
            raise InputError(f"Treadle cannot do as `{written}` asks; take it out, or see `treadle submit --help`")
        return []


def _gpu_pattern(name: str) -> str:
    kind, count = r"(?P<type>[^:,]*[a-z][^:,]*)", r"(?P<count>\d{1,6})"
    return rf"gpu(?::{kind})?(?::{count})?" if name == "gres" else rf"(?:{kind}:)?{count}"


def _count(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise InputError(f"{text!r} is not a count")
    return int(text)


def _time(text: str) -> list[str]:
    """Slurm's bare number is minutes, and so is the first of two, unless days come before."""
    if text.upper() in ("0", "UNLIMITED", "INFINITE"):
        return []
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text)
    if not match:
        raise InputError(f"{text!r} is not a time; Slurm writes 90, 1:30:00 or 2-12")
    parts = match[2].split(":")
    units = "hms" if match[1] or len(parts) == 3 else "ms"
    return [f"--time={match[1] or 0}d" + "".join(part + unit for part, unit in zip(parts, units, strict=False))]


def _dependency(text: str) -> list[str]:
    """Never ignored, as the job would then start too soon."""
    words = []
    for kind, *jobs in (clause.split(":") for clause in text.split(",")):
        if kind not in _OUTCOMES or not jobs or not all(job.isdecimal() for job in jobs):
            raise InputError(f"{text!r} cannot be kept to; Treadle has {', '.join(_OUTCOMES)}, each with :JOB")
        words += [f"--after={job}:{_OUTCOMES[kind]}" for job in jobs]
    return words


def _export(text: str) -> list[str]:
    names = text.split(",")
    clean = [] if "ALL" in map(str.upper, names) else ["--clean-env"]
    return clean + [f"--env={name}" for name in names if name.upper() not in ("ALL", "NONE", "NIL")]


def _array(text: str) -> list[str]:
    parse_array(text)
    return [f"--array={text}"]


def _signal(text: str) -> list[str]:
    ours = text.rpartition(":")[2]  # without B: or R:, which say who gets it
    parse_signal(ours)
    return [f"--signal={ours}"]


def _constraint(text: str) -> list[str]:
    """Features are node attributes."""
    if not re.fullmatch(r"[\w.&|(), -]+", text):
        raise InputError(f"{text!r} cannot be kept to; Treadle has features joined by & and |")
    return ["--where=" + re.sub("[&,]", " and ", text).replace("|", " or ")]


def _nodes(operator: str, text: str) -> list[str]:
    from treadle.traces.readers.slurm.syntax import hosts  # too slow to load for every script

    if "/" in text:
        raise InputError("name the nodes here, and not in a file")
    return [f"--where=node.name {operator} ({', '.join(map(json.dumps, hosts(text)))})"]


_TRANSLATORS: dict[str, Callable[[str], list[str]]] = {
    "time": _time,
    "dependency": _dependency,
    "export": _export,
    "array": _array,
    "signal": _signal,
    "constraint": _constraint,
    "nodelist": partial(_nodes, "in"),
    "exclude": partial(_nodes, "not in"),
}
