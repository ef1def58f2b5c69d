"""Slurm's accounting. A job is a gang with one task on each of its nodes, wanted from when it became eligible."""

import re
from collections.abc import Iterator
from itertools import accumulate, islice, product
from math import ceil

from treadle.model.errors import InputError
from treadle.model.jobs import Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_memory_mib
from treadle.traces.draft import Draft
from treadle.traces.intake import MAX_NODES, Intake
from treadle.traces.moments import FIRST_DATE_MS
from treadle.traces.rows import Row, Table, milliseconds
from treadle.traces.source import Source

FIELDS = "JobID,JobName,User,Partition,Submit,Eligible,Start,End,Timelimit,NNodes,NCPUS,ReqMem,AllocTRES,NodeList"
_HOW = f"save it with: sacct -a -X -P -S DATE -o {FIELDS}"
_XDMOD = (
    "jobid|jobidraw|cluster|partition|qos|account|group|gid|user|uid|submit|eligible|start|end|elapsed|exitcode|state"
    "|nnodes|ncpus|reqcpus|reqmem|reqtres|alloctres|timelimit|nodelist|jobname\n"
)
_COLUMNS = (*FIELDS.lower().split(","), "jobidraw", "elapsed", "alloccpus")
_NO_VALUE = ("Unknown", "None", "None assigned", "UNLIMITED", "Partition_Limit", "INVALID", "0?")
_PER_CPU_FLAG = 1 << 31  # some versions print it as part of a memory per CPU
Holdings = dict[str, list[tuple[int, int, Resources]]]  # by host: a moment, 1 or -1, and the size taken or given back


def read(source: Source, intake: Intake) -> None:
    table = Table(_with_header(source.lines()), _COLUMNS, unquoted="|", free_text=("jobname", "submitline", "comment"))
    if not ({"submit", "eligible", "start"} & set(table.names) and {"elapsed", "end"} & set(table.names)):
        raise InputError(f"it lacks the jobs' times; {_HOW}")
    holdings: Holdings | None = {}
    for row in table:
        row.cells = {name: cell for name, cell in row.cells.items() if cell not in _NO_VALUE}
        id = row.text("jobid") or row.need("jobidraw", str)
        if "." in id:  # a step
            continue
        submit_ms, eligible_ms, start_ms, end_ms = (
            row.get(name, intake.calendar.moment_ms, None) for name in ("submit", "eligible", "start", "end")
        )
        spec = {"user": row.text("user", "default"), "name": row.text("jobname")}
        wanted_ms = max(submit_ms or 0, eligible_ms or 0) or row.need("start", intake.calendar.moment_ms)
        if wanted_ms < FIRST_DATE_MS:
            raise InputError(
                "this is not a date; if a spreadsheet saved it, format the column as dates", place="submit"
            )
        draft = Draft(id, min(wanted_ms, start_ms or wanted_ms), queue=row.text("partition").split(",")[0], **spec)
        duration_ms = row.get("elapsed", _span_ms, end_ms - start_ms if end_ms and start_ms else 0)
        if duration_ms > 0:
            count, size = _layout(row, intake.settings.container_size)
            draft.spec |= {"gang": True, "per_node": 1} if count > 1 else {}
            draft.run(Tasks(0, size), start_ms, duration_ms, count, limit_ms=row.get("timelimit", _span_ms, 0))
            hosts = list(islice(_hosts(row.text("nodelist")), count + 1))
            if holdings is not None and start_ms and len(hosts) == count:
                for host in hosts:
                    holdings.setdefault(host, []).extend(((start_ms, 1, size), (start_ms + duration_ms, -1, size)))
            else:
                holdings = None
        else:
            intake.leave_out("no usable times" if start_ms else "never started", id, "0")
        intake.add_job(draft.job(), key=("slurm", row.text("cluster"), id, submit_ms))
    for host, changes in (holdings or {}).items():
        _add_node(host, sorted(changes, key=lambda change: change[:2]), intake)


def _with_header(lines: Iterator[str]) -> Iterator[str]:
    """A file with no header has XDMoD's columns."""
    for line in lines:
        if line.strip():
            if re.match(r"\s*\d[^|]*(\|[^|]*){25}", line):
                yield _XDMOD
            elif re.match(r" *JobID\w* +\w[^|,;\t]*$", line):
                raise InputError(f"aligned columns cut their values short; {_HOW}")
            yield line
            yield from lines


def _span_ms(text: str) -> int:
    return milliseconds(f"0:{text}" if text.count(":") == 1 else text)


def _count(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d*)?)(K?)", text)):
        raise InputError(f"{text!r} is not a count")
    return round(float(match[1]) * (1024 if match[2] else 1))


def _layout(row: Row, default: Resources) -> tuple[int, Resources]:
    """The number of nodes, and an even part of the job on each."""
    column = "alloctres" if "alloctres" in row else "reqtres"
    pairs = (item.partition("=") for item in row.text(column).split(","))
    tres = Row({name: value for name, _, value in pairs if value}, {})
    nodes = row.get("nnodes", _count, 0) or tres.get("node", _count, 0) or 1
    counts = (row.get(name, _count, 0) for name in ("ncpus", "alloccpus", "reqcpus"))
    cpus = next(filter(None, counts), 0) or tres.get("cpu", _count, 0) or nodes
    typed_gpus = sum(tres.need(name, _count) for name in tres.cells if name.startswith("gres/gpu:"))
    gres = re.search(r"gpu(?::[A-Za-z]\w*)?:(\d{1,6})", row.text("allocgres") or row.text("reqgres"))
    gpus = tres.get("gres/gpu", _count, typed_gpus) or (int(gres[1]) * nodes if gres else 0)
    memory_mib = tres.get("mem", parse_memory_mib, 0) or _asked_mib(row, nodes, cpus) or default.memory_mib * nodes
    amounts = {MEMORY: ceil(memory_mib / nodes), CPU: ceil(cpus * MILLI / nodes), GPU: ceil(gpus / nodes) * MILLI}
    return nodes, Resources.of(amounts)


def _asked_mib(row: Row, nodes: int, cpus: int) -> int:
    """Of the whole job. A last letter n means for each node, and c for each CPU."""
    text = row.text("reqmem", "0")
    mib = Row({"reqmem": text.rstrip("nc")}, {}).need("reqmem", parse_memory_mib)
    if mib >= _PER_CPU_FLAG:
        return (mib - _PER_CPU_FLAG) * cpus
    return mib * {"n": nodes, "c": cpus}.get(text[-1], 1)


def _hosts(text: str) -> Iterator[str]:
    """'a[01-03,07],b', one name at a time."""
    for name in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        parts = re.split(r"\[([\d,-]+)\]", name)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        yield from map("".join, product(*choices))


def _numbers(ranges: str) -> list[str]:
    spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
    names = (f"{n:0{len(first)}}" for first, last in spans for n in range(int(first), int(last or first) + 1))
    return list(islice(names, MAX_NODES))


def _add_node(host: str, changes: list[tuple[int, int, Resources]], intake: Intake) -> None:
    earlier = intake.seen_nodes.get(host)
    peaks = earlier.resources.amounts() if earlier else {}
    for name in (MEMORY, CPU, GPU):
        held = accumulate(sign * size.amounts().get(name, 0) for _, sign, size in changes)
        peaks[name] = max(peaks.get(name, 0), *held)
    intake.seen_nodes[host] = NodeSpec(host, Resources.of(peaks))
    intake.nodes_note = "The nodes are those that ran jobs, each as large as the most that it held at once."
