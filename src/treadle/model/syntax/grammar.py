"""Runs a grammar, and points at the column where a text leaves it."""

import re
from functools import cache
from typing import TYPE_CHECKING

from treadle.model.errors import InputError

if TYPE_CHECKING:
    from lark import Lark, ParseTree

MAX_CHARACTERS = 16_384
QUOTED = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'"""
_SHOWN = 40  # characters on each side of a fault


def unquoted(text: str) -> str:
    """Inside double quotes, a backslash protects a quote or a backslash. Single quotes have no escapes."""
    if text[:1] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    return text[1:-1] if text[:1] == "'" else text


def fault_at(text: str, position: int, cause: str, file: str = "") -> InputError:
    """An error that shows the text around a position, with a caret under it."""
    start = text.rfind("\n", 0, position) + 1
    line = text[start:].partition("\n")[0].rstrip("\r").replace("\t", " ")
    column = position - start
    first = max(0, column - _SHOWN)
    place = f"column {column + 1}"
    if file or "\n" in text.strip():
        place = f"line {text.count(chr(10), 0, position) + 1}, {place}"
    return InputError(f"{cause}\n  {line[first : column + _SHOWN]}\n  {' ' * (column - first)}^", file, place)


def parse_tree(grammar: str, text: str, words: dict[str, str]) -> "ParseTree":
    """`words` has what to call the terminals that are worth suggesting, in order."""
    from lark import UnexpectedInput

    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the constraint has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    try:
        return _parser(grammar).parse(text)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        position = len(text.rstrip()) if ended else error.pos_in_stream or 0
        if text[position : position + 1] in ("'", '"') and not re.match(QUOTED, text[position:]):
            raise fault_at(text, position, "this quote is never closed") from None
        accepted = error.interactive_parser.accepts()  # type: ignore[no-untyped-call]
        *others, last = dict.fromkeys(
            word for terminal, word in (words | {"$END": "the end"}).items() if terminal in accepted
        )
        raise fault_at(text, position, f"expected {', '.join(others)}{' or ' if others else ''}{last}") from None


@cache
def _parser(grammar: str) -> "Lark":
    from lark import Lark

    return Lark(grammar, parser="lalr")
