"""Control groups, v1 and v2: they hold and count a task's processes, limit its memory and CPU, and filter devices."""

import errno
import os
from collections.abc import Collection, Mapping
from contextlib import suppress

from treadle.agent.isolation.bpf import EVERY_MINOR, attach_filter
from treadle.agent.isolation.cpus import cpu_list
from treadle.agent.kernel import read_file
from treadle.config.cgroups import UNIFIED, own_folders
from treadle.devices.files import DeviceFile
from treadle.model.resources import MILLI, Resources

_V1_CONTROLLERS = ("memory", "cpu", "cpuacct", "devices", "cpuset", "pids", "freezer")
_PERIOD_US = 100_000
_V1_MINORS = range(256)  # v1 cannot deny a whole major and then allow a part of it


class Cgroup:
    """One task's cgroup: a folder in v2, and a folder for each controller in v1."""

    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = folders
        self._v2 = UNIFIED in folders
        self._main = folders[UNIFIED if self._v2 else "memory"]

    def create(
        self,
        size: Resources,
        denied: Mapping[DeviceFile, str],
        *,
        limit_cpu: bool,
        cpus: Collection[int] = (),
        max_processes: int = 0,
    ) -> None:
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
        limits["pids.max"] = max_processes or "max"
        if "cpuset" in self._folders:  # which v1 makes empty
            parent = os.path.dirname(self._folders["cpuset"])
            limits |= {name: read(f"{parent}/{name}") for name in ("cpuset.mems", "cpuset.cpus")}
        if cpus:
            limits["cpuset.cpus"] = cpu_list(cpus)
        for name, value in limits.items():
            with suppress(FileNotFoundError):
                self._limit(name, value)
        self.deny(denied)

    def deny(self, denied: Mapping[DeviceFile, str]) -> None:
        """Adds to what is denied. A file's own letters, even none, count over those of its whole major."""
        if denied and self._v2:
            attach_filter(self._main, denied)
        elif denied:
            wholes = [(file, letters) for file, letters in denied.items() if file.minor == EVERY_MINOR]
            spread = {file._replace(minor=minor): letters for file, letters in wholes for minor in _V1_MINORS}
            with open(os.open(self._path("devices.deny"), os.O_WRONLY), "wb", buffering=0) as rules:
                for file, letters in {**spread, **denied}.items():
                    if letters and file.minor != EVERY_MINOR:
                        rules.write(f"{file.type[0]} {file.major}:{file.minor} {letters}".encode())

    def join_files(self) -> list[str]:
        """A process joins by writing 0 to each. In v1, `tasks` spares it a lock that all forks on the machine share."""
        return [f"{folder}/{'cgroup.procs' if self._v2 else 'tasks'}" for folder in set(self._folders.values())]

    def pids(self) -> list[int]:
        return [int(pid) for folder in _tree(self._main) for pid in read(f"{folder}/cgroup.procs").split()]

    def freeze(self, frozen: bool) -> bool:
        """False where there is no freezer, as in v2 before Linux 5.2. In v1, what is killed dies only when thawed."""
        with suppress(FileNotFoundError):
            if self._v2:
                write(self._path("cgroup.freeze"), int(frozen))
            else:
                write(self._path("freezer.state"), "FROZEN" if frozen else "THAWED")
            return True
        return False

    def disable_group_oom_kill(self) -> None:
        """From now on, running out of memory kills one process, and not all."""
        with suppress(FileNotFoundError):
            write(self._path("memory.oom.group"), 0)

    def peak_memory_mib(self) -> int | None:
        """With the file cache that it was charged for."""
        peak = read(self._path("memory.peak" if self._v2 else "memory.max_usage_in_bytes"))
        return -(-int(peak) >> 20) if peak else None

    def peak_without_cache_mib(self) -> int | None:
        """The peak, less the file cache that it has now. Unlike sampling, this misses no spike."""
        peak_mib = self.peak_memory_mib()
        cache_mib = self._counter("memory.stat", "file" if self._v2 else "total_cache") >> 20
        return peak_mib and max(1, peak_mib - cache_mib)

    def cpu_ms(self) -> int | None:
        if self._v2:
            return self._counter("cpu.stat", "usage_usec") // 1000
        used_ns = read(self._path("cpuacct.usage"))
        return int(used_ns) // 10**6 if used_ns else None

    def oom_kills(self) -> int:
        return self._counter("memory.events" if self._v2 else "memory.oom_control", "oom_kill")

    def ran_out_of_processes(self) -> bool:
        return self._counter("pids.events", "max") > 0

    def remove(self) -> bool:
        """False while a process is still on its way out."""
        try:
            for top in set(self._folders.values()):
                for folder in reversed(_tree(top)):
                    with suppress(FileNotFoundError):  # the watchdog was quicker
                        os.rmdir(folder)
        except OSError as error:
            if error.errno == errno.EBUSY:
                return False
            raise
        return True

    def _limit(self, name: str, value: object) -> None:
        try:
            write(self._path(name), value)
        except OSError as error:  # v1 refuses a quota above the one that binds the agent, and so the task, already
            if (name, error.errno) != ("cpu.cfs_quota_us", errno.EINVAL):
                raise

    def _path(self, name: str) -> str:
        return f"{self._folders.get(name.partition('.')[0], self._main)}/{name}"

    def _counter(self, file: str, name: str) -> int:
        return int(f"\n{read(self._path(file))}".partition(f"\n{name} ")[2].partition("\n")[0] or 0)


def v1_parents() -> dict[str, str]:
    """The agent's own cgroups, by controller, so that its tasks stay within any limits that it has."""
    return {controller: str(folder) for controller, folder in own_folders().items() if controller in _V1_CONTROLLERS}


def _tree(folder: str) -> list[str]:
    """A cgroup and any that a container engine has made in it, parents first."""
    try:
        return [folder] if os.stat(folder).st_nlink == 2 else [path for path, _, _ in os.walk(folder)]
    except FileNotFoundError:
        return []


def read(path: str) -> str:
    return read_file(path).decode()


def write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)
