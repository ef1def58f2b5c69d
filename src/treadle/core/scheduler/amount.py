"""Resources as a running sum: the mutable, compiled twin of `Resources`."""

from typing import Final

from treadle.model.resources import CPU, MEMORY, Resources


class ResourceSum:
    """Memory, CPU and named resources, which are added to in place."""

    def __init__(self, memory_mib: int = 0, cpu_milli: int = 0) -> None:
        self.memory_mib = memory_mib
        self.cpu_milli = cpu_milli
        self.named_milli: dict[str, int] = {}

    def __repr__(self) -> str:
        return repr(self.frozen())

    def frozen(self) -> Resources:
        named = [(name, milli) for name, milli in self.named_milli.items() if milli]
        return Resources(self.memory_mib, self.cpu_milli, tuple(sorted(named)))

    def copy(self) -> "ResourceSum":
        twin = ResourceSum()
        twin.add(self)
        return twin

    def get(self, resource: str) -> int:
        if resource == MEMORY:
            return self.memory_mib
        return self.cpu_milli if resource == CPU else self.named_milli.get(resource, 0)

    def add(self, other: "ResourceSum", times: int = 1) -> None:
        if times < 0:  # compiled, a negative factor takes the slow path of long integers
            self.memory_mib -= other.memory_mib * -times
            self.cpu_milli -= other.cpu_milli * -times
        else:
            self.memory_mib += other.memory_mib * times
            self.cpu_milli += other.cpu_milli * times
        if other.named_milli:
            for name, milli in other.named_milli.items():
                self.named_milli[name] = self.named_milli.get(name, 0) + milli * times

    def shrink(self, other: "ResourceSum") -> None:
        """Takes away the other's memory and CPUs, down to none."""
        self.memory_mib = max(0, self.memory_mib - other.memory_mib)
        self.cpu_milli = max(0, self.cpu_milli - other.cpu_milli)

    def fits_in(self, room: "ResourceSum") -> bool:
        if self.memory_mib > room.memory_mib or self.cpu_milli > room.cpu_milli:
            return False
        if self.named_milli:
            for name, milli in self.named_milli.items():
                if milli > room.named_milli.get(name, 0):
                    return False
        return True

    def dominant_share(self, whole: "ResourceSum") -> float:
        """The largest part that this is of any resource which the whole has."""
        share = float(self.memory_mib) / float(whole.memory_mib) if whole.memory_mib else 0.0
        if whole.cpu_milli:
            share = max(share, float(self.cpu_milli) / float(whole.cpu_milli))
        if self.named_milli:
            for name, milli in self.named_milli.items():
                whole_milli = whole.named_milli.get(name, 0)
                if whole_milli:
                    share = max(share, float(milli) / float(whole_milli))
        return share


NOTHING: Final = ResourceSum()


def amount_of(resources: Resources) -> ResourceSum:
    amount = ResourceSum(resources.memory_mib, resources.cpu_milli)
    amount.named_milli.update(resources.named_milli)
    return amount
