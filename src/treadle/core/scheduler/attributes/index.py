"""Which nodes hold each value of each attribute, as masks: bit `node.rank` stands for a node.

A node's own attributes lie in slot 0, and those of its devices in slot `unit.index`.
"""

from bisect import bisect_left, bisect_right
from typing import Any, Final

from treadle.core.scheduler.records import SchedulerNode, Unit
from treadle.model.attributes import BUILT_IN_PREFIX, Attribute, comparable
from treadle.model.devices import type_names
from treadle.model.expressions import And, Compare, Expression, Has, Not, leaves_of

HOST: Final = ""  # stands for the resource where an attribute is the node's own


class Values:
    """One attribute's values in one slot."""

    def __init__(self, type_: str) -> None:
        self.type = type_
        self.holders: dict[str, int] = {}  # by the value as written
        self._ascending: list[Any] = []
        self._below: list[int] = []  # the holders of all values before each one; empty while out of date

    def toggle(self, text: str, bit: int) -> None:
        holders = self.holders.get(text, 0) ^ bit
        if holders:
            self.holders[text] = holders
        else:
            del self.holders[text]
        self._below = []

    def select(self, leaf: Has | Compare) -> int:
        """The nodes whose value passes. A comparison that does not suit the type selects none."""
        if isinstance(leaf, Has):
            return self._compare("in", "true") if self.type == "boolean" else self._sorted()[-1]
        if leaf.operator != "in" and self.type in ("string", "boolean"):
            return 0
        mask = 0
        for text in leaf.values:
            mask |= self.holders.get(text, 0) if self.type == "string" else self._compare(leaf.operator, text)
        return mask

    def _compare(self, operator: str, text: str) -> int:
        value = comparable(self.type, text)
        if value is None:
            return 0
        below = self._sorted()
        less = below[bisect_left(self._ascending, value)]
        at_most = below[bisect_right(self._ascending, value)]
        if operator == "in":
            return at_most ^ less
        if operator[0] == "<":
            return less if operator == "<" else at_most
        return below[-1] ^ (at_most if operator == ">" else less)

    def _sorted(self) -> list[int]:
        if not self._below:
            read = [(comparable(self.type, text), holders) for text, holders in self.holders.items()]
            pairs = sorted([pair for pair in read if pair[0] is not None])
            self._ascending = [value for value, _ in pairs]
            self._below = [0]
            for _, holders in pairs:
                self._below.append(self._below[-1] | holders)
        return self._below


class Column:
    """One attribute across the cluster."""

    def __init__(self, key: str, type_: str, resource: str) -> None:
        self.key = key
        self.type = type_
        self.resource = resource
        self.slots: dict[int, Values] = {}

    def is_held(self) -> bool:
        return any(values.holders for values in self.slots.values())


class Entered:
    """What the index holds for one node, so that it can be taken out again."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.values: list[Values] = []
        self.texts: list[str] = []


class AttributeIndex:
    def __init__(self) -> None:
        self.everyone = 0
        self.names: list[str] = []  # by rank
        self._columns: dict[str, list[Column]] = {}  # by bare name
        self._devices: dict[str, Column] = {}  # by resource: which nodes have one in each slot
        self._entered: dict[str, Entered] = {}

    def columns(self, name: str) -> list[Column]:
        """What a name may mean. A bare one means itself under any prefix."""
        found = self._columns.get(name.rpartition("/")[2], [])
        return [column for column in found if ("/" not in name or column.key == name) and column.is_held()]

    def bare_names(self) -> list[str]:
        return [name for name in self._columns if self.columns(name)]

    def occupied(self, resource: str) -> dict[int, int]:
        """By slot, the nodes with a device of this resource there."""
        return {slot: values.holders.get("", 0) for slot, values in self._devices[resource].slots.items()}

    def enter(self, node: SchedulerNode, written: tuple[Attribute, ...]) -> None:
        entered = self._entered[node.name] = Entered(node.rank)
        self.names.extend([""] * (node.rank + 1 - len(self.names)))
        self.names[node.rank] = node.name
        for each in written:
            self._note(entered, self._column(each.prefix, each.name, each.type, HOST), 0, each.value)
        labels = [("node.label", label) for label in dict.fromkeys(node.spec.labels)]
        for name, text in [("node.name", node.name), ("node.rack", node.rack), *labels]:
            self._note(entered, self._column(BUILT_IN_PREFIX, name, "string", HOST), 0, text)
        for unit in node.units:
            self._enter_device(entered, unit)
        self._toggle(entered)

    def leave(self, name: str) -> None:
        if name in self._entered:
            self._toggle(self._entered.pop(name))

    def _enter_device(self, entered: Entered, unit: Unit) -> None:
        resource = unit.resource
        if resource not in self._devices:
            self._devices[resource] = Column(resource, "string", resource)
        self._note(entered, self._devices[resource], unit.index, "")
        vendor, _, stem = resource.rpartition("/")
        for name, attribute in unit_attributes(unit).items():
            column = self._column(vendor or BUILT_IN_PREFIX, f"{stem}.{name}", attribute.type, resource)
            self._note(entered, column, unit.index, attribute.value)
        for word in type_names(unit.model):
            column = self._column(vendor or BUILT_IN_PREFIX, f"{stem}.type", "string", resource)
            self._note(entered, column, unit.index, word)

    def _column(self, prefix: str, name: str, type_: str, resource: str) -> Column:
        key = f"{prefix}/{name}"
        columns = self._columns.get(name)
        if columns is None:
            columns = self._columns[name] = []
        for column in columns:
            if column.key == key and column.type == type_ and column.resource == resource:
                return column
        columns.append(Column(key, type_, resource))
        return columns[-1]

    def _note(self, entered: Entered, column: Column, slot: int, text: str) -> None:
        values = column.slots.get(slot)
        if values is None:
            values = column.slots[slot] = Values(column.type)
        entered.values.append(values)
        entered.texts.append(text)

    def _toggle(self, entered: Entered) -> None:
        bit = 1 << entered.rank
        self.everyone ^= bit
        for position, values in enumerate(entered.values):
            values.toggle(entered.texts[position], bit)


def unit_attributes(unit: Unit) -> dict[str, Attribute]:
    """All that an expression can ask of one device, by the name that follows its resource's."""
    device = unit.device
    found = [*device.attributes, Attribute("kind", device.kind), Attribute("id", device.id)]
    if device.model:
        found.append(Attribute("model", device.model))
    if device.memory_mib:
        found.append(Attribute("memory", f"{device.memory_mib}M", "size"))
    if device.numa_node is not None:
        found.append(Attribute("numa", str(device.numa_node), "number"))
    return {attribute.name: attribute for attribute in found}


class LeafMatch:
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


class ExpressionMatch:
    """The nodes that match an expression, and which of their devices do.

    For each resource that the expression names, a node needs one device that satisfies all of it. A node with no such
    device at all is judged as though the attributes were missing. While one resource's device is being judged, a
    clause about another resource holds if it holds for some device of that one.
    """

    def __init__(self, index: AttributeIndex, expression: Expression) -> None:
        self._everyone = index.everyone
        self._selections = {leaf: LeafMatch(index, leaf) for leaf in leaves_of(expression)}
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

    def unit_mask(self, node: SchedulerNode) -> int:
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

    def _judge_leaf(self, selection: LeafMatch, wanted: bool, resource: str, slot: int) -> int:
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
