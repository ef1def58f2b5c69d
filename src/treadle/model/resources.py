"""Amounts of memory, CPU and named resources, as integers."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

MEMORY = "memory"
CPU = "cpu"
GPU = "gpu"
MILLI = 1000


def resource_name(kind: str) -> str:
    """The resource that a kind of device counts towards. GPUs of every vendor, and YARN's, are one resource."""
    return GPU if kind.endswith("/gpu") else kind


class Resources(Struct, frozen=True, cache_hash=True):
    memory_mib: int = 0
    cpu_milli: int = 0
    named_milli: tuple[tuple[str, int], ...] = ()  # sorted by name, without zeros

    @classmethod
    def of(cls, amounts: Mapping[str, int]) -> "Resources":
        """From amounts by resource name: MiB of MEMORY, thousandths of everything else."""
        named = sorted((name, milli) for name, milli in amounts.items() if milli and name not in (MEMORY, CPU))
        return cls(amounts.get(MEMORY, 0), amounts.get(CPU, 0), tuple(named))

    @classmethod
    def total(cls, sizes: Iterable["Resources"]) -> "Resources":
        counted, amounts = Counter(sizes), Counter[str]()
        for size, count in counted.items():
            if count == len(counted) == 1:
                return size
            amounts.update({name: amount * count for name, amount in size.amounts().items()})
        return cls.of(amounts)

    def amounts(self) -> dict[str, int]:
        return {MEMORY: self.memory_mib, CPU: self.cpu_milli, **dict(self.named_milli)}


class Quota(Struct, frozen=True):
    """A part of the cluster: a percentage of every resource, or amounts of those that it names."""

    percent: float | None = None
    amounts: dict[str, int] = {}

    def of(self, total: Resources) -> dict[str, int]:
        if self.percent is None:
            return self.amounts
        return {name: int(value * self.percent / 100) for name, value in total.amounts().items()}
