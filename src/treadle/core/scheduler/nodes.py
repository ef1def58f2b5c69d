"""Nodes as the native placer sees them: what each is, and how much room it has."""

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.ledger import milli_each
from treadle.core.scheduler.ranks import Ranks
from treadle.core.scheduler.records import NEVER, Container, Node, Unit
from treadle.model.resources import MILLI


class Space:
    """Room on one node. A resource that has devices is judged by those, and not by its sum."""

    def __init__(self, amount: Amount, unit_milli: list[int]) -> None:
        self.amount = amount
        self.unit_milli = unit_milli  # by unit index

    def copy(self) -> "Space":
        return Space(self.amount.copy(), self.unit_milli.copy())

    def add(self, size: Amount, units: tuple[Unit, ...], sign: int) -> None:
        self.amount.add(size, sign)
        for unit in units:
            if unit.usable:
                self.unit_milli[unit.index] += sign * milli_each(size, unit)

    def withhold(self, amount: Amount, units: tuple[Unit, ...]) -> None:
        """Takes an amount, and closes these devices altogether."""
        self.amount.add(amount, -1)
        for unit in units:
            self.unit_milli[unit.index] = -MILLI


class Kind:
    """What identical nodes have in common."""

    def __init__(self, label: str, node: Node) -> None:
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
        self.whole = Space(self.total, [MILLI] * len(node.units))
        self.nodes = 0


def kind_label(node: Node) -> str:
    devices = [(unit.resource, unit.device.model, unit.device.memory_mib) for unit in node.units]
    return f"{node.total.frozen()} {devices}"


class NodeState:
    """A node with what placement adds to it: whether it takes work, and the room that is open to all."""

    def __init__(self, node: Node, kind: Kind) -> None:
        self.node = node
        self.rank = node.rank
        self.kind = kind
        self.only_user = ""
        self.drain: str | None = None
        self.accepting = False  # up, and not drained
        self.masters = Amount()  # what they hold here
        self._without_units = Space(node.free, [])
        self.open = self._without_units  # what is free, and kept for nobody
        self.group: Group | None = None

    def free(self) -> Space:
        return Space(self.node.free.copy(), self._free_units())

    def free_view(self) -> Space:
        """Like `free`, but only to be read, and only until the node changes."""
        return Space(self.node.free, self._free_units()) if self.node.units else self._without_units

    def _free_units(self) -> list[int]:
        return [unit.free_milli if unit.usable else 0 for unit in self.node.units]

    def usable(self) -> Amount:
        """What is free, without the devices that are out of use."""
        free = self.node.free.copy()
        for unit in self.node.units:
            if not unit.usable:
                free.named_milli[unit.resource] -= unit.free_milli
        return free

    def whole(self) -> Space:
        """Its room, were it empty."""
        return Space(self.node.total.copy(), [MILLI if unit.usable else 0 for unit in self.node.units])

    def leaving(self) -> list[Container]:
        """The containers that a limit will end, soonest first."""
        timed = [(each.free_by_ms, each.serial, each) for each in self.node.containers if each.free_by_ms < NEVER]
        return [container for _, _, container in sorted(timed)]

    def beside_masters(self) -> Space:
        space = self.whole()
        space.amount.add(self.masters, -1)
        return space


class Group:
    """Nodes of one kind with the same open room, which are judged once for all."""

    def __init__(self, key: tuple[object, ...], kind: Kind, space: Space) -> None:
        self.key = key
        self.kind = kind
        self.space = space
        self.members = Ranks()
        self.count = 0
        self.listed = False  # every ranking has it, or will find it in the index's log
        self.waste = 0.0
        self.waste_version = -1
