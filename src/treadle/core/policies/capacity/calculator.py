"""Hadoop's two ways to weigh amounts against each other: by memory alone, or by the largest share of a whole."""

from math import ceil, inf

from treadle.core.policies.capacity.vector import NO_OTHERS, Vector, of_counts
from treadle.core.policies.hadoop.floats import f32
from treadle.core.scheduler.amount import ResourceSum, amount_of
from treadle.model.resources import MILLI, Resources
from treadle.model.settings.yarn import YarnSettings


def quotient(top: float, bottom: float) -> float:
    if not bottom:
        return inf if top > 0 else 0.0
    return f32(f32(top) / f32(bottom))


def _stepped_down(value: int, step: int) -> int:
    """Towards zero."""
    if not step:
        return value
    return value - value % step if value >= 0 else value + -value % step


def _stepped_up(value: int, step: int) -> int:
    return _stepped_down(value + step - 1, step) if step else value


class Calculator:
    """Goes by memory. What it rounds comes out with one core, as a container does."""

    def __init__(self, yarn: YarnSettings) -> None:
        self.resources = [kind.resource for kind in yarn.resource_types]
        self.other_resources = self.resources[2:]
        self.zero = self.vector(ResourceSum())
        self.minimum = self.vector_of(yarn.minimum)

    def vector(self, amount: ResourceSum) -> Vector:
        names = self.other_resources
        return Vector(amount.memory_mib, amount.cpu_milli, [amount.get(name) for name in names] if names else NO_OTHERS)

    def vector_of(self, resources: Resources | None) -> Vector:
        return self.zero if resources is None else self.vector(amount_of(resources))

    def frozen(self, vector: Vector) -> Resources:
        return Resources.of(dict(zip(self.resources, vector.values(), strict=True)))

    def total(self, vectors: list[Vector]) -> Vector:
        total = self.zero
        for vector in vectors:
            total = total.plus(vector)
        return total

    # What the two do differently.

    def counted(self, vector: Vector) -> list[int]:
        """The values that this calculator looks at."""
        return [vector.memory]

    def compare(self, whole: Vector, left: Vector, right: Vector) -> int:
        return left.memory - right.memory

    def fits(self, size: Vector, room: Vector) -> bool:
        return size.memory <= room.memory

    def fits_node(self, size: ResourceSum, room: ResourceSum) -> bool:
        return size.memory_mib <= room.memory_mib

    def relative(self, whole: Vector, top: Vector, bottom: Vector) -> float:
        """One's share of the whole over the other's."""
        return self.ratio(top, bottom)

    def ratio(self, top: Vector, bottom: Vector) -> float:
        return quotient(float(top.memory), float(bottom.memory))

    def round_down(self, vector: Vector) -> Vector:
        return self._shaped(_stepped_down(vector.memory, self.minimum.memory))

    def round_up(self, vector: Vector) -> Vector:
        return self._shaped(_stepped_up(vector.memory, self.minimum.memory))

    def scale(self, vector: Vector, factor: float) -> Vector:
        """To about the next whole unit."""
        return self._shaped(int(float(vector.memory) * factor + 0.5))

    def divide(self, vector: Vector, by: float) -> Vector:
        """Rounded up; nothing, if by nothing."""
        return self._shaped(ceil(quotient(float(vector.memory), by)) if by else 0)

    def hundredth(self, vector: Vector) -> Vector:
        return self._shaped(_stepped_up(vector.memory, 100) // 100)

    def _shaped(self, memory: int) -> Vector:
        return Vector(memory, MILLI if memory > 0 else 0, NO_OTHERS)

    # What follows from that.

    def exceeds(self, whole: Vector, left: Vector, right: Vector) -> bool:
        return self.compare(whole, left, right) > 0

    def is_something(self, whole: Vector, vector: Vector) -> bool:
        return self.compare(whole, vector, self.zero) > 0

    def lesser(self, whole: Vector, left: Vector, right: Vector) -> Vector:
        return left if self.compare(whole, left, right) <= 0 else right

    def greater(self, whole: Vector, left: Vector, right: Vector) -> Vector:
        return left if self.compare(whole, left, right) >= 0 else right

    def any_positive(self, vector: Vector) -> bool:
        return max(self.counted(vector)) > 0

    def all_positive(self, vector: Vector) -> bool:
        return min(self.counted(vector)) > 0

    def scale_up(self, vector: Vector, factor: float) -> Vector:
        """To a multiple of the minimum allocation."""
        return self.round_up(self.scale(vector, factor))


class DominantCalculator(Calculator):
    """Goes by the largest share of any resource, as Hadoop's DominantResourceCalculator does."""

    def counted(self, vector: Vector) -> list[int]:
        return vector.values()

    def compare(self, whole: Vector, left: Vector, right: Vector) -> int:
        if whole.memory and whole.cores and not whole.others:
            return _compare_two(whole, left, right)
        if whole.is_zero():
            excess = left.minus(right).values()
            return int(max(excess) > 0) - int(min(excess) < 0)
        ours, theirs = _shares(whole, left), _shares(whole, right)
        return 0 if ours == theirs else 1 if ours > theirs else -1

    def fits(self, size: Vector, room: Vector) -> bool:
        if size.memory > room.memory or size.cores > room.cores:
            return False
        return all(ours <= theirs for ours, theirs in zip(size.others, room.others))  # noqa: B905

    def fits_node(self, size: ResourceSum, room: ResourceSum) -> bool:
        return size.fits_in(room)

    def relative(self, whole: Vector, top: Vector, bottom: Vector) -> float:
        ours, theirs = max([0.0, *_shares(whole, top)]), max([0.0, *_shares(whole, bottom)])
        return f32(ours / theirs) if theirs else quotient(ours, 0.0)

    def ratio(self, top: Vector, bottom: Vector) -> float:
        return max([quotient(ours, theirs) for ours, theirs in zip(top.counts(), bottom.counts())])  # noqa: B905

    def round_down(self, vector: Vector) -> Vector:
        step = self.minimum
        others = [_stepped_down(value, each) for value, each in zip(vector.others, step.others)]  # noqa: B905
        return Vector(_stepped_down(vector.memory, step.memory), _stepped_down(vector.cores, step.cores), others)

    def round_up(self, vector: Vector) -> Vector:
        step = self.minimum
        others = [_stepped_up(value, each) for value, each in zip(vector.others, step.others)]  # noqa: B905
        return Vector(_stepped_up(vector.memory, step.memory), _stepped_up(vector.cores, step.cores), others)

    def scale(self, vector: Vector, factor: float) -> Vector:
        return of_counts([ceil(f32(count * factor)) for count in vector.counts()])

    def divide(self, vector: Vector, by: float) -> Vector:
        return of_counts([ceil(quotient(count, by)) if by else 0 for count in vector.counts()])

    def hundredth(self, vector: Vector) -> Vector:
        return of_counts([_stepped_up(int(count), 100) // 100 for count in vector.counts()])


def _shares(whole: Vector, vector: Vector) -> list[float]:
    """Of each resource that the whole has, largest first."""
    shares = [float(value) / float(total) for value, total in zip(vector.values(), whole.values()) if total]  # noqa: B905
    shares.sort(reverse=True)
    return shares


def _compare_two(whole: Vector, left: Vector, right: Vector) -> int:
    memory, cores = float(whole.memory), float(whole.cores)
    our_memory, our_cores = float(left.memory) / memory, float(left.cores) / cores
    their_memory, their_cores = float(right.memory) / memory, float(right.cores) / cores
    gap = max(our_memory, our_cores) - max(their_memory, their_cores)
    if not gap:
        gap = min(our_memory, our_cores) - min(their_memory, their_cores)
    return 0 if not gap else 1 if gap > 0 else -1
