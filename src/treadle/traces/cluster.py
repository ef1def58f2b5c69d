"""The nodes to replay on: those that the user describes, those that the trace knows, or enough for its jobs."""

import re
from collections import Counter
from collections.abc import Sequence
from math import ceil

from msgspec.structs import replace

from treadle.model.attributes import check_types
from treadle.model.errors import InputError
from treadle.model.nodes import DEFAULT_RACK, NodeSpec
from treadle.model.resources import GPU, MEMORY, MILLI, Resources
from treadle.model.settings.replay import ReplaySettings
from treadle.model.units import parse_amounts
from treadle.model.workload import RecordedJob
from treadle.traces.demand import UseOverTime
from treadle.traces.options import amounts_text
from treadle.traces.readers.nodes import ALIASES, MAX_DEVICES, add_described
from treadle.traces.rows import Row
from treadle.traces.trace import MAX_NODES, Trace

SHORT_FORM = re.compile(r"\s*(\d{1,9})\s*(?:nodes?\s*)?(?:(?:[x*\u00d7:]|of)(.+))?", re.IGNORECASE | re.DOTALL)
MAX_GPUS = 2_000_000
SPARE = 1.25  # room that a made-up cluster has over its load
_WORDS = ("rack", "label", "labels", "model", "gpu_model", "gpu_memory", "partition", "partitions")


def parse_nodes(text: str, settings: ReplaySettings) -> list[NodeSpec]:
    """'20 x 64G, 16 cpus, 4 gpus, model=A100 + 5 x 32G, rack=old, label=slow'."""
    trace = Trace(settings)
    for part in text.split("+"):
        if not (match := SHORT_FORM.fullmatch(part)):
            raise InputError(f"{part.strip()!r} does not describe nodes; write it like '20 x 64G, 16 cpus, 4 gpus'")
        cells, amounts = {"count": match[1]}, []
        for item in match[2].split(",") if match[2] else ():
            name, _, value = item.partition("=")
            if (name := re.sub(r"[.-]", "_", name.strip().lower())) in _WORDS:
                cells[ALIASES.get(name, name)] = value.strip()
            else:
                amounts.append(item)
        if amounts:
            cells["resources"] = amounts_text(parse_amounts(",".join(amounts)))
        add_described(Row(cells, {}), trace)
    return list(trace.nodes.values())


def listed_nodes(trace: Trace) -> list[NodeSpec]:
    nodes = list((trace.nodes or trace.seen_nodes).values())
    check_types((node.name, attribute) for node in nodes for attribute in node.attributes)
    shared = trace.shared_labels
    return [replace(node, exclusive=False) if shared.intersection(node.labels[:1]) else node for node in nodes]


def within_limits(nodes: list[NodeSpec]) -> list[NodeSpec]:
    """Refuses more GPUs than a replay can hold in memory, as after a mistyped count."""
    gpus = [node.resources.amounts().get(GPU, 0) // MILLI for node in nodes]
    if max(gpus) > MAX_DEVICES:
        raise InputError(f"a node would have {max(gpus):,} GPUs; the limit is {MAX_DEVICES:,}")
    if sum(gpus) > MAX_GPUS:
        raise InputError(f"the nodes would have {sum(gpus):,} GPUs; the limit is {MAX_GPUS:,}")
    return nodes


def named_hosts(trace: Trace) -> dict[str, str]:
    """The rack of each host that a trace names."""
    racks: dict[str, str] = {}
    for place in trace.places.values():
        if place.host:
            racks[place.host] = racks.get(place.host) or place.rack
    return {host: rack or DEFAULT_RACK for host, rack in racks.items()}


def own_nodes(jobs: Sequence[RecordedJob], trace: Trace) -> list[NodeSpec]:
    """The nodes to use when --nodes is not given."""
    if trace.nodes:
        return listed_nodes(trace)
    if not trace.seen_described and sum(map(_unconstrain, jobs)):
        trace.warn("labels and constraints are passed over, as no node is described; describe them with --nodes")
    if trace.seen_nodes:
        trace.note(f"{trace.nodes_note} Set them with --nodes.")
    return listed_nodes(trace) or _assumed_nodes(jobs, trace)


def _assumed_nodes(jobs: Sequence[RecordedJob], trace: Trace) -> list[NodeSpec]:
    """The trace's hosts, or as many nodes as its load needs. Either way, each job fits."""
    size, racks = _assumed_size(jobs, trace.settings.node_size), named_hosts(trace)
    whose = "the trace's hosts" if racks else "enough for the trace's load"
    count = max(len(racks) or _needed_count(jobs, size), *(_gang_nodes(job, size) for job in jobs if job.spec.gang), 1)
    if count > MAX_NODES:
        raise InputError(f"these jobs need more than the limit of {MAX_NODES:,} nodes; name some with --nodes")
    spare_names = (name for number in range(2 * count) if (name := f"node{number}") not in racks)
    racks |= {next(spare_names): DEFAULT_RACK for _ in range(count - len(racks))}
    each = amounts_text(size.amounts())
    trace.note(f"No nodes are listed, so the cluster is {whose}: '{count} x {each}'. Set it with --nodes.")
    return [NodeSpec(host, size, rack) for host, rack in racks.items()]


def _assumed_size(jobs: Sequence[RecordedJob], usual: Resources) -> Resources:
    """The usual node size, grown until any job's master and its tasks for one node fit on it."""
    needs = {
        (tasks.size, job.spec.per_node or 1, job.spec.master or Resources())
        for job in jobs
        for stage in job.spec.stages
        for tasks in stage
    }
    amounts = Counter(usual.amounts())
    for size, count, master in needs:
        tasks_amounts = Counter({name: amount * count for name, amount in size.amounts().items()})
        amounts |= tasks_amounts + Counter(master.amounts())
    return Resources.of({name: n if name == MEMORY else ceil(n / MILLI) * MILLI for name, n in amounts.items()})


def _needed_count(jobs: Sequence[RecordedJob], size: Resources) -> int:
    """How many nodes the recorded peak needs or, with no recorded times, the mean load."""
    recorded = all(job.recorded_finish_ms is not None for job in jobs)
    median_ms = sorted(job.longest_ms() for job in jobs)[len(jobs) // 2]
    span_ms = max(jobs[-1].submit_ms - jobs[0].submit_ms, median_ms, 1)
    use, room = UseOverTime(), size.amounts()
    for job in jobs:
        for period in job.recorded_use() if recorded else [(0, span_ms, job.mean_use(span_ms))]:
            use.add(*period)
    peak = max((most / room[resource] for resource, _, held in use.levels() if (most := max(held))), default=0)
    return ceil(round(peak * SPARE, 6))


def _gang_nodes(job: RecordedJob, size: Resources) -> int:
    room, count = size.amounts(), int(job.spec.master is not None)
    for _, tasks, _ in job.groups():
        fitting = min((room[name] // amount for name, amount in tasks.size.amounts().items() if amount), default=1)
        count += ceil(tasks.count / (job.spec.per_node or fitting))
    return count


def _unconstrain(job: RecordedJob) -> bool:
    """Removes a job's labels and constraints, which assumed nodes could not match. Returns whether it had any."""
    before = job.spec
    placed = [tasks for stage in before.stages for tasks in stage if tasks.placement or tasks.task_label]
    if not placed and not before.label and not before.master_label:
        return False
    stages = tuple(
        tuple(
            replace(tasks, placement=tasks.placement and replace(tasks.placement, where=None), task_label="")
            for tasks in stage
        )
        for stage in before.stages
    )
    job.spec = replace(before, label="", master_label="", stages=stages)
    return job.spec != before
