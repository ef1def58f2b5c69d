"""What a parallel step needs, and where that fits among a job's allocations. A node goes by its place in the job."""

from collections.abc import Sequence
from itertools import cycle
from typing import Annotated

from msgspec import Meta, Struct

from treadle.model.bounds import Amount, Positive

MOST_TASKS_PER_NODE = 512
MOST_STEPS = 40_000  # of one job


class StepShape(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How many tasks a step has, and what they take."""

    tasks: Annotated[int, Meta(ge=1, le=10**6)] = 1
    least_nodes: Positive = 1
    most_nodes: Positive = 1
    required: frozenset[Amount] = frozenset()
    excluded: frozenset[Amount] = frozenset()
    most_per_node: Annotated[int, Meta(ge=1, le=MOST_TASKS_PER_NODE)] = MOST_TASKS_PER_NODE
    cpus_per_task: Amount = 1  # with 0, any number of tasks share one CPU
    whole: bool = False  # it takes all the CPUs of its nodes
    # The first of these that is set counts. With none, it takes all the GPUs of its nodes.
    gpus_per_task: Amount | None = None
    gpus_per_node: Amount | None = None
    gpus: Positive | None = None
    overlaps: bool = False  # it neither waits for other steps, nor makes them wait


class StepRoom(Struct, frozen=True):
    """An allocation's numbers of CPUs and GPUs, and which of them no step has claimed."""

    cpus: int
    gpus: int
    free_cpus: tuple[int, ...]
    free_gpus: tuple[int, ...]
    is_idle: bool = True  # no step runs there, not even one that overlaps

    @classmethod
    def unclaimed(cls, cpus: int, gpus: int) -> "StepRoom":
        return cls(cpus, gpus, tuple(range(cpus)), tuple(range(gpus)))


class Claim(Struct, frozen=True):
    """What a step has of one allocation."""

    node: int
    tasks: int
    cpus: tuple[int, ...]
    gpus: tuple[int, ...]


def fit(shape: StepShape, rooms: Sequence[StepRoom]) -> list[Claim] | None:
    """Spreads the tasks evenly over as few nodes as the shape allows. Idle ones come first."""
    capacity = {node: _capacity(shape, room) for node, room in enumerate(rooms) if node not in shape.excluded}
    if not all(capacity.get(node) for node in shape.required):
        return None
    others = [node for node, tasks in capacity.items() if tasks and node not in shape.required]
    others.sort(key=lambda node: not rooms[node].is_idle)
    roomiest = sorted(others, key=lambda node: (-capacity[node], -len(rooms[node].free_gpus)))
    most = min(shape.most_nodes, shape.tasks, shape.gpus or shape.tasks, len(shape.required) + len(others))
    for order in (others, roomiest):
        nodes, tasks, gpus = [*shape.required, *order], 0, 0
        for count, node in enumerate(nodes[:most], 1):
            tasks, gpus = tasks + capacity[node], gpus + len(rooms[node].free_gpus)
            enough = tasks >= shape.tasks and gpus >= (shape.gpus or 0)
            if enough and count >= max(shape.least_nodes, len(shape.required)):
                return _claims(shape, rooms, {node: capacity[node] for node in sorted(nodes[:count])})
    return None


def _capacity(shape: StepShape, room: StepRoom) -> int:
    """How many of the tasks the room could take."""
    cpus, gpus = len(room.free_cpus), len(room.free_gpus)
    if cpus < (room.cpus if shape.whole else 1):
        return 0
    tasks = min(shape.most_per_node, cpus // shape.cpus_per_task if shape.cpus_per_task else shape.tasks)
    if shape.gpus_per_task is not None:
        return min(tasks, gpus // shape.gpus_per_task) if shape.gpus_per_task else tasks
    least_gpus = shape.gpus_per_node if shape.gpus_per_node is not None else 1 if shape.gpus else room.gpus
    return tasks if gpus >= least_gpus else 0


def _claims(shape: StepShape, rooms: Sequence[StepRoom], capacity: dict[int, int]) -> list[Claim]:
    claims = []
    spare_gpus = (shape.gpus or 0) - len(capacity)  # after one on each node
    for node, tasks in _deal(shape.tasks, capacity).items():
        room = rooms[node]
        if shape.gpus_per_task is not None:
            gpus = tasks * shape.gpus_per_task
        elif shape.gpus_per_node is not None:
            gpus = shape.gpus_per_node
        elif shape.gpus:
            gpus = min(len(room.free_gpus), 1 + spare_gpus)
            spare_gpus -= gpus - 1
        else:
            gpus = room.gpus
        cpus = room.cpus if shape.whole else max(1, tasks * shape.cpus_per_task)
        claims.append(Claim(node, tasks, room.free_cpus[:cpus], room.free_gpus[:gpus]))
    return claims


def _deal(tasks: int, capacity: dict[int, int]) -> dict[int, int]:
    """One to each node in turn, passing over those that are full."""
    dealt = dict.fromkeys(capacity, 0)
    turns = (node for node in cycle(capacity) if dealt[node] < capacity[node])
    for _ in range(tasks):
        dealt[next(turns)] += 1
    return dealt
