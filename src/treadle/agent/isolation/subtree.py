"""Finds a part of the cgroup v2 tree that is ours to manage, as systemd's CGROUP_DELEGATION.md asks.

The agent's own unit will not do. A cgroup that shares out controllers can hold no process, so systemd could not start
the next agent there while tasks ran. Tasks get a delegated unit of their own, beside the agent's and with its limits.
"""

import errno
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from treadle.agent.isolation.cgroups import read, write
from treadle.agent.isolation.cpus import cpu_list
from treadle.agent.subprocesses import tool
from treadle.config.cgroups import UNIFIED, outer_limits, own_folders
from treadle.model.errors import TreadleError
from treadle.model.resources import MILLI

_CONTROLLERS = {"memory", "cpu", "cpuset", "pids"}
_LEAF = "treadle-leaf"  # takes the processes of a cgroup, which can then share out its controllers
_UNIT_PROPERTIES = (
    "Description=Treadle's tasks",
    "Delegate=yes",
    "TasksMax=infinity",
    "KillMode=process",
    "DefaultDependencies=no",  # at shutdown, the agent ends the tasks
)


def claim(name: str) -> tuple[str, set[str]]:
    """The parent for tasks' cgroups, and the controllers that they get."""
    if not (own := own_folders().get(UNIFIED)):
        raise OSError(errno.ENOENT, "it is not mounted")
    top = own.parent if own.name == _LEAF else own
    if top.suffix in (".service", ".scope") and os.path.isdir("/run/systemd/system"):
        top = _delegated_unit(f"{name}.service", top)
    parent = top / name
    parent.mkdir(exist_ok=True)
    if offered := _CONTROLLERS.intersection(read(f"{top}/cgroup.controllers").split()):
        _vacate(top)
        for controller in offered:
            with suppress(OSError):  # such as cpu, beside real-time processes
                for folder in (top, parent):
                    write(f"{folder}/cgroup.subtree_control", f"+{controller}")
    _copy_limits(parent)
    return str(parent), set(read(f"{parent}/cgroup.subtree_control").split())


def release(parent: str) -> None:
    with suppress(OSError, TreadleError):  # tasks are running in it
        os.rmdir(parent)
        unit = f"{os.path.basename(parent)}.service"
        if Path(parent).parent.name == unit:
            _call("systemctl", "stop", "--no-ask-password", unit)


def _delegated_unit(unit: str, own: Path) -> Path:
    slice = next((folder for folder in own.parents if folder.suffix == ".slice"), None)
    if not slice or own.suffix == ".scope" or "user.slice" in own.parts:  # a login's slice stops with the login
        slice = next(folder for folder in own.parents if os.path.ismount(folder)) / "system.slice"
    if not (slice / unit).exists():
        options = [f"--unit={unit}", f"--slice={slice.name}", *(f"--property={each}" for each in _UNIT_PROPERTIES)]
        _call("systemd-run", "--quiet", "--collect", "--service-type=exec", *options, tool("sleep"), "infinity")
    return slice / unit


def _vacate(cgroup: Path) -> None:
    """Otherwise the kernel refuses `memory`, and takes `cpu` for a wish to make the cgroup threaded."""
    if (cgroup / "cgroup.type").exists():  # the machine's root has none, and is exempt
        for _ in range(100):  # they may fork meanwhile
            if not (pids := read(f"{cgroup}/cgroup.procs").split()):
                return
            (cgroup / _LEAF).mkdir(exist_ok=True)
            for pid in pids:
                with suppress(ProcessLookupError):
                    write(f"{cgroup}/{_LEAF}/cgroup.procs", pid)
        raise TreadleError(f"the processes in {cgroup} cannot be moved")


def _copy_limits(parent: Path) -> None:
    memory_mib, cpu_milli = outer_limits()
    limits = {
        "memory.max": min(memory_mib) << 20 if memory_mib else "max",
        "cpu.max": f"{min(cpu_milli) * 100_000 // MILLI} 100000" if cpu_milli else "max",
        "cpuset.cpus": cpu_list(os.sched_getaffinity(0)),
    }
    for name, value in limits.items():
        with suppress(FileNotFoundError):
            write(f"{parent}/{name}", value)


def _call(name: str, *words: str) -> None:
    done = subprocess.run([tool(name), *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise TreadleError(f"{name}: {done.stderr.strip()}")
