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
        self._held: dict[tuple[str, str, str | None], ResourceSum] = {}  # by queue, partition, and user or None for all

    def charge(self, master: NodeContainer, sign: int) -> None:
        self._by_partition.setdefault(master.partition, ResourceSum()).add(master.size, sign)
        users: list[str | None] = [None, master.app.user]
        for user in users:
            key = (master.app.queue, master.partition, user)
            held = self._held.setdefault(key, ResourceSum())
            held.add(master.size, sign)
            if held.fits_in(NOTHING):
                del self._held[key]

    def limit(
        self, ask: ResourceAsk, partition: str, setting: str, share: float, guarantee: float, maximum: float
    ) -> Limited | None:
        """`guarantee` and `maximum` are the queue's parts of the partition. Its first master may always start."""
        for resource, used, asked in self._uncounted(ask, partition, None):
            for_all = self._cluster.total_of(partition).get(resource) * share
            others = self._by_partition[partition].get(resource) - used
            most = round(max(for_all * guarantee, min(for_all * maximum, for_all - others)))
            if used + asked > most:
                return Limited("masters", ask.app.queue, setting, resource, used, asked, most)
        return None

    def user_limit(self, ask: ResourceAsk, partition: str, setting: str, part: float) -> Limited | None:
        """One user's masters in a queue may have this part of the partition, and the first may always start."""
        for resource, used, asked in self._uncounted(ask, partition, ask.app.user):
            most = round(self._cluster.total_of(partition).get(resource) * part)
            if used + asked > most:
                return Limited("user's masters", ask.app.user, setting, resource, used, asked, most)
        return None

    def _uncounted(self, ask: ResourceAsk, partition: str, user: str | None) -> list[tuple[str, int, int]]:
        """Each such resource that masters hold and the ask wants too, with those two amounts."""
        held = self._held.get((ask.app.queue, partition, user))
        if held is None:
            return []
        names = [name for name in [CPU, *sorted(ask.size.named_milli)] if name not in self._counted]
        return [(name, held.get(name), ask.size.get(name)) for name in names if held.get(name) and ask.size.get(name)]
