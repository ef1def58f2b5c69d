"""Parses attributes: mappings such as 'h1:os=debian,cuda(version)=12.2 h2:spot', and what a node reports of itself."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial

from treadle.model.attributes import (
    ADMIN_PREFIX,
    NAME,
    NODE_PREFIX,
    TYPES,
    Attribute,
    AttributeWrite,
    Hosts,
    Operation,
    check_attribute,
    check_host,
    parse_type,
)
from treadle.model.errors import InputError
from treadle.model.expressions import quoted
from treadle.model.syntax.expression import QUOTED, fault_at, unquoted

_PLAIN_VALUE = r"[+-]?[0-9A-Za-z][0-9A-Za-z_.+-]*"
_BLANK = re.compile(r"(?:\s+|#.*)*+")
_HOST = re.compile(r"""([^\s:,=()"']+):""")
# Spaces may follow a host's colon, unless what comes next is another host.
_ATTRIBUTES_FOLLOW = re.compile(r"""[ \t]*+(?![^\s:,=()"']+:|#)(?=\S)|(?=\S)""")
_KEY = rf"(?:(?P<prefix>{NAME})/)?(?P<name>{NAME})(?:[ \t]*\((?P<type>[^()\n]*)\))?"
_ATTRIBUTE = re.compile(rf"{_KEY}(?:[ \t]*=(?:[ \t]*(?P<value>{QUOTED}|(?>{_PLAIN_VALUE})(?!:)))?)?")
_SCALARS = (str, int, float, type(None))
_COMMA = re.compile(r"[ \t]*,\s*")
MARKER = "NODE_ATTRIBUTE:"
_HADOOP_ENTRY = re.compile(rf"([^,]*),([^,]*),\s*({QUOTED}|[^,]*)")
# Bare names parted by commas are Hadoop's fields. Taking them for attributes would hide a mistake in those.
_LIKE_HADOOP = re.compile(rf"[^=(]*,[^=(]*|[^=(,]*,\s*(?:{'|'.join(TYPES)})\s*,.*", re.IGNORECASE | re.DOTALL)


def parse_mappings(
    text: str, prefix: str = ADMIN_PREFIX, file: str = "", *, warn: Callable[[str], None], operation: Operation = "add"
) -> dict[str, tuple[Attribute, ...]]:
    """Hosts are parted by spaces or lines, and # starts a comment. As in Hadoop, a host's last mention counts."""
    hosts: dict[str, tuple[Attribute, ...]] = {}
    position = _skip_blanks(text, 0)
    while position < len(text):
        match = _HOST.match(text, position)
        if not match:
            raise fault_at(text, position, "expected HOST:NAME=VALUE; a value with spaces needs quotes", file)
        host = match[1]
        try:
            check_host(host)
        except InputError as error:
            raise fault_at(text, position, error.cause, file) from None
        if host in hosts:
            warn(f"{host} is listed again, and only its last mention counts; part one host's attributes with commas")
        if start := _ATTRIBUTES_FOLLOW.match(text, match.end()):
            hosts[host], position = _attributes(text, start.end(), prefix, file, keys_only=operation == "remove")
        elif operation == "replace":
            hosts[host], position = (), match.end()
        else:
            raise fault_at(text, match.end(), "expected the name of an attribute", file)
        position = _skip_blanks(text, position)
    if not hosts:
        raise InputError("no host is given; write a mapping like h1:os=debian,cuda(version)=12.2", file)
    return hosts


def write_of(operation: Operation, hosts: Hosts, prefix: str, *, all_prefixes: bool = False) -> AttributeWrite:
    """From a program's arguments: a mapping as text, or for each host its attributes as text or as a table."""
    if isinstance(hosts, str):
        parsed = parse_mappings(hosts, prefix, warn=partial(warnings.warn, stacklevel=5), operation=operation)
    else:
        parsed = {
            host: parse_attributes(given, prefix) if isinstance(given, str) else attributes_from(given, prefix)
            for host, given in hosts.items()
        }
    return AttributeWrite(operation, parsed, None if all_prefixes else prefix)


def parse_attributes(text: str, prefix: str = ADMIN_PREFIX) -> tuple[Attribute, ...]:
    """One host's attributes: 'os=debian,cuda(version)=12.2,spot'."""
    if not text.strip():
        return ()
    attributes, end = _attributes(text, _skip_blanks(text, 0), prefix, "")
    if (end := _skip_blanks(text, end)) < len(text):
        raise fault_at(text, end, "expected a comma; a value with spaces needs quotes")
    return attributes


def attributes_from(table: Mapping[str, object], prefix: str = ADMIN_PREFIX) -> tuple[Attribute, ...]:
    """From JSON or Python: {"os": "debian", "cuda(version)": "12.2", "cores": 64, "spot": True}."""
    for key, value in table.items():
        if not isinstance(value, _SCALARS):
            raise InputError(f"the value of {key} must be text, a number, true or false")
    return tuple(_from_pair(str(key), value, prefix) for key, value in table.items())


@lru_cache(maxsize=4096, typed=True)  # most hosts of a cluster repeat the same few
def _from_pair(key: str, value: str | float | None, prefix: str) -> Attribute:
    match = re.fullmatch(_KEY, key.strip())
    if not match:
        raise InputError(f"{key!r} is not the name of an attribute; write it like os or cuda(version)")
    if value is None or isinstance(value, str):
        return _attribute(match, value or "", "string", prefix)
    return _attribute(match, str(value).lower(), "boolean" if isinstance(value, bool) else "number", prefix)


def format_attribute(attribute: Attribute) -> str:
    """As a mapping spells it."""
    name = attribute.name if attribute.prefix == ADMIN_PREFIX else attribute.key
    type_ = "" if attribute.type == "string" else f"({attribute.type})"
    value = attribute.value if re.fullmatch(_PLAIN_VALUE, attribute.value) else quoted(attribute.value)
    return f"{name}{type_}={value}" if attribute.value else name + type_


def _skip_blanks(text: str, position: int) -> int:
    match = _BLANK.match(text, position)
    return match.end() if match else position


def _attribute(key: re.Match[str], value: str, implied_type: str, prefix: str) -> Attribute:
    type_ = parse_type(implied_type if key["type"] is None else key["type"])
    attribute = Attribute(key["name"], value, type_, key["prefix"] or prefix)
    check_attribute(attribute)
    return attribute


def _attributes(
    text: str, position: int, prefix: str, file: str, *, keys_only: bool = False
) -> tuple[tuple[Attribute, ...], int]:
    found: dict[str, Attribute] = {}
    while True:
        match = _ATTRIBUTE.match(text, position)
        if not match:
            raise fault_at(text, position, "expected the name of an attribute", file)
        end = match.end()
        comma = _COMMA.match(text, end)
        if not comma and text[end : end + 1].strip():
            advice = "; put such a value in quotes" if "=" in match[0] else ""
            raise fault_at(text, end, f"did not expect {text[end]!r}{advice}", file)
        try:
            if keys_only:
                attribute = Attribute(match["name"], prefix=match["prefix"] or prefix)
            else:
                attribute = _attribute(match, unquoted(match["value"] or ""), "string", prefix)
            if found.setdefault(attribute.key, attribute) is not attribute:
                raise InputError(f"{attribute.name} is given twice")
        except InputError as error:
            raise fault_at(text, position, error.cause, file) from None
        if not comma:
            return tuple(found.values()), end
        position = comma.end()


def parse_configured(text: str) -> tuple[Attribute, ...]:
    """'os,STRING,debian:cuda,VERSION,12.2', or the same as 'os=debian,cuda(version)=12.2'."""
    if not _LIKE_HADOOP.fullmatch(text):
        return _as_reported(parse_attributes(text, NODE_PREFIX))
    entries = re.findall(rf"(?:{QUOTED}|[^:])+", text)
    return _as_reported(_hadoop_entry(entry.strip()) for entry in entries if entry.strip())


def parse_script_output(text: str) -> tuple[Attribute, ...]:
    """Lines like 'NODE_ATTRIBUTE:cuda,VERSION,12.2' or 'NODE_ATTRIBUTE:cuda(version)=12.2'. Others do not count."""
    attributes: list[Attribute] = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line.startswith(MARKER):
            entry = line.removeprefix(MARKER)
            try:
                hadoop = _LIKE_HADOOP.fullmatch(entry)
                attributes += [_hadoop_entry(entry)] if hadoop else parse_attributes(entry, NODE_PREFIX)
            except InputError as error:
                raise InputError(error.cause, place=f"line {number}") from None
    return _as_reported(attributes)


def _hadoop_entry(entry: str) -> Attribute:
    match = _HADOOP_ENTRY.fullmatch(entry)
    if not match:
        raise InputError(f"{entry[:80]!r} is neither NAME,TYPE,VALUE nor NAME=VALUE; a value with commas needs quotes")
    name, type_, value = map(str.strip, match.groups())
    quoted = re.fullmatch(QUOTED, value)
    attribute = Attribute(name, unquoted(value) if quoted else value, parse_type(type_), NODE_PREFIX)
    check_attribute(attribute)
    return attribute


def _as_reported(attributes: Iterable[Attribute]) -> tuple[Attribute, ...]:
    by_name: dict[str, Attribute] = {}
    for attribute in attributes:
        if attribute.prefix != NODE_PREFIX:
            raise InputError(f"{attribute.key}: a node reports only under {NODE_PREFIX}; leave the prefix out")
        if attribute.name in by_name:
            raise InputError(f"{attribute.name} is given twice")
        by_name[attribute.name] = attribute
    return tuple(by_name.values())
