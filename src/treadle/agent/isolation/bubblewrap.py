"""Gives a task its own view of the files: mounts, renamed devices, and others' devices that cannot be opened."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from treadle.agent.children import tool
from treadle.model.runtime import RuntimeSpec


def changes_view(spec: RuntimeSpec) -> bool:
    renamed = any(device.host_path != device.container_path for device in spec.devices)
    return renamed or any(mount.source != mount.container_path or mount.read_only for mount in spec.mounts)


def command(spec: RuntimeSpec, hidden: Iterable[str], volumes: Path) -> tuple[str, ...]:
    """The host as it is, but for these changes. Processes, network and /dev/shm stay shared, as NCCL needs."""
    binds = [("--ro-bind", path, path) for path in sorted(hidden)]  # such a mount allows no devices
    for mount in spec.mounts:
        source = str(volumes / mount.source) if mount.is_named else mount.source
        binds.append(("--ro-bind" if mount.read_only else "--bind", source, mount.container_path))
    binds += [("--dev-bind", device.host_path, device.container_path) for device in spec.devices]
    absent = [Path(os.path.realpath(target)) for _, _, target in binds if not os.path.lexists(target)]
    crowded = sorted({_nearest_folder(target) for target in absent})
    words = [tool("bwrap"), "--dev-bind", "/", "/", *(word for folder in crowded for word in _stand_in(folder))]
    for folder in sorted({parent for target in absent for parent in target.parents if not parent.exists()}):
        words += "--dir", str(folder)  # left to itself, bubblewrap would make it for root alone
    return (*words, *(word for how, source, target in binds for word in (how, source, os.path.realpath(target))), "--")


def _nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.parents if parent.exists()).resolve()


def _stand_in(folder: Path) -> list[str]:
    """A folder with the same entries, in which a mount point can be made without touching the host."""
    words = [*(("--perms", "1777") if folder.stat().st_mode & stat.S_ISVTX else ()), "--tmpfs", str(folder)]
    for entry in sorted(folder.iterdir()):
        how, source = ("--symlink", entry.readlink()) if entry.is_symlink() else ("--dev-bind-try", entry)
        words += how, str(source), str(entry)
    return words
