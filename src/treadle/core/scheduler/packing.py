"""Bin packing of devices: how fragmented a node's free devices are, given the sizes of the tasks seen so far.

Placement takes the node and device where fragmentation rises least. Amounts are thousandths of a device.
"""

from math import exp, sqrt
from typing import Final

from treadle.core.scheduler.nodes import NodeKind, NodeSpace
from treadle.model.facts import MemoFact
from treadle.model.resources import MILLI

CHANCES: Final = 55.0  # how many later tasks get to try a hole
STRANDING_WEIGHT: Final = 0.3
LARGE_TASK_WEIGHT: Final = 110.0
GATHERING_WEIGHT: Final = 10.0
SCARCITY_WEIGHT: Final = 0.1
LARGEST_SET: Final = 256  # more free devices than this on one node count as this many
TOPIC: Final = "mix"
MAX_TASKS: Final = 50_000  # past either of these, counts are halved, so that they follow the workload
MAX_SIZES: Final = 2000


class Sample:
    """So many tasks of one size."""

    def __init__(self, milli: int, cpu_milli: int, memory_mib: int, models: list[str], count: int) -> None:
        self.milli = milli
        self.cpu_milli = cpu_milli
        self.memory_mib = memory_mib
        self.models = models  # that it accepts; none means any
        self.count = count


class DeviceRatios:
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


class Fragmentation:
    """Estimates, for one resource, how much of a node's free devices the tasks to come will be unable to use."""

    def __init__(self, resource: str, samples: list[Sample], models: dict[str, int]) -> None:
        self.resource = resource
        demand = float(sum([sample.milli * sample.count for sample in samples]))
        shares = [(sample, sample.milli * sample.count / demand) for sample in samples]
        self.holes = _holes(samples)
        self._cpu = DeviceRatios([(each.milli / each.cpu_milli, share) for each, share in shares if each.cpu_milli])
        self._memory = DeviceRatios(
            [(each.milli / each.memory_mib, share) for each, share in shares if each.memory_mib]
        )
        self._large = [(each, share) for each, share in shares if each.milli > MILLI]
        self._broken = [_cost_to_large_tasks(self._large, 0)]  # by the number of wholly free devices
        self.pressure = dict.fromkeys(models, 0.0)
        for sample, share in shares:
            accepted = [model for model in sample.models if model in models]
            for model in accepted:
                self.pressure[model] += share * sum(models.values()) / sum([models[each] for each in accepted])

    def of(self, kind: NodeKind, space: NodeSpace) -> float:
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
    """The cost, to tasks of several devices, of a node with this many wholly free. They are worth more together."""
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


class TaskHistogram:
    """Counts the tasks with devices that have been seen, by size.

    Its tables are made from a snapshot of the counts, which is renewed whenever those have grown by a quarter.
    """

    def __init__(self) -> None:
        self.version = 0  # rises when the tables change
        self._counts: dict[str, int] = {}  # by memo key
        self._snapshot: dict[str, int] = {}
        self._total = 0
        self._snapshot_total = 0
        self._changed: dict[str, None] = {}
        self._models: dict[str, dict[str, int]] = {}
        self._tables: dict[str, Fragmentation] = {}

    def add_sample(self, resource: str, sample: Sample) -> None:
        figures = f"{sample.milli} {sample.cpu_milli} {sample.memory_mib}"
        key = "\n".join([TOPIC, resource, figures, *sample.models])
        self._counts[key] = self._counts.get(key, 0) + sample.count
        self._total += sample.count
        self._changed[key] = None
        if self._total * 4 < self._snapshot_total * 5:
            return
        self._changed.update(dict.fromkeys(self._counts))
        while self._total > MAX_TASKS or len(self._counts) > MAX_SIZES:
            self._counts = {key: count // 2 for key, count in self._counts.items() if count > 1}
            self._total = sum(self._counts.values())
        self._snapshot, self._snapshot_total = self._counts.copy(), self._total
        self._forget_tables()

    def count_models(self, models: dict[str, dict[str, int]]) -> None:
        """Takes the cluster's devices, by resource and model."""
        if models != self._models:
            self._models = models
            self._forget_tables()

    def table(self, resource: str) -> Fragmentation:
        table = self._tables.get(resource)
        if table is None:
            table = Fragmentation(resource, self._samples(resource), self._models.get(resource, {}))
            self._tables[resource] = table
        return table

    def fragmentation(self, kind: NodeKind, space: NodeSpace) -> float:
        fragmentation = 0.0
        for resource in kind.with_units:
            fragmentation += self.table(resource).of(kind, space)
        return fragmentation

    def take_memos(self) -> list[MemoFact]:
        memos = [MemoFact(key, (self._counts.get(key, 0), self._snapshot.get(key, 0))) for key in self._changed]
        self._changed.clear()
        return memos

    def recall(self, memo: MemoFact) -> None:
        count, in_snapshot = int(memo.figures[0]), int(memo.figures[1])
        if memo.key.startswith(TOPIC + "\n") and count:
            self._counts[memo.key], self._snapshot[memo.key] = count, in_snapshot
            self._total += count
            self._snapshot_total += in_snapshot
            self._forget_tables()

    def _forget_tables(self) -> None:
        self.version += 1
        self._tables.clear()

    def _samples(self, resource: str) -> list[Sample]:
        samples = []
        for key, count in sorted(self._snapshot.items()):
            _, of, figures, *models = key.split("\n")
            if of == resource and count:
                milli, cpu_milli, memory_mib = map(int, figures.split())
                samples.append(Sample(milli, cpu_milli, memory_mib, models, count))
        return samples
