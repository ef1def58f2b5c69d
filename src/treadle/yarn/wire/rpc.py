"""One connection in Hadoop's RPC: its greeting, its proof of a token, and its calls, one at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated as At
from typing import NamedTuple

from treadle.model.errors import TreadleError
from treadle.yarn.wire.digest import REALM, Digest
from treadle.yarn.wire.errors import Garbled, java_class
from treadle.yarn.wire.proto import Message, One, Pair, decode, encode
from treadle.yarn.wire.writable import Reader, delimited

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


class Call(NamedTuple):
    protocol: str  # the last part of its class's name
    method: str
    body: bytes


Answer = Callable[[Call], Awaitable[bytes]]


class RequestHeader(Message):
    zigzag_id: At[int, 3]
    client: At[bytes, 4] = b""
    retries: At[int | None, 5] = None

    @property
    def call_id(self) -> int:
        return (self.zigzag_id >> 1) ^ -(self.zigzag_id & 1)


class ReplyHeader(Message):
    call_id: At[int, 1]  # unsigned
    status: At[int, 2]
    version: At[int, 3] = 9
    java_class: At[str | None, 4] = None
    error: At[str | None, 5] = None
    error_code: At[int | None, 6] = None
    client: At[bytes, 7] = b""
    retries: At[int | None, 8] = None


class Context(Message):
    user: At[One[str], 2]


class _Method(Message):
    name: At[str, 1]
    mechanism: At[str, 2]
    protocol: At[str, 3] = ""
    server: At[str, 4] = REALM
    challenge: At[bytes | None, 5] = None


class Sasl(Message):
    state: At[int, 2]
    token: At[bytes | None, 3] = None
    methods: At[list[_Method], 4] = []


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._header = RequestHeader(1)  # of the latest frame

    async def serve(
        self, password_of: Callable[[bytes], bytes], admit: Callable[[bytes | None, str], Awaitable[Answer]]
    ) -> None:
        """`admit` is given the identifier of the token that was proved, if any, and the name that is claimed."""
        try:
            with suppress(Garbled, EOFError, OSError):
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
            raise Garbled("this is not Hadoop's RPC")
        identifier = await self._negotiate(password_of) if greeting[-1] == _WITH_SASL else None
        return identifier, decode(Context, await self._expect(_CONTEXT)).user.value

    async def _negotiate(self, password_of: Callable[[bytes], bytes]) -> bytes | None:
        """A client that holds any token at all comes this way, and picks SIMPLE if none is for us."""
        await self._expect(_SASL)
        digest = Digest()
        methods = [_Method("TOKEN", "DIGEST-MD5", challenge=digest.challenge), _Method("SIMPLE", "")]
        await self._reply(encode(Sasl(_NEGOTIATE, methods=methods)))
        chosen = decode(Sasl, await self._expect(_SASL))
        if chosen.state == _INITIATE and [method.name for method in chosen.methods] == ["SIMPLE"]:
            return None
        identifier, proof = digest.check(chosen.token or b"", password_of)
        await self._reply(encode(Sasl(_SUCCESS, proof)))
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

    async def _call(self, answer: Answer, frame: Reader) -> None:
        if self._header.call_id == _PING:
            return
        named = decode(Pair[str, str], frame.delimited())
        try:
            reply = await answer(Call(named.value.rpartition(".")[2], named.key, frame.delimited()))
        except Garbled:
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
            raise Garbled("a frame is out of turn")
        return frame.delimited()

    async def _frame(self, most_bytes: int) -> Reader:
        length = int.from_bytes(await self._reader.readexactly(4))
        if length > most_bytes:
            raise Garbled("a frame is too large")
        return self._read_header(await self._reader.readexactly(length))

    def _read_header(self, data: bytes) -> Reader:
        frame = Reader(data)
        self._header = decode(RequestHeader, frame.delimited())
        return frame

    async def _fail(self, error: Exception, status: int = _ERROR, code: int = _APPLICATION_ERROR) -> None:
        await self._send(ReplyHeader(0, status, java_class=java_class(error), error=str(error), error_code=code))

    async def _reply(self, body: bytes) -> None:
        await self._send(ReplyHeader(0, _SUCCESS), delimited(body))

    async def _send(self, header: ReplyHeader, rest: bytes = b"") -> None:
        asked = self._header
        header.call_id, header.client, header.retries = asked.call_id & 0xFFFFFFFF, asked.client, asked.retries
        frame = delimited(encode(header)) + rest
        self._writer.write(len(frame).to_bytes(4) + frame)
        await self._writer.drain()
