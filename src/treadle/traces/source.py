"""One input file, plain or compressed, as bytes, lines or JSON values."""

import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, TypeVar

import msgspec

from treadle.model.errors import InputError, TreadleError

CHUNK_BYTES = 1 << 20
HEAD_BYTES = 1 << 16
MAX_RECORD_BYTES = 1 << 30  # one JSON value
MAX_LINE_BYTES = 1 << 26
MAX_EXPANSION = 500  # of a compressed file; logs reach 30, and a gzip bomb 1,000
FREE_EXPANSION_BYTES = 1 << 28

# Two objects meet like this only between top-level values. Inside a string the quote would end it, and punctuation
# would follow.
_SEAM = re.compile(rb'\}\s*(?=\{\s*"[^\s,:}\]])')
T = TypeVar("T")


def history_extra(module: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise TreadleError(f"{purpose} needs {module}; install it with: pip install 'treadle[history]'") from None


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.place = ""  # where the reader is, for messages

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives this file and the reader's place to any bad input met inside."""
        try:
            yield
        except InputError as error:
            raise error if error.file else InputError(error.cause, self.path, error.place or self.place) from None
        except msgspec.DecodeError as error:
            cause = "the file is cut off" if "truncated" in str(error) else re.sub(r" \(byte \d+\)", "", str(error))
            raise InputError(cause, self.path, self.place) from None
        except UnicodeDecodeError:
            raise InputError("this is not UTF-8 text; save it as UTF-8", self.path, self.place) from None
        except (OverflowError, RecursionError):
            raise InputError("a value is too large or too deeply nested", self.path, self.place) from None

    @cached_property
    def head(self) -> str:
        """The start of the file, to tell its format by."""
        return next(self.chunks(HEAD_BYTES), b"").decode(errors="replace")

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                stream, total = _expanded(file), 0
                while chunk := stream.read(size):
                    yield chunk if total else chunk.removeprefix(BOM_UTF8)
                    total += len(chunk)
                    if total > FREE_EXPANSION_BYTES + MAX_EXPANSION * file.tell():
                        raise InputError(f"expands more than {MAX_EXPANSION} times; unpack it first", self.path)
        except EOFError:
            raise InputError("the compressed file is cut off", self.path) from None
        except (OSError, zlib.error) as error:
            raise InputError(getattr(error, "strerror", None) or f"cannot be unpacked: {error}", self.path) from None

    def values(self, kind: type[T]) -> Iterator[T]:
        """JSON objects that follow one another, or fill an array, decoded one at a time."""
        decoder, line = msgspec.json.Decoder(kind, strict=False), 1
        for piece in self._pieces():
            self.place = f"line {line}"
            line += piece.count(b"\n")
            if re.match(rb"\s*\[", piece):
                for number, item in enumerate(msgspec.json.decode(piece, type=list[msgspec.Raw]), 1):
                    self.place = f"item {number}"
                    yield decoder.decode(item)
            else:
                yield decoder.decode(piece)

    def _pieces(self) -> Iterator[bytearray]:
        pending = bytearray()
        for chunk in self.chunks():
            start, unsearched = 0, max(0, len(pending) - HEAD_BYTES)
            pending += chunk
            for end in [seam.end() for seam in _SEAM.finditer(pending, unsearched)]:
                yield pending[start:end]
                start = end
            del pending[:start]
            if len(pending) > MAX_RECORD_BYTES:
                raise InputError(f"one JSON value is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
        if pending and not pending.isspace():
            yield pending


def _expanded(file: BinaryIO) -> Any:
    magic = file.read(4)
    file.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        import gzip

        return gzip.GzipFile(fileobj=file)
    return file
