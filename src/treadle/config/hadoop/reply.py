"""A saved JSON reply of a ResourceManager's /ws/v1/cluster/scheduler-conf, as the XML that it stands for."""

import json
import re
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

from treadle.config.files import decode
from treadle.config.hadoop.xml import Element
from treadle.model.errors import InputError
from treadle.model.settings import Origin


def parse_reply(path: Path, content: bytes) -> Element:
    text = decode(content, path)
    try:
        entries = json.loads(text, parse_int=str, parse_float=str).get("property")
    except json.JSONDecodeError as error:
        raise InputError(f"is not valid JSON: {error.msg.removesuffix(' at')}", path, f"line {error.lineno}") from None
    except RecursionError:
        raise InputError("is nested too deeply", path) from None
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
    for number, line in enumerate(text.split("\n"), 1):
        yield from (number for _ in re.finditer(r'(?<!\\)"name"\s*:', line))
