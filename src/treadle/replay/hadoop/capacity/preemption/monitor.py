"""The rounds over time. A container is killed if it is chosen again once its notice has run out."""

from treadle.core.scheduler.records import NEVER, NodeContainer
from treadle.model.settings.capacity import CapacityPreemption
from treadle.replay.hadoop.capacity.accounting import Accounting
from treadle.replay.hadoop.capacity.preemption.between import choose_between_queues
from treadle.replay.hadoop.capacity.preemption.reserved import ByGuarantee, ByPriority
from treadle.replay.hadoop.capacity.preemption.round import Round
from treadle.replay.hadoop.capacity.preemption.within import choose_within_queues


class Monitor:
    """The twin of Hadoop's ProportionalCapacityPreemptionPolicy."""

    def __init__(self, accounting: Accounting, settings: CapacityPreemption) -> None:
        self.accounting = accounting
        self.settings = settings
        self.nodes = list(accounting.cluster.nodes.values())
        self.shared = {node.partition: not node.spec.exclusive for node in self.nodes if node.partition} | {"": False}
        self.noticed_ms: dict[int, int] = {}  # by serial, which a reservation hands on to its grant
        self.once_reserved: set[NodeContainer] = set()  # grants that fulfilled a reservation of a borrowed node
        self.ran_ms = 0
        self.content_edition = -1  # of the accounting, at which another round would surely do nothing

    def next_ms(self) -> int:
        if self.content_edition == self.accounting.edition:
            return NEVER
        earliest_ms = max(self.accounting.cluster.now_ms, self.ran_ms + 1)
        return earliest_ms + -earliest_ms % self.settings.interval_ms

    def run(self) -> list[NodeContainer]:
        """The grants and reservations that must end now."""
        settings, now_ms = self.settings, self.accounting.cluster.now_ms
        self.ran_ms = now_ms
        round_ = Round(self.accounting, settings, self.shared)
        due: list[NodeContainer] = []
        not_yet_due = False
        if settings.for_priority_after_ms is not None:
            reservations, made_by_ms = self._reservations(), now_ms - settings.for_priority_after_ms
            not_yet_due = any(reservation.granted_ms > made_by_ms for reservation in reservations)
            ByPriority(round_).choose(reservations, made_by_ms)
        if settings.for_reservations:
            due += self._overdue(round_, settings.wait_ms)
            ByGuarantee(round_).choose(self._reservations())
        due += self._overdue(round_, settings.wait_ms)
        choose_between_queues(round_, settings.reserved_is_wanted, False)
        due += self._overdue(round_, settings.wait_ms)
        if settings.balance_wait_ms is not None:
            choose_between_queues(round_, False, True)
            due += self._overdue(round_, settings.balance_wait_ms)
        if settings.within_queues is not None:
            choose_within_queues(round_, settings.within_queues)
            due += self._overdue(round_, settings.wait_ms)
        lapsed_ms = now_ms - 2 * settings.wait_ms
        self.noticed_ms = {serial: at_ms for serial, at_ms in self.noticed_ms.items() if at_ms >= lapsed_ms}
        self.content_edition = -1 if self.noticed_ms or round_.chosen or not_yet_due else self.accounting.edition
        # Hadoop's list of borrowers still holds the reservation, and so the kill misses.
        missed = round_.as_borrowers & self.once_reserved
        return [container for container in dict.fromkeys(round_.dropped + due) if container not in missed]

    def _reservations(self) -> list[NodeContainer]:
        return [node.reserved for node in self.nodes if node.reserved is not None]

    def _overdue(self, round_: Round, wait_ms: int) -> list[NodeContainer]:
        """Of those that were chosen last. The others are given notice, if they have had none."""
        now_ms, overdue = self.accounting.cluster.now_ms, []
        for container in round_.take_batch():
            if container.serial not in self.noticed_ms:
                self.noticed_ms[container.serial] = now_ms
            elif self.noticed_ms[container.serial] + wait_ms <= now_ms:
                del self.noticed_ms[container.serial]
                overdue.append(container)
        return overdue
