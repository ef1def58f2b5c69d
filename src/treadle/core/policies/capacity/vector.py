"""Amounts of the resources that Hadoop has been told of, as values."""

from typing import Final

from treadle.model.resources import MILLI


class Vector:
    """Never changed. Memory is in MiB, and the rest in thousandths. `others` is empty or has every further type."""

    def __init__(self, memory: int, cores: int, others: list[int]) -> None:
        self.memory = memory
        self.cores = cores
        self.others = others

    def __repr__(self) -> str:
        return repr(self.values())

    def values(self) -> list[int]:
        return [self.memory, self.cores, *self.others]

    def counts(self) -> list[float]:
        """In Hadoop's units: MiB, and whole ones of the rest."""
        counts = [float(self.memory), float(self.cores) / MILLI]
        for milli in self.others:
            counts.append(float(milli) / MILLI)
        return counts

    def is_zero(self) -> bool:
        return not self.memory and not self.cores and not (self.others and any(self.others))

    def equals(self, other: "Vector") -> bool:
        return self.memory == other.memory and self.cores == other.cores and self.others == other.others

    def plus(self, other: "Vector", times: int = 1) -> "Vector":
        others = self.others
        if others:
            others = [ours + theirs * times for ours, theirs in zip(others, other.others)]  # noqa: B905
        return Vector(self.memory + other.memory * times, self.cores + other.cores * times, others)

    def minus(self, other: "Vector") -> "Vector":
        return self.plus(other, -1)

    def less(self, other: "Vector") -> "Vector":
        """The difference, with no debt of memory or cores."""
        rest = self.minus(other)
        return Vector(max(rest.memory, 0), max(rest.cores, 0), rest.others)

    def capped(self, other: "Vector") -> "Vector":
        others = [min(ours, theirs) for ours, theirs in zip(self.others, other.others)]  # noqa: B905
        return Vector(min(self.memory, other.memory), min(self.cores, other.cores), others)

    def positive(self) -> "Vector":
        return Vector(max(self.memory, 0), max(self.cores, 0), [max(milli, 0) for milli in self.others])

    def times(self, factor: float) -> "Vector":
        """Cut to whole units."""
        others = [_times(milli, factor) for milli in self.others] if self.others else self.others
        return Vector(int(float(self.memory) * factor), _times(self.cores, factor), others)


def _times(milli: int, factor: float) -> int:
    return int(float(milli) / MILLI * factor) * MILLI


NO_OTHERS: Final[list[int]] = []


def of_counts(counts: list[int]) -> Vector:
    return Vector(counts[0], counts[1] * MILLI, [count * MILLI for count in counts[2:]])
