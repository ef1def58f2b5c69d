"""Reads device files and sysfs."""

import os
import stat
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.model.errors import InputError
from treadle.model.runtime import DeviceMount, RuntimeSpec, VolumeMount


class DeviceFile(NamedTuple):
    type: str  # char or block, as under /sys/dev
    major: int
    minor: int


def device_root() -> Path:
    """The folder that plugins take for /."""
    root = Path(os.environ.get("TREADLE_DEVICE_ROOT") or "/").resolve()
    if not root.is_dir():
        raise InputError(f"TREADLE_DEVICE_ROOT is {root}, which is not a folder")
    return root


def under(root: Path, path: str) -> str:
    """An absolute path, moved into the root unless it is there already."""
    return path if not path.startswith("/") or Path(path).is_relative_to(root) else str(root / path.lstrip("/"))


def spec_under(root: Path, spec: RuntimeSpec) -> RuntimeSpec:
    """The spec with its host paths moved into the root. What it does not rename stays so."""

    def places(host_path: str, container_path: str) -> tuple[str, str]:
        return under(root, host_path), "" if container_path == host_path else container_path

    files = (DeviceMount(*places(file.host_path, file.container_path), file.permission) for file in spec.devices)
    mounts = (VolumeMount(*places(mount.source, mount.container_path), mount.read_only) for mount in spec.mounts)
    return replace(spec, devices=tuple(files), mounts=tuple(mounts))


def device_file(path: str | Path) -> DeviceFile | None:
    """What a path leads to, through any links, if that is a device."""
    try:
        found = Path(path).stat()
    except OSError:
        return None
    kind = {stat.S_IFCHR: "char", stat.S_IFBLK: "block"}.get(stat.S_IFMT(found.st_mode))
    return DeviceFile(kind, os.major(found.st_rdev), os.minor(found.st_rdev)) if kind else None


def char_majors(root: Path, drivers: Collection[str]) -> frozenset[int]:
    rows = read_text(root / "proc/devices").partition("Block devices:")[0].splitlines()[1:]
    return frozenset(int(major) for major, _, name in (row.strip().partition(" ") for row in rows) if name in drivers)


def numbered(folder: Path, prefix: str = "") -> list[tuple[int, Path]]:
    """The entries that are named by the prefix and a number, in the numbers' order."""
    entries = ((entry.name.removeprefix(prefix), entry) for entry in folder.glob(f"{prefix}[0-9]*"))
    return sorted((int(digits), entry) for digits, entry in entries if digits.isascii() and digits.isdigit())


def read_text(path: Path) -> str:
    """An attribute that a driver need not offer; empty if it does not."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_number(path: Path) -> int | None:
    """None also for the -1 with which the kernel says that it does not know."""
    text = read_text(path)
    return int(text) if text.isdecimal() else None


def pci_place(folder: Path) -> tuple[str, int | None]:
    """The bus id and NUMA node of the device whose sysfs folder this is."""
    parent = folder / "device"
    return parent.resolve().name if parent.is_symlink() else "", read_number(parent / "numa_node")
