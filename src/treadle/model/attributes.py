"""Typed facts about a host or a device."""

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, get_args

from msgspec import Struct

from treadle.model.errors import InputError, nearest_hint

ADMIN_PREFIX = "rm.yarn.io"
NODE_PREFIX = "nm.yarn.io"
BUILT_IN_PREFIX = "treadle"  # of what follows from a node's description, such as node.rack; nobody writes it
OF_NODE = "node."  # begins the names that Treadle gives, so they never clash with a site's; it may be left off

MAX_LENGTH = 255  # of a host, prefix, name or value
MAX_PER_HOST = 1000
NAME = r"[0-9A-Za-z][0-9A-Za-z_.-]*"

AttributeType = Literal["string", "number", "size", "version", "boolean"]
Operation = Literal["add", "remove", "replace"]
Hosts = str | Mapping[str, str | Mapping[str, object]]  # with their attributes, as a program gives them


class Attribute(Struct, frozen=True):
    name: str
    value: str = ""
    type: AttributeType = "string"
    prefix: str = ADMIN_PREFIX

    @property
    def key(self) -> str:
        return f"{self.prefix}/{self.name}"


class AttributeWrite(Struct, frozen=True):
    """One change to many hosts, checked whole and applied whole."""

    operation: Operation
    hosts: dict[str, tuple[Attribute, ...]]
    prefix: str | None = None  # what `replace` clears first; None is every prefix


class AttributeKey(Struct, frozen=True):
    """An attribute of the cluster, apart from any one host's value."""

    prefix: str
    name: str
    type: AttributeType
    hosts: int


class Match(Struct, frozen=True):
    """The nodes that an expression selects, and why it selects no others."""

    nodes: tuple[str, ...]
    devices: dict[str, tuple[str, ...]]  # by node: the ids that may be given, of the resources that it names
    known: int  # nodes in all
    ruled_out: tuple[tuple[str, int], ...]  # each clause that some nodes fail, with their number
    hints: tuple[str, ...]  # about names that nothing has


_DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
_TRUTHS = {"true": True, "yes": True, "1": True, "": True, "false": False, "no": False, "0": False}


def _number(text: str) -> Decimal | None:
    return Decimal(text) if re.fullmatch(rf"[+-]?{_DECIMAL}(?:e[+-]?\d{{1,3}})?", text) else None


def _size_bytes(text: str) -> Decimal | None:
    match = re.fullmatch(rf"({_DECIMAL}) ?(?:([kmgtp])i?b?|(b))?", text)
    return match and Decimal(match[1]) * 1024 ** "bkmgtp".index(match[2] or match[3] or "m")


def _version(text: str) -> tuple[tuple[int, ...], tuple[int | str, ...]] | None:
    match = re.fullmatch(r"v?(\d+(?:\.\d+)*)([a-z_.+~-][\w.+~-]*)?", text)
    if not match:
        return None
    numbers = [int(part) for part in match[1].split(".")]
    while numbers and not numbers[-1]:
        numbers.pop()
    suffix = re.split(r"(\d+)", match[2] or "")
    return tuple(numbers), tuple(int(part) if index % 2 else part for index, part in enumerate(suffix))


_READERS: dict[str, tuple[Callable[[str], object], str]] = {
    "number": (_number, "8 or 2.5"),
    "size": (_size_bytes, "512M or 40G"),
    "version": (_version, "12.2 or 535.104.05"),
    "boolean": (_TRUTHS.get, "true or false"),
}
TYPES: dict[str, AttributeType] = {name: name for name in get_args(AttributeType)}


def parse_type(text: str) -> AttributeType:
    name = text.strip().lower()
    if name not in TYPES:
        raise InputError(f"{text!r} is not a type" + (nearest_hint(name, TYPES) or f"; use {', '.join(TYPES)}"))
    return TYPES[name]


def comparable(type_: str, text: str) -> Any:
    """A value in the form that its type compares, or None if the text is not of that type."""
    return text if type_ == "string" else _READERS[type_][0](text.lower())


def misfit(type_: str, text: str) -> str:
    """Why the text is not of this type; nothing if it is."""
    if comparable(type_, text) is not None:
        return ""
    return f"{text!r} is not a {type_}; write it like {_READERS[type_][1]}"


def check_name(text: str, what: str) -> None:
    _check_text(text, what)
    if not re.fullmatch(NAME, text):
        raise InputError(f"{text!r} is not a valid {what}: use letters and digits, and after the first also . _ -")


def check_host(host: str) -> None:
    _check_text(host, "host")
    if not host or " " in host:
        raise InputError(f"{host!r} is not the name of a host")


@lru_cache(maxsize=4096)  # most hosts of a cluster repeat the same few
def check_attribute(attribute: Attribute) -> None:
    check_name(attribute.prefix, "prefix")
    check_name(attribute.name, "attribute name")
    _check_text(attribute.value, f"value of {attribute.name}")
    if attribute.type not in TYPES:
        raise InputError(f"{attribute.name}: {attribute.type!r} is not a type; use {', '.join(TYPES)}")
    if attribute.prefix == BUILT_IN_PREFIX:
        raise InputError(f"{attribute.key} cannot be written: its prefix is kept for built-in attributes")
    if cause := misfit(attribute.type, attribute.value):
        raise InputError(f"{attribute.name}: {cause}")


def check_types(held: Iterable[tuple[str, Attribute]]) -> None:
    """Raises InputError, naming both hosts, if two of these give one key different types."""
    witnesses: dict[tuple[str, str], tuple[str, str]] = {}
    for host, attribute in held:
        other, type_ = witnesses.setdefault((attribute.prefix, attribute.name), (host, attribute.type))
        if type_ != attribute.type:
            name = attribute.key.removeprefix(f"{ADMIN_PREFIX}/")
            raise InputError(
                f"{name} is a {type_} on {other}, so it cannot be a {attribute.type} on {host}; "
                f"write {attribute.name}({type_}), or change its type on every host at once"
            )


def _check_text(text: str, what: str) -> None:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the {what} {text[:20]!r}... has {len(text):,} characters; the limit is {MAX_LENGTH}")
    if not text.isprintable():
        raise InputError(f"the {what} {text!r} has a character that cannot be printed")
