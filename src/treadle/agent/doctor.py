"""Finds out what an agent could enforce here, and what would let it do more."""

import os
import resource
import secrets
import shutil
import subprocess
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from msgspec import Struct

from treadle.agent.disk import reserve
from treadle.agent.isolation import ipc
from treadle.agent.isolation.choice import APPARMOR_REFUSES, Isolation, choose, probe_isolation
from treadle.agent.isolation.images import find_engine
from treadle.agent.kernel import raise_limits, usual_max_processes
from treadle.agent.subprocesses import tool
from treadle.devices.inventory import Inventory
from treadle.model.errors import TreadleError
from treadle.model.settings.node import NodeSettings
from treadle.words.amounts import memory
from treadle.words.text import counted

AS_ROOT = "Run the agent as root, on a machine whose cgroups it may write to."
BUBBLEWRAP = "Install bubblewrap, and allow users their own user namespaces."
APPARMOR = "Have an admin enable bwrap-userns-restrict, of the package apparmor-profiles; or run the agent as root."
# As `stat` names them.
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "fhgfs", "ceph", "fuse")


class Check(Struct, frozen=True):
    name: str
    ok: bool
    detail: str
    advice: str = ""


class Diagnosis(Struct, frozen=True):
    isolation: str  # as `treadle nodes` would show it
    checks: list[Check]


def examine(settings: NodeSettings, home: Path) -> Diagnosis:
    probe = Path(secrets.token_hex(4))  # only a name, unlike any agent's
    with closing(choose(settings.isolation, probe)) as isolation:
        checks = [
            *_enforcement(isolation, settings),
            _shared_memory(settings),
            _tried("mounts", lambda: f"through {probe_isolation('bubblewrap', probe).name}", BUBBLEWRAP),
            _tried("images", lambda: f"through {find_engine(settings.images)}", "Install Podman."),
            _tried("users", _other_users, AS_ROOT if os.geteuid() else "Install util-linux."),
            _locked_memory(),
            _disk(settings, home),
            *([_disk(settings, Path(settings.logs.folder))] if settings.logs.folder else ()),
            *(_systemd(settings) if os.path.isdir("/run/systemd/system") else ()),
            *_devices(settings, home),
        ]
    return Diagnosis(str(isolation), checks)


def _enforcement(isolation: Isolation, settings: NodeSettings) -> list[Check]:
    cgroups, enforces = bool(isolation.parents), isolation.enforces
    advice = "Enable the memory, cpu, cpuset and pids controllers for the agent's cgroup." if cgroups else AS_ROOT
    if settings.isolation != "auto":
        advice = 'Set node.isolation to "auto".'
    cpu = "cpu" in enforces and settings.limit_cpu
    pins, counts = cpu and "cpuset" in isolation.controllers, "pids" in isolation.controllers
    most = f"at most {settings.max_processes or usual_max_processes():,} in a task"
    rows = [
        ("devices", "devices" in enforces, "a task cannot open another's", "tasks are only told which to use"),
        ("read-only", cgroups, "a device granted for reading cannot be written", "r is not told from rw"),
        ("memory", "memory" in enforces, "a task that outgrows its grant is killed", "counted, and not limited"),
        ("cpu", cpu, "a task is held to its grant", "counted, and not limited"),
        ("cpu sets", pins, "whole CPUs are a task's own", "a task runs on any CPU"),
        ("forks", counts, most, f"{most}, checked only at each sample"),
        ("processes", cgroups, "none can outlive its task", "one that hides itself can outlive its task"),
    ]
    special = dict.fromkeys(() if settings.limit_cpu else ("cpu", "cpu sets"), "Set node.limit_cpu to true.")
    return [Check(name, ok, yes if ok else no, "" if ok else special.get(name, advice)) for name, ok, yes, no in rows]


def _tried(name: str, probe: Callable[[], str], advice: str) -> Check:
    try:
        return Check(name, True, probe())
    except TreadleError as error:
        return Check(name, False, str(error), APPARMOR if str(error) == APPARMOR_REFUSES else advice)


def _shared_memory(settings: NodeSettings) -> Check:
    if settings.private_shm and ipc.is_possible():
        return Check("/dev/shm", True, "each task has its own")
    advice = AS_ROOT if settings.private_shm else "Set node.private_shm to true."
    return Check("/dev/shm", False, "the host's, where tasks may leave files", advice)


def _disk(settings: NodeSettings, home: Path) -> Check:
    place = next(folder for folder in (home, *home.parents) if folder.exists())
    if (kind := _output("stat", "--file-system", "--format=%T", str(place))).startswith(NETWORK_FILE_SYSTEMS):
        return Check("disk", False, f"{home} is on {kind}", "Set TREADLE_HOME and node.logs.folder to local disks.")
    free_mib, reserved_mib = shutil.disk_usage(place).free >> 20, reserve(place, settings.reserved_disk_mib).bytes >> 20
    detail = f"{memory(free_mib)} free for {home}; tasks must leave {memory(reserved_mib)}"
    return Check("disk", True, detail) if free_mib > reserved_mib else Check("disk", False, detail, "Free some room.")


def _systemd(settings: NodeSettings) -> list[Check]:
    if os.geteuid():
        uid = str(os.geteuid())
        if _output("loginctl", "show-user", uid, "--property=Linger") == "Linger=yes":
            return [Check("logout", True, "you linger, so your tasks and their shared memory outlive a logout")]
        if harmful := list(filter(_logind_has, ("KillUserProcesses", "RemoveIPC"))):
            detail = f"logind has {' and '.join(harmful)} on, and you do not linger"
            return [Check("logout", False, detail, f"Run `loginctl enable-linger {uid}`, or have an admin run it.")]
        return [Check("logout", True, "logind leaves your tasks alone")]
    if not settings.private_shm and _logind_has("RemoveIPC"):
        detail = "logind has RemoveIPC on, so a logout deletes running tasks' shared memory"
        return [Check("logout", False, detail, "Set RemoveIPC=no in logind.conf."), *_unit()]
    return _unit()


def _logind_has(switch: str) -> bool:
    logind = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
    return _output("busctl", "get-property", *logind, switch) == "b true"


def _unit() -> list[Check]:
    wanted = {"UnitFileState": "enabled", "KillMode": "process", "Delegate": "yes", "TasksMax": "infinity"}
    shown = _output(
        "systemctl", "show", f"--property=ActiveState,{','.join(wanted)}", "treadle-agent.service"
    ).splitlines()
    if lacking := [f"{name}={value}" for name, value in wanted.items() if f"{name}={value}" not in shown]:
        detail = "treadle-agent is not installed" if "UnitFileState=" in shown else f"lacks {', '.join(lacking)}"
        return [Check("unit", False, detail, "Run `treadle install agent`.")]
    if "ActiveState=active" not in shown:
        return [Check("unit", False, "treadle-agent is not running", "See why with `journalctl -u treadle-agent`.")]
    return [Check("unit", True, "the agent starts at boot, and tasks outlive its restarts")]


def _output(*argv: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(argv, stderr=subprocess.DEVNULL, text=True, timeout=30).strip()
    return ""


def _other_users() -> str:
    if os.geteuid():
        raise TreadleError("every task runs under your account")
    tool("setpriv")
    return "each task runs as its submitter"


def _locked_memory() -> Check:
    raise_limits()
    most_bytes = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if most_bytes == resource.RLIM_INFINITY:
        return Check("locked memory", True, "unlimited")
    advice = "Lift the agent's limit on locked memory (LimitMEMLOCK=infinity), if tasks use InfiniBand."
    return Check("locked memory", False, f"at most {memory(most_bytes >> 20)}", advice)


def _devices(settings: NodeSettings, home: Path) -> list[Check]:
    scan = Inventory(settings.devices, faults_in=home / "node").scan()
    faults = [*scan.problems.values(), *(f"{each.name}: {each.status}" for each in scan.devices if not each.healthy)]
    found = Check("plugins", True, f"{counted(len(scan.devices), 'device')} found")
    return [Check("plugins", False, fault) for fault in faults] or [found]
