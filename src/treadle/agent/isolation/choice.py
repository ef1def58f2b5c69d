"""Tries each kind of isolation for real, and picks one."""

import logging
import os
import secrets
import subprocess
from collections.abc import Callable
from hashlib import blake2s
from pathlib import Path

from msgspec import Struct

from treadle.agent.isolation import subtree
from treadle.agent.isolation.cgroups import Cgroup, v1_parents
from treadle.agent.subprocesses import tool
from treadle.config.cgroups import UNIFIED
from treadle.devices.files import DeviceFile, read_text
from treadle.model.errors import InputError, TreadleError
from treadle.model.resources import Resources
from treadle.model.settings.node import IsolationChoice

log = logging.getLogger("treadle.agent")

EVERYTHING = ("devices", "memory", "cpu")
APPARMOR_REFUSES = "AppArmor refuses it a user namespace (kernel.apparmor_restrict_unprivileged_userns)"
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_ZERO = DeviceFile("char", 1, 5)


class Isolation(Struct, frozen=True):
    """The kind of isolation that this agent uses, and what it enforces."""

    name: str
    enforces: tuple[str, ...] = ()  # of EVERYTHING
    parents: dict[str, str] = {}  # of tasks' cgroups, by controller
    controllers: frozenset[str] = frozenset()  # that tasks' cgroups have

    def __str__(self) -> str:
        partial = self.enforces not in ((), EVERYTHING)
        return f"{self.name} ({' and '.join(self.enforces)} only)" if partial else self.name

    @property
    def hides_devices(self) -> bool:
        return "devices" in self.enforces and not self.parents

    def cgroups(self, mark: str, *, pinned: bool = False) -> dict[str, str]:
        return {name: f"{parent}/{mark}" for name, parent in self.parents.items() if pinned or name != "cpuset"}

    def close(self) -> None:
        if UNIFIED in self.parents:
            subtree.release(self.parents[UNIFIED])


def choose(choice: IsolationChoice, home: Path) -> Isolation:
    if choice != "auto":
        try:
            return probe_isolation(choice, home)
        except TreadleError as error:
            raise InputError(f"{choice} is not possible here: {error}", place="node.isolation") from None
    obstacles = []
    for kind in KINDS:
        try:
            isolation = probe_isolation(kind, home)
        except TreadleError as error:
            obstacles.append(f"{kind}: {error}")
            continue
        if os.geteuid() == 0 and not isolation.parents:  # root expects cgroups
            log.warning("isolation is only %s (%s)", isolation, "; ".join(obstacles))
        return isolation
    raise AssertionError("the last kind is always possible")


def probe_isolation(kind: IsolationChoice, home: Path) -> Isolation:
    """Raises TreadleError with what stands in the way."""
    try:
        return KINDS[kind](home)
    except OSError as error:
        raise TreadleError(": ".join(filter(None, (error.filename, error.strerror)))) from None


def _cgroup_v1(home: Path) -> Isolation:
    parents = v1_parents()
    if missing := [name for name in EVERYTHING if name not in parents]:
        raise TreadleError(f"it is not mounted with {' or '.join(missing)}")
    _need_root()
    return _verified(Isolation("cgroup v1", EVERYTHING, parents, frozenset(parents)))


def _cgroup_v2(home: Path) -> Isolation:
    _need_root()
    parent, controllers = subtree.claim(f"treadle-{blake2s(os.fsencode(home), digest_size=4).hexdigest()}")
    enforces = tuple(name for name in EVERYTHING if name in ("devices", *controllers))
    return _verified(Isolation("cgroup v2", enforces, {UNIFIED: parent}, frozenset(controllers)))


def _bubblewrap(home: Path) -> Isolation:
    argv = [tool("bwrap"), "--dev-bind", "/", "/", "true"]
    tried = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if tried.returncode:
        restricted = os.geteuid() and read_text(_APPARMOR_SWITCH) == "1"
        raise TreadleError(APPARMOR_REFUSES if restricted else tried.stderr.strip())
    return Isolation("bubblewrap", ("devices",))


def _need_root() -> None:
    if os.geteuid():
        raise TreadleError("it needs root")


def _verified(isolation: Isolation) -> Isolation:
    cgroup = Cgroup(isolation.cgroups(f"treadle-probe-{secrets.token_hex(4)}"))
    try:
        try:
            cgroup.create(Resources(64, 100), {_ZERO: "rwm"}, limit_cpu=True)
            script = 'for file; do echo 0 >"$file" || exit; done; ! true </dev/zero'
            if subprocess.run(["/bin/sh", "-c", script, "sh", *cgroup.join_files()], capture_output=True).returncode:
                raise TreadleError("its device filter has no effect")
        finally:
            cgroup.remove()
    except (OSError, TreadleError):
        isolation.close()
        raise
    return isolation


# Best first. A machine with both kinds of cgroup has its controllers in v1.
KINDS: dict[IsolationChoice, Callable[[Path], Isolation]] = {
    "cgroup-v1": _cgroup_v1,
    "cgroup-v2": _cgroup_v2,
    "bubblewrap": _bubblewrap,
    "none": lambda home: Isolation("advisory"),
}
