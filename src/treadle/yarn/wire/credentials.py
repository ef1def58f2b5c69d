"""Hadoop's tokens, the file that holds a process's credentials, and the integers of its `Writable` format."""

from io import BytesIO
from typing import Annotated as At

from treadle.yarn.wire.proto import Garbled, Message, Pair, decode

_MAGIC = b"HDTS"


class Token(Message):
    identifier: At[bytes, 1]
    password: At[bytes, 2]
    kind: At[str, 3]
    service: At[str, 4]


class _Secret(Message):
    alias: At[str, 1]
    secret: At[bytes, 3]


class _Credentials(Message):
    tokens: At[list[Pair[str, Token]], 1]
    secrets: At[list[_Secret], 2]


class Reader:
    """Takes bytes apart. Raises Garbled where they run out."""

    def __init__(self, data: bytes) -> None:
        self._stream = BytesIO(data)
        self._size = len(data)

    def take(self, count: int) -> bytes:
        if not 0 <= count <= self._size - self._stream.tell():
            raise Garbled("it is cut short")
        return self._stream.read(count)

    def delimited(self) -> bytes:
        """What follows a protobuf varint of its length."""
        length = 0
        for shift in range(0, 35, 7):
            (byte,) = self.take(1)
            length |= (byte & 0x7F) << shift
            if byte < 0x80:
                return self.take(length)
        raise Garbled("a length has no end")

    def count(self) -> int:
        (first,) = self.take(1)
        if first < 0x80:
            return first
        if not 0x88 <= first <= 0x8F:
            raise Garbled("a count is negative")
        return int.from_bytes(self.take(0x90 - first))

    def counted(self) -> bytes:
        return self.take(self.count())

    def text(self) -> str:
        return self.counted().decode(errors="replace")

    def token(self) -> Token:
        return Token(self.counted(), self.counted(), self.text(), self.text())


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


def read_credentials(data: bytes) -> tuple[dict[str, Token], dict[str, bytes]]:
    """Tokens and secrets, by alias. Whatever follows them is padding."""
    if not data:
        return {}, {}
    reader = Reader(data)
    header = reader.take(len(_MAGIC) + 1)
    if header == _MAGIC + b"\1":
        held = decode(_Credentials, reader.delimited())
        return {pair.key: pair.value for pair in held.tokens}, {each.alias: each.secret for each in held.secrets}
    if header != _MAGIC + b"\0":
        raise Garbled("these are not Hadoop's credentials")
    tokens = {reader.text(): reader.token() for _ in range(reader.count())}
    return tokens, {reader.text(): reader.counted() for _ in range(reader.count())}


def write_credentials(tokens: dict[str, Token], secrets: dict[str, bytes]) -> bytes:
    parts = [_MAGIC, b"\0", count(len(tokens))]
    parts += [counted(alias, each.identifier, each.password, each.kind, each.service) for alias, each in tokens.items()]
    parts += [count(len(secrets)), *(counted(alias, secret) for alias, secret in secrets.items())]
    return b"".join(parts)
