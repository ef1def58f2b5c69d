"""The language of `--where` and `--prefer`."""

from functools import lru_cache
from typing import Any

from treadle.model.attributes import NAME
from treadle.model.errors import InputError
from treadle.model.expressions import BARE_VALUE, MAX_DEPTH, And, Compare, Expression, Has, Not, Or, check_expression
from treadle.model.syntax.grammar import QUOTED, parse_tree, unquoted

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
