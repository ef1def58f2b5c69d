"""Control groups, v1 and v2: they hold a task's processes, limit its memory and CPU, and filter its devices."""

import errno
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from treadle.agent.isolation.bpf import attach_filter
from treadle.devices.files import DeviceFile
from treadle.model.resources import MILLI, Resources

UNIFIED = ""  # v2's one hierarchy, where v1 has one for each controller
_V1_CONTROLLERS = ("memory", "cpu", "cpuacct", "devices")
_PERIOD_US = 100_000


class Cgroup:
    """One task's."""

    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = folders
        self._v2 = UNIFIED in folders
        self._main = folders[UNIFIED if self._v2 else "memory"]

    def create(self, size: Resources, denied: Mapping[DeviceFile, str], *, limit_cpu: bool) -> None:
        for folder in set(self._folders.values()):
            os.mkdir(folder)
        memory = size.memory_mib << 20
        quota_us = max(1000, size.cpu_milli * _PERIOD_US // MILLI) if limit_cpu and size.cpu_milli else 0
        # A file that is missing belongs to a controller that this machine lacks, as its isolation says.
        if self._v2:
            limits = {"memory.max": memory or "max", "memory.swap.max": 0 if memory else "max", "memory.oom.group": 1}
            limits |= {"cpu.max": quota_us} if quota_us else {"cpu.weight": min(max(size.cpu_milli // 100, 1), 10_000)}
        else:
            limits = {"memory.limit_in_bytes": memory or -1, "memory.memsw.limit_in_bytes": memory or -1}
            limits |= {"cpu.cfs_quota_us": quota_us} if quota_us else {"cpu.shares": max(size.cpu_milli, 2)}
        for name, value in limits.items():
            with suppress(FileNotFoundError):
                self._limit(name, value)
        if denied and self._v2:
            attach_filter(self._main, denied)
        elif denied:
            for file, letters in denied.items():
                _write(self._path("devices.deny"), f"{file.type[0]} {file.major}:{file.minor} {letters}")

    def entrances(self) -> list[str]:
        """A process joins by writing 0 to each. In v1, `tasks` spares it a lock that all forks on the machine share."""
        return [f"{folder}/{'cgroup.procs' if self._v2 else 'tasks'}" for folder in set(self._folders.values())]

    def pids(self) -> list[int]:
        return [int(pid) for folder in _tree(self._main) for pid in _read(f"{folder}/cgroup.procs").split()]

    def freeze(self, frozen: bool) -> bool:
        """False where there is no freezer: in v1, whose own cannot kill what it holds, and before Linux 5.2."""
        with suppress(FileNotFoundError):
            if self._v2:
                _write(f"{self._main}/cgroup.freeze", int(frozen))
                return True
        return False

    def peak_memory_mib(self) -> int | None:
        """With the file cache that it was charged for."""
        peak = _read(self._path("memory.peak" if self._v2 else "memory.max_usage_in_bytes"))
        return -(-int(peak) >> 20) if peak else None

    def peak_without_cache_mib(self) -> int | None:
        """The peak, less the file cache that it has now. Unlike sampling, this misses no spike."""
        peak_mib = self.peak_memory_mib()
        cache_mib = self._counter("memory.stat", "file" if self._v2 else "total_cache") >> 20
        return peak_mib and max(1, peak_mib - cache_mib)

    def cpu_ms(self) -> int | None:
        if self._v2:
            return self._counter("cpu.stat", "usage_usec") // 1000
        used_ns = _read(self._path("cpuacct.usage"))
        return int(used_ns) // 10**6 if used_ns else None

    def ran_out_of_memory(self) -> bool:
        return self._counter("memory.events" if self._v2 else "memory.oom_control", "oom_kill") > 0

    def remove(self) -> bool:
        """False while a process is still on its way out."""
        try:
            for top in set(self._folders.values()):
                for folder in reversed(_tree(top)):
                    with suppress(FileNotFoundError):  # the warden was quicker
                        os.rmdir(folder)
        except OSError as error:
            if error.errno == errno.EBUSY:
                return False
            raise
        return True

    def _limit(self, name: str, value: object) -> None:
        try:
            _write(self._path(name), value)
        except OSError as error:  # v1 refuses a quota above the one that binds the agent, and so the task, already
            if (name, error.errno) != ("cpu.cfs_quota_us", errno.EINVAL):
                raise

    def _path(self, name: str) -> str:
        return f"{self._folders.get(name.partition('.')[0], self._main)}/{name}"

    def _counter(self, file: str, name: str) -> int:
        return int(f"\n{_read(self._path(file))}".partition(f"\n{name} ")[2].partition("\n")[0] or 0)


def v1_parents() -> dict[str, str]:
    """The agent's own cgroups, by controller, so that its tasks stay within any limits that it has."""
    return {controller: str(folder) for controller, folder in _own_folders().items() if controller != UNIFIED}


def outer_limits() -> tuple[list[int], list[int]]:
    """The limits on memory, in MiB, and on milli-CPUs, of the cgroups that this process is in and all above them."""
    memory_mib, cpu_milli = [], []
    for folder in {above for own in _own_folders().values() for above in (own, *own.parents)}:
        memory = (_read(f"{folder}/memory.max") or _read(f"{folder}/memory.limit_in_bytes")).strip()
        cpu = _read(f"{folder}/cpu.max") or _read(f"{folder}/cpu.cfs_quota_us") + _read(f"{folder}/cpu.cfs_period_us")
        if memory.isdecimal():
            memory_mib.append(int(memory) >> 20)
        if cpu[:1].isdecimal():  # no limit is "max" or "-1"
            quota_us, period_us = map(int, cpu.split())
            cpu_milli.append(quota_us * MILLI // period_us)
    return memory_mib, cpu_milli


def v2_parent(name: str) -> tuple[str, set[str]]:
    """Makes a cgroup at the top, since one with processes can share out nothing. Gives its controllers too."""
    for _, point, _ in _mounts("cgroup2"):
        parent = Path(point, name)
        parent.mkdir(exist_ok=True)
        for controller in {"memory", "cpu"} & set(_read(f"{point}/cgroup.controllers").split()):
            with suppress(OSError):
                for folder in (point, parent):
                    _write(f"{folder}/cgroup.subtree_control", f"+{controller}")
        return str(parent), set(_read(f"{parent}/cgroup.subtree_control").split())
    raise OSError(errno.ENOENT, "it is not mounted")


def _own_folders() -> dict[str, Path]:
    lines = (line.split(":", 2) for line in _read("/proc/self/cgroup").splitlines())
    own = {controller: Path(path) for _, controllers, path in lines for controller in controllers.split(",")}
    mounts = [*_mounts("cgroup"), *((root, point, [UNIFIED]) for root, point, _ in _mounts("cgroup2"))]
    return {
        controller: Path(point, own[controller].relative_to(root))
        for root, point, options in mounts
        for controller in (*_V1_CONTROLLERS, UNIFIED)
        if controller in options and controller in own and own[controller].is_relative_to(root)
    }


def _mounts(kind: str) -> list[tuple[str, str, list[str]]]:
    rows = (line.split() for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    return [(row[3], row[4], row[-1].split(",")) for row in rows if row[-3] == kind]


def _tree(folder: str) -> list[str]:
    """A cgroup and any that a container engine has made in it, parents first."""
    try:
        return [folder] if os.stat(folder).st_nlink == 2 else [path for path, _, _ in os.walk(folder)]
    except FileNotFoundError:
        return []


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode()
    except OSError:  # no such controller, or the cgroup has just gone
        return ""


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)
