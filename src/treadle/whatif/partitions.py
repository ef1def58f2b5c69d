"""Applies the settings' partitions to a record of Slurm's, in which each job's queue is the name of its partition."""

from collections import defaultdict

from msgspec.structs import replace

from treadle.model.expressions import Expression, Placement, all_of
from treadle.model.hostlist import expand
from treadle.model.job import JobSpec, Tasks
from treadle.model.settings import Settings
from treadle.model.workload import Workload
from treadle.traces.partitions import Partitions, in_partitions, partitions_of

NO_PARTITION = "none"  # of a node that the settings have taken out of its last one


def in_set_partitions(settings: Settings, workload: Workload) -> Workload:
    """Each job keeps to its partition's nodes, and waits in its queue. A node that nothing names is in all of them."""
    if not settings.partitions or not any(job.spec.queue in settings.partitions for job in workload.jobs):
        return workload
    from treadle.model.syntax.expression import parse_expression

    named = defaultdict(set)
    for name, partition in settings.partitions.items():
        for host in expand(partition.nodes):
            named[host].add(name)
    everywhere = {name for name, partition in settings.partitions.items() if not partition.nodes}
    nodes = []
    for node in workload.nodes:
        recorded = {*partitions_of(node)}
        names = named[node.name] | (recorded - settings.partitions.keys()) | everywhere
        nodes.append(in_partitions(node, names or [NO_PARTITION]) if recorded or named[node.name] else node)
    partitions = Partitions(nodes)

    def placed(spec: JobSpec) -> JobSpec:
        spec = partitions.moved(spec, spec.queue)  # a recorded partition's constraint must follow the new members too
        if not (partition := settings.partitions.get(spec.queue)):
            return spec
        if partition.where:
            where = parse_expression(partition.where)
            spec = replace(spec, stages=tuple(tuple(_within(tasks, where) for tasks in stage) for stage in spec.stages))
        return replace(spec, queue=partition.queue or spec.queue)

    return replace(workload, nodes=nodes, jobs=[replace(job, spec=placed(job.spec)) for job in workload.jobs])


def _within(tasks: Tasks, where: Expression) -> Tasks:
    placement = tasks.placement or Placement()
    return replace(tasks, placement=replace(placement, where=all_of([placement.where, where])))
