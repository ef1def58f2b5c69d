"""A workload, replayed as Hadoop would schedule it."""

from msgspec.structs import replace

from treadle.model.nodes import NodeSpec
from treadle.model.resources import MILLI
from treadle.model.settings import Settings
from treadle.model.workload import Workload
from treadle.replay.hadoop.options import check_options
from treadle.replay.hadoop.placer import HeartbeatPlacer
from treadle.replay.hadoop.world import World
from treadle.replay.record import Progress, ReplayRecord


def yarn_world(settings: Settings, workload: Workload, progress: Progress) -> World:
    check_options(workload.jobs)
    placer = _placer(settings, [_as_hadoop_sees(node, settings) for node in workload.nodes])
    record = ReplayRecord(workload.jobs)
    record.queues = placer.queues()
    record.cluster = placer.cluster.total.frozen()
    return World(placer, settings.yarn, record, progress)


def _placer(settings: Settings, nodes: list[NodeSpec]) -> HeartbeatPlacer:
    if settings.fair is not None:
        from treadle.replay.hadoop.fair.placer import FairPlacer

        return FairPlacer(settings, nodes)
    from treadle.replay.hadoop.capacity.placer import CapacityPlacer

    return CapacityPlacer(settings, nodes)


def _as_hadoop_sees(node: NodeSpec, settings: Settings) -> NodeSpec:
    whole_cpus = replace(node.resources, cpu_milli=node.resources.cpu_milli // MILLI * MILLI)
    return replace(node, resources=whole_cpus, labels=node.labels if settings.yarn.labels_enabled else ())
