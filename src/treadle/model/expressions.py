"""Constraints on nodes and devices, already parsed."""

from typing import Literal

from msgspec import Struct


class Clause(Struct, frozen=True, tag=True):
    pass


class Has(Clause, frozen=True):
    name: str


class Compare(Clause, frozen=True):
    name: str
    operator: Literal["in", "<", "<=", ">", ">="]
    values: tuple[str, ...]


class Not(Clause, frozen=True):
    part: "Expression"


class And(Clause, frozen=True):
    parts: "tuple[Expression, ...]"


class Or(Clause, frozen=True):
    parts: "tuple[Expression, ...]"


Expression = Has | Compare | Not | And | Or


class Spacing(Struct, frozen=True):
    """Bounds on how many containers with a tag a node or rack already holds."""

    scope: Literal["node", "rack"]
    tag: str = ""  # empty is any task
    among: Literal["self", "not-self", "all"] = "self"
    least: int = 0
    most: int | None = None


class Placement(Struct, frozen=True, omit_defaults=True):
    where: Expression | None = None
    prefer: Expression | None = None
    tags: tuple[str, ...] = ()
    spacing: tuple[Spacing, ...] = ()
