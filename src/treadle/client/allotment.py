"""The part of this machine that a process was given, to which a private manager keeps."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.config.cgroups import outer_limits

FILE = "allotment.json"  # in a private manager's home, while it runs or has unfinished jobs
_ORDER = "CUDA_DEVICE_ORDER"
_OTHER_FILTERS = ("GPU_DEVICE_ORDINAL", "VE_NODE_NUMBER", "_VENODELIST")


class Allotment(Struct, frozen=True):
    visible: dict[str, str]  # the variables that say which devices may be used
    cpus: frozenset[int]
    cpu_milli: int
    memory_mib: int
    slurm_job: str

    @classmethod
    def own(cls) -> "Allotment":
        cpus, (memory_mib, cpu_milli) = frozenset(os.sched_getaffinity(0)), _limits()
        visible = {name: os.environ[name] for name in os.environ if _is_filter(name)}
        return cls(visible, cpus, cpu_milli, memory_mib, os.environ.get("SLURM_JOB_ID", ""))

    @classmethod
    def recorded(cls, home: Path) -> "Allotment | None":
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((home / FILE).read_bytes(), type=cls)
        return None

    def record(self, home: Path) -> None:
        (home / FILE).write_bytes(msgspec.json.encode(self))

    def excess_over(self, other: "Allotment", *, devices: bool) -> str:
        """What this includes that the other does not, if anything."""
        for name, allowed in other.visible.items() if devices else ():
            own = self.visible.get(name)
            if own is None or not {*own.split(",")} <= {"", *allowed.split(",")}:
                return f"devices outside this shell's {name}={allowed}"
        excesses = {
            f"resources outside Slurm job {other.slurm_job}": other.slurm_job not in ("", self.slurm_job),
            "CPUs that this shell may not use": not self.cpus <= other.cpus or self.cpu_milli > other.cpu_milli,
            "more memory than this shell may use": self.memory_mib > other.memory_mib,
        }
        return next((words for words, found in excesses.items() if found), "")


def assume(home: Path) -> Allotment:
    """For a private manager that is starting, before it has threads.

    Unfinished jobs keep what they were submitted under, whichever shell starts the manager again. Only another Slurm
    job brings its own, as it has no right to the last one's.
    """
    own, recorded = Allotment.own(), Allotment.recorded(home)
    if not recorded or own.slurm_job not in ("", recorded.slurm_job):
        with suppress(OSError):  # on a full disk, jobs must still be listed and killed
            own.record(home)
        return own
    for name in own.visible:
        del os.environ[name]
    os.environ.update(recorded.visible)
    if recorded.slurm_job:
        os.environ["SLURM_JOB_ID"] = recorded.slurm_job
    with suppress(OSError):  # none of them is in this process's cpuset
        os.sched_setaffinity(0, recorded.cpus)
    return recorded


def _is_filter(name: str) -> bool:
    return name.endswith("_VISIBLE_DEVICES") or name in (_ORDER, *_OTHER_FILTERS)


@cache
def _limits() -> tuple[int, int]:
    memory_limits_mib, cpu_limits_milli = outer_limits()
    machine_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return min([machine_mib, *memory_limits_mib]), min([1000 * (os.cpu_count() or 1), *cpu_limits_milli])
