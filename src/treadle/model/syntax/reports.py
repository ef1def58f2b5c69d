"""What a node says of itself, in its settings or through a script. Hadoop's formats work, and so does a mapping's."""

import re
from collections.abc import Iterable

from treadle.model.attributes import NODE_PREFIX, TYPES, Attribute, check_attribute, parse_type
from treadle.model.errors import InputError
from treadle.model.syntax.grammar import QUOTED, unquoted
from treadle.model.syntax.mappings import parse_attributes

MARKER = "NODE_ATTRIBUTE:"
_HADOOP_ENTRY = re.compile(rf"([^,]*),([^,]*),\s*({QUOTED}|[^,]*)")
# Bare names parted by commas are Hadoop's fields. Taking them for attributes would hide a mistake in those.
_LIKE_HADOOP = re.compile(rf"[^=(]*,[^=(]*|[^=(,]*,\s*(?:{'|'.join(TYPES)})\s*,.*", re.IGNORECASE | re.DOTALL)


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
