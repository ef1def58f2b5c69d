"""What the Capacity scheduler does at a node's heartbeat."""

from typing import Final

from treadle.core.policies.capacity.jobs import job_of
from treadle.core.scheduler.amount import ResourceSum, amount_of
from treadle.core.scheduler.records import NEVER, Application, NodeContainer, SchedulerNode
from treadle.model.job import JobSpec
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.replay.hadoop.asks import ANYWHERE, ON_HOST, ON_RACK, HeartbeatAsk
from treadle.replay.hadoop.capacity.accounting import Accounting
from treadle.replay.hadoop.capacity.asks import CapacityAsk, LocalityDelay, capacity_ask
from treadle.replay.hadoop.capacity.descent import Bid, Descent
from treadle.replay.hadoop.capacity.figures import OWN
from treadle.replay.hadoop.capacity.preemption.monitor import Monitor
from treadle.replay.hadoop.placer import HeartbeatPlacer

MOST_BIDS: Final = 10_000  # in one heartbeat. With no limit set, Hadoop can turn down the same bid for ever.


class CapacityPlacer(HeartbeatPlacer):
    """The twin of Hadoop's CapacityScheduler."""

    def __init__(self, settings: Settings, nodes: list[NodeSpec]) -> None:
        accounting = Accounting(settings)
        super().__init__(accounting, nodes)
        self.accounting = accounting
        self.calculator = accounting.calculator
        heartbeats = accounting.settings.heartbeats
        self.most_bids = min(heartbeats.most_grants, MOST_BIDS)
        self.most_anywhere = heartbeats.most_anywhere
        self.reset_on_rack = heartbeats.reset_on_rack
        self.patience = LocalityDelay(heartbeats, len(self.cluster.nodes))
        self.smallest = amount_of(settings.yarn.minimum)
        preemption = accounting.settings.preemption
        self.monitor = None if preemption is None else Monitor(accounting, preemption)
        self.changed = False
        # Until the accounting reaches another edition, no ask is within its limits on the nodes of this partition.
        self.dry_edition = -1
        self.dry_partition = ""
        if nodes:
            totals, allowed = [node.total for node in self.cluster.nodes.values()], settings.yarn.maximum.amounts()
            largest = {name: min(most, max([total.get(name) for total in totals])) for name, most in allowed.items()}
            accounting.intake.largest = Resources.of(largest)
        accounting.tree.refresh()
        accounting.review(accounting.tree.root, accounting.tree.whole)

    # Told by the shell.

    def open(self, spec: JobSpec, queue: str, serial: int) -> Application:
        job = job_of(super().open(spec, queue, serial))
        if spec.master is None:
            job.master_start_ms = self.cluster.now_ms
        return job

    def new_ask(
        self, app: Application, size: ResourceSum, priority: int, request: int, for_master: bool
    ) -> HeartbeatAsk:
        job = job_of(app)
        ask = CapacityAsk(job, self.accounting.leaf_of(job), size, priority, request, for_master)
        if for_master:
            ask.partition = self.accounting.master_label(job.spec, ask.leaf)
        else:
            self.accounting.check_label(ask.partition, ask.leaf)
        return ask

    def allocate(self, ask: HeartbeatAsk, counts: dict[str, int]) -> None:
        mine = capacity_ask(ask)
        self.want(ask, counts)
        if mine.leaf.by_size:
            mine.leaf.reweigh(mine.job)
            self.accounting.edition += 1  # another job may now come first
        self.accounting.late_ms = self.cluster.now_ms
        self.accounting.figures[mine.leaf].user_limit(mine.leaf.account(ask.partition), OWN)

    def unregister(self, app: Application) -> None:
        job_of(app).master_end_ms = self.cluster.now_ms

    def collect(self, container: NodeContainer) -> None:
        super().collect(container)
        if container.ask.for_master:
            job_of(container.app).master_start_ms = self.cluster.now_ms

    def release(self, container: NodeContainer) -> None:
        if container.reserved:
            capacity_ask(container.ask).failed_heartbeats = 0
        super().release(container)

    # Preemption.

    def timer_ms(self) -> int:
        return NEVER if self.monitor is None else self.monitor.next_ms()

    def wake(self) -> bool:
        assert self.monitor is not None
        self.accounting.late_ms = self.cluster.now_ms
        terminating = self.monitor.run()
        for container in terminating:
            if container.reserved:
                self.release(container)
                continue
            if container.ask.for_master:
                job_of(container.app).restarts = True
            self.preempt(container)
        return bool(terminating)

    # One heartbeat.

    def idle(self) -> bool:
        all_dry = self.dry_edition == self.accounting.edition and len(self.cluster.partitions) == 1
        return not self.reservations and (all_dry or not self.pending)

    def fits(self, size: ResourceSum, room: ResourceSum) -> bool:
        return self.calculator.fits_node(size, room)

    def heartbeat(self, node: SchedulerNode) -> bool:
        if node.reserved is not None:
            return self._serve_reservation(node.reserved)
        if self.dry_edition == self.accounting.edition and node.partition == self.dry_partition:
            return False
        self.changed = False
        bids = anywhere = 0
        while bids < self.most_bids and anywhere < self.most_anywhere:
            bid = self._offer(node) if self.calculator.fits_node(self.smallest, node.free) else None
            if bid is None or not bid.fits:
                break
            bids += 1
            anywhere += bid.closeness == ANYWHERE
        return self.changed

    def _offer(self, node: SchedulerNode) -> Bid | None:
        self.dry_edition = -1
        offered = False
        for attempt in range(2 if node.partition and not node.spec.exclusive else 1):
            descent = Descent(self.accounting, self.patience, node, attempt > 0)
            descent.run()
            self.changed = self.changed or descent.changed
            offered = offered or descent.offered
            if descent.bid is not None:
                self._settle(descent.bid, node, descent.holds_up(descent.bid))
                return descent.bid
        if not offered:
            self.dry_edition, self.dry_partition = self.accounting.edition, node.partition
            self.changed = self.changed or self.idle()
        return None

    def _settle(self, bid: Bid, node: SchedulerNode, holds_up: bool) -> None:
        ask = bid.ask
        self.changed = True
        if bid.closeness == ON_HOST or (bid.closeness == ON_RACK and self.reset_on_rack):
            ask.offers = 0
        if not node.partition:
            ask.unlabelled_offers = 0
        if not holds_up:
            return
        if not bid.fits:
            ask.failed_heartbeats = 0
            self.reserve(ask, node)
            return
        if bid.traded is not None:
            self.release(bid.traded)
        self.grant(ask, node, bid.closeness)

    def _serve_reservation(self, reservation: NodeContainer) -> bool:
        ask, node = capacity_ask(reservation.ask), reservation.node
        if not ask.pending:
            self.release(reservation)
            return True
        counted = ask.offers <= self.patience.nodes
        ask.offers += counted
        if self.calculator.fits_node(ask.size, node.free):
            self.accounting.fulfilling = True
            container = self.grant(ask, node, self.patience.closeness(ask, node, True), reservation)
            self.accounting.fulfilling = False
            if self.monitor is not None and node.partition != ask.partition:
                self.monitor.once_reserved.add(container)
            return True
        if ask.eagerness <= 0 or ask.starvation() >= ask.reservations:
            return counted
        ask.failed_heartbeats += 1
        self.accounting.edition += not self.accounting.trading
        return True
