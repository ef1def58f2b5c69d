"""The nodes that tasks of one shape may use, and a search through those with room, best first."""

from abc import ABC, abstractmethod

from treadle.core.scheduler.native.index import Index, Ranking
from treadle.core.scheduler.native.layout import Layout
from treadle.core.scheduler.native.needs import ANY_UNIT, Fit, Need
from treadle.core.scheduler.native.ranks import Ranks
from treadle.core.scheduler.native.sites import Site, Space
from treadle.model.expressions import Expression


class Judge(ABC):
    @abstractmethod
    def accept(self, site: Site) -> bool:
        """True ends the search."""


class Pool:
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
        self._everyone = mask.bit_count() == len(layout.sites)
        self._allowed = Ranks(0 if self._everyone else mask)
        self.roomy: Site | None = None  # a node that had room when last looked at
        self._full_edition = -1  # with `_full_at`, the place in the index's log at which no node had room
        self._full_at = 0

    def allows(self, site: Site) -> bool:
        return self._everyone or self._allowed.has(site.rank)

    def sites(self) -> list[Site]:
        if self._everyone:
            return list(self._layout.sites.values())
        sites = []
        rank = self._allowed.next_shared(self._allowed, 0)
        while rank >= 0:
            sites.append(self._layout.by_rank[rank])
            rank = self._allowed.next_shared(self._allowed, rank + 1)
        return sites

    def units_allowed(self, site: Site) -> int:
        if self.need.plain or self.where is None:
            return ANY_UNIT
        return self._layout.attributes.unit_mask(self.where, site.node)

    def fit(self, site: Site, space: Space, linked: bool = False) -> Fit | None:
        return self.need.fit(site.kind, site.node.units, space, self.units_allowed(site), linked)

    def count(self, site: Site, space: Space, most: int) -> int:
        return self.need.count(site.kind, site.node.units, space, self.units_allowed(site), most)

    def is_open(self, site: Site) -> bool:
        return site.accepting and self.allows(site) and self.fit(site, site.open) is not None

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

    def search(self, judge: Judge) -> Site | None:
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
                if judge.accept(self._layout.by_rank[rank]):
                    return self._layout.by_rank[rank]
                rank = group.members.next_shared(allowed, rank + 1)
        return None


class AnyRoom(Judge):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def accept(self, site: Site) -> bool:
        return self._pool.is_open(site)
