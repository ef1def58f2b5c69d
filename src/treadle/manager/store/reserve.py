"""Room that is set aside on the store's disk, so that jobs can still end and be killed when that is full."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

MIB = 2**20
LARGEST_SHARE = 8  # a small disk gives up no more than an eighth


class Reserve:
    def __init__(self, store: Path) -> None:
        store = store.resolve()
        self._path = store.with_name(f"{store.name}-reserve")

    def held_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return self._path.stat().st_size
        return 0

    def refill(self, mib: int) -> None:
        """Takes at most half of what is free, so that it is never what fills the disk."""
        with suppress(OSError):
            disk, held = psutil.disk_usage(str(self._path.parent)), self.held_bytes()
            wanted = min(mib * MIB, disk.total // LARGEST_SHARE, held + disk.free // 2)
            if wanted > held:
                self._path.touch(0o600)
                with self._path.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), held, wanted - held)

    def release(self, most_bytes: int) -> bool:
        """Says whether there was any left."""
        with suppress(OSError):
            if held := self.held_bytes():
                os.truncate(self._path, max(0, held - most_bytes))
                return True
        return False
