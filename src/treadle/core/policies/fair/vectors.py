"""Amounts as lists, with a place for each resource that Hadoop has been told of: memory, CPU, then the rest."""

from math import ceil

from treadle.core.scheduler.amount import ResourceSum
from treadle.model.resources import MEMORY, MILLI, Resources
from treadle.model.settings.yarn import YarnSettings

Vector = list[int]


def fits(size: Vector, room: Vector) -> bool:
    for index in range(len(size)):  # noqa: SIM110 (compiled, the loop is faster)
        if size[index] > room[index]:
            return False
    return True


def same(left: Vector, right: Vector) -> bool:
    for index in range(len(left)):  # noqa: SIM110 (compiled, the loop is faster than ==)
        if left[index] != right[index]:
            return False
    return True


def add(sum_: Vector, size: Vector, times: int = 1) -> None:
    for index in range(len(size)):
        sum_[index] += size[index] * times


def minus(left: Vector, right: Vector) -> Vector:
    return [left[index] - right[index] for index in range(len(left))]


def shortfall(wanted: Vector, held: Vector) -> Vector:
    """The difference, stopping at zero. As in Hadoop, resources other than memory and CPU can go below it."""
    left = minus(wanted, held)
    left[0] = max(left[0], 0)
    left[1] = max(left[1], 0)
    return left


def least(left: Vector, right: Vector) -> Vector:
    return [min(left[index], right[index]) for index in range(len(left))]


class ResourceTypes:
    """The resources, and how much of each the cluster has."""

    def __init__(self, yarn: YarnSettings) -> None:
        self.names = [kind.resource for kind in yarn.resource_types]
        self.units = [1 if name == MEMORY else MILLI for name in self.names]  # Hadoop counts only whole ones
        self.total = self.zero()

    def zero(self) -> Vector:
        return [0] * len(self.names)

    def of(self, amount: ResourceSum) -> Vector:
        if len(self.names) == 2:
            return [amount.memory_mib, amount.cpu_milli]
        return [amount.get(name) for name in self.names]

    def of_named(self, amounts: dict[str, int], default: int = 0) -> Vector:
        return [amounts.get(name, default) for name in self.names]

    def resources(self, vector: Vector) -> Resources:
        return Resources.of(dict(zip(self.names, vector, strict=True)))

    def part(self, vector: Vector, fraction: float) -> Vector:
        return [int(vector[index] // unit * fraction) * unit for index, unit in enumerate(self.units)]

    def part_rounded_up(self, vector: Vector, fraction: float) -> Vector:
        return [ceil(float(vector[index] // unit) * fraction) * unit for index, unit in enumerate(self.units)]

    def below(self, held: Vector, share: Vector, dominant: bool) -> bool:
        """Compares memory, or else each side's largest part of the cluster."""
        return self._largest_part(held) < self._largest_part(share) if dominant else held[0] < share[0]

    def exceeds(self, left: Vector, right: Vector, dominant: bool) -> bool:
        """Compares memory, or else each side's parts of the cluster, from the largest down."""
        return self._parts(left) > self._parts(right) if dominant else left[0] > right[0]

    def _largest_part(self, vector: Vector) -> float:
        largest = 0.0
        for index, whole in enumerate(self.total):
            if whole:
                largest = max(largest, float(vector[index]) / float(whole))
        return largest

    def _parts(self, vector: Vector) -> list[float]:
        return sorted([vector[index] / whole for index, whole in enumerate(self.total) if whole], reverse=True)
