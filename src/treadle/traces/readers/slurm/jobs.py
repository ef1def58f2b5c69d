"""From Slurm's allocations to jobs. Each is a gang with one task on each of its nodes, wanted once it was eligible."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise
from operator import itemgetter

from msgspec import Struct

from treadle.model.devices import Device
from treadle.model.errors import InputError
from treadle.model.job import Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.traces import shares
from treadle.traces.draft import Draft
from treadle.traces.intake import MAX_NODES, TOO_MANY_NODES, Intake
from treadle.traces.readers.nodes import MAX_DEVICES
from treadle.traces.readers.slurm import syntax
from treadle.traces.readers.slurm.binding import Binding, with_partitions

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


class SlurmAllocation(Struct, gc=False, eq=False):
    """One run of a job. Its amounts are over all its nodes, and 0 where they are unknown."""

    id: str
    cluster: str
    name: str
    user: str = ""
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


class SlurmAccounting:
    """Gathers all files first, as dumps may overlap, and what a job may run on depends on all the others."""

    def __init__(self, intake: Intake) -> None:
        self.intake = intake
        self.runs: dict[tuple[str, str, int], list[SlurmAllocation]] = {}  # by cluster, id and time of submission

    def add(self, allocations: Iterable[SlurmAllocation]) -> None:
        """Of two looks at one run, the later counts."""
        for new in allocations:
            runs = self.runs.setdefault((new.cluster, new.id, new.submit_ms), [])
            if same := [run for run in runs if run.start_ms == new.start_ms or not (run.start_ms and new.start_ms)]:
                runs[runs.index(same[0])] = max(same[0], new, key=lambda run: (run.duration_ms, not run.running))
            else:
                runs.append(new)
        self.intake.check_room(len(self.runs))

    def finish(self) -> None:
        intake = self.intake
        for runs in self.runs.values():
            runs.sort(key=lambda run: run.start_ms or 0)
            for earlier, later in pairwise(runs):
                later.wanted_ms = min(later.start_ms or 0, max(later.wanted_ms, earlier.end_ms or 0))
        every = [run for runs in self.runs.values() for run in runs]
        for run in every:
            if run.running and 0 < run.limit_ms < run.duration_ms - RUNAWAY_MS:
                intake.warn(_RUNAWAY)
                run.duration_ms, run.running = run.limit_ms, False
                run.end_ms = run.start_ms and run.start_ms + run.limit_ms
        ran = [run for run in every if run.duration_ms > 0]
        if len({run.cluster for run in ran} - {""}) > 1:
            intake.warn("the jobs are of several clusters, and are replayed as one; give sacct -M to pick one")
        listed = intake.given_nodes or intake.nodes
        nodes = listed or (self._seen_nodes(ran) if all(run.hosts and run.start_ms for run in ran) else {})
        partitions = defaultdict(set)
        for hosts, partition in {(run.hosts, run.partition) for run in ran if run.partition}:
            for host in syntax.hosts(hosts):
                partitions[host].add(partition)
        nodes |= with_partitions(nodes, partitions, intake)
        if nodes and not listed:
            intake.seen_nodes |= nodes
            intake.seen_described = True
            intake.nodes_note = "The nodes are those that ran jobs, each as large as the most that it held at once."
        binding = Binding(nodes, {run.partition for run in ran}, intake)
        for run in every:
            self._add_job(run, binding, bool(listed))

    def _add_job(self, run: SlurmAllocation, binding: Binding, listed: bool) -> None:
        draft = Draft(run.id, run.wanted_ms, queue=run.partition, user=run.user, name=run.name)
        if run.duration_ms <= 0:
            self.intake.leave_out("no usable times" if run.start_ms else "never started", run.id, "0")
        else:
            placement, allowed = binding.of(run.partition, run.gpu_types if run.gpus and not run.any_gpu else ())
            total = self._total(run, allowed.usual if listed else None)
            split = even = shares.even(total, run.nodes)
            if listed and run.nodes > 1 and not allowed.hold(split, apart=split.tasks == run.nodes):
                hosts = [binding.nodes.get(host) for host in syntax.hosts(run.hosts)]
                rooms = [host.resources for host in hosts if host] if hosts and all(hosts) else allowed.largest(total)
                split = shares.to_fit(total, rooms[: run.nodes]) or split
            if split.tasks == run.nodes > 1 and split == even:
                draft.spec["per_node"] = 1
            elif run.nodes > 1:
                self.intake.note(_UNEVEN)
            draft.spec["gang"] = split.tasks > 1
            shape = Tasks(0, split.size, placement=placement)
            draft.run(shape, run.start_ms, run.duration_ms, split.tasks, run.limit_ms)
            draft.finish_ms = run.end_ms if run.start_ms else None
            for note, holds in ((_RUNNING, run.running), (_WHOLE_NODES, not run.cpus)):
                if holds:
                    self.intake.note(note)
            if run.cpus and not run.memory_mib:
                self.intake.note(_NO_MEMORY)
        self.intake.add_job(draft.job(), key=("slurm", len(self.intake.entries)))

    def _total(self, run: SlurmAllocation, node: Resources | None) -> dict[str, int]:
        settings = self.intake.settings
        if run.cpus:
            assumed = {MEMORY: run.memory_mib or settings.container_size.memory_mib * run.nodes}
        else:
            assumed = {name: amount * run.nodes for name, amount in (node or settings.node_size).amounts().items()}
        known = {MEMORY: run.memory_mib, CPU: run.cpus * MILLI, GPU: run.gpus * MILLI}
        return assumed | {name: amount for name, amount in known.items() if amount}

    def _seen_nodes(self, runs: Sequence[SlurmAllocation]) -> dict[str, NodeSpec]:
        held: defaultdict[str, list[tuple[SlurmAllocation, Resources]]] = defaultdict(list)
        for run in runs:
            size, tasks = shares.even(self._total(run, None), run.nodes)
            for number, host in enumerate(syntax.hosts(run.hosts)):
                held[host] += [(run, size)] * len(range(number, tasks, run.nodes)[: MAX_DEVICES + 1])
            if len(held) > MAX_NODES:
                raise InputError(TOO_MANY_NODES)
        return {host: _seen_node(host, each) for host, each in held.items() if each}


def _seen_node(host: str, held: list[tuple[SlurmAllocation, Resources]]) -> NodeSpec:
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


def _peak(held: Iterable[tuple[SlurmAllocation, int]]) -> int:
    """It is not recorded when a job was suspended, so such a job is not added to those beside it."""
    changes, largest = [], 0
    for run, tasks in groupby(held, key=itemgetter(0)):
        amount = sum(amount for _, amount in tasks)
        largest, start_ms = max(largest, amount), run.start_ms or 0
        if amount and (run.end_ms or 0) - start_ms < run.duration_ms + SUSPENDED_MS:
            changes += [(start_ms, amount), (start_ms + run.duration_ms, -amount)]
    return max(largest, max(accumulate(change for _, change in sorted(changes)), default=0))
