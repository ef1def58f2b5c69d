"""What a manager or an agent says of its machine, so that another can tell machines and clocks apart."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

_IDENTITY_FILES = ("/etc/machine-id", "/sys/class/dmi/id/product_uuid")


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def since_boot_ms() -> int:
    """Counts on while the machine is suspended, and cannot be set."""
    return round(float(Path("/proc/uptime").read_text().split()[0]) * 1000)


def installation_id(home: Path) -> str:
    """A copied home has another inode, and a cloned disk another machine around it."""
    digest = hashlib.sha256(b"%d" % home.stat().st_ino)
    for file in _IDENTITY_FILES:
        with suppress(OSError):  # containers lack the first, and only root may read the second
            digest.update(Path(file).read_bytes())
    return digest.hexdigest()[:32]
