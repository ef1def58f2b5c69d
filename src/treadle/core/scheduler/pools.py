"""The nodes that tasks of one shape may use, and a search through those with room, best first."""

from abc import ABC, abstractmethod

from treadle.core.scheduler.index import Index, Ranking
from treadle.core.scheduler.layout import Layout
from treadle.core.scheduler.needs import ANY_UNIT, Fit, Need
from treadle.core.scheduler.nodes import NodeState, Space
from treadle.core.scheduler.ranks import Ranks
from treadle.model.expressions import Expression
from treadle.model.reasons import Short


class NodeFilter(ABC):
    """Has the last word on a node that has room."""

    @abstractmethod
    def accept(self, node_state: NodeState) -> bool:
        """True ends the search."""


class Pool:
    """The nodes of one partition that pass one constraint."""

    def __init__(
        self, ranking: Ranking, partition: str, mask: int, where: Expression | None, layout: Layout, index: Index
    ) -> None:
        self.need: Need = ranking.need
        self.partition = partition
        self.where = where
        self._ranking = ranking
        self._layout = layout
        self._index = index
        mask &= layout.attributes.mask(where) if where else mask
        self._everyone = mask.bit_count() == len(layout.node_states)
        self._allowed = Ranks(0 if self._everyone else mask)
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
        if self.need.plain or self.where is None:
            return ANY_UNIT
        return self._layout.attributes.unit_mask(self.where, node_state.node)

    def fit(self, node_state: NodeState, space: Space, linked: bool = False) -> Fit | None:
        return self.need.fit(node_state.kind, node_state.node.units, space, self.units_allowed(node_state), linked)

    def count(self, node_state: NodeState, space: Space, most: int) -> int:
        return self.need.count(node_state.kind, node_state.node.units, space, self.units_allowed(node_state), most)

    def fill(self, node_state: NodeState, space: Space, most: int) -> int:
        return self.need.fill(node_state.kind, node_state.node.units, space, self.units_allowed(node_state), most)

    def shortfall(self, node_state: NodeState, space: Space) -> list[Short]:
        return self.need.shortfall(node_state.kind, node_state.node.units, space, self.units_allowed(node_state))

    def is_open(self, node_state: NodeState) -> bool:
        return node_state.accepting and self.allows(node_state) and self.fit(node_state, node_state.open) is not None

    def has_room(self) -> bool:
        index = self._index
        if self._full_edition == index.moved_edition:
            for position in range(self._full_at, len(index.moved)):
                if self.is_open(index.moved[position]):
                    self.roomy, self._full_edition = index.moved[position], -1
                    return True
        else:
            if self.roomy is None or not self.is_open(self.roomy):
                self.roomy = self.search(AnyRoom(self))
            if self.roomy is not None:
                return True
        self._full_edition, self._full_at = index.moved_edition, len(index.moved)
        return False

    def search(self, node_filter: NodeFilter) -> NodeState | None:
        """Among equals, the node that joined first comes first."""
        ranking = self._ranking
        ranking.catch_up()
        for position in range(len(ranking.groups) - 1, -1, -1):
            group = ranking.groups[position]
            if not group.count:
                ranking.drop(position)
                continue
            allowed = group.members if self._everyone else self._allowed
            rank = group.members.next_shared(allowed, 0)
            while rank >= 0:
                if node_filter.accept(self._layout.by_rank[rank]):
                    return self._layout.by_rank[rank]
                rank = group.members.next_shared(allowed, rank + 1)
        return None


class AnyRoom(NodeFilter):
    """Accepts any node of the pool on which a task fits."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def accept(self, node_state: NodeState) -> bool:
        return self._pool.is_open(node_state)
