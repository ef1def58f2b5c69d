"""Amounts with a place for each resource that Hadoop has been told of: memory, CPU, then the rest."""

from math import ceil
from typing import Final

from treadle.core.scheduler.amount import ResourceSum
from treadle.model.resources import MEMORY, MILLI, Resources
from treadle.model.settings.yarn import YarnSettings

_NO_OTHERS: Final[list[int]] = []


class FairVector:
    """Memory and CPU have fields of their own, as they are nearly always all, and compiled lists box each number."""

    def __init__(self, memory_mib: int, cpu_milli: int, others: list[int]) -> None:
        self.memory_mib = memory_mib
        self.cpu_milli = cpu_milli
        self.others = others

    def __getitem__(self, index: int) -> int:
        return self.memory_mib if index == 0 else self.cpu_milli if index == 1 else self.others[index - 2]

    def amounts(self) -> list[int]:
        return [self.memory_mib, self.cpu_milli, *self.others]

    def copy(self) -> "FairVector":
        return FairVector(self.memory_mib, self.cpu_milli, self.others.copy() if self.others else _NO_OTHERS)

    def is_zero(self) -> bool:
        return not self.memory_mib and not self.cpu_milli and (not self.others or not any(self.others))


def vector_of(amounts: list[int]) -> FairVector:
    return FairVector(amounts[0], amounts[1], amounts[2:] if len(amounts) > 2 else _NO_OTHERS)


def fits(size: FairVector, room: FairVector) -> bool:
    if size.memory_mib > room.memory_mib or size.cpu_milli > room.cpu_milli:
        return False
    for index in range(len(size.others)):  # noqa: SIM110 (compiled, the loop is faster)
        if size.others[index] > room.others[index]:
            return False
    return True


def fits_beside(size: FairVector, used: FairVector, room: FairVector) -> bool:
    if used.memory_mib + size.memory_mib > room.memory_mib or used.cpu_milli + size.cpu_milli > room.cpu_milli:
        return False
    return not size.others or fits(size, minus(room, used))


def same(left: FairVector, right: FairVector) -> bool:
    return left.memory_mib == right.memory_mib and left.cpu_milli == right.cpu_milli and left.others == right.others


def add(sum_: FairVector, size: FairVector, times: int = 1) -> None:
    if times < 0:  # compiled, a negative factor takes the slow path of long integers
        sum_.memory_mib -= size.memory_mib * -times
        sum_.cpu_milli -= size.cpu_milli * -times
    else:
        sum_.memory_mib += size.memory_mib * times
        sum_.cpu_milli += size.cpu_milli * times
    for index in range(len(size.others)):
        sum_.others[index] += size.others[index] * times


def minus(left: FairVector, right: FairVector) -> FairVector:
    difference = left.copy()
    add(difference, right, -1)
    return difference


def shortfall(wanted: FairVector, held: FairVector) -> FairVector:
    """The difference, stopping at zero. As in Hadoop, resources other than memory and CPU can go below it."""
    left = minus(wanted, held)
    left.memory_mib, left.cpu_milli = max(left.memory_mib, 0), max(left.cpu_milli, 0)
    return left


def least(left: FairVector, right: FairVector) -> FairVector:
    others = [min(pair) for pair in zip(left.others, right.others, strict=True)] if left.others else _NO_OTHERS
    return FairVector(min(left.memory_mib, right.memory_mib), min(left.cpu_milli, right.cpu_milli), others)


class ResourceTypes:
    """The resources, and how much of each the cluster has."""

    def __init__(self, yarn: YarnSettings) -> None:
        self.names = [kind.resource for kind in yarn.resource_types]
        self.units = [1 if name == MEMORY else MILLI for name in self.names]  # Hadoop counts only whole ones
        self._others = self.names[2:]
        self.total = self.zero()

    def zero(self) -> FairVector:
        return FairVector(0, 0, [0] * len(self._others) if self._others else _NO_OTHERS)

    def of(self, amount: ResourceSum) -> FairVector:
        others = [amount.get(name) for name in self._others] if self._others else _NO_OTHERS
        return FairVector(amount.memory_mib, amount.cpu_milli, others)

    def of_named(self, amounts: dict[str, int], default: int = 0) -> FairVector:
        return vector_of([amounts.get(name, default) for name in self.names])

    def resources(self, vector: FairVector) -> Resources:
        return Resources.of(dict(zip(self.names, vector.amounts(), strict=True)))

    def part(self, vector: FairVector, fraction: float) -> FairVector:
        return vector_of([int(vector[index] // unit * fraction) * unit for index, unit in enumerate(self.units)])

    def part_rounded_up(self, vector: FairVector, fraction: float) -> FairVector:
        units = self.units
        return vector_of([ceil(float(vector[index] // unit) * fraction) * unit for index, unit in enumerate(units)])

    def below(self, held: FairVector, share: FairVector, dominant: bool) -> bool:
        """Compares memory, or else each side's largest part of the cluster."""
        return self._largest_part(held) < self._largest_part(share) if dominant else held.memory_mib < share.memory_mib

    def exceeds(self, left: FairVector, right: FairVector, dominant: bool) -> bool:
        """Compares memory, or else each side's parts of the cluster, from the largest down."""
        return self._parts(left) > self._parts(right) if dominant else left.memory_mib > right.memory_mib

    def _largest_part(self, vector: FairVector) -> float:
        largest = 0.0
        for index in range(len(self.names)):
            if self.total[index]:
                largest = max(largest, float(vector[index]) / float(self.total[index]))
        return largest

    def _parts(self, vector: FairVector) -> list[float]:
        wholes = self.total.amounts()
        return sorted([vector[index] / whole for index, whole in enumerate(wholes) if whole], reverse=True)
