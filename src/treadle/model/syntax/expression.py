"""Parses the expressions of `--where` and `--prefer`, and points at the column of any syntax error."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from treadle.model.attributes import NAME
from treadle.model.errors import InputError
from treadle.model.expressions import BARE_VALUE, MAX_DEPTH, And, Compare, Expression, Has, Not, Or, check_expression

if TYPE_CHECKING:
    from lark import Lark, ParseTree

MAX_CHARACTERS = 16_384
QUOTED = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'"""
_SHOWN = 40  # characters on each side of a fault
_SLASH = r"\/"
_GRAMMAR = rf"""
?start: any
?any: all (_OR all)*
?all: term (_AND term)*
?term: _NOT term                                  -> negation
     | "(" any ")"
     | NAME                                       -> has
     | NAME OPERATOR VALUE                        -> compare
     | NAME _IN _values                           -> among
     | NAME _NOT _IN _values                      -> not_among
_values: "(" VALUE ("," VALUE)* ")" | "[" VALUE ("," VALUE)* "]"

_OR.2: /or(?![\w.\/-])|\|\|/i
_AND.2: /and(?![\w.\/-])|&&/i
_NOT.2: /not(?![\w.\/-])|!(?!=)/i
_IN.2: /in(?![\w.\/-])/i
OPERATOR: /[=!<>]=|[=<>]/
NAME: /(?!(and|or|in)(?![\w.\/-]))({NAME}\/)?{NAME}/i
VALUE: /{BARE_VALUE.replace("/", _SLASH)}|{QUOTED}/
%ignore /\s+/
"""
_WORDS = {
    "NAME": "a name",
    "VALUE": "a value",
    "OPERATOR": "a comparison",
    "_IN": "'in'",
    "_AND": "'and'",
    "_OR": "'or'",
    "LPAR": "'('",
    "COMMA": "','",
    "RPAR": "')'",
    "RSQB": "']'",
}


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


@lru_cache(maxsize=1024)  # a trace repeats a few constraints over many jobs
def parse_expression(text: str) -> Expression:
    """'os = debian and cuda >= 12.2 and not spot'."""
    expression = _built(parse_tree(_GRAMMAR, text, _WORDS), 1)
    check_expression(expression)
    return expression


def _built(tree: Any, depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise InputError(f"the expression is nested more than {MAX_DEPTH} deep")
    match tree.data, tree.children:
        case "has", [name]:
            return Has(str(name))
        case "compare", [name, operator, value]:
            ordering: Any = operator.value if operator[0] in "<>" else "in"
            compare = Compare(str(name), ordering, (unquoted(value.value),))
            return Not(compare) if operator == "!=" else compare
        case (("among" | "not_among") as kind, [name, *values]):
            compare = Compare(str(name), "in", tuple(unquoted(value.value) for value in values))
            return compare if kind == "among" else Not(compare)
        case "negation", [part]:
            return Not(_built(part, depth + 1))
    parts = tuple(_built(part, depth + 1) for part in tree.children)
    return And(parts) if tree.data == "all" else Or(parts)
