"""The layout of an aggregated log: a TFile with one uncompressed block, and a record for each container.

Only the lengths of the logs matter to it, so their bytes need not be at hand.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import TypeVar

LARGEST_PART_BYTES = 2**31 - 1
_MAGIC = bytes.fromhex("d111d36891b5d7b639df414092bae150")
_VERSION = struct.pack(">HH", 1, 0)
Part = TypeVar("Part", bound=Sized)


def aggregated_log(owner: str, containers: Mapping[str, Mapping[str, Sequence[Part]]]) -> list[Part | bytes]:
    """Takes the parts of each container's files, by name, and returns the parts of the whole."""
    records: dict[str, Sequence[Part | bytes]] = {
        "VERSION": [struct.pack(">i", 1)],
        "APPLICATION_ACL": [],
        "APPLICATION_OWNER": [_java_text(owner)],
    }
    for container, files in containers.items():
        records[container] = value = list[Part | bytes]()
        for name, parts in files.items():
            value += _java_text(name) + _java_text(str(length_of(parts))), *parts
    whole: list[Part | bytes] = [_MAGIC]
    for key, chunks in records.items():
        whole.append(_sized(_java_text(key)))
        for chunk in filter(len, chunks):  # a negative length says that more follows
            whole += _number(-len(chunk)), chunk
        whole.append(_number(0))
    first, *_, last = (_sized(_java_text(key)) for key in records)
    return [*whole, _indexes(length_of(whole), len(records), first, last)]


def length_of(parts: Iterable[Sized]) -> int:
    return sum(map(len, parts))


def _indexes(offset: int, records: int, first_key: bytes, last_key: bytes) -> bytes:
    """All that follows the block of records, which ends at `offset`."""
    uncompressed = _sized(b"none")
    blocks = {
        b"TFile.meta": _VERSION + _number(records) + _sized(b""),  # no comparator, as the keys are in no order
        b"TFile.index": _sized(first_key) + _sized(last_key + _number(records)),
        b"BCFile.index": uncompressed + _number(1) + _region(len(_MAGIC), offset - len(_MAGIC)),
    }
    contents = _number(len(blocks))
    for name, block in blocks.items():
        contents += _sized(b"data:" + name) + uncompressed + _region(offset, len(block))
        offset += len(block)
    return b"".join([*blocks.values(), contents, offset.to_bytes(8), _VERSION, _MAGIC])


def _region(offset: int, length: int) -> bytes:
    return _number(offset) + 2 * _number(length)  # stored, and unpacked


def _number(value: int) -> bytes:
    """TFile's own integer has several lengths, of which the shortest and the longest will do."""
    return struct.pack(">b", value) if -32 <= value < 128 else struct.pack(">bq", -121, value)


def _sized(data: bytes) -> bytes:
    return _number(len(data)) + data


def _java_text(text: str) -> bytes:
    """As DataOutput.writeUTF, which encodes each half of a surrogate pair by itself."""
    units = "".join(chr(unit) for (unit,) in struct.iter_unpack(">H", text.encode("utf-16-be")))
    data = units.encode(errors="surrogatepass")
    return len(data).to_bytes(2) + data
