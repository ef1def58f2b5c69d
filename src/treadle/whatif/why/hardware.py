"""Ideas about nodes: bringing idle ones back, and adding more."""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from treadle.core.decisions import Grant
from treadle.core.engine import Core
from treadle.core.events import DrainNode, NodeUp, SubmitJob
from treadle.model.facts import NodeFact
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.settings import Settings
from treadle.model.workload import MASTER_KIND
from treadle.whatif.hardware import joined
from treadle.whatif.why.plans import Ladder, Plan, Scene, action, admins_command

Item = TypeVar("Item")
MOST_KINDS = 3
MOST_NAMED = 5
MOST_TRIED_ALONE = 4


def idle_nodes(scene: Scene) -> Iterator[Ladder]:
    drained = [node for node in scene.nodes if node.up and node.drain is not None]
    yield [_resumed(some, scene) for some in _each_and_all(drained)]
    yield [
        action(f"{_named(down)} came back up", *(NodeUp(node.spec) for node in down)) + _resumed(down, scene)
        for down in _each_and_all([node for node in scene.nodes if not node.up])
    ]
    yield [
        action(f"all the devices of {_named(some)} were back in use", *(NodeUp(_sound(node.spec)) for node in some))
        for some in _each_and_all([node for node in scene.nodes if node.up and _sound(node.spec) != node.spec])
    ]


def more_nodes(scene: Scene) -> Ladder:
    if scene.kind == "replay" and any(
        each.start_ms <= scene.now_ms < each.end_ms for each in scene.settings.replay.pauses
    ):
        return []  # a new node would be paused as well
    specs, models = [node.spec for node in scene.nodes], _models(scene)
    return [
        action(
            f"the cluster had {'one more node' if count == 1 else f'{count} more nodes'} like {model.name}",
            *map(NodeUp, joined(specs, [model] * count)[len(specs) :]),
        )
        for count in (1, 2, 4, 8, 16)
        for model in models
    ]


def _models(scene: Scene) -> list[NodeSpec]:
    """A node for each kind of the job's containers."""
    spec, nodes = scene.spec, {node.key: _sound(node.spec) for node in scene.nodes}
    kinds = [_bare(tasks, spec.per_node or 1) for tasks in scene.tasks if tasks.kind != MASTER_KIND]
    kinds += [Tasks(1, spec.master, task_label=spec.master_label)] if spec.master else []
    chosen = {name: None for tasks in list(dict.fromkeys(kinds))[:MOST_KINDS] for name in _home(spec, tasks, nodes)}
    # Hadoop may be blind to the CPUs or devices that keep the job off every node here.
    return [nodes[name] for name in chosen] or sorted(nodes.values(), key=lambda node: -node.resources.memory_mib)[:1]


def _bare(tasks: Tasks, count: int) -> Tasks:
    placement = tasks.placement and replace(tasks.placement, spacing=(), prefer=None)
    return replace(tasks, count=count, places=(), delay_ms=0, withdrawn=0, placement=placement)


def _home(spec: JobSpec, tasks: Tasks, nodes: dict[str, NodeSpec]) -> list[str]:
    """Where the scheduler would put them if the cluster were empty, so that size, devices and constraints all count."""
    job = JobSpec(spec.id, ((tasks,),), spec.user, label=spec.label, gang=True, per_node=tasks.count)
    decided = Core(Settings(), keep_facts=False).handle(0, [*map(NodeUp, nodes.values()), SubmitJob(job)])
    return [each.node for each in decided if isinstance(each, Grant)]


def _resumed(nodes: list[NodeFact], scene: Scene) -> Plan:
    names = [node.key for node in nodes if node.drain is not None]
    force = ["--force"] * any(name in scene.rights.depleted for name in names)
    return admins_command(["resume", *names, *force], *(DrainNode(name, None) for name in names)) if names else Plan()


def _sound(node: NodeSpec) -> NodeSpec:
    devices = (
        each if each.healthy and not each.outside_user else replace(each, healthy=True, draining=False, outside_user="")
        for each in node.devices
    )
    return replace(node, devices=tuple(devices))


def _each_and_all(items: list[Item]) -> list[list[Item]]:
    return [[item] for item in items[:MOST_TRIED_ALONE]] + [items] * (len(items) > 1)


def _named(nodes: list[NodeFact]) -> str:
    return ", ".join(node.key for node in nodes[:MOST_NAMED]) + " and the rest" * (len(nodes) > MOST_NAMED)
