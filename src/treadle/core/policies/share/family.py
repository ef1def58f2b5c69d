"""A user's asks of about one size, among which few need be offered, however many wait."""

from treadle.core.policies.share.ordering import EquivalenceClass, Schedulable
from treadle.core.scheduler.policy import ClusterTotals
from treadle.core.scheduler.records import ResourceAsk


class Family(EquivalenceClass):
    """Its front has, for each node, the first ask that may use it. Without constraints, that is just one."""

    def __init__(self, parent: Schedulable, cluster: ClusterTotals) -> None:
        super().__init__(parent)
        self._cluster = cluster
        self._front: list[ResourceAsk] = []  # each may use a node that none before it may
        self._reach = 0  # a mask of the nodes that any of the asks may use
        self._layout_version = -1  # for which those two hold
        self._stale = False  # the front must be found again, and the reach may be too wide

    def front(self) -> list[ResourceAsk]:
        if self._layout_version != self._cluster.layout_version:
            self._layout_version, self._reach, self._stale = self._cluster.layout_version, -1, True
        if self._stale:
            self._find_front()
        return self._front

    def enter(self, ask: ResourceAsk) -> None:
        super().enter(ask)
        if self._layout_version == self._cluster.layout_version:
            reach = self._reach | ask.reach()
            self._stale = self._stale or reach != self._reach or ask is not self.asks[-1]
            self._reach = reach

    def leave(self, ask: ResourceAsk) -> None:
        super().leave(ask)
        self._stale = self._stale or ask in self._front

    def _find_front(self) -> None:
        self._front, reach = [], 0
        seen: set[int] = set()
        for ask in self.asks:
            if ask.class_id in seen:
                continue
            seen.add(ask.class_id)
            wider = reach | ask.reach()
            if wider != reach or not self._front:
                self._front.append(ask)
                reach = wider
                if reach == self._reach:
                    break
        self._reach, self._stale = reach, False
