"""One input file, plain or compressed, as bytes, lines or JSON values. It is read once, so it may be a pipe."""

import io
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from unicodedata import normalize

import msgspec

from treadle.model.errors import InputError
from treadle.traces.compression import expanded, is_compressed

if TYPE_CHECKING:
    from lxml.etree import _Element

CHUNK_BYTES = 1 << 20
HEAD_BYTES = 1 << 16
MAX_RECORD_BYTES = 1 << 30  # one JSON value
MAX_LINE_BYTES = 1 << 26
MAX_ROW_BYTES = 1 << 20  # a line of a table
READ_BYTES = 1 << 13
FREE_EXPANSION_BYTES = 1 << 25
FREE_RECORDS = 100_000
RECORD_BYTES = 500  # what a record counts as, against replay.max_expansion
CUT_OFF = "the file is cut off"

_skim_json = msgspec.json.Decoder(msgspec.Raw).decode  # checks the syntax, and builds no value
_BRACE_AFTER_NEWLINE = re.compile(rb"\{(?<=\n\{)")  # twice as quick as `find`
_LONGEST_TOKEN = 16  # an error this near the end of a buffer may be only a token that goes on in the next
T = TypeVar("T")


def check_version(written: int, known: int) -> None:
    if written != known:
        raise InputError(f"this is version {written} of its format, and only {known} can be read; upgrade Treadle")


class Source:
    """An open input file, and the reader's place in it."""

    def __init__(self, path: Path, chunks: Iterator[bytes]) -> None:
        self.path = path
        self.place = ""  # where the reader is, for messages
        self.stream = io.BufferedReader(_ChunkStream(chunks), HEAD_BYTES)

    def head(self) -> bytes:
        """The start of the file, to tell its format by."""
        return self.stream.peek().removeprefix(BOM_UTF8)

    def blocks(self, max_line_bytes: int = MAX_LINE_BYTES) -> Iterator[str]:
        """Whole lines, many at a time. Bytes that are not UTF-8 stay as surrogates, for `lines` to refuse."""
        with io.TextIOWrapper(self.stream, "utf-8-sig", "surrogateescape") as text:
            while block := text.read(CHUNK_BYTES):
                rest = text.readline(max_line_bytes)
                if len(rest) == max_line_bytes:
                    raise InputError(f"a line is over the limit of {max_line_bytes >> 20} MiB")
                yield block + rest

    def lines(self) -> Iterator[str]:
        number = 0
        for block in self.blocks(MAX_ROW_BYTES):
            for line in io.StringIO(block):
                number += 1
                self.place = f"line {number}"
                line.encode()
                yield normalize("NFC", line)

    def values(self, kind: type[T], line: int = 1) -> Iterator[T]:
        """JSON objects that follow one another, or fill an array, decoded one at a time."""
        decoder = msgspec.json.Decoder(kind, strict=False)
        pending = bytearray(self.stream.read(len(BOM_UTF8)).removeprefix(BOM_UTF8))
        retry_bytes = 0  # an unfinished value is skimmed from its start again, so wait until it has doubled
        for chunk in chain(iter(lambda: self.stream.read(CHUNK_BYTES), b""), [b""]):
            pending += chunk
            if chunk and len(pending) < retry_bytes:
                continue
            with suppress(msgspec.DecodeError):  # a shortcut: most files begin a line with each object
                while brace := _BRACE_AFTER_NEWLINE.search(pending):
                    end = brace.start()
                    self.place = f"line {line}"
                    yield decoder.decode(pending[:end])
                    line += pending.count(b"\n", 0, end)
                    del pending[:end]
            while end := _end_of_first_value(pending):
                yield from self._decoded(pending[:end], decoder, line)
                line += pending.count(b"\n", 0, end)
                del pending[:end]
            if len(pending) > MAX_RECORD_BYTES:
                raise InputError(f"one JSON value is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
            retry_bytes = min(2 * len(pending), MAX_RECORD_BYTES)
        if pending and not pending.isspace():
            yield from self._decoded(pending, decoder, line)

    def _decoded(self, text: bytearray, decoder: "msgspec.json.Decoder[T]", line: int) -> Iterator[T]:
        """One object, or the items of one array, which begins on this line."""
        self.place = f"line {line}"
        try:
            if re.match(rb"\s*\[", text):
                for number, item in enumerate(msgspec.json.decode(text, type=list[msgspec.Raw]), 1):
                    self.place = f"item {number}"
                    yield decoder.decode(item)
            else:
                yield decoder.decode(text)
        except msgspec.DecodeError as error:
            offset = _error_offset(error)
            if offset is not None or "truncated" in str(error):
                line += text.count(b"\n", 0, len(text.rstrip()) if offset is None else offset)
                self.place = f"line {line}"
            raise

    def items(self, key: str) -> Iterator[Any]:
        """The items of the list under this key of a JSON object, which may be far larger than one value may be."""
        import ijson

        self.stream.read(len(BOM_UTF8) * self.stream.peek().startswith(BOM_UTF8))
        self.place = f"{key}, item 1"
        try:
            for number, item in enumerate(ijson.items(self.stream, f"{key}.item", multiple_values=True), 1):
                yield item
                self.place = f"{key}, item {number + 1}"
        except ijson.JSONError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(CUT_OFF if "EOF" in cause else f"JSON is malformed: {cause}") from None

    def elements(self, *tags: str) -> Iterator["_Element"]:
        """XML elements with these tags, each forgotten after its turn. No entity is expanded, and nothing fetched."""
        from lxml import etree

        try:
            for _, element in etree.iterparse(self.stream, tag=tags, resolve_entities=False, no_network=True):
                self.place = f"line {element.sourceline}"
                yield element
                element.clear()
        except etree.XMLSyntaxError as error:
            self.place = f"line {error.lineno}"
            cause = re.sub(r", line \d+, column \d+$", "", error.msg)
            raise InputError(f"the XML is cut off or malformed: {cause}") from None


def _end_of_first_value(text: bytearray) -> int:
    """Where the next object begins, or 0 if more must be read. Bad JSON is passed on whole, for its decoder to refuse.

    msgspec has no streaming decoder, but it reports the byte at which a second value begins.
    """
    try:
        _skim_json(text)
    except RecursionError:
        return len(text)
    except msgspec.DecodeError as error:
        offset = _error_offset(error)
        if offset and "trailing characters" in str(error) and text[offset - 1] == ord("{"):
            return offset - 1
        if offset is not None and offset < len(text) - _LONGEST_TOKEN:
            return len(text)
    return 0


def _error_offset(error: msgspec.DecodeError) -> int | None:
    _, found, offset = str(error).rpartition("(byte ")
    return int(offset[:-1]) if found and offset[:-1].isdecimal() else None


@contextmanager
def opened(path: Path, max_expansion: int, progress: Callable[[int], object] = int) -> Iterator[Source]:
    """Opens a file, and adds its name and place to any error inside. `progress` is told of the bytes read."""
    source = Source(path, _chunks(path, max_expansion, progress))
    with located(source), source.stream:
        yield source


@contextmanager
def located(source: Source) -> Iterator[None]:
    path = source.path
    try:
        yield
    except InputError as error:
        if error.file:
            raise
        raise InputError(error.cause, path, ", ".join(filter(None, (source.place, error.place)))) from None
    except msgspec.DecodeError as error:
        cause = CUT_OFF if "truncated" in str(error) else re.sub(r" \(byte \d+\)|`", "", str(error))
        raise InputError(cause, path, source.place) from None
    except UnicodeError:
        raise InputError("this is not UTF-8 text; save it as UTF-8", path, source.place) from None
    except (OverflowError, RecursionError):
        raise InputError("a value is too large or too deeply nested", path, source.place) from None


class _ChunkStream(io.RawIOBase):
    """A readable stream of these chunks, which counts the bytes read."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks = chunks
        self.pending = memoryview(b"")
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = 0
        while count < len(buffer):
            self.pending = self.pending or memoryview(next(self.chunks, b""))
            taken, self.pending = self.pending[: len(buffer) - count], self.pending[len(buffer) - count :]
            if not taken:
                break
            buffer[count : count + len(taken)] = taken
            count += len(taken)
        self.position += count
        return count


def _chunks(path: Path, max_expansion: int, progress: Callable[[int], object]) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            packed = _ChunkStream(iter(lambda: file.read(READ_BYTES), b""))
            buffered: io.BufferedReader = io.BufferedReader(packed, READ_BYTES)
            compressed, chunks = is_compressed(buffered), expanded(buffered)
            size = records = position = 0
            mark = b""
            for chunk in filter(None, _whole_lines(chunks) if in_progress(path) else chunks):
                progress(packed.position - position)
                position = packed.position
                if compressed:
                    mark = mark or _record_mark(chunk)
                    size, records = size + len(chunk), records + chunk.count(mark)
                    _check_expansion(path, size, records, position, max_expansion)
                yield chunk
    except EOFError:
        raise InputError("the compressed file is cut off", path) from None
    except (OSError, zlib.error) as error:
        raise InputError(getattr(error, "strerror", None) or f"cannot be unpacked: {error}", path) from None


def _record_mark(start: bytes) -> bytes:
    """The byte that occurs once in each record: a JSON object, an XML element or a line."""
    match = re.match(rb"(?:Avro-Json)?[\s\[]*(\{|<)", start.removeprefix(BOM_UTF8))
    return {b"{": b"{", b"<": b"/"}[match[1]] if match else b"\n" if b"\n" in start else b"\r"


def _check_expansion(path: Path, size: int, records: int, packed_size: int, max_expansion: int) -> None:
    """Refuses a compressed file that expands to too many bytes, or to too many records, however short."""
    remedy = "unpack it, or raise replay.max_expansion"
    if size > FREE_EXPANSION_BYTES + max_expansion * packed_size:
        raise InputError(f"expands more than {max_expansion} times; {remedy}", path)
    if records > FREE_RECORDS + max(packed_size, max_expansion * packed_size // RECORD_BYTES):
        raise InputError(f"its first {packed_size:,} bytes expand to {records:,} records; {remedy}", path)


def in_progress(path: Path) -> bool:
    """Whether Spark marks this log as still being written. A rolled one has the mark on a file beside it."""
    rolled = path.name.startswith("events_")
    return path.suffix == ".inprogress" or (rolled and any(path.parent.glob("appstatus_*.inprogress")))


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    unended = bytearray()
    with suppress(EOFError):
        for chunk in chunks:
            unended += chunk
            if b"\n" in chunk or len(unended) > MAX_LINE_BYTES:
                end = unended.rfind(b"\n") + 1 or len(unended)
                yield bytes(unended[:end])
                del unended[:end]
