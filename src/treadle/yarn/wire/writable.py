"""Lengths and counts, as protobuf's varints and as the integers of Hadoop's `Writable` format."""

from io import BytesIO

from treadle.yarn.wire.errors import MalformedMessage


class WritableReader:
    """Takes bytes apart. Raises MalformedMessage where they run out."""

    def __init__(self, data: bytes) -> None:
        self._stream = BytesIO(data)
        self._size = len(data)

    def take(self, count: int) -> bytes:
        if not 0 <= count <= self._size - self._stream.tell():
            raise MalformedMessage("it is cut short")
        return self._stream.read(count)

    def delimited(self) -> bytes:
        """What follows a protobuf varint of its length."""
        length = 0
        for shift in range(0, 35, 7):
            (byte,) = self.take(1)
            length |= (byte & 0x7F) << shift
            if byte < 0x80:
                return self.take(length)
        raise MalformedMessage("a length has no end")

    def count(self) -> int:
        (first,) = self.take(1)
        if first < 0x80:
            return first
        if not 0x88 <= first <= 0x8F:
            raise MalformedMessage("a count is negative")
        return int.from_bytes(self.take(0x90 - first))

    def counted(self) -> bytes:
        return self.take(self.count())

    def text(self) -> str:
        return self.counted().decode(errors="replace")


def delimited(data: bytes) -> bytes:
    length, prefix = len(data), bytearray()
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + data


def count(number: int) -> bytes:
    """Hadoop's VInt or VLong, which is not protobuf's varint."""
    size = (number.bit_length() + 7) // 8
    return bytes([number]) if number < 0x80 else bytes([0x90 - size]) + number.to_bytes(size)


def counted(*items: bytes | str) -> bytes:
    encoded = (item.encode() if isinstance(item, str) else item for item in items)
    return b"".join(count(len(item)) + item for item in encoded)
