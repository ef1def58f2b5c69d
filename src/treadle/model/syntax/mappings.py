"""Hadoop's mappings of hosts to attributes: 'h1:os=debian,cuda(version)=12.2 h2:spot'."""

import re
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from treadle.model.attributes import (
    ADMIN_PREFIX,
    NAME,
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
from treadle.model.syntax.grammar import QUOTED, fault_at, unquoted

_PLAIN_VALUE = r"[+-]?[0-9A-Za-z][0-9A-Za-z_.+-]*"
_BLANK = re.compile(r"(?:\s+|#.*)*+")
_HOST = re.compile(r"""([^\s:,=()"']+):""")
# Spaces may follow a host's colon, unless what comes next is another host.
_ATTRIBUTES_FOLLOW = re.compile(r"""[ \t]*+(?![^\s:,=()"']+:|#)(?=\S)|(?=\S)""")
_KEY = rf"(?:(?P<prefix>{NAME})/)?(?P<name>{NAME})(?:[ \t]*\((?P<type>[^()\n]*)\))?"
_ATTRIBUTE = re.compile(rf"{_KEY}(?:[ \t]*=(?:[ \t]*(?P<value>{QUOTED}|(?>{_PLAIN_VALUE})(?!:)))?)?")
_SCALARS = (str, int, float, type(None))
_COMMA = re.compile(r"[ \t]*,\s*")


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


def format_attribute(attribute: Attribute, prefix: str = ADMIN_PREFIX) -> str:
    """As a mapping spells it."""
    name = attribute.name if attribute.prefix == prefix else attribute.key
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
