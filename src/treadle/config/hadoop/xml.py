"""Hadoop's XML, or the same as JSON, as a tree of elements that know their file and line."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote, urlsplit

from lxml import etree
from msgspec import Struct

from treadle.config.files import MAX_FILE_MIB, decode, read_bytes, refusal
from treadle.model.errors import InputError
from treadle.model.settings import Origin

QUEUE_TAGS = ("queue", "pool")  # in the Fair scheduler's allocation file
MAX_INCLUDES = 1000
MAX_INCLUDE_DEPTH = 16
MAX_DEPTH = 100


class Element(Struct):
    """An XML element, with its file and line."""

    tag: str  # without its namespace
    origin: Origin
    text: str = ""  # up to its first child, without comments, and not trimmed
    attributes: dict[str, str] = {}
    children: "list[Element]" = []

    def tagged(self, *tags: str) -> "list[Element]":
        return [child for child in self.children if child.tag in tags]

    def refuse(self, cause: str) -> NoReturn:
        raise refusal(self.origin, f"<{self.tag}>", cause)


def parse_xml(path: Path, content: bytes | None = None) -> Element:
    """The root element of a file. Nothing is fetched from a network, and no external entity is read."""
    return _Splicer().file(path, read_bytes(path) if content is None else content, (), 0)


class _Splicer:
    """Parses a file, and puts the content of each <xi:include> in its place."""

    def __init__(self) -> None:
        self.includes = 0
        self.included_bytes = 0

    def file(self, path: Path, content: bytes, outer: tuple[Path, ...], depth: int) -> Element:
        parser = etree.XMLParser(remove_comments=True, remove_pis=True, no_network=True, resolve_entities="internal")  # type: ignore[arg-type]
        try:
            root = etree.fromstring(content, parser)
        except etree.XMLSyntaxError as error:
            cause = re.sub(r", line \d+, column \d+$", "", error.msg).strip()
            if cause.startswith("Entity '"):
                cause += "; entities from other files are never read"
            raise InputError(f"is not well-formed XML: {cause}", path, f"line {error.lineno}") from None
        return self.element(root, (*outer, path), depth)

    def element(self, node: etree._Element, files: tuple[Path, ...], depth: int) -> Element:
        attributes = {_local(name): str(value) for name, value in node.items()}
        element = Element(_local(node.tag), _origin(files[-1], node), node.text or "", attributes)
        if depth > MAX_DEPTH:
            element.refuse(f"is nested more than {MAX_DEPTH} deep")
        for child in node:
            if _local(child.tag) == "include":
                element.children += self.include(child, files, depth + 1)
            else:
                element.children.append(self.element(child, files, depth + 1))
        return element

    def include(self, node: etree._Element, files: tuple[Path, ...], depth: int) -> list[Element]:
        include = Element("include", _origin(files[-1], node))
        href = node.get("href") or include.refuse("names no file; give it an href")
        if re.match(r"(?!file:(?!//[^/]))[A-Za-z][\w+.-]+:", href):
            include.refuse(f"{href} is a URL, which is never fetched; save the file here and include it by its path")
        target = files[-1].parent / (unquote(urlsplit(href).path) if href.startswith("file:") else href)
        if not target.is_file():
            for fallback in node:
                if _local(fallback.tag) == "fallback":
                    return self.element(fallback, files, depth).children
            include.refuse(f"{target} is not a file; put it there, or add an <xi:fallback/>")
        if any(target.samefile(file) for file in files):
            include.refuse(f"{target} includes itself")
        content = read_bytes(target)
        self.includes += 1
        self.included_bytes += len(content)
        if self.includes > MAX_INCLUDES or len(files) > MAX_INCLUDE_DEPTH or self.included_bytes > MAX_FILE_MIB * 2**20:
            include.refuse(f"is past the limit: {MAX_INCLUDES} includes, {MAX_INCLUDE_DEPTH} deep, {MAX_FILE_MIB} MiB")
        return [self.file(target, content, files, depth)]


def _origin(file: Path, node: etree._Element) -> Origin:
    return Origin(str(file), node.sourceline or 0)  # type: ignore[arg-type]


def _local(name: str | bytes) -> str:
    return str(name).rpartition("}")[2]


def parse_reply(path: Path, content: bytes) -> Element:
    text = decode(content, path)
    try:
        reply = json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise InputError(f"is not valid JSON: {error.msg.removesuffix(' at')}", path, f"line {error.lineno}") from None
    except RecursionError:
        raise InputError("is nested too deeply", path) from None
    entries = reply.get("property") if isinstance(reply, dict) else None
    entries = [entries] if isinstance(entries, dict) else entries  # Hadoop writes a list of one as that one
    if not isinstance(entries, list):
        raise InputError('has no "property" list; save the reply of /ws/v1/cluster/scheduler-conf', path)
    root = Element("configuration", Origin(str(path), 1))
    for number, (entry, line) in enumerate(zip(entries, chain(_name_lines(text), repeat(0)), strict=False), 1):
        name, value = (entry.get("name"), entry.get("value")) if isinstance(entry, dict) else (None, None)
        if not isinstance(name, str) or isinstance(value, list | dict):
            raise InputError('must have a "name", and text for its "value"', path, f"property {number}")
        parts = {"name": name, "value": json.dumps(value) if isinstance(value, bool) else value or ""}
        root.children.append(Element("property", Origin(str(path), line), attributes=parts))
    return root


def _name_lines(text: str) -> Iterator[int]:
    """The line of each "name" key. `json` keeps no positions, so ijson is fed a line at a time."""
    import ijson

    parser = ijson.basic_parse_coro(events := ijson.sendable_list())
    with suppress(ijson.JSONError):  # it is stricter than `json`, and lines are only for messages
        for number, line in enumerate(text.split("\n"), 1):
            parser.send(f"{line}\n".encode())
            yield from repeat(number, events.count(("map_key", "name")))
            events.clear()
