"""A job as a gang of equal tasks, where a record has only its totals. GPUs are whole, and none is made up."""

from collections.abc import Mapping, Sequence
from math import gcd
from typing import NamedTuple

from treadle.model.resources import CPU, GPU, MILLI, Resources


class Split(NamedTuple):
    size: Resources
    tasks: int


def even(total: Mapping[str, int], nodes: int) -> Split:
    """A task for each node. Where the GPUs do not divide so, a task for each GPU."""
    gpus = total.get(GPU, 0) // MILLI
    tasks = gpus if gpus % nodes else nodes
    return Split(Resources.of({name: -(-amount // tasks) for name, amount in total.items()}), tasks)


def to_fit(total: Mapping[str, int], rooms: Sequence[Resources]) -> Split | None:
    """Deals its GPUs, or else its CPUs, to these nodes by their sizes. Of the rest, a task has as much as fits."""
    dealt = GPU if total.get(GPU) else CPU
    sizes = [room.amounts().get(dealt, 0) // MILLI for room in rooms]
    left, room_left, counts = total[dealt] // MILLI, sum(sizes), []
    if not left or any(amount > sum(room.amounts().get(name, 0) for room in rooms) for name, amount in total.items()):
        return None
    for size in sizes:
        counts.append(size and -(-left * size // room_left))
        left, room_left = left - counts[-1], room_left - size
    step = gcd(*counts)
    used = [(room.amounts(), count // step) for room, count in zip(rooms, counts, strict=True) if count]
    tasks = sum(counts) // step
    each = {
        name: min(-(-amount // tasks), *(room.get(name, 0) // count for room, count in used))
        for name, amount in total.items()
    }
    return Split(Resources.of(each), tasks)
