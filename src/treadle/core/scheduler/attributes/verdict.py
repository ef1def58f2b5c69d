"""Judges an expression for all nodes at once, with masks from the index."""

from treadle.core.scheduler.attributes.index import HOST, AttributeIndex
from treadle.core.scheduler.records import Node
from treadle.model.expressions import And, Compare, Expression, Has, Not, leaves_of


class Selection:
    """The nodes that one comparison selects: by their own attributes, and by their devices' in each slot."""

    def __init__(self, index: AttributeIndex, leaf: Has | Compare) -> None:
        self.hosts = 0
        self.devices: dict[str, dict[int, int]] = {}  # by resource
        for column in index.columns(leaf.name):
            if column.resource == HOST:
                self.hosts |= column.slots[0].select(leaf)
                continue
            slots = self.devices.setdefault(column.resource, {})
            for slot, values in column.slots.items():
                slots[slot] = slots.get(slot, 0) | values.select(leaf)


class Verdict:
    """The nodes that match an expression, and which of their devices do.

    For each resource that the expression names, a node needs one device that satisfies all of it. A node with no such
    device at all is judged as though the attributes were missing. While one resource's device is being judged, a
    clause about another resource holds if it holds for some device of that one.
    """

    def __init__(self, index: AttributeIndex, expression: Expression) -> None:
        self._everyone = index.everyone
        self._selections = {leaf: Selection(index, leaf) for leaf in leaves_of(expression)}
        self._occupied: dict[str, dict[int, int]] = {}
        self._bare: dict[str, int] = {}  # by resource: the nodes that have none
        for selection in self._selections.values():
            for resource in selection.devices:
                if resource not in self._occupied:
                    self._occupied[resource] = index.occupied(resource)
                    self._bare[resource] = self._everyone ^ _union(self._occupied[resource])
        self._unit_masks: dict[int, int] = {}  # by rank
        self.devices: dict[str, dict[int, int]] = {}  # by resource and slot
        self.nodes = self._everyone if self._occupied else self._judge(expression, True, HOST, 0)
        for resource, occupied in self._occupied.items():
            passed = {slot: mask & self._judge(expression, True, resource, slot) for slot, mask in occupied.items()}
            self.devices[resource] = passed
            self.nodes &= _union(passed) | (self._bare[resource] & self._judge(expression, True, resource, -1))

    def unit_mask(self, node: Node) -> int:
        if not self.devices:
            return (1 << len(node.units)) - 1
        mask = self._unit_masks.get(node.rank)
        if mask is None:
            mask, bit = 0, 1 << node.rank
            for unit in node.units:
                passed = self.devices.get(unit.resource)
                if passed is None or passed.get(unit.index, 0) & bit:
                    mask |= 1 << unit.index
            self._unit_masks[node.rank] = mask
        return mask

    def _judge(self, expression: Expression, wanted: bool, resource: str, slot: int) -> int:
        """The nodes where the expression comes out as `wanted` for the device of this resource in this slot."""
        if isinstance(expression, Not):
            return self._judge(expression.part, not wanted, resource, slot)
        if isinstance(expression, (Has, Compare)):
            return self._judge_leaf(self._selections[expression], wanted, resource, slot)
        needs_all = isinstance(expression, And) == wanted
        mask = self._everyone if needs_all else 0
        for part in expression.parts:
            judged = self._judge(part, wanted, resource, slot)
            mask = mask & judged if needs_all else mask | judged
        return mask

    def _judge_leaf(self, selection: Selection, wanted: bool, resource: str, slot: int) -> int:
        holds = selection.hosts
        for owner, slots in selection.devices.items():
            if owner == resource:
                holds |= slots.get(slot, 0)
            elif wanted:
                holds |= _union(slots)
            else:
                failing = {other: mask ^ slots.get(other, 0) for other, mask in self._occupied[owner].items()}
                holds |= self._everyone ^ (_union(failing) | self._bare[owner])
        return holds if wanted else self._everyone ^ holds


def _union(masks: dict[int, int]) -> int:
    union = 0
    for mask in masks.values():
        union |= mask
    return union
