"""How much of a node's free devices is likely to go unused, given the mix of tasks seen so far.

Placement takes the node and device where this rises least. Amounts are thousandths of a device.
"""

from math import exp, sqrt
from typing import Final

from treadle.core.scheduler.nodes import Kind, Space
from treadle.model.resources import MILLI

CHANCES: Final = 55.0  # how many later tasks get to try a hole
STRANDING_WEIGHT: Final = 0.3
LARGE_TASK_WEIGHT: Final = 110.0
GATHERING_WEIGHT: Final = 10.0
SCARCITY_WEIGHT: Final = 0.1
LARGEST_SET: Final = 256  # more free devices than this on one node count as this many


class Sample:
    """Tasks that want the same."""

    def __init__(self, milli: int, cpu_milli: int, memory_mib: int, models: list[str], count: int) -> None:
        self.milli = milli
        self.cpu_milli = cpu_milli
        self.memory_mib = memory_mib
        self.models = models  # that it accepts; none means any
        self.count = count


class Appetite:
    """How much device the tasks use for each unit of another resource."""

    def __init__(self, ratios_and_weights: list[tuple[float, float]]) -> None:
        self._ratios: list[float] = []
        self._weight_below = [0.0]
        self._moment_below = [0.0]
        for ratio, weight in sorted(ratios_and_weights):
            self._ratios.append(ratio)
            self._weight_below.append(self._weight_below[-1] + weight)
            self._moment_below.append(self._moment_below[-1] + weight * ratio)

    def stranded(self, usable: float, free: float) -> float:
        """The mean part of the usable devices that tasks could not reach before this resource ran out."""
        low, high = 0, len(self._ratios)
        while low < high:
            middle = (low + high) >> 1
            if self._ratios[middle] * free < usable:
                low = middle + 1
            else:
                high = middle
        return usable * self._weight_below[low] - free * self._moment_below[low]


class Waste:
    """The tables for one resource."""

    def __init__(self, resource: str, samples: list[Sample], models: dict[str, int]) -> None:
        self.resource = resource
        demand = float(sum([sample.milli * sample.count for sample in samples]))
        shares = [(sample, sample.milli * sample.count / demand) for sample in samples]
        self.holes = _holes(samples)
        self._cpu = Appetite([(each.milli / each.cpu_milli, share) for each, share in shares if each.cpu_milli])
        self._memory = Appetite([(each.milli / each.memory_mib, share) for each, share in shares if each.memory_mib])
        self._large = [(each, share) for each, share in shares if each.milli > MILLI]
        self._broken = [_cost_to_large_tasks(self._large, 0)]  # by the number of wholly free devices
        self.pressure = dict.fromkeys(models, 0.0)
        for sample, share in shares:
            accepted = [model for model in sample.models if model in models]
            for model in accepted:
                self.pressure[model] += share * sum(models.values()) / sum([models[each] for each in accepted])

    def of(self, kind: Kind, space: Space) -> float:
        holes, usable, sought, whole = 0.0, 0.0, 0.0, 0
        for unit in kind.units:
            milli = space.unit_milli[unit.index]
            if milli > 0 and unit.resource == self.resource:
                hole = self.holes[milli]
                holes += hole
                usable += milli - hole
                sought += (milli - hole) * self.pressure.get(unit.model, 0.0)
                whole += int(milli == MILLI)
        by_cpu = self._cpu.stranded(usable, float(max(space.amount.cpu_milli, 0)))
        by_memory = self._memory.stranded(usable, float(max(space.amount.memory_mib, 0)))
        broken = self._broken_sets(min(whole, LARGEST_SET))
        return holes + STRANDING_WEIGHT * max(by_cpu, by_memory) + broken - SCARCITY_WEIGHT * sought

    def _broken_sets(self, whole: int) -> float:
        """Devices on one node are worth at least what they would be on two, so an exact fit beats a larger node."""
        costs = self._broken
        while len(costs) <= whole:
            count = len(costs)
            split = [costs[part] + costs[count - part] - costs[0] for part in range(1, count // 2 + 1)]
            costs.append(min([_cost_to_large_tasks(self._large, count), *split]))
        return costs[whole]


def _cost_to_large_tasks(large: list[tuple[Sample, float]], whole: int) -> float:
    """Of a node with this many wholly free devices. They are worth more gathered, since others will come free."""
    too_large = sum([share for each, share in large if each.milli > whole * MILLI], 0.0)
    gathered = sum([share * min(whole, each.milli // MILLI) ** 2 for each, share in large], 0.0)
    return float(LARGE_TASK_WEIGHT * sqrt(too_large) - GATHERING_WEIGHT * gathered)


def _holes(samples: list[Sample]) -> list[float]:
    """By what is free on a device: how much is expected to be left when shares have filled it as well as they can."""
    tasks = sum([sample.count for sample in samples])
    counts: dict[int, int] = {}
    for sample in samples:
        if sample.milli < MILLI:
            counts[sample.milli] = counts.get(sample.milli, 0) + sample.count
    offered = [(milli, 1.0 - exp(-CHANCES * count / tasks)) for milli, count in counts.items()]
    holes = [0.0]
    for free in range(1, MILLI):
        left, unfilled = 0.0, 1.0
        for rest, chance in sorted([(holes[free - milli], chance) for milli, chance in offered if milli <= free]):
            left += unfilled * chance * rest
            unfilled *= 1.0 - chance
        holes.append(left + unfilled * free)
    return [*holes, 0.0]
