"""Holds masters to their share of the resources that native placement counts, and Hadoop's limit does not."""

from treadle.core.scheduler.amount import NOTHING, ResourceSum
from treadle.core.scheduler.policy import ClusterTotals
from treadle.core.scheduler.records import NodeContainer, ResourceAsk
from treadle.model.reasons import Limited
from treadle.model.resources import CPU


class UncountedMasters:
    """A queue's masters may have their share of its guarantee.

    They may have it of its maximum while all the partition's masters stay within that share. Otherwise each of two
    queues that may borrow could give half of the CPUs to masters.
    """

    def __init__(self, cluster: ClusterTotals, counted: list[str]) -> None:
        self._cluster = cluster
        self._counted = counted
        self._by_partition: dict[str, ResourceSum] = {}
        self._by_queue: dict[tuple[str, str], ResourceSum] = {}  # and partition

    def charge(self, master: NodeContainer, sign: int) -> None:
        key = (master.app.queue, master.partition)
        self._by_partition.setdefault(master.partition, ResourceSum()).add(master.size, sign)
        held = self._by_queue.setdefault(key, ResourceSum())
        held.add(master.size, sign)
        if held.fits_in(NOTHING):
            del self._by_queue[key]

    def limit(
        self, ask: ResourceAsk, partition: str, setting: str, share: float, guarantee: float, maximum: float
    ) -> Limited | None:
        """`guarantee` and `maximum` are the queue's parts of the partition. Its first master may always start."""
        held = self._by_queue.get((ask.app.queue, partition))
        if held is None:
            return None
        for resource in [CPU, *sorted(ask.size.named_milli)]:
            used, asked = held.get(resource), ask.size.get(resource)
            if not used or not asked or resource in self._counted:
                continue
            for_all = self._cluster.total_of(partition).get(resource) * share
            others = self._by_partition[partition].get(resource) - used
            most = round(max(for_all * guarantee, min(for_all * maximum, for_all - others)))
            if used + asked > most:
                return Limited("masters", ask.app.queue, setting, resource, used, asked, most)
        return None
