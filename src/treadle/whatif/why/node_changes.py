"""Plans that change the nodes: bringing idle ones back, and adding more."""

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
from treadle.whatif.hardware import joined, repaired
from treadle.whatif.why.plans import Ladder, Plan, PlanContext, admin_command, machine_action

Item = TypeVar("Item")
MOST_KINDS = 3
MOST_NAMED = 5
MOST_TRIED_ALONE = 4


def idle_nodes(context: PlanContext) -> Iterator[Ladder]:
    drained = [node for node in context.nodes if node.up and node.drain is not None]
    yield [_resumed(some, context) for some in _each_and_all(drained)]
    yield [
        machine_action(f"{_named(down)} came back up", *(NodeUp(node.spec) for node in down)) + _resumed(down, context)
        for down in _each_and_all([node for node in context.nodes if not node.up])
    ]
    yield [
        machine_action(
            f"all the devices of {_named(some)} were back in use", *(NodeUp(repaired(node.spec)) for node in some)
        )
        for some in _each_and_all([node for node in context.nodes if node.up and repaired(node.spec) != node.spec])
    ]


def more_nodes(context: PlanContext) -> Ladder:
    if context.kind == "replay" and any(
        each.start_ms <= context.now_ms < each.end_ms for each in context.settings.replay.pauses
    ):
        return []  # a new node would be paused as well
    specs, models = [node.spec for node in context.nodes], _nodes_to_copy(context)
    return [
        machine_action(
            f"the cluster had {'one more node' if count == 1 else f'{count} more nodes'} like {model.name}",
            *map(NodeUp, joined(specs, [model] * count)[len(specs) :]),
        )
        for count in (1, 2, 4, 8, 16)
        for model in models
    ]


def _nodes_to_copy(context: PlanContext) -> list[NodeSpec]:
    """For each kind of the job's containers, a node that could hold it."""
    spec, nodes = context.spec, {node.key: repaired(node.spec) for node in context.nodes}
    kinds = [_without_extras(tasks, spec.per_node or 1) for tasks in context.tasks if tasks.kind != MASTER_KIND]
    kinds += [Tasks(1, spec.master, task_label=spec.master_label)] if spec.master else []
    chosen = {
        name: None
        for tasks in list(dict.fromkeys(kinds))[:MOST_KINDS]
        for name in _nodes_chosen_for(spec, tasks, nodes)
    }
    # Hadoop may be blind to the CPUs or devices that keep the job off every node here.
    return [nodes[name] for name in chosen] or sorted(nodes.values(), key=lambda node: -node.resources.memory_mib)[:1]


def _without_extras(tasks: Tasks, count: int) -> Tasks:
    placement = tasks.placement and replace(tasks.placement, affinity=(), prefer=None)
    return replace(tasks, count=count, places=(), delay_ms=0, withdrawn=0, placement=placement)


def _nodes_chosen_for(spec: JobSpec, tasks: Tasks, nodes: dict[str, NodeSpec]) -> list[str]:
    """Where the scheduler would put them if the cluster were empty, so that size, devices and constraints all count."""
    job = JobSpec(spec.id, ((tasks,),), spec.user, label=spec.label, gang=True, per_node=tasks.count)
    decided = Core(Settings(), keep_facts=False).handle(0, [*map(NodeUp, nodes.values()), SubmitJob(job)])
    return [each.node for each in decided if isinstance(each, Grant)]


def _resumed(nodes: list[NodeFact], context: PlanContext) -> Plan:
    names = [node.key for node in nodes if node.drain is not None]
    force = ["--force"] * any(name in context.permissions.depleted for name in names)
    return admin_command(["resume", *names, *force], *(DrainNode(name, None) for name in names)) if names else Plan()


def _each_and_all(items: list[Item]) -> list[list[Item]]:
    return [[item] for item in items[:MOST_TRIED_ALONE]] + [items] * (len(items) > 1)


def _named(nodes: list[NodeFact]) -> str:
    return ", ".join(node.key for node in nodes[:MOST_NAMED]) + " and the rest" * (len(nodes) > MOST_NAMED)
