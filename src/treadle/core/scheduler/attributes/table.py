"""The attributes of hosts and devices, and the nodes that an expression selects by them."""

from collections.abc import Callable
from difflib import get_close_matches
from itertools import compress
from typing import Final

from treadle.core.scheduler.attributes.index import AttributeIndex, ExpressionMatch
from treadle.core.scheduler.attributes.store import AttributeStore
from treadle.core.scheduler.records import SchedulerNode
from treadle.model.attributes import OF_NODE, AttributeWrite, Match, misfit
from treadle.model.errors import InputError, nearest_hint
from treadle.model.expressions import (
    And,
    Compare,
    Expression,
    Has,
    Not,
    Or,
    check_expression,
    clauses_of,
    leaves_of,
)

MAX_REMEMBERED: Final = 4096  # expressions
_BITS_AS_BYTES: Final = bytes.maketrans(b"01", b"\0\1")


class AttributeTable(AttributeStore):
    """Every answer follows from what the table holds now, whatever led to it.

    Only `resolve` and `match` find fault with an expression. The rest take any: a name that nothing has is missing
    everywhere, and a bare name that has become ambiguous holds where any of its meanings does.
    """

    def __init__(self) -> None:
        super().__init__()
        self.version = 0  # rises on any change
        self._nodes: dict[str, SchedulerNode] = {}
        self._index = AttributeIndex()
        self._stale: dict[str, None] = {}  # indexed only once an expression is judged, so unused attributes are free
        self._verdicts: dict[Expression, ExpressionMatch] = {}
        self._resolved: dict[Expression, Expression] = {}

    def apply(self, write: AttributeWrite) -> list[str]:
        changed = super().apply(write)
        for host in changed:
            self._touch(host)
        return changed

    def place(self, node: SchedulerNode) -> None:
        """A node has joined, or its rack, labels or devices have changed."""
        self._nodes[node.name] = node
        self._touch(node.name)

    def remove(self, node: SchedulerNode) -> None:
        """The node no longer matches anything. What was written for its host stays."""
        self._nodes.pop(node.name, None)
        self._touch(node.name)

    def verdict(self, expression: Expression) -> ExpressionMatch:
        """The nodes and devices that match. It holds until `version` changes, and a caller may keep it so long."""
        index = self._fresh()
        verdict = self._verdicts.get(expression)
        if verdict is None:
            if len(self._verdicts) >= MAX_REMEMBERED:
                self._verdicts.clear()
            verdict = self._verdicts[expression] = ExpressionMatch(index, _renamed(expression, self._in_full))
        return verdict

    def mask(self, expression: Expression) -> int:
        """Bit `node.rank` for each placed node that matches."""
        return self.verdict(expression).nodes

    def unit_mask(self, expression: Expression, node: SchedulerNode) -> int:
        """Bit `unit.index` for each device of a matching node that may be given."""
        return self.verdict(expression).unit_mask(node)

    def matching(self, expression: Expression) -> list[str]:
        """The names of the nodes that match, in order of joining."""
        bits = bin(self.mask(expression))[:1:-1].encode().translate(_BITS_AS_BYTES)
        return list(compress(self._index.names, bits))

    def match(self, expression: Expression) -> Match:
        """All that a user wants to know of an expression. Raises InputError as `resolve` does."""
        self.resolve(expression)
        verdict = self.verdict(expression)
        names = self.matching(expression)
        devices = {}
        for name in names if verdict.devices else []:
            node = self._nodes[name]
            allowed = verdict.unit_mask(node)
            named = [unit for unit in node.units if unit.resource in verdict.devices]
            devices[name] = tuple([unit.device.id for unit in named if allowed >> unit.index & 1])
        return Match(tuple(names), devices, len(self._nodes), self.ruled_out(expression), self.hints(expression))

    def ruled_out(self, expression: Expression) -> tuple[tuple[str, int], ...]:
        """Each clause that some nodes fail, with any hint about it, and the number of those nodes."""
        clauses = list(dict.fromkeys(clauses_of(expression)))
        each = self._fresh().everyone
        for clause in clauses:
            each &= self.mask(clause)
        counts = [(self._described(clause), len(self._nodes) - self.mask(clause).bit_count()) for clause in clauses]
        if split := each ^ self.mask(expression):  # devices pass each clause, and no one device passes all
            together = And(tuple([clause for clause in clauses if self.verdict(clause).devices]))
            counts.append((f"{_renamed(together, self._without_prefix)} on one device", split.bit_count()))
        return tuple([(text, count) for text, count in counts if count])

    def as_written(self, expression: Expression) -> str:
        """Without the prefixes that a user may leave out."""
        return str(_renamed(expression, self._without_prefix))

    def hints(self, expression: Expression) -> tuple[str, ...]:
        """What is amiss with its names, such as 'no node has cdua; did you mean cuda?'."""
        hints = [
            self._fault(leaf) or self._unknown(leaf.name) or self._near_miss(leaf) for leaf in leaves_of(expression)
        ]
        return tuple([hint for hint in dict.fromkeys(hints) if hint])

    def resolve(self, expression: Expression) -> Expression:
        """Gives each known bare name its prefix. Raises InputError for an ambiguous name or an ill-typed comparison."""
        check_expression(expression)
        self._fresh()
        resolved = self._resolved.get(expression)
        if resolved is None:
            for leaf in leaves_of(expression):
                if fault := self._fault(leaf):
                    raise InputError(fault)
            if len(self._resolved) >= MAX_REMEMBERED:
                self._resolved.clear()
            resolved = self._resolved[expression] = _renamed(expression, self._with_prefix)
        return resolved

    def _touch(self, host: str) -> None:
        self.version += 1
        self._stale[host] = None

    def _fresh(self) -> AttributeIndex:
        if self._stale:
            self._verdicts.clear()
            self._resolved.clear()
            for host in self._stale:
                self._index.leave(host)
            for host in self._stale:
                if host in self._nodes:
                    self._index.enter(self._nodes[host], self.of(host))
            self._stale.clear()
        return self._index

    def _meanings(self, name: str) -> dict[str, str]:
        """The keys that a name may stand for, with their types. Those of hosts that have not joined count too."""
        typed = [(column.key, column.type) for column in self._fresh().columns(name)]
        return dict(sorted(typed + self._written(name)))

    def _fault(self, leaf: Has | Compare) -> str:
        meanings = self._meanings(self._in_full(leaf.name))
        if len(meanings) > 1:
            return f"{leaf.name} is ambiguous; write {' or '.join(meanings)}"
        if not meanings or isinstance(leaf, Has):
            return ""
        (type_,) = meanings.values()
        if leaf.operator != "in" and type_ in ("string", "boolean"):
            return f"{leaf.name} is a {type_}, and only a number, size or version can be compared by {leaf.operator}"
        for value in leaf.values:
            if cause := misfit(type_, value):
                return f"{leaf.name} is a {type_}, and {cause}"
        return ""

    def _unknown(self, name: str) -> str:
        if self._meanings(self._in_full(name)):
            return ""
        bare = name.rpartition("/")[2]
        if elsewhere := self._meanings(self._in_full(bare)):
            return f"no node has {name}; did you mean {min(elsewhere)}?"
        known = sorted({other.removeprefix(OF_NODE) for other in [*self._index.bare_names(), *self._keys_by_name]})
        longer = [other for other in known if bare.lower() in other.lower().split(".")]
        hint = f"; did you mean {' or '.join(longer[:3])}?" if longer else nearest_hint(bare.lower(), known)
        return f"no node has {name}{hint}"

    def _near_miss(self, leaf: Has | Compare) -> str:
        """Strings are compared exactly, so `gpu.model = T4` does not find a "Tesla T4"."""
        columns = [column for column in self._fresh().columns(self._in_full(leaf.name)) if column.type == "string"]
        if isinstance(leaf, Has) or not columns or self.mask(leaf):
            return ""
        held = sorted({text for column in columns for values in column.slots.values() for text in values.holders})
        asked = leaf.values[0].lower()
        near = [text for text in held if asked in text.lower().split()] or get_close_matches(asked, held, 1, 0.8)
        return f"no {self._without_prefix(leaf.name)} is {leaf.values[0]!r}; did you mean {near[0]!r}?" if near else ""

    def _described(self, clause: Expression) -> str:
        text = self.as_written(clause)
        hints = self.hints(clause)
        return f"{text} ({'; '.join(hints)})" if hints else text

    def _in_full(self, name: str) -> str:
        """`os` is short for `node.os`, unless something has that very name."""
        prefix, slash, bare = name.rpartition("/")
        full = f"{prefix}{slash}{OF_NODE}{bare}"
        return full if not self._meanings(name) and self._meanings(full) else name

    def _with_prefix(self, name: str) -> str:
        keys = list(self._meanings(self._in_full(name)))
        return keys[0] if len(keys) == 1 else name

    def _without_prefix(self, name: str) -> str:
        bare = name.rpartition("/")[2]
        return bare if list(self._meanings(bare)) == [name] else name


def _renamed(expression: Expression, rename: Callable[[str], str]) -> Expression:
    if isinstance(expression, Has):
        return Has(rename(expression.name))
    if isinstance(expression, Compare):
        return Compare(rename(expression.name), expression.operator, expression.values)
    if isinstance(expression, Not):
        return Not(_renamed(expression.part, rename))
    parts = tuple([_renamed(part, rename) for part in expression.parts])
    return And(parts) if isinstance(expression, And) else Or(parts)
