"""A layer is the unchecked values of one TOML file, or of `--set`, with the line of each."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from treadle.config.files import COMMAND_LINE
from treadle.model.errors import InputError
from treadle.model.settings import Origin

Keys = tuple[str | int, ...]  # the way to a value, through tables and lists

MAX_DEPTH = 64
_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5} | \'{3}.*?\'{3,5} | "(?:\\.|[^"\\\n])*"? | '[^'\n]*'? | \#[^\n]* | [][{}\n.=,]''',
    re.VERBOSE | re.DOTALL,
)


class Layer(Struct):
    file: str
    values: dict[str, Any]
    lines: dict[Keys, int] = {}

    def origin(self, keys: Keys) -> Origin:
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return Origin(self.file, self.lines.get(keys, 0))


def toml_layer(text: str, path: Path) -> Layer:
    statements = list(_statements(text, path))
    try:
        values = tomllib.loads(text)
    except ValueError as error:
        raise _syntax_error(str(error), text, path) from None
    return Layer(str(path), values, _lines(statements))


def override_layer(overrides: Mapping[str, str]) -> Layer:
    """From dotted keys, of which a part may be quoted. A value in brackets, braces or quotes is TOML."""
    values: dict[str, Any] = {}
    for key, text in overrides.items():
        *outer, last = [part.strip('"') for part in re.findall(r'"[^"]*"|[^.]+', key)]
        if len(outer) > MAX_DEPTH:
            raise InputError(f"has more than {MAX_DEPTH} parts", COMMAND_LINE.file, key)
        table = values
        for part in outer:
            if not isinstance(table.get(part), dict):
                table[part] = {}
            table = table[part]
        try:
            is_toml = text.lstrip().startswith(("[", "{", '"', "'"))
            table[last] = tomllib.loads(f"value = {text}")["value"] if is_toml else text.strip()
        except (ValueError, RecursionError):
            raise InputError(f"{text!r} is not a list, table or string of TOML", COMMAND_LINE.file, key) from None
    return Layer(COMMAND_LINE.file, values)


def _statements(text: str, path: Path) -> Iterator[tuple[int, str]]:
    """Each header or assignment, with its first line. tomllib keeps no positions, so it is given these one by one."""
    line, start, brackets, dots = 1, 0, 0, 0
    for token in _TOKEN.finditer(text + "\n"):
        brackets += (token[0] in "[{") - (token[0] in "]}")
        dots = 0 if token[0] in "\n=," else dots + (token[0] == ".")
        if max(brackets, dots) > MAX_DEPTH:
            raise InputError(f"is nested more than {MAX_DEPTH} deep", path, f"line {line}")
        if token[0] == "\n" and not brackets:
            yield line, text[start : token.end()]
            line += text.count("\n", start, token.end())
            start = token.end()


def _lines(statements: list[tuple[int, str]]) -> dict[Keys, int]:
    lines: dict[Keys, int] = {}
    repeats: Counter[Keys] = Counter()  # of each [[header]]
    table: Keys = ()
    for line, statement in statements:
        parsed = tomllib.loads(statement)
        if not statement.lstrip().startswith("["):
            for keys in _keys_within(parsed, table):
                lines.setdefault(keys, line)
            continue
        table = ()
        while parsed:
            [(key, parsed)] = parsed.items()
            table += (key,)
            lines.setdefault(table, line)
            if isinstance(parsed, list):
                repeats[table] += 1
                parsed = {}
            if table in repeats:
                table += (repeats[table] - 1,)
        lines[table] = line
    return lines


def _keys_within(table: dict[str, Any], outer: Keys) -> Iterator[Keys]:
    for key, value in table.items():
        yield (*outer, key)
        if isinstance(value, dict):
            yield from _keys_within(value, (*outer, key))


def _syntax_error(message: str, text: str, path: Path) -> InputError:
    cause, _, position = message.partition(" (at ")
    lines = text.rstrip().split("\n")
    number = int(found[1]) if (found := re.match(r"line (\d+)", position)) else len(lines)
    line = "".join(lines[number - 1 : number])
    bare = re.fullmatch(r"""([^=]+?)\s*=\s*([^\s"'\[{#][^"#]*)(#.*)?""", line)
    if "\xa0" in line:
        cause = "the line has a no-break space; type its spaces again"
    elif bare and not cause.startswith("Cannot"):
        cause = f'text and units need quotes: {bare[1].strip()} = "{bare[2].strip()}"'
    return InputError(f"is not valid TOML: {cause[0].lower()}{cause[1:]}", path, f"line {number}")
