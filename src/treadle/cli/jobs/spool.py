"""A bounded copy of what has passed through `run`, for when a task starts again."""

import os
import tempfile
from typing import IO

LARGEST_SPOOL_BYTES = 256 * 2**20  # temporary files are often in memory


class Spool:
    def __init__(self) -> None:
        self.size_bytes = 0  # of all that was added, whether or not it is kept
        self.whole = True
        self._file: IO[bytes] | None = None

    def add(self, data: bytes) -> None:
        self.size_bytes += len(data)
        self.whole = self.whole and self.size_bytes <= LARGEST_SPOOL_BYTES and self._write(data)
        if not self.whole:
            self.close()

    def read(self, offset: int, most_bytes: int) -> bytes:
        assert self._file
        return os.pread(self._file.fileno(), most_bytes, offset)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _write(self, data: bytes) -> bool:
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            return self._file.write(data) == len(data)
        except OSError:  # a full disk matters only if the task starts again
            return False
