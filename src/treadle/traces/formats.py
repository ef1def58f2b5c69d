"""The formats that can be read, and how each is recognised from the start of a file."""

import re
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import NamedTuple

from treadle.model.errors import InputError, nearest_hint
from treadle.traces.rows import MAX_TITLE_LINES, name_and_unit
from treadle.traces.source import Source
from treadle.traces.trace import Trace


class FileHead:
    """The start of a file."""

    def __init__(self, source: Source) -> None:
        self.text = re.sub(r"\r\n?", "\n", source.head().decode(errors="replace"))
        self.structured = bool(re.match(r"\s*(?:<|\[?\s*\{)", self.text))

    def has(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.MULTILINE))

    def has_key(self, names: str) -> bool:
        return self.structured and self.has(rf'"(?:{names})"\s*:')

    def has_header(self, *columns: str, without: str = "(?!)") -> bool:
        """Whether one of the first lines has a cell that is named as each of these."""
        for names in self._names:
            found = [any(re.fullmatch(column, name) for name in names) for column in (without, *columns)]
            if all(found[1:]) and not found[0]:
                return True
        return False

    @cached_property
    def _names(self) -> list[set[str]]:
        lines = [line for line in self.text.split("\n")[:MAX_TITLE_LINES] if not self.structured and ": " not in line]
        cells = (re.findall(r"(?:^|(?<=[,;|\t]))[ \"]*([A-Za-z][^,;|\t]{0,40})", line) for line in lines)
        return [{name_and_unit(cell)[0] for cell in each} for each in cells]


class Format(NamedTuple):
    reader: str  # a module in `readers`, and after a colon its function if that is not `read`
    matches: Callable[[FileHead], bool]
    placed: bool = True  # its queues are where the jobs ran, not what their submitters wrote


_DURATION = "duration|run_?time|wall_?time"
_TIMES = f"{_DURATION}|elapsed|(finish(ed)?|end)(_time)?"
_SIZES = "cpus?|v?cores|mem(ory)?|gpus?"


def _is_rest(head: FileHead) -> bool:
    as_json = r'\A\s*\{\s*"((apps?|nodes?|scheduler)"\s*:\s*[{n]|nodeLabels?Info")'
    return head.has(as_json) or head.has(r"\A\s*(<\?xml.*?>\s*)?<(apps?|nodes?)>")


def _is_philly_table(head: FileHead) -> bool:
    return head.has_header("num_gpus?|gpu_num", "submit_time", "duration")


def _is_log(head: FileHead) -> bool:
    return head.has(r"^(\d{4}-\d\d-\d\d[ T]|\d\d/\d\d/\d\d )\d\d:\d\d:\d\d\S* +(\[.*?\] +)?(INFO|WARN|DEBUG|ERROR) ")


def _is_alibaba(head: FileHead) -> bool:
    return head.has_header("cpu", "memory", "num_gpu") or head.has_header("instance_sn", "gpu_request")


def _is_sacct(head: FileHead) -> bool:
    slurms = "[a-z]+tres|ncpus|alloccpus|reqcpus|nnodes|exitcode"
    likely = "elapsed(raw)?|timelimit(raw)?|allocnodes|nodelist|reqmem|eligible"
    aligned_or_bare = r"^.*\bJobID(Raw)? .*\n-+ -|\A\s*\d[^|\n]*(?=(\|[^|\n]*){3}).*\|\d{4}-\d\d-\d\dT\d\d:"
    return not head.has(r"\A\s*NodeName=") and (  # scontrol's nodes have a line that begins with AllocTRES
        head.has_header("jobid(raw)?", slurms, without=_DURATION)
        or head.has_header("(alloc|req)_?tres|(timelimit|elapsed|cputime)_?raw", without=_DURATION)
        or head.has_header("jobid(raw)?", likely, "allocnodes|reqnodes|nodelist", without=f"{_DURATION}|{_SIZES}")
        or head.has(aligned_or_bare)
    )


def _is_slurm_conf(head: FileHead) -> bool:
    """The nodes of a long slurm.conf may lie past its head."""
    return head.has(r"(?i)^[ \t]*(NodeName *= *\S+ (?!.*\bName=)|(SlurmctldHost|ControlMachine|ClusterName)=)")


def _is_sinfo(head: FileHead) -> bool:
    as_printed = head.has(r"^(?=.*\b(NODELIST|HOSTNAMES)\b(?!\())[^a-z\n]+$") and not head.has_header(_TIMES)
    return as_printed or head.has_header("nodelist|hostnames", "cpus", "memory", without=_TIMES)


def _is_nodes(head: FileHead) -> bool:
    return head.has_header(
        "sn|nodes?|host(name)?|rack|gpu_model|attributes|count", _SIZES, without=f"{_TIMES}|id|job(_id)?|user|queue"
    )


def _is_csv(head: FileHead) -> bool:
    about_jobs = r"(submi|arrival|job|user)\w*|id|name|queue|tasks"
    return head.has_header(f"{_TIMES}|{_SIZES}", about_jobs) or head.has_header(_TIMES, _SIZES)


# The first that matches counts.
FORMATS = {
    "jhist": Format("mapreduce:read_jhist", lambda head: head.has(r"\AAvro-(Json|Binary)")),
    "history": Format("history", lambda head: head.has_key("treadle_history")),
    "collected": Format("collected", lambda head: head.has_key("treadle_use")),
    "sacct-json": Format("slurm.sacct_json", lambda head: head.has_key("jobs") and head.has_key("job_id|[Ss]lurm")),
    "slurm-json": Format("slurm.nodes:read_json", lambda head: head.has_key("nodes") and head.has_key("real_memory")),
    "spark": Format("spark", lambda head: head.has_key("Event")),
    "rest": Format("rest", _is_rest),
    "rumen": Format("mapreduce:read_rumen", lambda head: head.has_key("jobID|mapTasks|jobProperties")),
    "synth": Format("synth", lambda head: head.has_key("job_classes"), placed=False),
    "dynoyarn": Format("dynoyarn", lambda head: head.has_key("resourceRequestSpecs")),
    "sls": Format("sls", lambda head: head.has_key(r"job\.\w[\w.]*|am\.type|num\.nodes|rack|nodes"), placed=False),
    "topology": Format("nodes:read_topology", lambda head: head.has_key("children")),
    "rm-log": Format("rm_log", _is_log),
    "philly": Format("philly:read_log", lambda head: head.has_key("submitted_time")),
    "philly-csv": Format("philly:read_table", _is_philly_table),
    "alibaba": Format("alibaba", _is_alibaba),
    "sacct": Format("slurm.sacct", _is_sacct),
    "slurm-conf": Format("slurm.nodes:read_conf", _is_slurm_conf),
    "sinfo": Format("slurm.nodes:read_sinfo", _is_sinfo),
    "nodes": Format("nodes:read_table", _is_nodes),
    "csv": Format("jobs", _is_csv),
    "swf": Format("swf", lambda head: head.has(r"^[ \t]*(-?[\d.]+[ \t]+){17}-?[\d.]+[ \t]*$|^; *(Version|MaxJobs):")),
    "swim": Format("swim", lambda head: head.has(r'\A(.*\n){0,50}? *[^\s,;|]+([\t ,;|"]++\d[\d.E+]*+){5}')),
}
_PACKINGS = {
    "tar": rb".{257}ustar[ \0]",
    "zip": rb"PK\x03\x04",
    "bzip2": rb"BZh\d1AY",
    "xz": rb"\xfd7zXZ",
    "lz4": rb"\x04\x22\x4d\x18",
    "snappy": rb"\xff\x06\0\0sNaPpY",
    "lzf": rb"ZV[\0\1]",
}


def named(name: str) -> str:
    if name.lower() not in FORMATS:
        raise InputError(f"{name!r} is not a format" + (nearest_hint(name, FORMATS) or f"; use {', '.join(FORMATS)}"))
    return name.lower()


def packing(source: Source) -> str | None:
    """The kind of archive or unsupported compression that this file is, if any. A tar file would pass for a log."""
    return next((name for name, start in _PACKINGS.items() if re.match(start, source.head(), re.DOTALL)), None)


def detect(source: Source) -> str | None:
    head = FileHead(source)
    return next((name for name, format in FORMATS.items() if format.matches(head)), None)


def read(name: str, source: Source, trace: Trace) -> None:
    module, _, function = FORMATS[name].reader.partition(":")
    jobs = len(trace.entries)
    trace.begin_file()
    getattr(import_module(f"treadle.traces.readers.{module}"), function or "read")(source, trace)
    if len(trace.entries) > jobs and not FORMATS[name].placed:
        trace.placed = False
