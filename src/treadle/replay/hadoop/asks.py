"""Asks as YARN has them: a count for each host, for each rack, and for anywhere."""

from typing import Final

from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.records import Application, ResourceAsk, SchedulerNode

ANY: Final = "*"

# How close a container is to where it was wanted; smaller is closer.
ON_HOST: Final = 0
ON_RACK: Final = 1
ANYWHERE: Final = 2


class HeartbeatAsk(ResourceAsk):
    """An ask, with its count at each place."""

    def __init__(self, app: Application, size: ResourceSum, priority: int, request: int, for_master: bool) -> None:
        super().__init__(app, size, priority, request, for_master)
        # By host, rack or ANY, in order of first mention. A zero that the master sent stays, and Hadoop counts it as
        # a place when it sets the locality delay. A count that grants have used up goes.
        self.places: dict[str, int] = {}
        self.offers = 0  # towards the locality delay
        self.reservations = 0

    def closeness(self, node: SchedulerNode) -> int:
        """The best that this node could do for the ask."""
        if not self.places.get(node.rack, 0):
            return ANYWHERE
        return ON_HOST if self.places.get(node.name, 0) else ON_RACK


def places_served(node: SchedulerNode, closeness: int) -> list[str]:
    """The counts that one container on the node comes out of."""
    if closeness == ON_HOST:
        return [node.name, node.rack, ANY]
    return [node.rack, ANY] if closeness == ON_RACK else [ANY]
