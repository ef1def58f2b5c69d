"""What the Fair scheduler does at a node's heartbeat."""

from math import ceil
from typing import Final

from msgspec.structs import replace

from treadle.core.policies.fair.tree import FairJob, FairQueueState, job_of
from treadle.core.policies.fair.vectors import FairVector, add, fits, minus, same, shortfall, vector_of
from treadle.core.policies.hadoop.floats import f32
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.policy import ClusterTotals
from treadle.core.scheduler.records import Application, NodeContainer, SchedulerNode
from treadle.model.job import JobSpec
from treadle.model.nodes import NodeSpec
from treadle.model.resources import MILLI, Resources
from treadle.model.settings import Settings
from treadle.model.status import QueueStatus
from treadle.model.units import LARGEST
from treadle.replay.hadoop.asks import ANY, ANYWHERE, ON_HOST, ON_RACK, HeartbeatAsk
from treadle.replay.hadoop.fair.admission import RunningAppsLimit
from treadle.replay.hadoop.fair.lagging import LaggingPolicy
from treadle.replay.hadoop.fair.monitors import Monitors
from treadle.replay.hadoop.placer import HeartbeatPlacer

UNOFFERED: Final = -1
UNLIMITED: Final = Resources(2**63 - 1, (2**31 - 1) * MILLI)  # as Hadoop shows it


class FairAsk(HeartbeatAsk):
    def __init__(self, job: FairJob, size: ResourceSum, priority: int, request: int, for_master: bool) -> None:
        super().__init__(job, size, priority, request, for_master)
        self.job = job
        self.vector = job.leaf.space.of(size)
        self.large = False  # enough to reserve a node for
        self.allowed = UNOFFERED  # the farthest closeness that it has waited long enough for


def _fair(ask: object) -> FairAsk:
    assert isinstance(ask, FairAsk)
    return ask


class FairPlacer(HeartbeatPlacer):
    """The twin of Hadoop's FairScheduler."""

    def __init__(self, settings: Settings, nodes: list[NodeSpec]) -> None:
        fair = LaggingPolicy(settings, ClusterTotals())
        super().__init__(fair, nodes)
        fair.refresh()
        self.fair = fair
        self.settings = fair.settings
        self.space = fair.space
        self.admission = RunningAppsLimit(fair)
        self.monitors = Monitors(fair, self.admission)
        sizes = [fair.space.of(node.total).amounts() for node in self.cluster.nodes.values()]
        if sizes:
            fair.largest_node = vector_of([max(amounts) for amounts in zip(*sizes, strict=True)])
        # Whether an ask may decline a node in the hope of a closer one, and how many offers at each closeness.
        self.delays: bool = min(self.settings.host_patience, self.settings.rack_patience) >= 0
        self.host_offers: int = int(len(sizes) * min(self.settings.host_patience, 1.0))
        self.rack_offers: int = int(len(sizes) * min(self.settings.rack_patience, 1.0))
        self.smallest_reservation = self.space.of_named(self.settings.smallest_reservation.amounts())
        self.most_reserved: dict[str, int] = {}  # nodes that one job may reserve, by rack or ANY
        for place, there in self.monitors.victims.nodes_at.items():
            self.most_reserved[place] = ceil(f32(len(there) * self.settings.reservable_nodes))
        self.ended_masters: dict[FairJob, FairVector] = {}  # they count until their attempts are closed
        self.free = fair.free()  # in the cluster, not counting the grants of this heartbeat
        self.master_rooms: dict[FairQueueState, FairVector] = {}  # until any account changes
        self.changed = False

    def queues(self) -> list[QueueStatus]:
        statuses = []
        for status in self.fair.queues():
            memory_mib, cpu_milli = self.fair.by_path[status.queue].maximum.amounts()[:2]
            memory_mib = memory_mib if memory_mib < LARGEST else UNLIMITED.memory_mib
            maximum = replace(status.maximum, memory_mib=memory_mib, cpu_milli=min(cpu_milli, UNLIMITED.cpu_milli))
            statuses.append(replace(status, maximum=maximum))
        return statuses

    # Accounts.

    def open(self, spec: JobSpec, queue: str, serial: int) -> Application:
        job = job_of(super().open(spec, queue, serial))
        self.admission.arrive(job)
        self.monitors.arrive(job)
        return job

    def close(self, app: Application) -> None:
        job = job_of(app)
        super().close(job)
        if job in self.ended_masters:
            add(job.leaf.masters, self.ended_masters.pop(job), -1)
        self._recount()
        self.admission.leave(job)
        self.monitors.leave(job)

    def new_ask(
        self, app: Application, size: ResourceSum, priority: int, request: int, for_master: bool
    ) -> HeartbeatAsk:
        ask = FairAsk(job_of(app), size, priority, request, for_master)
        ask.large = not self.space.exceeds(self.smallest_reservation, ask.vector, ask.job.leaf.dominant)
        return ask

    def want(self, ask: HeartbeatAsk, counts: dict[str, int]) -> None:
        super().want(ask, counts)
        self.monitors.note(_fair(ask).job, ask)

    def release(self, container: NodeContainer) -> None:
        super().release(container)
        if container.reserved:
            return
        self._recount()
        if container.terminating:
            self.monitors.victims.gone(container)
        if container.ask.for_master:
            ask = _fair(container.ask)
            self.ended_masters[ask.job] = ask.vector
            add(ask.job.leaf.masters, ask.vector)

    def _recount(self) -> None:
        self.free = self.fair.free()
        self.master_rooms.clear()

    # Monitors.

    def idle(self) -> bool:
        return super().idle() and not self.monitors.victims.promised

    def timer_ms(self) -> int:
        return min(self.monitors.kill_ms(), self.monitors.update_ms())

    def wake(self) -> bool:
        if self.monitors.kill_ms() == self.cluster.now_ms:
            for container in self.monitors.kills.popleft()[1]:
                if container in container.node.containers:
                    self.preempt(container)
        else:
            self.monitors.update()
            self.master_rooms.clear()
        return True

    # One heartbeat.

    def heartbeat(self, node: SchedulerNode) -> bool:
        self.changed = False
        if node in self.monitors.victims.promised:
            self._keep_promises(node)
        if node.reserved is not None:
            self._serve_reservation(node.reserved)
        elif self.fair.root.asking:
            self._fill(node)
        if self.granted:
            self._recount()
        return self.changed

    def _keep_promises(self, node: SchedulerNode) -> None:
        """Offers the node first to the jobs that it was preempted for."""
        victims = self.monitors.victims
        for job in list(victims.promised[node]):
            if not self.monitors.starvation.still_owed(job):
                victims.withdraw(node, job)
                self.changed = True
        for job, promised in list(victims.promised.get(node, {}).items()):
            left = promised.copy()
            while not left.is_zero():
                reserved = node.reserved
                ask = self._offer_to_job(job, node)
                if ask is None or node.reserved is not reserved:
                    break
                left = shortfall(left, ask.vector)

    def _serve_reservation(self, reservation: NodeContainer) -> None:
        ask, node = _fair(reservation.ask), reservation.node
        if not ask.pending or not ask.job.leaf.has_room(ask.vector) or self._over_master_limit(ask):
            self.release(reservation)
            self.changed = True
            self._fill(node)
        elif ask.size.fits_in(node.free) and self._accepts(ask, node):
            self._grant(ask, node, reservation)

    def _fill(self, node: SchedulerNode) -> None:
        settings, root = self.settings, self.fair.root
        ask = self._offer_to_queue(root, node)
        if ask is None or not settings.assign_multiple:
            return
        taken, count = self.space.zero(), 0
        while ask is not None and node.reserved is None:
            add(taken, ask.vector)
            count += 1
            if not fits(taken, self.space.of(node.free)) if settings.assign_half else count == settings.max_assign:
                return
            ask = self._offer_to_queue(root, node)

    def _offer_to_queue(self, queue: FairQueueState, node: SchedulerNode) -> FairAsk | None:
        """The ask that was granted a container, or reserved the node."""
        if not queue.leaf:
            for child in queue.in_order():
                ask = self._offer_to_queue(child, node)
                if ask is not None:
                    return ask
            return None
        for job in queue.line:
            # A job whose demand, as last updated, seems met is passed over until the next update.
            if not same(job.demand, job.held):
                ask = self._offer_to_job(job, node)
                if ask is not None:
                    return ask
        return None

    def _offer_to_job(self, job: FairJob, node: SchedulerNode) -> FairAsk | None:
        for each in job.asks:
            ask = _fair(each)
            if self._over_master_limit(ask):
                return None
            if not job.leaf.has_room(ask.vector) or not ask.size.fits_in(node.total) or not self._accepts(ask, node):
                continue
            if ask.size.fits_in(node.free):
                self._grant(ask, node, None)
            elif self._may_reserve(ask, node):
                self.reserve(ask, node)
                self.changed = True
            else:
                return None
            return ask
        return None

    def _over_master_limit(self, ask: FairAsk) -> bool:
        if not ask.for_master or not ask.job.leaf.limits_masters:
            return False
        leaf = ask.job.leaf
        room = self.master_rooms.get(leaf)
        if room is None:
            room = self.master_rooms[leaf] = minus(self.fair.masters_limit(leaf, self.free), leaf.masters)
        return not fits(ask.vector, room)

    def _accepts(self, ask: FairAsk, node: SchedulerNode) -> bool:
        """Counts an offer. Says whether the ask takes the node, rather than wait for a closer one."""
        if not self.delays:
            return True
        if ask.offers <= max(self.host_offers, self.rack_offers):
            ask.offers += 1
            self.changed = True
        if ask.allowed == UNOFFERED:
            ask.allowed = ON_HOST
        elif ask.allowed != ANYWHERE and ask.offers > (
            self.rack_offers if ask.allowed == ON_RACK else self.host_offers
        ):
            ask.allowed, ask.offers = ask.allowed + 1, 0
            self.changed = True
        return ask.allowed == ANYWHERE or len(ask.places) <= 1 or ask.closeness(node) <= ask.allowed

    def _may_reserve(self, ask: FairAsk, node: SchedulerNode) -> bool:
        job = ask.job
        if not ask.large or node.reserved is not None or not self.monitors.starvation.starved(job):
            return False
        if self.monitors.victims.has_promised(node, job):
            return False
        closeness = ask.closeness(node)
        if closeness == ON_RACK:
            in_rack = len([each for each in job.reservations if each.node.rack == node.rack])
            return in_rack < self.most_reserved[node.rack]
        return closeness == ON_HOST or len(job.reservations) < self.most_reserved[ANY]

    def _grant(self, ask: FairAsk, node: SchedulerNode, reservation: NodeContainer | None) -> None:
        closeness = ask.closeness(node)
        self.grant(ask, node, closeness, reservation)
        self.master_rooms.clear()
        self.changed = True
        ask.allowed = min(ask.allowed, closeness)
        self.monitors.note(ask.job, ask)
        if self.monitors.victims.has_promised(node, ask.job):
            self.monitors.victims.deliver(node, ask.job, ask.vector)
