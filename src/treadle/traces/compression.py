"""The bytes of a compressed file, a bounded piece at a time. A file that is cut off raises EOFError."""

import io
import struct
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from treadle.model.errors import TreadleError

PIECE_BYTES = 1 << 16
MAX_BLOCK_BYTES = 1 << 25  # the most that lz4-java writes; Spark's blocks are 32 KiB
_GZIP = b"\x1f\x8b"
_ZSTD = b"\x28\xb5\x2f\xfd"
_LZ4 = b"LZ4Block"
_LZ4_STORED = 0x10
_SNAPPY = b"\x82SNAPPY\0"


def history_extra(module: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise TreadleError(f"{purpose} needs {module}; install it with: pip install 'treadle[history]'") from None


def is_compressed(file: io.BufferedReader) -> bool:
    return file.peek(8).startswith((_GZIP, _ZSTD, _LZ4, _SNAPPY))


def expanded(file: io.BufferedReader) -> Iterator[bytes]:
    magic = file.peek(8)
    if magic.startswith(_ZSTD):
        return _zstd_frames(file)
    if magic.startswith((_LZ4, _SNAPPY)):
        return _java_blocks(file, lz4=magic.startswith(_LZ4))
    stream = import_module("gzip").GzipFile(fileobj=file) if magic.startswith(_GZIP) else file
    return iter(lambda: stream.read(PIECE_BYTES), b"")


def _zstd_frames(file: io.BufferedReader) -> Iterator[bytes]:
    """Not the library's stream reader, which takes a cut-off frame for the end. Small reads bound the output."""
    zstandard = history_extra("zstandard", "a zstd file")
    context = zstandard.ZstdDecompressor()
    frame = context.decompressobj()
    try:
        while packed := (frame.eof and frame.unused_data) or file.read(256):
            frame = context.decompressobj() if frame.eof else frame
            yield frame.decompress(packed)
    except zstandard.ZstdError as error:
        raise OSError(str(error)) from None
    if not frame.eof:
        raise EOFError


def _java_blocks(file: io.BufferedReader, lz4: bool) -> Iterator[bytes]:
    """Spark frames its blocks as lz4-java and snappy-java do, and not in either codec's standard format."""
    cramjam = history_extra("cramjam", "an lz4 or snappy file")
    try:
        while file.peek(1):
            yield _lz4_block(file, cramjam) if lz4 else _snappy_block(file, cramjam)
    except cramjam.DecompressionError as error:
        raise OSError(str(error)) from None


def _lz4_block(file: io.BufferedReader, cramjam: ModuleType) -> bytes:
    magic, token, packed_size, size = struct.unpack("<8sBII4x", _exactly(file, 21))
    if magic != _LZ4:
        raise OSError("a block is damaged")
    packed = _exactly(file, packed_size)
    if token & 0xF0 == _LZ4_STORED:
        return packed
    return bytes(cramjam.lz4.decompress_block(packed, output_len=_bounded(size)))


def _snappy_block(file: io.BufferedReader, cramjam: ModuleType) -> bytes:
    start = _exactly(file, 4)
    if _SNAPPY.startswith(start):  # the rest of a header, with two version numbers
        _exactly(file, 12)
        return b""
    packed = _exactly(file, int.from_bytes(start))
    _bounded(cramjam.snappy.decompress_raw_len(packed))
    return bytes(cramjam.snappy.decompress_raw(packed))


def _exactly(file: io.BufferedReader, size: int) -> bytes:
    if len(content := file.read(_bounded(size))) < size:
        raise EOFError
    return content


def _bounded(size: int) -> int:
    if size > MAX_BLOCK_BYTES:
        raise OSError(f"a block is over the limit of {MAX_BLOCK_BYTES >> 20} MiB")
    return size
