"""Room that is set aside on the store's disk, so that jobs can still end and be killed when that is full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

MIB = 2**20


class Reserve:
    """Its last quarter is locked, or a busy cluster could spend it all before anyone came to help."""

    def __init__(self, store: Path) -> None:
        store = store.resolve()
        self._path = store.with_name(f"{store.name}-reserve")
        self._locked_bytes = 0

    def spendable_bytes(self) -> int:
        return max(0, self._held_bytes() - self._locked_bytes)

    def refill(self, mib: int) -> None:
        """Takes at most an eighth of the disk, and half of what is free, so that it is never what fills it."""
        with suppress(OSError):
            disk, held = shutil.disk_usage(self._path.parent), self._held_bytes()
            whole = min(mib * MIB, disk.total // 8)
            if (wanted := min(whole, held + disk.free // 2)) > held:
                self._path.touch(0o600)
                with self._path.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), held, wanted - held)
            if wanted == whole or not self._locked_bytes:
                self._locked_bytes = min(whole, self._held_bytes()) // 4

    def unlock(self) -> None:
        """Makes half of what is left spendable."""
        self._locked_bytes = min(self._locked_bytes, self._held_bytes() // 2)

    def release(self, most_bytes: int) -> bool:
        """Says whether there was any to spend."""
        with suppress(OSError):
            if spendable := self.spendable_bytes():
                os.truncate(self._path, self._held_bytes() - min(spendable, most_bytes))
                return True
        return False

    def _held_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return self._path.stat().st_size
        return 0
