"""The Standard Workload Format. A job is a gang with one task for each processor, wanted when it was submitted."""

import re
from collections.abc import Iterator
from functools import lru_cache
from math import ceil

from treadle.model.errors import InputError
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import MILLI, Resources
from treadle.model.workload import MAX_TASKS, TOO_MANY_TASKS, EqualDurations, RecordedJob
from treadle.traces.builder import Stages
from treadle.traces.rows import untitled_rows
from treadle.traces.source import Source
from treadle.traces.trace import Trace, check_node_count

_COLUMNS = (
    *("id", "submit", "wait", "run", "processors", "cpu_time", "used_kib", "asked_processors", "asked_time"),
    *("asked_kib", "status", "user", "group", "program", "queue", "partition", "predecessor", "think_time"),
)
_UNREAD = ("cpu_time", "status", "group", "program", "partition", "predecessor", "think_time")
Cells = dict[str, str]


def read(source: Source, trace: Trace) -> None:
    header: dict[str, int] = {}
    gangs: set[Tasks] = set()
    blank = list(_UNREAD)
    for row in untitled_rows(_without_comments(source, header), _COLUMNS):
        blank = [name for name in blank if row.cells[name][:2] == "-1"]
        job = _job(row.cells, header.get("UnixStartTime", 0), trace)
        gangs.update(*job.spec.stages)
        trace.add_job(job)
    source.place = ""
    trace.pooled = True
    if unread := [name for name in _UNREAD if name not in blank]:
        trace.note(f"SWF's columns that are left out: {', '.join(unread)}.")
    processors = header.get("MaxProcs") or header.get("MaxNodes", 0)
    if gangs and processors >= max(tasks.count for tasks in gangs):
        largest_mib = max(tasks.size.memory_mib for tasks in gangs)
        _add_nodes(header.get("MaxNodes") or processors, processors, largest_mib, trace)


def _job(cells: Cells, origin_s: int, trace: Trace) -> RecordedJob:
    """One that did not run has no tasks."""
    submit_s, wait_s = _known(cells, "submit"), _known(cells, "wait")
    run_s, asked_s = _known(cells, "run"), _known(cells, "asked_time")
    if submit_s is None:
        raise InputError("this is unknown", place="submit")
    id, submit_ms = cells["id"], round((origin_s + submit_s) * 1000)
    user = "default" if _known(cells, "user") is None else "user" + cells["user"]
    queue = "" if _known(cells, "queue") is None else "queue" + cells["queue"]
    count = ceil(_known(cells, "processors") or _known(cells, "asked_processors") or 0)
    if not run_s or not count:
        trace.leave_out("no usable times" if count else "no processors", id, "0", max(1, count))
        return RecordedJob(JobSpec(id, (), user, queue), submit_ms, ())
    kib, run_ms = _known(cells, "asked_kib") or _known(cells, "used_kib"), ceil(run_s * 1000)
    stages = _gang(count, ceil(kib / 1024) if kib else trace.settings.container_size.memory_mib)
    limit_ms = max(round(asked_s * 1000), run_ms) if asked_s else None  # one that ends at its limit is not stopped
    spec = JobSpec(id, stages, user, queue, gang=True, time_limit_ms=limit_ms)
    start_ms = None if wait_s is None else submit_ms + round(wait_s * 1000)
    finish_ms = None if start_ms is None else start_ms + run_ms
    return RecordedJob(spec, submit_ms, EqualDurations(run_ms, count), start_ms, finish_ms)


@lru_cache(maxsize=4096)
def _gang(processors: int, processor_mib: int) -> Stages:
    if processors > MAX_TASKS:
        raise InputError(TOO_MANY_TASKS)
    return ((Tasks(processors, Resources(processor_mib, MILLI)),),)


def _without_comments(source: Source, header: dict[str, int]) -> Iterator[str]:
    for line in source.lines():
        if not line.lstrip().startswith(";"):
            yield line
        elif match := re.match(r"[\s;]+(UnixStartTime|MaxNodes|MaxProcs):\s*(\d{1,12})\b", line):
            header[match[1]] = int(match[2])


def _known(cells: Cells, name: str) -> float | None:
    text = cells[name]
    if text == "-1":
        return None
    if (not text.isdecimal() or len(text) > 15) and not re.fullmatch(r"\d{1,15}\.\d*|-1\.0*", text):
        raise InputError(f"{text!r} is neither an amount nor -1", place=name)
    return None if text[0] == "-" else float(text)


def _add_nodes(count: int, processors: int, processor_mib: int, trace: Trace) -> None:
    check_node_count(count)
    for number in range(count):
        if cpus := (processors + number) // count:
            trace.seen_nodes[f"node{number}"] = NodeSpec(f"node{number}", Resources(cpus * processor_mib, cpus * MILLI))
    trace.nodes_note = "The nodes are those of the file's header, with memory enough for any job."
