"""Gives a task that is not in an image its own view of the files: mounts, volumes, and renamed or hidden devices."""

import asyncio
import os
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from treadle.agent.accounts import UnixAccount
from treadle.agent.subprocesses import remove_tree, tool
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


class Volumes:
    """Named volumes: each is a folder, and each user has their own."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def make(self, account: UnixAccount, names: Iterable[str]) -> Path:
        """Returns the folder that holds them."""
        folder = self._path / str(account.uid)
        for name in names:
            folder.mkdir(0o711, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (folder / name).mkdir(0o700)
                account.chown(str(folder / name))
        return folder

    async def delete(self, account: UnixAccount, names: Iterable[str]) -> None:
        """They are moved aside at once, so that the next task starts with empty ones."""
        with suppress(OSError):
            bin = Path(tempfile.mkdtemp(dir=self._path))
            for name in names:
                with suppress(FileNotFoundError):
                    (self._path / str(account.uid) / name).rename(bin / name)
            await asyncio.to_thread(remove_tree, bin)
