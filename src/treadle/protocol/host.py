"""What a manager or an agent learns of its own machine: its identity, its clock, and who its local callers are."""

import hashlib
import socket
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path

_UCRED = struct.Struct("iII")  # pid, uid, gid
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


def unix_peer_uid(wire: socket.socket) -> int:
    """Who is at the other end of a Unix socket, on the kernel's word."""
    return int(_UCRED.unpack(wire.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))[1])
