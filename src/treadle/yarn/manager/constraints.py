"""YARN's placement constraints, as ours."""

from msgspec import ValidationError, convert

from treadle.model.attributes import ADMIN_PREFIX
from treadle.model.errors import InputError
from treadle.model.expressions import MAX_DEPTH, AffinityRule, And, Compare, Either, Expression, Not, Or, Placement
from treadle.model.syntax.placement import joined
from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.proto import decode
from treadle.yarn.wire.submission import Constraint, SimpleConstraint, Target

_ATTRIBUTE, _AND, _DIFFERS = 1, 1, 3
_PARTITION = "yarn_node_partition/"
_LABEL = "node.label"
_UNBOUNDED = 2**31 - 1


def placement_of(constraint: Constraint, depth: int = 1) -> Placement:
    """A delayed 'or' is taken as a plain one."""
    if depth > MAX_DEPTH:
        raise InputError(f"the constraint is nested more than {MAX_DEPTH} deep")
    if simple := constraint.simple:
        return joined([_rule(simple, target) for target in simple.targets])
    if not constraint.composite:
        return Placement()
    encoded = [*constraint.composite.parts, *(timed.value for timed in constraint.composite.timed_parts)]
    parts = tuple(placement_of(decode(Constraint, each), depth + 1) for each in encoded)
    if constraint.composite.type == _AND or len(parts) < 2:
        return joined(parts)
    if any(part.affinity or not part.where for part in parts):
        return Placement(affinity=(Either(parts),))
    return Placement(Or(tuple(part.where for part in parts if part.where)))


def label_in(where: Expression | None) -> str:
    """The one label that every node must have, if any."""
    if isinstance(where, And):
        return max(map(label_in, where.parts))
    if isinstance(where, Compare) and where.name == _LABEL and len(where.values) == 1:
        return where.values[0]
    return ""


def _rule(simple: SimpleConstraint, target: Target) -> Placement:
    if not target.values:
        raise InputError(f"the constraint on {target.key or 'tags'} names no value")
    if target.type == _ATTRIBUTE:
        if target.key == _PARTITION and not any(target.values):
            return Placement()
        name = target.key if "/" in target.key else f"{ADMIN_PREFIX}/{target.key}"
        test = Compare(_LABEL if name == _PARTITION else name, "in", tuple(sorted(target.values)))
        return Placement(Not(test) if simple.operator == _DIFFERS else test)
    among, _, owner = (target.key or "self").partition("/")
    if among == "app-id":
        owner = str(ApplicationId.parse(owner).number)
    rule = {"scope": simple.scope.lower(), "among": among, "least": simple.least, "owner": owner}
    rule["most"] = None if simple.most >= _UNBOUNDED else simple.most
    try:
        return Placement(affinity=tuple(convert(rule | {"tag": tag}, AffinityRule) for tag in sorted(target.values)))
    except ValidationError:
        raise InputError(f"there is no scope {simple.scope!r} or no namespace {among!r}") from None
