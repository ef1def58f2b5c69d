"""The formats that can be read, and how each is told by the start of its file."""

import re
from importlib import import_module
from typing import NamedTuple

from treadle.model.errors import InputError, nearest_hint
from treadle.traces.intake import Intake
from treadle.traces.source import Source


class Format(NamedTuple):
    reader: str  # a module in `readers`, and after a colon its function if that is not `read`
    sign: str
    placed: bool = True  # its queues are where the jobs ran, not what their submitters wrote


def _key(names: str) -> str:
    return rf'(?s:\A\s*[\[{{].*?"(?:{names})"\s*:)'


def _header(*columns: str, without: str = "") -> str:
    """A line with a cell that begins with each of these."""
    cell = r"""(?:[^\n]{{0,4000}}?[,;|\t])?[ "]*(?:{})(?![a-z])"""
    wanted = "".join(f"(?={cell.format(column)})" for column in columns)
    return r"(?i:\A(?![\s{\[]*[{<])(?:[^\n]*\n){0,50}?" + wanted + (f"(?!{cell.format(without)}))" if without else ")")


_TIMES = "duration|run.?time|elapsed|wall.?time|finish|end"

# The first that matches counts.
FORMATS = {
    "jhist": Format("jhist", r"\AAvro-(?:Json|Binary)"),
    "history": Format("history", r'\A\s*\{\s*"treadle_history"'),
    "spark": Format("spark", r'\A\s*\{\s*"Event"\s*:'),
    "rest": Format("rest", r'\A\s*(?:\{\s*"(?:apps?|nodes?|scheduler|nodeLabels?Info)"\s*:\s*(?:[{n]|\[\s*\{\s*"name)|(?:<\?xml[^>]*>\s*)?<(?:apps?|nodes?)>)'),
    "rumen": Format("rumen", _key("jobID|mapTasks|jobProperties")),
    "synth": Format("synth", _key("job_classes"), placed=False),
    "dynoyarn": Format("dynoyarn", _key("resourceRequestSpecs")),
    "philly": Format("philly", _key("submitted_time") + "|" + _header("num.gpus?|gpu.num", "submit", "duration")),
    "sls": Format("sls", _key(r"job\.\w[\w.]*|am\.type|num\.nodes|rack|nodes"), placed=False),
    "topology": Format("nodes:read_topology", _key("children")),
    "rm-log": Format("rm_log", r"(?m:^(?:\d{4}-\d\d-\d\d[ T]|\d\d/\d\d/\d\d )\d\d:\d\d:\d\d\S* +(?:\[.*?\] +)?(?:INFO|WARN|DEBUG|ERROR) )"),
    "alibaba": Format("alibaba", _header("cpu.milli", "num.gpu") + "|" + _header("instance.sn", "gpu.request")),
    "sacct": Format("sacct", r"(?im:^ *jobid(?:raw)? {2,}\w.*\n-+ -)|\A\s*\d[^|\n]*(?:\|[^|\n]*){25}|" + _header("jobid(?:raw)?", "submit|start", "state|[a-z]*tres|n?cpus?raw|ncpus|alloccpus|nnodes|partition", without="duration|run.?time")),
    "nodes": Format("nodes:read_table", _header("sn|nodes?|host(?:name)?", "cpus?|v?cores|mem(?:ory)?|gpus?", without=f"{_TIMES}|id|job|task")),
    "csv": Format("jobs", _header(f"{_TIMES}|cpus?|mem(?:ory)?|gpus?", "submit(?:ted)?|submission|arrival|id|job|name|user|queue|start")),
    "swf": Format("swf", r"(?m:^[ \t]*(?:-?[\d.]+[ \t]+){17}-?[\d.]+[ \t]*$|^; *(?:Version|MaxJobs):)"),
    "swim": Format("swim", r'\A(?:[^\n]*\n){0,50}? *[^\s,;|]+(?:[\t ,;|"]+\d+){5}(?![\d.])'),
}  # fmt: skip


def named(name: str) -> str:
    if name.lower() not in FORMATS:
        raise InputError(f"{name!r} is not a format" + (nearest_hint(name, FORMATS) or f"; use {', '.join(FORMATS)}"))
    return name.lower()


def detect(source: Source) -> str | None:
    head = re.sub(r"\r\n?", "\n", source.head().decode(errors="replace"))
    return next((name for name, format in FORMATS.items() if re.search(format.sign, head)), None)


def read(name: str, source: Source, intake: Intake) -> None:
    module, _, function = FORMATS[name].reader.partition(":")
    jobs = len(intake.entries)
    intake.begin_file()
    getattr(import_module(f"treadle.traces.readers.{module}"), function or "read")(source, intake)
    if len(intake.entries) > jobs and not FORMATS[name].placed:
        intake.placed = False
