"""Chooses whole CPUs for a task: near its devices, and on as few cores and sockets as will do."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from treadle.devices.files import numbered, read_text


class CpuAllocator:
    """Knows the machine's cores and NUMA nodes, and picks a cpuset from the free CPUs."""

    def __init__(self, allowed: Collection[int], root: Path) -> None:
        """`allowed` are the agent's own. `root` holds sysfs."""
        self.allowed = frozenset(allowed)
        system = root / "sys/devices/system"
        self._numa_node = {
            cpu: number for number, path in numbered(system / "node", "node") for cpu in _parse(path / "cpulist")
        }
        self._core = {
            cpu: min(_parse(system / f"cpu/cpu{cpu}/topology/thread_siblings_list"), default=cpu) for cpu in allowed
        }

    def choose(self, count: int, near: Collection[int | None], taken: Collection[int]) -> tuple[int, ...]:
        """None at all, unless that many are free. `near` has the NUMA node of each of the task's devices."""
        free = self.allowed.difference(taken)
        if count > len(free):
            return ()
        cores: defaultdict[int | None, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for cpu in sorted(free):
            cores[self._numa_node.get(cpu)][self._core[cpu]].append(cpu)
        chosen: list[int] = []
        # First each device's part, on its own NUMA node. The rest comes from those, and then from the emptiest.
        for node in near:
            chosen += _take(cores[node], count // len(near))
        for node in sorted(cores, key=lambda node: (node not in near, -sum(map(len, cores[node].values())))):
            chosen += _take(cores[node], count - len(chosen))
        return tuple(sorted(chosen))


def cpu_list(cpus: Iterable[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def _take(cores: dict[int, list[int]], count: int) -> list[int]:
    """Takes whole cores while they fit, and then from the most broken one, so that tasks seldom share a core."""
    taken: list[int] = []
    while cores and (wanted := count - len(taken)):
        core = min(cores, key=lambda core: (len(cores[core]) > wanted, abs(len(cores[core]) - wanted)))
        taken += cores[core][:wanted]
        del cores[core][:wanted]
        if not cores[core]:
            del cores[core]
    return taken


def _parse(path: Path) -> list[int]:
    """A list such as 0-3,8."""
    spans = (span.split("-") for span in read_text(path).split(",") if span)
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]
