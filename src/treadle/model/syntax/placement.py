"""Where a job's tasks may go: Treadle's own flags, and Hadoop's placement specs."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, cast

from msgspec import Struct

from treadle.model.attributes import NAME, check_name
from treadle.model.errors import InputError, blaming
from treadle.model.expressions import MAX_DEPTH, AffinityRule, Compare, Either, Not, Or, Placement, all_of
from treadle.model.syntax.expression import QUOTED, fault_at, parse_expression, parse_tree, unquoted

_GRAMMAR = rf"""
start: entry (_NEXT entry)* | test | logic
entry: WORD "(" WORD ")" ["," rule]
?rule: test | logic | tags
test: WORD EQUALS WORD ("," WORD)*
logic: LOGIC rule (_NEXT rule)* ")"
tags: WORD ("," WORD)*

LOGIC.2: /(and|or)\s*\((?!\s*\d+\s*\))/i
EQUALS: /[=!]?=/
_NEXT: /[:;]/
WORD: /[\w.+\/-]+|{QUOTED}/
%ignore /\s+/
"""
_WORDS = {"WORD": "a word", "LPAR": "'('", "EQUALS": "'='", "COMMA": "','", "_NEXT": "':'", "RPAR": "')'"}
_PARTITION = "yarn_node_partition/"
_UNBOUNDED = 2**31 - 1


class PlacedTasks(Struct, frozen=True):
    """Tasks that are placed alike."""

    count: int | None  # None leaves the number to the job
    placement: Placement | None


def parse_placement(
    where: Sequence[str] = (),
    prefer: Sequence[str] = (),
    tags: Sequence[str] = (),
    together: Sequence[str] = (),
    apart: Sequence[str] = (),
    max_per_node: int | None = None,
    hadoop_spec: str = "",
) -> tuple[PlacedTasks, ...]:
    """One group, or one for each tagged entry of Hadoop's spec. The other arguments apply to them all.

    `together` and `apart` take 'node' or 'rack' for the job's own tasks, and 'node:TAG' for any job's tagged ones.
    """
    affinity = _each("--together", together, lambda text: _near(text, 1, None))
    affinity += _each("--apart", apart, lambda text: _near(text, 0, 0))
    if max_per_node is not None:
        if max_per_node < 1:
            raise InputError("it must be at least 1", "--max-per-node")
        affinity += (AffinityRule("node", most=max_per_node - 1),)
    _each("--tag", tags, lambda tag: check_name(tag, "tag"))
    common = Placement(
        all_of(_each("--where", where, parse_expression)),
        all_of(_each("--prefer", prefer, parse_expression)),
        tuple(tags),
        affinity,
    )
    with blaming("--placement"):
        groups = parse_hadoop_spec(hadoop_spec) if hadoop_spec else (PlacedTasks(None, None),)
    merged = ((group.count, joined([common, group.placement or Placement()])) for group in groups)
    return tuple(PlacedTasks(count, None if placement == Placement() else placement) for count, placement in merged)


def _each(flag: str, texts: Sequence[str], parse: Callable[[str], Any]) -> tuple[Any, ...]:
    with blaming(flag):
        return tuple(map(parse, [texts] if isinstance(texts, str) else texts))


def _near(text: str, least: int, most: int | None) -> AffinityRule:
    scope, colon, target = text.partition(":")
    if colon:
        return _affinity(scope, target.strip(), "all", least, most)
    return AffinityRule(_scope(scope), "", "self", least, most)


def _scope(text: str) -> Literal["node", "rack"]:
    if text.strip().lower() not in ("node", "rack"):
        raise InputError(f"{text!r} is not a scope; write node or rack")
    return "node" if text.strip().lower() == "node" else "rack"


def _affinity(scope: str, target: str, namespace: str, least: int, most: int | None) -> AffinityRule:
    match = re.fullmatch(rf"(?:(self|not-self|all)/|(app-id|app-tag)/([^/\s]+)/)?({NAME})", target, re.IGNORECASE)
    if not match:
        raise InputError(f"{target!r} is not a tag, alone or after self/, not-self/, all/, app-id/ID/ or app-tag/TAG/")
    among = cast(Any, (match[1] or match[2] or namespace).lower())
    return AffinityRule(_scope(scope), match[4], among, least, most, match[3] or "")


def joined(placements: Sequence[Placement]) -> Placement:
    return Placement(
        all_of(placement.where for placement in placements),
        all_of(placement.prefer for placement in placements),
        tuple(dict.fromkeys(tag for placement in placements for tag in placement.tags)),
        tuple(rule for placement in placements for rule in placement.affinity),
    )


def parse_hadoop_spec(text: str) -> tuple[PlacedTasks, ...]:
    """'zk(3),NOTIN,NODE,zk:hbase(5),IN,RACK,zk', or a bare test of attributes such as 'java=1.8'."""
    trees: list[Any] = parse_tree(_GRAMMAR, text, _WORDS).children
    if trees[0].data != "entry":
        return (PlacedTasks(None, _rule(text, trees[0], 1)),)
    groups = []
    for tag, count, rule in (tree.children for tree in trees):
        with _pointing(text, tag):
            check_name(tag.value, "tag")
        own = Placement(tags=(tag.value,))
        groups.append(PlacedTasks(_count(text, count, 1), joined([own, _rule(text, rule, 1)]) if rule else own))
    return tuple(groups)


@contextmanager
def _pointing(text: str, token: Any) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise fault_at(text, token.start_pos, error.cause) from None


def _count(text: str, token: Any, least: int) -> int:
    if not re.fullmatch("[0-9]{1,10}", token) or int(token) < least:
        raise fault_at(text, token.start_pos, f"expected a whole number, at least {least}")
    return int(token)


def _rule(text: str, tree: Any, depth: int) -> Placement:
    head, *rest = tree.children
    if depth > MAX_DEPTH:
        raise fault_at(text, head.start_pos, f"this is nested more than {MAX_DEPTH} deep")
    if tree.data == "tags":
        return Placement(affinity=_tag_rules(text, head, rest))
    if tree.data == "test":
        name = "node.label" if head == _PARTITION else head.value
        if not re.fullmatch(f"({NAME}/)?{NAME}", name):
            raise fault_at(text, head.start_pos, f"{name!r} is not the name of an attribute")
        compare = Compare(name, "in", tuple(unquoted(value.value) for value in rest[1:]))
        return Placement(Not(compare) if rest[0] == "!=" else compare)
    parts = tuple(_rule(text, part, depth + 1) for part in rest)
    if head.lower().startswith("and") or len(parts) == 1:
        return joined(parts)
    if any(part.affinity for part in parts):
        return Placement(affinity=(Either(parts),))
    return Placement(Or(tuple(part.where for part in parts if part.where)))


def _tag_rules(text: str, operator: Any, words: list[Any]) -> tuple[AffinityRule, ...]:
    kind = operator.lower()
    if kind not in ("in", "notin", "cardinality"):
        raise fault_at(text, operator.start_pos, "expected IN, NOTIN, CARDINALITY, AND(, OR( or NAME=VALUE")
    counted = kind == "cardinality"
    if len(words) < (4 if counted else 2):
        usage = f"{kind.upper()},NODE|RACK,TAG{',MIN,MAX' if counted else ''}"
        raise fault_at(text, [operator, *words][-1].end_pos, f"this is cut short; write {usage}")
    least, most = (1, _UNBOUNDED) if kind == "in" else (0, 0)
    if counted:
        least = _count(text, words[-2], 0)
        most = _count(text, words[-1], least)
    scope, *targets = words[:-2] if counted else words
    with _pointing(text, scope):
        _scope(scope.value)
    rules = []
    for target in targets:
        with _pointing(text, target):
            rules.append(_affinity(scope.value, target.value, "self", least, None if most >= _UNBOUNDED else most))
    return tuple(rules)
