"""Finds the best node with room while looking at few.

Nodes with the same open room form a group. Each size of task ranks the groups, and a pool filters them by constraint.
"""

from abc import ABC, abstractmethod
from typing import Final

from treadle.core.scheduler.needs import ANY_UNIT, Fit, Need
from treadle.core.scheduler.nodes import Layout, NodeGroup, NodeSpace, NodeState, RankSet
from treadle.core.scheduler.packing import TaskHistogram
from treadle.model.expressions import Expression
from treadle.model.reasons import ResourceShortage

LOG_LENGTH: Final = 20_000
NODES_PER_MOVE: Final = 16  # a search of this many nodes costs about as much as reading one entry of the log
FEW_NEEDS: Final = 16
ACCELERATED: Final = 1e6  # added to the cost of a node with devices, so that others fill first
FREE_DEVICE_COST: Final = 0.002  # for each thousandth that is left, so that fuller nodes fill first
FREE_ROOM_COST: Final = 0.01


class NodeIndex:
    """Groups identical nodes, and notes the changes. Readers catch up when they are next used.

    A group that empties is kept for a while, since the same state soon comes up again.
    """

    def __init__(self) -> None:
        self.occupied: dict[NodeGroup, None] = {}  # the groups that have members, in order of getting the first
        self.fillings = 0  # how often a group has got its first member
        self.groups_edition = 0  # rises when the empty groups are forgotten, and rankings must start again
        self.moved: list[NodeState] = []
        self.moved_edition = 0  # rises when that log starts again, and its readers must too
        self._groups: dict[tuple[object, ...], NodeGroup] = {}

    def file(self, node_state: NodeState) -> None:
        """Puts a node in the group for its open room, or in none if it takes no work."""
        group = node_state.group
        if group is not None:
            group.members.toggle(node_state.rank)
            group.count -= 1
            if not group.count:
                del self.occupied[group]
        node_state.group = None
        self._trim()
        self.moved.append(node_state)
        if node_state.accepting:
            node_state.group = group = self._group_of(node_state)
            group.members.toggle(node_state.rank)
            group.count += 1
            if group.count == 1:
                self.occupied[group] = None
                group.filling = self.fillings = self.fillings + 1

    def _trim(self) -> None:
        most = LOG_LENGTH + 4 * len(self.occupied)
        if len(self.moved) > most:
            self.moved = []
            self.moved_edition += 1
        if len(self._groups) > most:
            self._groups = {group.key: group for group in self.occupied}
            self.groups_edition += 1

    def _group_of(self, node_state: NodeState) -> NodeGroup:
        kind, room, units = node_state.kind, node_state.open.amount, node_state.open.unit_milli
        key: tuple[object, ...]
        if kind.plain:
            key = (room.memory_mib, room.cpu_milli, kind.label)
        else:
            units = [max(milli, 0) for milli in units]
            if kind.uniform:
                units.sort()
            key = (room.memory_mib, room.cpu_milli, kind.label, *units, *[room.get(name) for name in kind.counted])
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = NodeGroup(key, kind, NodeSpace(room.copy(), units))
        return group


class RoughSize:
    """The least of many similar needs. Where it does not fit, none of them need be tried."""

    def __init__(self, need: Need, index: NodeIndex, histogram: TaskHistogram) -> None:
        self.need = need
        self.needs = 0  # that it has stood for
        self.ranking = Ranking(need, self, index, histogram)
        self._index = index
        self._roomy: NodeGroup | None = None
        self._full_at = 0  # the index's count of fillings when it last fitted nowhere

    def has_room(self) -> bool:
        """On any node, whatever its label or attributes."""
        index = self._index
        if self._full_at == index.fillings:
            return False
        if self._roomy is not None and self._roomy.count:
            return True
        for group in reversed(index.occupied):
            if group.filling <= self._full_at:
                break
            if self.need.fits(group.kind, group.kind.units, group.space, ANY_UNIT):
                self._roomy = group
                return True
        self._full_at = index.fillings
        return False


class Ranking:
    """Node scoring: the groups of nodes where one need fits, sorted by `_cost`, the best last."""

    def __init__(self, need: Need, rough: RoughSize, index: NodeIndex, histogram: TaskHistogram) -> None:
        self.need = need
        self.rough = rough
        self.groups: list[NodeGroup] = []  # some may have emptied
        self._costs: list[float] = []
        self._judged: set[NodeGroup] = set()
        self._index = index
        self._histogram = histogram
        self._edition = -1
        self._histogram_version = -1
        self._fillings = 0

    def catch_up(self) -> None:
        index = self._index
        if self._edition != index.groups_edition or self._histogram_version != self._histogram.version:
            self._edition, self._histogram_version = index.groups_edition, self._histogram.version
            self.groups, self._costs, self._judged, self._fillings = [], [], set(), 0
        if self._fillings < index.fillings:
            for group in reversed(index.occupied):
                if group.filling <= self._fillings:
                    break
                if group not in self._judged:
                    self._enter(group)
            self._fillings = index.fillings

    def drop(self, position: int) -> None:
        """Takes out a group that has emptied."""
        group = self.groups.pop(position)
        self._costs.pop(position)
        self._judged.remove(group)

    def _cost(self, group: NodeGroup) -> float:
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
        if group.fragmentation_version != self._histogram.version:
            group.fragmentation = self._histogram.fragmentation(kind, group.space)
            group.fragmentation_version = self._histogram.version
        after = group.space.copy()
        after.add(fit.size, fit.units, -1)
        free_milli = 0
        for milli in after.unit_milli:
            free_milli += milli
        for name in kind.counted:
            free_milli += after.amount.get(name)
        rise = self._histogram.fragmentation(kind, after) - group.fragmentation
        return max(1.0, ACCELERATED + rise + FREE_DEVICE_COST * free_milli + FREE_ROOM_COST * left)

    def _enter(self, group: NodeGroup) -> None:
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


class NodeFilter(ABC):
    """Decides whether a search takes a node that has room."""

    @abstractmethod
    def accept(self, node_state: NodeState) -> bool:
        """True ends the search."""


class Pool(NodeFilter):
    """The nodes of one partition that pass one constraint. As a filter, it accepts any of them that has room."""

    def __init__(
        self, ranking: Ranking, partition: str, mask: int, where: Expression | None, layout: Layout, index: NodeIndex
    ) -> None:
        self.need: Need = ranking.need
        self.rough = ranking.rough
        self.partition = partition
        self._ranking = ranking
        self._layout = layout
        self._index = index
        self._match = None if where is None else layout.attributes.verdict(where)
        mask &= mask if self._match is None else self._match.nodes
        self.mask = mask
        self._everyone = mask.bit_count() == len(layout.node_states)
        self._allowed = RankSet(0 if self._everyone else mask)
        self.roomy: NodeState | None = None  # a node that had room when last looked at
        self._full_edition = -1  # with `_full_at`, the place in the index's log at which no node had room
        self._full_at = 0

    def allows(self, node_state: NodeState) -> bool:
        return self._everyone or self._allowed.has(node_state.rank)

    def node_states(self) -> list[NodeState]:
        if self._everyone:
            return list(self._layout.node_states.values())
        node_states = []
        rank = self._allowed.next_shared(self._allowed, 0)
        while rank >= 0:
            node_states.append(self._layout.by_rank[rank])
            rank = self._allowed.next_shared(self._allowed, rank + 1)
        return node_states

    def units_allowed(self, node_state: NodeState) -> int:
        if self.need.plain or self._match is None:
            return ANY_UNIT
        return self._match.unit_mask(node_state.node)

    def fit(self, node_state: NodeState, space: NodeSpace, linked: bool = False) -> Fit | None:
        return self.need.fit(node_state.kind, node_state.node.units, space, self.units_allowed(node_state), linked)

    def fits(self, node_state: NodeState, space: NodeSpace) -> bool:
        return self.need.fits(node_state.kind, node_state.node.units, space, self.units_allowed(node_state))

    def count(self, node_state: NodeState, space: NodeSpace, most: int) -> int:
        return self.need.count(node_state.kind, node_state.node.units, space, self.units_allowed(node_state), most)

    def fill(self, node_state: NodeState, space: NodeSpace, most: int) -> int:
        return self.need.fill(node_state.kind, node_state.node.units, space, self.units_allowed(node_state), most)

    def shortfall(self, node_state: NodeState, space: NodeSpace) -> list[ResourceShortage]:
        return self.need.shortfall(node_state.kind, node_state.node.units, space, self.units_allowed(node_state))

    def accept(self, node_state: NodeState) -> bool:
        return node_state.accepting and self.allows(node_state) and self.fits(node_state, node_state.open)

    def has_room(self) -> bool:
        if not self.rough.has_room():
            return False
        index = self._index
        few_moves = len(index.moved) - self._full_at <= 2 + len(self._layout.by_rank) // NODES_PER_MOVE
        if self._full_edition == index.moved_edition and few_moves:
            for position in range(self._full_at, len(index.moved)):
                if self.accept(index.moved[position]):
                    self.roomy, self._full_edition = index.moved[position], -1
                    return True
        else:
            if self.roomy is None or not self.accept(self.roomy):
                self.roomy = self.survey(self)
            if self.roomy is not None:
                self._full_edition = -1
                return True
        self._full_edition, self._full_at = index.moved_edition, len(index.moved)
        return False

    def search(self, node_filter: NodeFilter) -> NodeState | None:
        """Best first. Among equals, the node that joined first comes first."""
        return self._search(self._ranking, node_filter)

    def survey(self, node_filter: NodeFilter) -> NodeState | None:
        """Like `search`, in any order. So many similar needs can share one ranking, and leave their own unmade."""
        return self._search(self.rough.ranking if self.rough.needs > FEW_NEEDS else self._ranking, node_filter)

    def _search(self, ranking: Ranking, node_filter: NodeFilter) -> NodeState | None:
        ranking.catch_up()
        for position in range(len(ranking.groups) - 1, -1, -1):
            group = ranking.groups[position]
            if not group.count:
                ranking.drop(position)
                continue
            if ranking is not self._ranking and not self.need.fits(group.kind, group.kind.units, group.space, ANY_UNIT):
                continue
            allowed = group.members if self._everyone else self._allowed
            rank = group.members.next_shared(allowed, 0)
            while rank >= 0:
                if node_filter.accept(self._layout.by_rank[rank]):
                    return self._layout.by_rank[rank]
                rank = group.members.next_shared(allowed, rank + 1)
        return None
