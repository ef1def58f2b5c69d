"""Constraints on nodes and devices, already parsed. `str` gives each back as text."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from treadle.model.attributes import MAX_LENGTH
from treadle.model.errors import InputError

MAX_DEPTH = 32
MAX_TERMS = 4096  # names and values in one expression
BARE_VALUE = r"[\w.+/:@-]+"


class Clause(Struct, frozen=True, tag=True, cache_hash=True):
    pass


class Has(Clause, frozen=True, tag="Has"):
    """The attribute is there and, if it is a boolean, true."""

    name: str

    def __str__(self) -> str:
        return self.name


class Compare(Clause, frozen=True, tag="Compare"):
    name: str
    operator: Literal["in", "<", "<=", ">", ">="]
    values: tuple[str, ...]

    def __str__(self) -> str:
        return self.text("=", "in")

    def text(self, equals: str, among: str) -> str:
        values = ", ".join(value if re.fullmatch(BARE_VALUE, value) else quoted(value) for value in self.values)
        if self.operator != "in":
            return f"{self.name} {self.operator} {values}"
        return f"{self.name} {equals} {values}" if len(self.values) == 1 else f"{self.name} {among} ({values})"


class Not(Clause, frozen=True, tag="Not"):
    part: "Expression"

    def __str__(self) -> str:
        if isinstance(self.part, Compare) and self.part.operator == "in":
            return self.part.text("!=", "not in")
        return f"not {_bracketed(self.part)}"


class And(Clause, frozen=True, tag="And"):
    parts: "tuple[Expression, ...]"

    def __str__(self) -> str:
        return " and ".join(map(_bracketed, self.parts))


class Or(Clause, frozen=True, tag="Or"):
    parts: "tuple[Expression, ...]"

    def __str__(self) -> str:
        return " or ".join(map(_bracketed, self.parts))


Expression = Has | Compare | Not | And | Or


class AffinityRule(Struct, frozen=True, tag="Spacing", omit_defaults=True):
    """A rule of affinity or anti-affinity: bounds on how many containers with a tag a node or rack holds."""

    scope: Literal["node", "rack"]
    tag: str = ""  # empty is any task, and goes only with "self"
    among: Literal["self", "not-self", "all", "app-id", "app-tag"] = "self"
    least: int = 0
    most: int | None = None
    owner: str = ""  # with "app-id", the job; with "app-tag", a second tag that the containers carry

    def __str__(self) -> str:
        whose = {
            "self": " of this job",
            "not-self": " of other jobs",
            "all": "",
            "app-id": f" of job {self.owner}",
            "app-tag": f" and {self.owner}",
        }[self.among]
        tasks = f"tasks tagged {self.tag}{whose}" if self.tag else f"tasks{whose}"
        if self.most is None:
            return f"a {self.scope} with {f'at least {self.least} ' if self.least > 1 else ''}{tasks}"
        bounds = f"{self.least} to {self.most}" if self.least else f"at most {self.most}" if self.most else "no"
        return f"a {self.scope} with {bounds} {tasks}"


class Either(Struct, frozen=True, tag="Either"):
    """At least one of these placements must hold."""

    options: "tuple[Placement, ...]"

    def __str__(self) -> str:
        rules = ([*([option.where] if option.where else []), *option.affinity] for option in self.options)
        return " or ".join(f"({' and '.join(map(str, each))})" for each in rules)


class Placement(Struct, frozen=True, omit_defaults=True):
    """A task's constraints on nodes, its tags, and its rules of affinity."""

    where: Expression | None = None
    prefer: Expression | None = None
    tags: tuple[str, ...] = ()
    affinity: tuple[AffinityRule | Either, ...] = field(default=(), name="spacing")  # its stored name


def quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _bracketed(part: Expression) -> str:
    return f"({part})" if isinstance(part, And | Or) else str(part)


def clauses_of(expression: Expression) -> list[Expression]:
    """The parts that must all hold."""
    if isinstance(expression, And):
        return [clause for part in expression.parts for clause in clauses_of(part)]
    return [expression]


def all_of(expressions: Iterable[Expression | None]) -> Expression | None:
    parts = [clause for expression in expressions if expression for clause in clauses_of(expression)]
    return And(tuple(parts)) if len(parts) > 1 else next(iter(parts), None)


def leaves_of(expression: Expression, depth: int = 1) -> list[Has | Compare]:
    if depth > MAX_DEPTH:
        raise InputError(f"the expression is nested more than {MAX_DEPTH} deep")
    if isinstance(expression, Has | Compare):
        return [expression]
    parts = (expression.part,) if isinstance(expression, Not) else expression.parts
    return [leaf for part in parts for leaf in leaves_of(part, depth + 1)]


def check_expression(expression: Expression) -> None:
    """Holds an expression to the limits, whether it was parsed or arrived as a value."""
    terms = []
    for leaf in leaves_of(expression):
        terms.append(leaf.name)
        if isinstance(leaf, Compare):
            terms += leaf.values
            if leaf.operator != "in" and len(leaf.values) != 1:
                raise InputError(f"{leaf.name} {leaf.operator} takes one value")
    if len(terms) > MAX_TERMS:
        raise InputError(f"the expression has {len(terms):,} names and values; the limit is {MAX_TERMS:,}")
    if len(longest := max(terms, key=len, default="")) > 2 * MAX_LENGTH + 1:
        raise InputError(f"{longest[:20]!r}... is longer than any attribute's name or value")
