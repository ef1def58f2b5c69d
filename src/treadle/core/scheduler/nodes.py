"""Nodes as the native placer sees them: what each is, how much room it has, and the cluster's layout."""

from typing import Final

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.attributes.table import AttributeTable
from treadle.core.scheduler.ledger import milli_each
from treadle.core.scheduler.records import NEVER, NodeContainer, SchedulerNode, Unit
from treadle.model.expressions import Expression
from treadle.model.resources import MILLI

WORD_BITS: Final = 60  # compiled integers are slow past 62 bits


class RankSet:
    """A set of nodes by rank, in machine words. One long integer would be copied whole at every change."""

    def __init__(self, mask: int = 0) -> None:
        self._words = [mask >> low & (1 << WORD_BITS) - 1 for low in range(0, mask.bit_length(), WORD_BITS)]

    def has(self, rank: int) -> bool:
        index = rank // WORD_BITS
        return index < len(self._words) and self._words[index] >> rank % WORD_BITS & 1 == 1

    def toggle(self, rank: int) -> None:
        index = rank // WORD_BITS
        if index >= len(self._words):
            self._words += [0] * (index + 1 - len(self._words))
        self._words[index] ^= 1 << rank % WORD_BITS

    def next_shared(self, other: "RankSet", least: int) -> int:
        """The lowest rank from `least` on that is in both, or -1."""
        ours, theirs, skipped = self._words, other._words, least % WORD_BITS
        for index in range(least // WORD_BITS, min(len(ours), len(theirs))):
            word = ours[index]
            word = word and (word & theirs[index]) >> skipped  # most of a group's words are empty
            if word:
                return index * WORD_BITS + skipped + (word ^ word - 1).bit_length() - 1
            skipped = 0
        return -1


class NodeSpace:
    """Room on one node. A resource that has devices is judged by those, and not by its sum."""

    def __init__(self, amount: ResourceSum, unit_milli: list[int]) -> None:
        self.amount = amount
        self.unit_milli = unit_milli  # by unit index

    def copy(self) -> "NodeSpace":
        return NodeSpace(self.amount.copy(), self.unit_milli.copy())

    def add(self, size: ResourceSum, units: tuple[Unit, ...], sign: int) -> None:
        self.amount.add(size, sign)
        for unit in units:
            if unit.usable:
                self.unit_milli[unit.index] += sign * milli_each(size, unit)

    def withhold(self, amount: ResourceSum, units: tuple[Unit, ...]) -> None:
        """Takes an amount, and closes these devices altogether."""
        self.amount.add(amount, -1)
        for unit in units:
            self.unit_milli[unit.index] = -MILLI


class NodeKind:
    """What identical nodes have in common."""

    def __init__(self, label: str, node: SchedulerNode) -> None:
        self.label = label
        self.total = node.total.copy()
        self.units = [Unit(unit.device, unit.index) for unit in node.units]
        for unit in self.units:
            unit.usable = True  # health is each node's own
        self.with_units = {unit.resource: None for unit in node.units}
        self.counted = sorted([name for name, milli in node.total.named_milli.items() if milli])
        self.plain = not self.counted
        self.counted = [name for name in self.counted if name not in self.with_units]
        self.uniform = len({(unit.resource, unit.device.model, unit.device.memory_mib) for unit in node.units}) < 2
        self.whole = NodeSpace(self.total, [MILLI] * len(node.units))
        self.nodes = 0


def kind_label(node: SchedulerNode) -> str:
    devices = [(unit.resource, unit.device.model, unit.device.memory_mib) for unit in node.units]
    return f"{node.total.frozen()} {devices}"


class NodeState:
    """A node with what placement adds to it: whether it takes work, and the room that is open to all."""

    def __init__(self, node: SchedulerNode, kind: NodeKind) -> None:
        self.node = node
        self.rank = node.rank
        self.kind = kind
        self.only_user = ""
        self.drain: str | None = None
        self.accepting = False  # up, and not drained
        self.masters = ResourceSum()  # what they hold here
        self._without_units = NodeSpace(node.free, [])
        self.open = self._without_units  # what is free, and kept for nobody
        self.group: NodeGroup | None = None
        self.version = 0  # rises whenever it is indexed again

    def free(self) -> NodeSpace:
        return NodeSpace(self.node.free.copy(), self._free_units())

    def free_view(self) -> NodeSpace:
        """Like `free`, but only to be read, and only until the node changes."""
        return NodeSpace(self.node.free, self._free_units()) if self.node.units else self._without_units

    def _free_units(self) -> list[int]:
        return [unit.free_milli if unit.usable else 0 for unit in self.node.units]

    def usable(self) -> ResourceSum:
        """What is free, without the devices that are out of use."""
        free = self.node.free.copy()
        for unit in self.node.units:
            if not unit.usable:
                free.named_milli[unit.resource] -= unit.free_milli
        return free

    def whole(self) -> NodeSpace:
        """Its room, were it empty."""
        return NodeSpace(self.node.total.copy(), [MILLI if unit.usable else 0 for unit in self.node.units])

    def leaving(self) -> list[NodeContainer]:
        """The containers that a limit will end, soonest first."""
        timed = [(each.free_by_ms, each.serial, each) for each in self.node.containers if each.free_by_ms < NEVER]
        return [container for _, _, container in sorted(timed)]

    def beside_masters(self) -> NodeSpace:
        space = self.whole()
        space.amount.add(self.masters, -1)
        return space


class NodeGroup:
    """Nodes of one kind with the same open room, which are judged once for all."""

    def __init__(self, key: tuple[object, ...], kind: NodeKind, space: NodeSpace) -> None:
        self.key = key
        self.kind = kind
        self.space = space
        self.members = RankSet()
        self.count = 0
        self.filling = 0  # the index's count of fillings when it last got its first member
        self.fragmentation = 0.0
        self.fragmentation_version = -1


class Layout:
    """Nodes by name, rank, kind, rack and label. Its version grows at every change, so that caches can tell."""

    def __init__(self, attributes: AttributeTable) -> None:
        self.attributes = attributes
        self.node_states: dict[str, NodeState] = {}  # in order of joining
        self.by_rank: list[NodeState] = []  # where no node has a rank, its entry means nothing
        self.kinds: dict[str, NodeKind] = {}
        self.racks: dict[str, list[NodeState]] = {}  # each in order of joining
        self._changes = 0
        self._ranks: dict[tuple[str, str], int] = {}  # masks, by topic and name
        self._entered: dict[NodeState, tuple[str, list[tuple[str, str]]]] = {}  # each node's rack, and its masks

    def version(self) -> int:
        return self._changes + self.attributes.version

    def describe(self, node: SchedulerNode, drain: str | None) -> NodeState:
        node_state = self.node_states.get(node.name)
        if node_state is not None:
            self._leave(node_state)
        label = kind_label(node)
        kind = self.kinds.get(label)
        if kind is None:
            kind = self.kinds[label] = NodeKind(label, node)
        if node_state is None:
            node_state = self.node_states[node.name] = NodeState(node, kind)
            self.by_rank += [node_state] * (node.rank + 1 - len(self.by_rank))
            self.by_rank[node.rank] = node_state
        node_state.kind, node_state.drain, node_state.only_user = kind, drain, node.spec.only_user
        node_state.accepting = node.up and drain is None
        kind.nodes += 1
        rack = self.racks.setdefault(node.rack, [])
        position = len(rack)
        while position and rack[position - 1].rank > node_state.rank:
            position -= 1
        rack.insert(position, node_state)
        masks = [("label", label) for label in node.spec.labels or ("",)]
        masks += [("shared", node.partition)] if node.partition and not node.spec.exclusive else []
        masks += [("model " + unit.resource, unit.model) for unit in node.units]
        self._entered[node_state] = (node.rack, masks)
        for mask in dict.fromkeys(masks):
            self._ranks[mask] = self._ranks.get(mask, 0) | 1 << node_state.rank
        self.attributes.place(node)
        self._changes += 1
        return node_state

    def remove(self, node_state: NodeState) -> None:
        self._leave(node_state)
        node_state.accepting = False
        del self.node_states[node_state.node.name]
        self.attributes.remove(node_state.node)
        self._changes += 1

    def _leave(self, node_state: NodeState) -> None:
        node_state.kind.nodes -= 1
        if not node_state.kind.nodes:
            del self.kinds[node_state.kind.label]
        rack, masks = self._entered.pop(node_state)
        self.racks[rack].remove(node_state)
        for mask in dict.fromkeys(masks):
            self._ranks[mask] ^= 1 << node_state.rank
            if not self._ranks[mask]:
                del self._ranks[mask]

    def partitions_for(self, label: str) -> list[tuple[str, int]]:
        """Where work with this label may run, each with a mask of its nodes. Unlabelled work may borrow shared ones."""
        own = [(label, self._ranks.get(("label", label), 0))]
        return own if label else own + self._masks("shared")

    def models(self) -> dict[str, dict[str, int]]:
        """The number of devices, by resource and model."""
        counts: dict[str, dict[str, int]] = {}
        for kind in self.kinds.values():
            for unit in kind.units:
                by_model = counts.setdefault(unit.resource, {})
                by_model[unit.model] = by_model.get(unit.model, 0) + kind.nodes
        return counts

    def models_allowed(self, resource: str, where: Expression) -> list[str]:
        """The models that a constraint allows, or none if it allows them all."""
        masks = self._masks("model " + resource)
        matching = self.attributes.mask(where)
        allowed = []
        for model, mask in masks:
            if mask & matching:
                node = self.by_rank[(mask & matching).bit_length() - 1].node
                units = self.attributes.unit_mask(where, node)
                if any(unit.model == model and units >> unit.index & 1 for unit in node.units):
                    allowed.append(model)
        return allowed if len(allowed) < len(masks) else []

    def _masks(self, topic: str) -> list[tuple[str, int]]:
        return sorted([(name, mask) for (about, name), mask in self._ranks.items() if about == topic])
