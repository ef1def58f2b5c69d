"""Hadoop's tokens, and the file that holds a process's credentials."""

from typing import Annotated as At

from treadle.yarn.wire.errors import MalformedMessage
from treadle.yarn.wire.proto import Pair, Proto, decode
from treadle.yarn.wire.writable import WritableReader, count, counted

_MAGIC = b"HDTS"


class TokenProto(Proto):
    identifier: At[bytes, 1]
    password: At[bytes, 2]
    kind: At[str, 3]
    service: At[str, 4]


class _Secret(Proto):
    alias: At[str, 1]
    secret: At[bytes, 3]


class _CredentialsProto(Proto):
    tokens: At[list[Pair[str, TokenProto]], 1]
    secrets: At[list[_Secret], 2]


def read_token(reader: WritableReader) -> TokenProto:
    return TokenProto(reader.counted(), reader.counted(), reader.text(), reader.text())


def read_credentials(data: bytes) -> tuple[dict[str, TokenProto], dict[str, bytes]]:
    """Tokens and secrets, by alias. Whatever follows them is padding."""
    if not data:
        return {}, {}
    reader = WritableReader(data)
    header = reader.take(len(_MAGIC) + 1)
    if header == _MAGIC + b"\1":
        held = decode(_CredentialsProto, reader.delimited())
        return {pair.key: pair.value for pair in held.tokens}, {each.alias: each.secret for each in held.secrets}
    if header != _MAGIC + b"\0":
        raise MalformedMessage("these are not Hadoop's credentials")
    tokens = {reader.text(): read_token(reader) for _ in range(reader.count())}
    return tokens, {reader.text(): reader.counted() for _ in range(reader.count())}


def write_credentials(tokens: dict[str, TokenProto], secrets: dict[str, bytes]) -> bytes:
    parts = [_MAGIC, b"\0", count(len(tokens))]
    parts += [counted(alias, each.identifier, each.password, each.kind, each.service) for alias, each in tokens.items()]
    parts += [count(len(secrets)), *(counted(alias, secret) for alias, secret in secrets.items())]
    return b"".join(parts)
