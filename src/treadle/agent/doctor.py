"""Finds out what an agent could enforce here, and what would let it do more."""

import os
import resource
import secrets
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from treadle.agent.children import tool
from treadle.agent.isolation.choice import Isolation, attempt, choose
from treadle.agent.isolation.images import find_engine
from treadle.agent.limits import raise_limits
from treadle.devices.inventory import Inventory
from treadle.model.errors import TreadleError
from treadle.model.settings.node import NodeSettings
from treadle.words.amounts import memory
from treadle.words.text import counted

AS_ROOT = "Run the agent as root, on a machine whose cgroups it may write to."
BUBBLEWRAP = "Install bubblewrap, and allow users their own user namespaces."


class Check(Struct, frozen=True):
    name: str
    ok: bool
    detail: str
    advice: str = ""


class Diagnosis(Struct, frozen=True):
    isolation: str  # as `treadle nodes` would show it
    checks: list[Check]


def examine(settings: NodeSettings) -> Diagnosis:
    home = Path(secrets.token_hex(4))  # only a name, unlike any agent's
    with closing(choose(settings.isolation, home)) as isolation:
        checks = [
            *_enforcement(isolation, settings),
            _tried("mounts", lambda: f"through {attempt('bubblewrap', home).name}", BUBBLEWRAP),
            _tried("images", lambda: f"through {find_engine(settings.images)}", "Install Podman."),
            _tried("users", _other_users, AS_ROOT if os.geteuid() else "Install util-linux."),
            _locked_memory(),
            *_devices(settings),
        ]
    return Diagnosis(str(isolation), checks)


def _enforcement(isolation: Isolation, settings: NodeSettings) -> list[Check]:
    cgroups, enforces = bool(isolation.parents), isolation.enforces
    advice = "Enable the memory and cpu controllers for the top cgroup." if cgroups else AS_ROOT
    if settings.isolation != "auto":
        advice = 'Set node.isolation to "auto".'
    cpu = "cpu" in enforces and settings.limit_cpu
    rows = [
        ("devices", "devices" in enforces, "a task cannot open another's", "tasks are only told which to use"),
        ("read-only", cgroups, "a device granted for reading cannot be written", "r is not told from rw"),
        ("memory", "memory" in enforces, "a task that outgrows its grant is killed", "counted, and not limited"),
        ("cpu", cpu, "a task is held to its grant", "counted, and not limited"),
        ("processes", cgroups, "none can outlive its task", "one that hides itself can outlive its task"),
    ]
    special = {"cpu": advice if settings.limit_cpu else "Set node.limit_cpu to true."}
    return [Check(name, ok, yes if ok else no, "" if ok else special.get(name, advice)) for name, ok, yes, no in rows]


def _tried(name: str, probe: Callable[[], str], advice: str) -> Check:
    try:
        return Check(name, True, probe())
    except TreadleError as error:
        return Check(name, False, str(error), advice)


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


def _devices(settings: NodeSettings) -> list[Check]:
    scan = Inventory(settings.devices).scan()
    faults = [*scan.problems.values(), *(f"{each.name}: {each.status}" for each in scan.devices if not each.healthy)]
    found = Check("plugins", True, f"{counted(len(scan.devices), 'device')} found")
    return [Check("plugins", False, fault) for fault in faults] or [found]
