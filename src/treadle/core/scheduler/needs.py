"""What one task needs of a node, and exactly what it would take there."""

from typing import Final

from msgspec.structs import replace

from treadle.core.scheduler.amount import ResourceSum, amount_of
from treadle.core.scheduler.nodes import NodeKind, NodeSpace
from treadle.core.scheduler.packing import TaskHistogram
from treadle.core.scheduler.records import Unit
from treadle.core.scheduler.topology import choose_linked
from treadle.model.job import Tasks
from treadle.model.reasons import GPU_MEMORY, ResourceShortage
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources

ANY_UNIT: Final = -1  # as a mask of unit indexes
PLENTY: Final = 1 << 50


def roughly(amount: int) -> int:
    """The least of the amounts that round up to the same power of two: 5 for all from 5 to 8."""
    return amount if amount < 2 else (1 << (amount - 1).bit_length() - 1) + 1


class Fit:
    """The amounts and devices that one task would take on one node."""

    def __init__(self, size: ResourceSum, units: tuple[Unit, ...]) -> None:
        self.size = size
        self.units = units


class Need:
    """A task's size, which may depend on the node: a share of a GPU's memory, its GPUs' or CPUs' part, or all."""

    def __init__(self, resources: Resources, tasks: Tasks, histogram: TaskHistogram) -> None:
        self.resources = resources
        self.size = amount_of(resources)  # the least, where the node settles the rest
        self.gpu_memory_mib = tasks.gpu_memory_mib
        if self.gpu_memory_mib:
            self.size.named_milli[GPU] = 1
        self.memory_follows_cpus: bool = tasks.memory_follows_cpus
        by_devices = bool(self.size.named_milli) and not self.memory_follows_cpus
        self.memory_in_proportion = MEMORY in tasks.proportional and by_devices
        self.cpu_in_proportion = CPU in tasks.proportional and by_devices
        self._whole: tuple[str, ...] = tasks.whole
        implied = self.memory_in_proportion or self.cpu_in_proportion or self.memory_follows_cpus
        self.varies = implied or bool(self.gpu_memory_mib or self._whole)
        self.plain = not self.size.named_milli and not self.varies
        self._named: list[tuple[str, int]] = list(self.size.named_milli.items())
        self.countable = not self.varies and all(milli >= MILLI for _, milli in self._named)  # by division alone
        self._spread = tasks.spread_devices
        self._histogram = histogram
        self._plain_fit = Fit(self.size, ())

    def fit(
        self, kind: NodeKind, units: list[Unit], space: NodeSpace, allowed: int, linked: bool = False
    ) -> Fit | None:
        """`units` are the node's, or its kind's. Only when `linked` are several devices chosen with care."""
        room = space.amount
        if self.plain:
            size = self.size
            return self._plain_fit if size.memory_mib <= room.memory_mib and size.cpu_milli <= room.cpu_milli else None
        if not self.varies and (self.size.memory_mib > room.memory_mib or self.size.cpu_milli > room.cpu_milli):
            return None
        size = self.size.copy() if self.varies else self.size
        taken: list[Unit] = []
        for resource, milli in self._named:
            if resource not in kind.with_units:
                if milli > room.named_milli.get(resource, 0):
                    return None
                continue
            if milli >= MILLI and _wholly_free(resource, units, space, allowed) < milli // MILLI:
                return None
            eligible = [unit for unit in units if unit.resource == resource and allowed >> unit.index & 1]
            chosen = (
                self._share(eligible, space, size)
                if milli < MILLI
                else self._whole_devices(eligible, space, milli, linked)
            )
            if not chosen:
                return None
            taken += chosen
        if self.varies:
            if "devices" in self._whole:
                taken = _all_free(units, space, allowed, size)
            self._set_proportions(size, kind.total)
            if size.memory_mib > room.memory_mib or size.cpu_milli > room.cpu_milli:
                return None
        return Fit(size, tuple(taken))

    def fits(self, kind: NodeKind, units: list[Unit], space: NodeSpace, allowed: int) -> bool:
        """Whether `fit` would find anything. Where it can, it does without choosing devices."""
        if self.countable and not self.plain:
            return self.count(kind, units, space, allowed, 1) > 0
        return self.fit(kind, units, space, allowed) is not None

    def count(self, kind: NodeKind, units: list[Unit], space: NodeSpace, allowed: int, most: int) -> int:
        """How many such tasks fit together, up to `most`."""
        if not self.countable:
            return self.fill(kind, units, space.copy(), allowed, most)
        room, size = space.amount, self.size
        if size.memory_mib > room.memory_mib or size.cpu_milli > room.cpu_milli:
            return 0
        most = min(most, room.memory_mib // size.memory_mib) if size.memory_mib else most
        most = min(most, room.cpu_milli // size.cpu_milli) if size.cpu_milli else most
        for resource, milli in self._named:
            if resource in kind.with_units:
                most = min(most, _wholly_free(resource, units, space, allowed) // (milli // MILLI))
            else:
                most = min(most, max(0, room.named_milli.get(resource, 0)) // milli)
        return most

    def fill(self, kind: NodeKind, units: list[Unit], space: NodeSpace, allowed: int, most: int) -> int:
        """Like `count`, and takes their room out of `space`."""
        for count in range(most):
            fit = self.fit(kind, units, space, allowed)
            if fit is None:
                return count
            space.add(fit.size, fit.units, -1)
        return most

    def shortfall(self, kind: NodeKind, units: list[Unit], space: NodeSpace, allowed: int) -> list[ResourceShortage]:
        """All that one task would lack in this room. It is empty exactly where the task fits."""
        size = self.size
        found = [self._device_supply(kind, units, space, allowed, resource) for resource in size.named_milli]
        by_cpus = self.memory_follows_cpus
        if self.varies:  # what goes with its devices, or its CPUs, counts only once they are found
            ample = space.copy()
            ample.amount.memory_mib = PLENTY
            ample.amount.cpu_milli = space.amount.cpu_milli if by_cpus and not self._whole else PLENTY
            fit = self.fit(kind, units, ample, allowed)
            size = size if fit is None else fit.size
        for resource, implied in ((MEMORY, self.memory_in_proportion or by_cpus), (CPU, self.cpu_in_proportion)):
            if size is not self.size or not implied:
                needed, free = size.get(resource), space.amount.get(resource)
                found.append(ResourceShortage(resource, 1, needed, free, implied, by_cpus=implied and by_cpus))
        return [replace(each, free=max(each.free, 0)) for each in found if each.needed > each.free]

    def _device_supply(
        self, kind: NodeKind, units: list[Unit], space: NodeSpace, allowed: int, resource: str
    ) -> ResourceShortage:
        """What it needs of one named resource, beside what is free, whether or not that is enough."""
        units = [unit for unit in units if unit.resource == resource]
        eligible = [unit for unit in units if allowed >> unit.index & 1]
        constrained, needed = len(eligible) < len(units), self.size.get(resource)
        if resource == GPU and self.gpu_memory_mib:
            free_mib = [space.unit_milli[unit.index] * unit.device.memory_mib // MILLI for unit in eligible]
            return ResourceShortage(GPU_MEMORY, 1, self.gpu_memory_mib, max([0, *free_mib]), False, constrained)
        if resource not in kind.with_units:
            return ResourceShortage(resource, 1, needed, space.amount.get(resource))
        parts = [space.unit_milli[unit.index] for unit in eligible]
        free = max([0, *parts]) if needed < MILLI else parts.count(MILLI) * MILLI
        return ResourceShortage(resource, 1, needed, free, False, constrained)

    def suits(self, unit: Unit) -> bool:
        """Whether the device has enough memory."""
        return not self.gpu_memory_mib or self._milli_of(unit) <= MILLI

    def _whole_devices(self, eligible: list[Unit], space: NodeSpace, milli: int, linked: bool) -> list[Unit]:
        free = [unit for unit in eligible if space.unit_milli[unit.index] == MILLI]
        count = milli // MILLI
        if not linked:
            return free[:count]
        pressure = self._histogram.table(free[0].resource).pressure
        for level in sorted({pressure.get(unit.model, 0.0) for unit in free}):
            least_sought = [unit for unit in free if pressure.get(unit.model, 0.0) <= level]
            if len(least_sought) >= count:
                free = least_sought
                break
        return list(choose_linked(free, count, self._spread))

    def _share(self, eligible: list[Unit], space: NodeSpace, size: ResourceSum) -> list[Unit]:
        """The device where a share leaves the most useful rest, and among equals the fullest."""
        best: Unit | None = None
        best_rise, best_free, best_milli = 0.0, 0, 0
        for unit in eligible:
            free, milli = space.unit_milli[unit.index], self._milli_of(unit)
            if milli <= free:
                holes = self._histogram.table(unit.resource).holes
                rise = holes[free - milli] - holes[free]
                if best is None or rise < best_rise or (rise == best_rise and free < best_free):
                    best, best_rise, best_free, best_milli = unit, rise, free, milli
        if best is None:
            return []
        if self.varies:
            size.named_milli[best.resource] = best_milli
        return [best]

    def _milli_of(self, unit: Unit) -> int:
        if not self.gpu_memory_mib or unit.resource != GPU:
            return min(self.size.get(unit.resource), MILLI)
        memory_mib: int = unit.device.memory_mib
        return -(-self.gpu_memory_mib * MILLI // memory_mib) if memory_mib else MILLI + 1

    def _set_proportions(self, size: ResourceSum, total: ResourceSum) -> None:
        memory_mib, cpu_milli = 1, 1
        for resource, milli in size.named_milli.items():
            memory_mib = max(memory_mib, total.memory_mib * milli // total.named_milli[resource])
            cpu_milli = max(cpu_milli, total.cpu_milli * milli // total.named_milli[resource])
        if self.memory_in_proportion:
            size.memory_mib = memory_mib
        if self.memory_follows_cpus:
            size.memory_mib = max(size.memory_mib, total.memory_mib * size.cpu_milli // max(total.cpu_milli, 1))
        if self.cpu_in_proportion:  # in whole CPUs where it can, as only those can be a task's own
            size.cpu_milli = cpu_milli // MILLI * MILLI or cpu_milli
        if MEMORY in self._whole:
            size.memory_mib = max(size.memory_mib, total.memory_mib)
        if CPU in self._whole:
            size.cpu_milli = max(size.cpu_milli, total.cpu_milli)


def _wholly_free(resource: str, units: list[Unit], space: NodeSpace, allowed: int) -> int:
    free = 0
    for unit in units:
        if space.unit_milli[unit.index] == MILLI and unit.resource == resource:
            free += 1 if allowed == ANY_UNIT else allowed >> unit.index & 1
    return free


def _all_free(units: list[Unit], space: NodeSpace, allowed: int, size: ResourceSum) -> list[Unit]:
    """Every device that is wholly free, which `size` then counts."""
    free = [unit for unit in units if allowed >> unit.index & 1 and space.unit_milli[unit.index] == MILLI]
    for resource in dict.fromkeys([unit.resource for unit in free]):
        size.named_milli[resource] = MILLI * len([unit for unit in free if unit.resource == resource])
    return free
