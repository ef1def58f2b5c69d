"""One connection in Hadoop's RPC: its greeting, its proof of a token, and its calls, one at a time."""

import asyncio
import base64
import binascii
import hashlib
import hmac
import logging
import re
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated as At
from typing import NamedTuple

from treadle.model.errors import TreadleError
from treadle.yarn.wire.errors import INVALID_TOKEN, MalformedMessage, YarnError, java_class
from treadle.yarn.wire.proto import One, Pair, Proto, decode, encode
from treadle.yarn.wire.writable import WritableReader, delimited

log = logging.getLogger("treadle.yarn")

GREETING = b"hrpc\x09"
LARGEST_FRAME_BYTES = 8 * 2**20
LARGEST_OPENING_BYTES = 16 * 2**10  # of a frame from a client that has not yet been let in
OPENING_S = 20
SILENCE_S = 600  # clients hang up after 10 idle seconds, and dial again when they need to

_WITH_SASL = 0xDF
_SASL, _CONTEXT, _PING = -33, -3, -4  # in place of a call's id
_SUCCESS, _NEGOTIATE, _INITIATE = 0, 1, 2
_ERROR, _FATAL = 1, 2
_APPLICATION_ERROR, _UNAUTHORIZED = 1, 15
REALM = "default"
LONGEST_RESPONSE_BYTES = 4096


class RpcCall(NamedTuple):
    protocol: str  # the last part of its class's name
    method: str
    body: bytes


RpcHandler = Callable[[RpcCall], Awaitable[bytes]]


class RpcRequestHeader(Proto):
    zigzag_id: At[int, 3]
    client: At[bytes, 4] = b""
    retries: At[int | None, 5] = None

    @property
    def call_id(self) -> int:
        return (self.zigzag_id >> 1) ^ -(self.zigzag_id & 1)


class RpcResponseHeader(Proto):
    call_id: At[int, 1]  # unsigned
    status: At[int, 2]
    version: At[int, 3] = 9
    java_class: At[str | None, 4] = None
    error: At[str | None, 5] = None
    error_code: At[int | None, 6] = None
    client: At[bytes, 7] = b""
    retries: At[int | None, 8] = None


class IpcConnectionContext(Proto):
    user: At[One[str], 2]


class _SaslAuth(Proto):
    name: At[str, 1]
    mechanism: At[str, 2]
    protocol: At[str, 3] = ""
    server: At[str, 4] = REALM
    challenge: At[bytes | None, 5] = None


class RpcSasl(Proto):
    state: At[int, 2]
    token: At[bytes | None, 3] = None
    methods: At[list[_SaslAuth], 4] = []


class RpcConnection:
    """The server's end of one connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._header = RpcRequestHeader(1)  # of the latest frame

    async def serve(
        self, password_of: Callable[[bytes], bytes], admit: Callable[[bytes | None, str], Awaitable[RpcHandler]]
    ) -> None:
        """`admit` is given the identifier of the token that was proved, if any, and the name that is claimed."""
        try:
            with suppress(MalformedMessage, EOFError, OSError):
                try:
                    async with asyncio.timeout(OPENING_S):
                        answer = await admit(*await self._open(password_of))
                except TreadleError as refusal:
                    return await self._refuse(refusal)
                while True:
                    async with asyncio.timeout(SILENCE_S):
                        await self._call(answer, await self._frame(LARGEST_FRAME_BYTES))
        finally:
            self._writer.close()

    async def _open(self, password_of: Callable[[bytes], bytes]) -> tuple[bytes | None, str]:
        greeting = await self._reader.readexactly(len(GREETING) + 2)
        if not greeting.startswith(GREETING):
            raise MalformedMessage("this is not Hadoop's RPC")
        identifier = await self._negotiate(password_of) if greeting[-1] == _WITH_SASL else None
        return identifier, decode(IpcConnectionContext, await self._expect(_CONTEXT)).user.value

    async def _negotiate(self, password_of: Callable[[bytes], bytes]) -> bytes | None:
        """A client that holds any token at all comes this way, and picks SIMPLE if none is for us."""
        await self._expect(_SASL)
        digest = DigestMd5()
        methods = [_SaslAuth("TOKEN", "DIGEST-MD5", challenge=digest.challenge), _SaslAuth("SIMPLE", "")]
        await self._reply(encode(RpcSasl(_NEGOTIATE, methods=methods)))
        chosen = decode(RpcSasl, await self._expect(_SASL))
        if chosen.state == _INITIATE and [method.name for method in chosen.methods] == ["SIMPLE"]:
            return None
        identifier, proof = digest.check(chosen.token or b"", password_of)
        await self._reply(encode(RpcSasl(_SUCCESS, proof)))
        return identifier

    async def _refuse(self, refusal: TreadleError) -> None:
        """Only as the answer to a call does a refusal reach the user. A mere hang-up would be retried."""
        async with asyncio.timeout(OPENING_S):
            if self._header.call_id == _CONTEXT:
                length = int.from_bytes(await self._reader.readexactly(4))
                self._read_header(await self._reader.readexactly(min(length, LARGEST_OPENING_BYTES)))
            await self._fail(refusal, _FATAL, _UNAUTHORIZED)
            while await self._reader.read(LARGEST_OPENING_BYTES):
                pass

    async def _call(self, answer: RpcHandler, frame: WritableReader) -> None:
        if self._header.call_id == _PING:
            return
        named = decode(Pair[str, str], frame.delimited())
        try:
            reply = await answer(RpcCall(named.value.rpartition(".")[2], named.key, frame.delimited()))
        except MalformedMessage:
            raise
        except TreadleError as error:
            await self._fail(error)
        except Exception as fault:
            log.exception("%s failed", named.key)
            await self._fail(fault)
        else:
            await self._reply(reply)

    async def _expect(self, call_id: int) -> bytes:
        frame = await self._frame(LARGEST_OPENING_BYTES)
        if self._header.call_id != call_id:
            raise MalformedMessage("a frame is out of turn")
        return frame.delimited()

    async def _frame(self, most_bytes: int) -> WritableReader:
        length = int.from_bytes(await self._reader.readexactly(4))
        if length > most_bytes:
            raise MalformedMessage("a frame is too large")
        return self._read_header(await self._reader.readexactly(length))

    def _read_header(self, data: bytes) -> WritableReader:
        frame = WritableReader(data)
        self._header = decode(RpcRequestHeader, frame.delimited())
        return frame

    async def _fail(self, error: Exception, status: int = _ERROR, code: int = _APPLICATION_ERROR) -> None:
        await self._send(RpcResponseHeader(0, status, java_class=java_class(error), error=str(error), error_code=code))

    async def _reply(self, body: bytes) -> None:
        await self._send(RpcResponseHeader(0, _SUCCESS), delimited(body))

    async def _send(self, header: RpcResponseHeader, rest: bytes = b"") -> None:
        asked = self._header
        header.call_id, header.client, header.retries = asked.call_id & 0xFFFFFFFF, asked.client, asked.retries
        frame = delimited(encode(header)) + rest
        self._writer.write(len(frame).to_bytes(4) + frame)
        await self._writer.drain()


class DigestMd5:
    """The server's half of DIGEST-MD5 (RFC 2831), by which a client shows that it knows its token's password."""

    def __init__(self) -> None:
        self._nonce = secrets.token_urlsafe(24).encode()
        self.challenge = b'realm="%b",nonce="%b",qop="auth",charset=utf-8,algorithm=md5-sess' % (
            REALM.encode(),
            self._nonce,
        )

    def check(self, response: bytes, password_of: Callable[[bytes], bytes]) -> tuple[bytes, bytes]:
        """The identifier of the token that the client holds, and our own proof."""
        pairs = re.findall(rb'(?:^|,)([\w-]+)=(?:"([^"]*)"|([^,]*))', response[:LONGEST_RESPONSE_BYTES])
        said = {name.decode(): quoted or bare for name, quoted, bare in pairs}
        try:
            identifier = base64.b64decode(said["username"])
            password = base64.b64encode(password_of(identifier))
            secret = hashlib.md5(b":".join([said["username"], REALM.encode(), password])).digest()
            key = _hash(secret, self._nonce, said["cnonce"])
            expected, proof = (
                _hash(key, self._nonce, said["nc"], said["cnonce"], b"auth", _hash(method, said["digest-uri"]))
                for method in (b"AUTHENTICATE", b"")
            )
            if hmac.compare_digest(expected, said["response"]):
                return identifier, b"rspauth=" + proof
        except (KeyError, binascii.Error):
            pass
        raise YarnError(INVALID_TOKEN, "this cluster did not issue that token")


def _hash(*parts: bytes) -> bytes:
    return hashlib.md5(b":".join(parts)).hexdigest().encode()
