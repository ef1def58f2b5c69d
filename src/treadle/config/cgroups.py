"""The cgroups that this process is in, and the limits that they put on it."""

from pathlib import Path

from treadle.model.resources import MILLI

UNIFIED = ""  # v2's one hierarchy, where v1 has one for each controller


def outer_limits() -> tuple[list[int], list[int]]:
    """The limits on memory, in MiB, and on milli-CPUs, of the cgroups that this process is in and all above them."""
    memory_mib, cpu_milli = [], []
    own = [folder for controller, folder in own_folders().items() if controller in ("memory", "cpu", UNIFIED)]
    for folder in {above for each in own for above in (each, *each.parents)}:
        memory = (_read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")).strip()
        cpu = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
        if memory.isdecimal():
            memory_mib.append(int(memory) >> 20)
        if cpu[:1].isdecimal():  # no limit is "max" or "-1"
            quota_us, period_us = map(int, cpu.split())
            cpu_milli.append(quota_us * MILLI // period_us)
    return memory_mib, cpu_milli


def own_paths() -> dict[str, Path]:
    """This process's cgroup in each hierarchy, by controller."""
    lines = (line.split(":", 2) for line in _read(Path("/proc/self/cgroup")).splitlines())
    return {controller: Path(path) for _, controllers, path in lines for controller in controllers.split(",")}


def own_folders() -> dict[str, Path]:
    """Where those cgroups are mounted."""
    own = own_paths()
    mounted = [*mounts("cgroup"), *((root, point, [UNIFIED]) for root, point, _ in mounts("cgroup2"))]
    return {
        controller: Path(point, path.relative_to(root))
        for root, point, options in mounted
        for controller, path in own.items()
        if controller in options and path.is_relative_to(root)
    }


def mounts(kind: str) -> list[tuple[str, str, list[str]]]:
    """The root, mount point and options of each file system of this kind."""
    rows = (line.split() for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    return [(row[3], row[4], row[-1].split(",")) for row in rows if row[-3] == kind]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # no such controller
        return ""
