"""The Standard Workload Format. A job is a gang with one task for each processor, wanted when it was submitted."""

import re
from collections.abc import Iterator
from math import ceil

from treadle.model.errors import InputError
from treadle.model.job import Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import MILLI, Resources
from treadle.traces.builder import JobBuilder
from treadle.traces.rows import Row, untitled_rows
from treadle.traces.source import Source
from treadle.traces.trace import Trace, check_node_count

_COLUMNS = (
    *("id", "submit", "wait", "run", "processors", "cpu_time", "used_kib", "asked_processors", "asked_time"),
    *("asked_kib", "status", "user", "group", "program", "queue", "partition", "predecessor", "think_time"),
)
_UNREAD = ("cpu_time", "status", "group", "program", "partition", "predecessor", "think_time")


def read(source: Source, trace: Trace) -> None:
    header: dict[str, int] = {}
    largest_mib = widest = 0
    unread: set[str] = set()
    for row in untitled_rows(_without_comments(source, header), _COLUMNS):
        submit_s, wait_s, run_s, asked_s = (_known(row, name) for name in ("submit", "wait", "run", "asked_time"))
        unread.update(name for name in _UNREAD if not row.text(name).startswith("-1"))
        if submit_s is None:
            raise InputError("this is unknown", place="submit")
        named = {name: f"{name}{row.text(name)}" for name in ("user", "queue") if _known(row, name) is not None}
        builder = JobBuilder(
            row.text("id"), round((header.get("UnixStartTime", 0) + submit_s) * 1000), gang=True, **named
        )
        count = ceil(_known(row, "processors") or _known(row, "asked_processors") or 0)
        if run_s and count:
            kib = _known(row, "asked_kib") or _known(row, "used_kib")
            size = Resources(ceil(kib / 1024) if kib else trace.settings.container_size.memory_mib, MILLI)
            largest_mib, widest = max(largest_mib, size.memory_mib), max(widest, count)
            start_ms = None if wait_s is None else builder.submit_ms + round(wait_s * 1000)
            builder.run(Tasks(0, size), start_ms, ceil(run_s * 1000), count, limit_ms=round((asked_s or 0) * 1000))
        else:
            trace.leave_out("no usable times" if count else "no processors", builder.id, "0", max(1, count))
        trace.add_job(builder.build())
    source.place = ""
    if unread:
        trace.note(f"SWF's columns that are left out: {', '.join(name for name in _UNREAD if name in unread)}.")
    if (processors := header.get("MaxProcs") or header.get("MaxNodes", 0)) >= widest > 0:
        _add_nodes(header.get("MaxNodes") or processors, processors, largest_mib, trace)


def _without_comments(source: Source, header: dict[str, int]) -> Iterator[str]:
    for line in source.lines():
        if not line.lstrip().startswith(";"):
            yield line
        elif match := re.match(r"[\s;]+(UnixStartTime|MaxNodes|MaxProcs):\s*(\d{1,12})\b", line):
            header[match[1]] = int(match[2])


def _known(row: Row, name: str) -> float | None:
    if not re.fullmatch(r"\d{1,15}(\.\d*)?|-1(\.0*)?", text := row.text(name)):
        raise InputError(f"{text!r} is neither an amount nor -1", place=name)
    return None if text[0] == "-" else float(text)


def _add_nodes(count: int, processors: int, processor_mib: int, trace: Trace) -> None:
    check_node_count(count)
    for number in range(count):
        if cpus := (processors + number) // count:
            trace.seen_nodes[f"node{number}"] = NodeSpec(f"node{number}", Resources(cpus * processor_mib, cpus * MILLI))
    trace.nodes_note = "The nodes are those of the file's header, with memory enough for any job."
