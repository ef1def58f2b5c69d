"""From rows of Slurm's accounting to jobs. Each is a gang with one task a node, which arrives once it is eligible."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from sys import intern
from typing import NamedTuple

from msgspec import Struct

from treadle.model.devices import Device
from treadle.model.errors import InputError
from treadle.model.job import Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_memory_mib
from treadle.traces.builder import JobBuilder, split_evenly, split_to_fit
from treadle.traces.readers.nodes import MAX_DEVICES
from treadle.traces.readers.slurm import syntax
from treadle.traces.readers.slurm.constraints import SlurmConstraints, with_partitions
from treadle.traces.rows import Row
from treadle.traces.times import FIRST_DATE_MS
from treadle.traces.trace import Trace, check_node_count

SUSPENDED_MS = 60_000  # a job that was on its nodes this much longer than it ran gave way to others meanwhile
_RUNNING = "Jobs that were still running, which last until the file was made: {}."
RUNAWAY_MS = 86_400_000
_RUNAWAY = "jobs with no end, over a day past their time limit: {}; Slurm has lost track of those, so they end at it"
_WHOLE_NODES = "Jobs with no number of CPUs, which take whole nodes: {}."
_NO_MEMORY = "Jobs with no amount of memory, which take that of replay.container_size on each node: {}."
_UNEVEN = (
    "Jobs that were spread unevenly over their nodes, which Slurm does not record: {}. Each is a gang of smaller tasks"
    " on any nodes, with all its GPUs, and as much of the rest as fits."
)
# JobName is the only free text, and comes last, so that a bar in it shifts nothing.
FIELDS = (
    "JobID,User,Account,Partition,Submit,Eligible,Start,End,Elapsed,Suspended,Timelimit,"
    "NNodes,NCPUS,ReqMem,ReqTRES,AllocTRES,NodeList,JobName"
)
HOW = f"save it with: TZ=UTC sacct -a -X -P -D --noconvert -S DATE -o {FIELDS}"
COLUMNS = (
    *FIELDS.lower().split(","),
    *("jobidraw", "uid", "cluster", "elapsedraw", "timelimitraw", "allocnodes", "reqnodes", "alloccpus", "reqcpus"),
    *("allocgres", "reqgres", "constraints"),
)
_PER_CPU_FLAG = 1 << 31  # some versions print it as part of a memory per CPU
# No job asks for these.
_MEASURES = ("billing", "energy", "vmem", "pages", "fs/", "ic/", "gres/gpumem", "gres/gpuutil")


class _JobRun(Struct, gc=False, eq=False):
    """One run of a job. Its amounts are over all its nodes, and 0 where they are unknown."""

    id: str
    cluster: str
    name: str
    user: str = ""
    account: str = ""
    partition: str = ""
    submit_ms: int = 0
    wanted_ms: int = 0
    start_ms: int | None = None
    end_ms: int | None = None
    duration_ms: int = 0
    limit_ms: int = 0
    running: bool = False
    hosts: str = ""
    nodes: int = 1
    cpus: int = 0
    memory_mib: int = 0
    gpus: int = 0
    gpu_types: tuple[str, ...] = ()
    any_gpu: bool = False  # it is known to have asked for no type


class _SlurmAccounting:
    """Gathers all files first, as dumps may overlap, and what a job may run on depends on all the others."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.runs: dict[tuple[str, str, int], list[_JobRun]] = {}  # by cluster, id and time of submission

    def add(self, allocations: Iterable[_JobRun]) -> None:
        """Where dumps overlap and record one run twice, the later record is kept."""
        for new in allocations:
            runs = self.runs.setdefault((new.cluster, new.id, new.submit_ms), [])
            if same := [run for run in runs if run.start_ms == new.start_ms or not (run.start_ms and new.start_ms)]:
                runs[runs.index(same[0])] = max(same[0], new, key=lambda run: (run.duration_ms, not run.running))
            else:
                runs.append(new)
        self.trace.check_room(len(self.runs))

    def finish(self) -> None:
        trace = self.trace
        for runs in self.runs.values():
            runs.sort(key=lambda run: run.start_ms or 0)
            for earlier, later in pairwise(runs):
                later.wanted_ms = min(later.start_ms or 0, max(later.wanted_ms, earlier.end_ms or 0))
        every = [run for runs in self.runs.values() for run in runs]
        for run in every:
            if run.running and 0 < run.limit_ms < run.duration_ms - RUNAWAY_MS:
                trace.warn(_RUNAWAY)
                run.duration_ms, run.running = run.limit_ms, False
                run.end_ms = run.start_ms and run.start_ms + run.limit_ms
        ran = [run for run in every if run.duration_ms > 0]
        if len({run.cluster for run in ran} - {""}) > 1:
            trace.warn("the jobs are of several clusters, and are replayed as one; give sacct -M to pick one")
        listed = trace.given_nodes or trace.nodes
        nodes = listed or (self._seen_nodes(ran) if all(run.hosts and run.start_ms for run in ran) else {})
        partitions = defaultdict(set)
        for hosts, partition in {(run.hosts, run.partition) for run in ran if run.partition}:
            for host in syntax.hosts(hosts):
                partitions[host].add(partition)
        nodes |= with_partitions(nodes, partitions, trace)
        if nodes and not listed:
            trace.seen_nodes |= nodes
            trace.seen_described = True
            trace.nodes_note = "The nodes are those that ran jobs, each as large as the most that it held at once."
        constraints = SlurmConstraints(nodes, {run.partition for run in ran}, trace)
        for run in every:
            self._add_job(run, constraints, bool(listed))

    def _add_job(self, run: _JobRun, constraints: SlurmConstraints, listed: bool) -> None:
        builder = JobBuilder(
            run.id, run.wanted_ms, queue=run.partition, user=run.user, name=run.name, project=run.account
        )
        if run.duration_ms <= 0:
            self.trace.leave_out("no usable times" if run.start_ms else "never started", run.id, "0")
        else:
            placement, eligible = constraints.of(run.partition, run.gpu_types if run.gpus and not run.any_gpu else ())
            total = self._total(run, eligible.usual if listed else None)
            split = even = split_evenly(total, run.nodes)
            if listed and run.nodes > 1 and not eligible.hold(split, apart=split.tasks == run.nodes):
                hosts = [constraints.nodes.get(host) for host in syntax.hosts(run.hosts)]
                rooms = [host.resources for host in hosts if host] if hosts and all(hosts) else eligible.largest(total)
                split = split_to_fit(total, rooms[: run.nodes]) or split
            if split.tasks == run.nodes > 1 and split == even:
                builder.spec["per_node"] = 1
            elif run.nodes > 1:
                self.trace.note(_UNEVEN)
            builder.spec["gang"] = split.tasks > 1
            shape = Tasks(0, split.size, placement=placement)
            builder.run(shape, run.start_ms, run.duration_ms, split.tasks, run.limit_ms)
            builder.finish_ms = run.end_ms if run.start_ms else None
            if run.running:
                self.trace.note(_RUNNING)
            if not (run.cpus and run.memory_mib):
                self.trace.note(_NO_MEMORY if run.cpus else _WHOLE_NODES)
        self.trace.add_job(builder.build(), key=("slurm", len(self.trace.entries)))

    def _total(self, run: _JobRun, node: Resources | None) -> dict[str, int]:
        settings = self.trace.settings
        if run.cpus:
            assumed = {MEMORY: run.memory_mib or settings.container_size.memory_mib * run.nodes}
        else:
            assumed = {name: amount * run.nodes for name, amount in (node or settings.node_size).amounts().items()}
        known = {MEMORY: run.memory_mib, CPU: run.cpus * MILLI, GPU: run.gpus * MILLI}
        return assumed | {name: amount for name, amount in known.items() if amount}

    def _seen_nodes(self, runs: Sequence[_JobRun]) -> dict[str, NodeSpec]:
        held: defaultdict[str, list[tuple[_JobRun, Resources]]] = defaultdict(list)
        for run in runs:
            size, tasks = split_evenly(self._total(run, None), run.nodes)
            for number, host in enumerate(syntax.hosts(run.hosts)):
                held[host] += [(run, size)] * len(range(number, tasks, run.nodes)[: MAX_DEVICES + 1])
            check_node_count(len(held))
        return {host: _seen_node(host, each) for host, each in held.items() if each}


def _seen_node(host: str, held: list[tuple[_JobRun, Resources]]) -> NodeSpec:
    amounts = [(run, size.amounts()) for run, size in held]
    peaks = {name: _peak((run, each.get(name, 0)) for run, each in amounts) for name in (MEMORY, CPU, GPU)}
    models = []
    for model in sorted({run.gpu_types[0] for run, _ in held if len(run.gpu_types) == 1}):
        most = _peak((run, each.get(GPU, 0)) for run, each in amounts if run.gpu_types == (model,))
        models += [model] * min(most // MILLI, MAX_DEVICES + 1)
    if models:
        models += [models[0] if len(set(models)) == 1 else ""] * min(peaks[GPU] // MILLI - len(models), MAX_DEVICES)
        peaks[GPU] = len(models) * MILLI
    devices = tuple(Device(GPU, str(number), model=model) for number, model in enumerate(models))
    return NodeSpec(host, Resources.of(peaks), devices=devices)


def _peak(held: Iterable[tuple[_JobRun, int]]) -> int:
    """It is not recorded when a job was suspended, so such a job is not added to those beside it."""
    changes, largest = [], 0
    for run, tasks in groupby(held, key=itemgetter(0)):
        amount = sum(amount for _, amount in tasks)
        largest, start_ms = max(largest, amount), run.start_ms or 0
        if amount and (run.end_ms or 0) - start_ms < run.duration_ms + SUSPENDED_MS:
            changes += [(start_ms, amount), (start_ms + run.duration_ms, -amount)]
    return max(largest, max(accumulate(change for _, change in sorted(changes)), default=0))


class _Tres(NamedTuple):
    nodes: int
    cpus: int
    memory_mib: int
    gpus: int
    gpu_types: tuple[str, ...]
    others: tuple[str, ...]


def add_rows(rows: Iterable[Row], columns: Collection[str], trace: Trace) -> None:
    """A job that still runs lasts until the last time in its file."""
    if "submit" not in columns and "eligible" not in columns:
        trace.note("The file has no Submit column, so each job arrives when it started, and its wait is unknown.")
    found: list[_JobRun] = []
    last_ms = steps = 0
    for row in rows:
        id = row.text("jobid") or (row.need("jobidraw", str) if "jobidraw" in columns else "")
        if "." in id:  # a step, which runs inside its job's allocation
            steps += 1
            continue
        if not id and "jobid" in columns:
            row.need("jobid", str)
        job = _JobRun(id or str(len(found) + 1), row.text("cluster"), name=row.text("jobname"))
        job.user = intern(row.text("user") or row.text("uid", "default"))
        job.account = intern(row.text("account"))
        job.partition = intern(row.text("partition").split(",")[0])
        _read_times(job, row, columns, trace)
        _read_size(job, row, trace)
        last_ms = max(last_ms, job.submit_ms, job.start_ms or 0, job.end_ms or 0)
        found.append(job)
        trace.check_room(len(found))
    if steps and not found:
        raise InputError(f"each JobID has a point, and so names a step and not a job; {HOW}")
    for job in found:
        if job.running and job.start_ms and job.end_ms is None:
            job.duration_ms = min(last_ms - job.start_ms, job.limit_ms or last_ms)
            job.end_ms = job.start_ms + job.duration_ms
    trace.gatherer(_SlurmAccounting).add(found)


def _read_times(job: _JobRun, row: Row, columns: Collection[str], trace: Trace) -> None:
    times_ms = (row.get(name, trace.times.parse_ms, None) for name in ("submit", "eligible", "start", "end"))
    submit_ms, eligible_ms, start_ms, end_ms = trace.times.in_order(times_ms)
    elapsed_ms = row.get("elapsed", syntax.span_ms, None) or row.get("elapsedraw", syntax.span_ms, None)
    suspended_ms = row.get("suspended", syntax.span_ms, 0)
    if "start" not in columns and end_ms and elapsed_ms:
        start_ms = end_ms - elapsed_ms - suspended_ms
    job.submit_ms = submit_ms or eligible_ms or start_ms or end_ms or 0
    if 0 < job.submit_ms < FIRST_DATE_MS:
        raise InputError("this is not a date; if a spreadsheet saved it, format the column as dates", place="submit")
    if not job.submit_ms and "submit" in columns:
        row.need("submit", str)
    # A job that never ran may be eligible only at a time to come, which says nothing of when the file was made.
    job.wanted_ms = min(max(job.submit_ms, eligible_ms or 0), start_ms or end_ms or job.submit_ms)
    if not start_ms and elapsed_ms:
        job.wanted_ms = max(job.submit_ms, eligible_ms or 0)
    job.limit_ms = row.get("timelimit", syntax.span_ms, 0) or row.get("timelimitraw", syntax.minutes_ms, 0)
    job.running = bool(start_ms) and "end" in columns and not end_ms
    job.start_ms, job.end_ms = start_ms, end_ms
    if elapsed_ms is not None:
        job.duration_ms = elapsed_ms
        if start_ms and (not end_ms or end_ms < start_ms + elapsed_ms):
            job.end_ms = start_ms + elapsed_ms + suspended_ms
    elif start_ms and end_ms:
        job.duration_ms = end_ms - start_ms - suspended_ms
        if end_ms < start_ms:
            trace.warn("jobs that end before they start: {}; if the clocks went back, give --time-zone")
    elif "elapsed" in row or "elapsedraw" in row:
        job.running = False


def _read_size(job: _JobRun, row: Row, trace: Trace) -> None:
    """What it was given, or else what it asked for."""
    given, asked = (row.get(name, _tres, _NO_TRES) for name in ("alloctres", "reqtres"))
    job.hosts = intern(row.text("nodelist"))
    counts = (row.get(name, syntax.count, 0) for name in ("nnodes", "allocnodes"))
    listed = row.get("nodelist", _host_count, 0)
    job.nodes = next(filter(None, counts), 0) or given.nodes or listed or row.get("reqnodes", syntax.count, asked.nodes)
    job.nodes = max(1, job.nodes)
    if listed != job.nodes:
        job.hosts = ""
    counts = (row.get(name, syntax.count, 0) for name in ("ncpus", "alloccpus"))
    job.cpus = next(filter(None, counts), 0) or given.cpus or row.get("reqcpus", syntax.count, 0) or asked.cpus
    job.memory_mib = given.memory_mib or _asked_mib(row, job) or asked.memory_mib
    job.gpus, job.gpu_types = given.gpus or asked.gpus, given.gpu_types or asked.gpu_types
    older = row.get("allocgres", _tres_of_gres, _NO_TRES), row.get("reqgres", _tres_of_gres, _NO_TRES)
    job.gpus = job.gpus or older[0].gpus or older[1].gpus * job.nodes
    job.gpu_types = job.gpu_types or older[1].gpu_types or older[0].gpu_types
    job.any_gpu = bool(asked.gpus and not asked.gpu_types and "constraints" not in row)
    if job.duration_ms or job.running:
        if "constraints" in row:
            trace.warn("jobs whose Constraints are left out, but for the type of GPU that they got: {}")
        for name in given.others or asked.others or older[1].others:
            trace.warn(f"jobs whose {name} is left out: {{}}")


@lru_cache(maxsize=4096)
def _host_count(text: str) -> int:
    return len(syntax.hosts(text))


def _tres(text: str) -> _Tres:
    """'cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=8G,node=1'."""
    pairs = (item.partition("=") for item in text.split(","))
    row = Row({name: value for name, _, value in pairs if value}, {})
    typed = {name: row.need(name, syntax.count) for name in row.cells if name.startswith("gres/gpu:")}
    known = ("node", "cpu", "mem", "gres/gpu", *typed)
    return _Tres(
        row.get("node", syntax.count, 0),
        row.get("cpu", syntax.count, 0),
        row.get("mem", parse_memory_mib, 0),
        row.get("gres/gpu", syntax.count, sum(typed.values())),
        tuple(name.partition(":")[2] for name, number in typed.items() if number),
        tuple(name for name in row.cells if name not in known and not name.startswith(_MEASURES)),
    )


def _tres_of_gres(text: str) -> _Tres:
    """Before Slurm 20.11. ReqGRES is for each node, and AllocGRES for the job."""
    named = ((f"gres/{name}{kind and ':'}{kind}", number) for name, kind, number in syntax.gres(text))
    return _tres(",".join(f"{name}={number}" for name, number in named))


_NO_TRES = _tres("")


def _asked_mib(row: Row, job: _JobRun) -> int:
    """Of the whole job. A last letter n means for each node, and c for each CPU."""
    text = row.text("reqmem", "0")
    mib = Row({"reqmem": text.rstrip("nc")}, {}).need("reqmem", parse_memory_mib)
    if mib >= _PER_CPU_FLAG:
        return (mib - _PER_CPU_FLAG) * job.cpus
    return mib * {"n": job.nodes, "c": job.cpus}.get(text[-1], 1)
