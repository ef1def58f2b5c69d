"""Copies of the input and output of `run`, so that a retried task gets the same input and prints nothing twice."""

import os
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import IO

from msgspec.structs import replace

from treadle.protocol.views import Output

LARGEST_SPOOL_BYTES = 256 * 2**20  # temporary files are often in memory


class Spool:
    """Bytes kept in a temporary file. Once they pass the limit or fill the disk, it is no longer `whole`."""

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


def without_repeats(pieces: Iterable[Output]) -> Iterator[Output]:
    """Leaves out as much of a later attempt's stdout as was printed already.

    What was printed cannot be taken back. So if the attempt prints something else, all that it prints follows, and a
    piece that is `missing` says that the whole is not one run's output.
    """
    tasks: dict[int, _Printed] = {}
    with closing(Spool()) as spool:
        for piece in pieces:
            if piece.job:
                for task, printed in tasks.items() if piece.job.state == "finished" else ():
                    if printed.matched_bytes < printed.size_bytes and not printed.differs:
                        yield from printed.start_over(Output(task, printed.attempt))
            elif piece.offsets:
                printed = tasks.get(piece.task) or tasks.setdefault(piece.task, _Printed(spool))
                yield from printed.pass_on(piece)
                continue
            yield piece


class _Printed:
    """One task's stdout, as far as it has been passed on."""

    def __init__(self, spool: Spool) -> None:
        self.attempt = 0
        self.size_bytes = 0
        self.matched_bytes = 0  # how much of it the latest attempt has printed
        self.differs = False
        self._spool = spool
        self._extents: list[tuple[int, int, int]] = []  # offset in the output, offset in the spool, and size

    def pass_on(self, piece: Output) -> Iterator[Output]:
        if piece.attempt > self.attempt:
            self.attempt, self.matched_bytes = piece.attempt, 0
        repeated = b"" if self.differs else piece.stdout[: self.size_bytes - self.matched_bytes]
        if repeated and not (self._spool.whole and repeated == b"".join(self._read(self.matched_bytes, len(repeated)))):
            yield from self.start_over(piece)
        if not self.differs:
            self.matched_bytes += len(piece.stdout)
            piece = replace(piece, stdout=piece.stdout[len(repeated) :])
            self._keep(piece.stdout)
        yield piece

    def start_over(self, piece: Output) -> Iterator[Output]:
        self.differs = True
        how = "printed something else" if self._spool.whole else "had printed too much to compare"
        note = f"task {piece.task} started again and {how}, so this output mixes its attempts"
        yield Output(piece.task, piece.attempt, note=note, missing=True)
        for data in self._read(0, self.matched_bytes) if self._spool.whole else ():
            yield Output(piece.task, piece.attempt, data)

    def _keep(self, data: bytes) -> None:
        if data:
            if self._spool.whole:
                self._extents.append((self.size_bytes, self._spool.size_bytes, len(data)))
            self._spool.add(data)
            self.size_bytes += len(data)

    def _read(self, offset: int, size_bytes: int) -> Iterator[bytes]:
        end, index = offset + size_bytes, bisect_right(self._extents, offset, key=lambda extent: extent[0]) - 1
        while offset < end:
            start, spooled_at, length = self._extents[index]
            data = self._spool.read(spooled_at + offset - start, min(end, start + length) - offset)
            offset, index = offset + len(data), index + 1
            yield data
