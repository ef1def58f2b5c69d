"""Nodes by their open room, so that finding the best one looks at few."""

from typing import Final

from treadle.core.scheduler.mix import Mix
from treadle.core.scheduler.needs import ANY_UNIT, Need
from treadle.core.scheduler.nodes import Group, NodeState, Space

LOG_LENGTH: Final = 20_000
ACCELERATED: Final = 1e6  # added to the cost of a node with devices, so that others fill first
FREE_DEVICE_COST: Final = 0.002  # for each thousandth that is left, so that fuller nodes fill first
FREE_ROOM_COST: Final = 0.01


class Index:
    """Groups identical nodes, and logs the changes. Readers catch up from the log when they are next used.

    A group that empties is kept for a while, since the same state soon comes up again.
    """

    def __init__(self) -> None:
        self.groups: dict[tuple[object, ...], Group] = {}
        self.occupied = 0  # the groups that have members
        self.moved: list[NodeState] = []
        self.moved_edition = 0  # rises when that log starts again, and its readers must too
        self.listed: list[Group] = []
        self.listed_edition = 0

    def file(self, node_state: NodeState) -> None:
        """Puts a node in the group for its open room, or in none if it takes no work."""
        group = node_state.group
        if group is not None:
            self._count(group, node_state, -1)
        node_state.group = None
        self._trim()
        self.moved.append(node_state)
        if node_state.accepting:
            node_state.group = group = self._group_of(node_state)
            self._count(group, node_state, 1)
            if not group.listed:
                group.listed = True
                self.listed.append(group)

    def _count(self, group: Group, node_state: NodeState, sign: int) -> None:
        group.members.toggle(node_state.rank)
        self.occupied -= int(group.count > 0)
        group.count += sign
        self.occupied += int(group.count > 0)

    def _trim(self) -> None:
        most = LOG_LENGTH + 4 * self.occupied
        if len(self.moved) > most:
            self.moved = []
            self.moved_edition += 1
        if len(self.listed) > most:
            self.groups = {key: group for key, group in self.groups.items() if group.count}
            self.listed = []
            self.listed_edition += 1

    def _group_of(self, node_state: NodeState) -> Group:
        kind, room, units = node_state.kind, node_state.open.amount, node_state.open.unit_milli
        key: tuple[object, ...]
        if kind.plain:
            key = (room.memory_mib, room.cpu_milli, kind.label)
        else:
            units = [max(milli, 0) for milli in units]
            if kind.uniform:
                units.sort()
            key = (room.memory_mib, room.cpu_milli, kind.label, *units, *[room.get(name) for name in kind.counted])
        group = self.groups.get(key)
        if group is None:
            group = self.groups[key] = Group(key, kind, Space(room.copy(), units))
        return group


class Ranking:
    """The groups where one need fits, the best last."""

    def __init__(self, need: Need, index: Index, mix: Mix) -> None:
        self.need = need
        self.groups: list[Group] = []  # some may have emptied
        self._costs: list[float] = []
        self._judged: set[Group] = set()
        self._index = index
        self._mix = mix
        self._edition = -1
        self._mix_version = -1
        self._read = 0

    def catch_up(self) -> None:
        index = self._index
        stale = self._edition != index.listed_edition or self._mix_version != self._mix.version
        if stale or len(index.listed) - self._read > len(index.groups):
            self._edition, self._mix_version = index.listed_edition, self._mix.version
            self.groups, self._costs, self._judged = [], [], set()
            for group in index.groups.values():
                self._enter(group)
        else:
            for position in range(self._read, len(index.listed)):
                self._enter(index.listed[position])
        self._read = len(index.listed)

    def drop(self, position: int) -> None:
        """Takes out a group that has emptied."""
        group = self.groups.pop(position)
        self._costs.pop(position)
        self._judged.remove(group)
        group.listed = False

    def _cost(self, group: Group) -> float:
        """Lower is better, and a negative cost means that it does not fit."""
        kind, room = group.kind, group.space.amount
        fit = self.need.fit(kind, kind.units, group.space, ANY_UNIT)
        if fit is None:
            return -1.0
        memory_left = float(room.memory_mib - fit.size.memory_mib) / float(max(kind.total.memory_mib, 1))
        cpu_left = float(room.cpu_milli - fit.size.cpu_milli) / float(max(kind.total.cpu_milli, 1))
        left = max(memory_left, cpu_left)
        if kind.plain:
            return left
        if group.waste_version != self._mix.version:
            group.waste, group.waste_version = self._mix.waste(kind, group.space), self._mix.version
        after = group.space.copy()
        after.add(fit.size, fit.units, -1)
        free_milli = 0
        for milli in after.unit_milli:
            free_milli += milli
        for name in kind.counted:
            free_milli += after.amount.get(name)
        rise = self._mix.waste(kind, after) - group.waste
        return max(1.0, ACCELERATED + rise + FREE_DEVICE_COST * free_milli + FREE_ROOM_COST * left)

    def _enter(self, group: Group) -> None:
        if group in self._judged:
            return
        if not group.count:
            group.listed = False
            return
        self._judged.add(group)
        cost = self._cost(group)
        if cost < 0.0:
            return
        low, high = 0, len(self.groups)
        while low < high:
            middle = (low + high) >> 1
            other = self._costs[middle]
            if other > cost or (other == cost and self.groups[middle].key > group.key):
                low = middle + 1
            else:
                high = middle
        self.groups.insert(low, group)
        self._costs.insert(low, cost)
