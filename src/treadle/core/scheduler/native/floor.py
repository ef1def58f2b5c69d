"""The state that native placement works on: nodes, their index, what they hold and what is kept."""

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.attributes import AttributeTable
from treadle.core.scheduler.ledger import Ledger
from treadle.core.scheduler.native.index import Index
from treadle.core.scheduler.native.keeper import Keeper
from treadle.core.scheduler.native.layout import Layout
from treadle.core.scheduler.native.masters import MasterGuard
from treadle.core.scheduler.native.mix import Mix
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.shapes import Shapes
from treadle.core.scheduler.native.sites import Site
from treadle.core.scheduler.policy import Policy
from treadle.core.scheduler.records import NEVER, Container, devices_of
from treadle.core.scheduler.spacing import Tags
from treadle.model.nodes import NodeSpec


class Floor:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.cluster = policy.cluster
        self.ledger = Ledger(policy)
        self.layout = Layout(AttributeTable())
        self.index = Index()
        self.mix = Mix()
        self.shapes = Shapes(self.layout, self.index, self.mix)
        self.tags = Tags(self.layout.attributes)
        self.guard = MasterGuard(self.layout)
        self.changed: dict[Site, None] = {}  # since they were last indexed
        self.keeper = Keeper(policy, self.changed)
        self.timed: dict[Container, None] = {}  # those that a limit will end
        self.doomed: dict[Container, None] = {}
        self.preemptible: dict[Container, None] = {}
        self.priorities: dict[str, dict[tuple[int, int], int]] = {}  # the number of requests, by queue and priority
        self.preemptible_requests = 0
        self.checked_version = -1
        self._held_by_user: dict[str, Amount] = {}

    def site_of(self, container: Container) -> Site:
        return self.layout.by_rank[container.node.rank]

    def describe(self, spec: NodeSpec, up: bool, drain: str | None) -> Site:
        site = self.layout.describe(self.ledger.join(spec, up), drain)
        self.changed[site] = None
        return site

    def remove(self, site: Site) -> None:
        self.layout.remove(site)
        self.ledger.remove(site.node)
        self.changed[site] = None

    def count_request(self, request: Request, sign: int) -> None:
        request.user_holds = self._held_by_user.setdefault(request.applicant.user, request.user_holds)
        self.preemptible_requests += sign * int(request.preemptible)
        counts = self.priorities.setdefault(request.applicant.queue, {})
        self.keeper.ranked_queues -= int(len(counts) > 1)
        priority = (request.applicant.priority, request.applicant.own_priority)
        counts[priority] = counts.get(priority, 0) + sign
        if not counts[priority]:
            del counts[priority]
        self.keeper.ranked_queues += int(len(counts) > 1)

    def starves(self, passed: Request, overtaker: Request) -> bool:
        """Whether room should stand idle for a request, rather than go to a later one that can use it now."""
        if not passed.running or self.keeper.outranks(passed, overtaker):
            return True
        total = self.cluster.total
        return passed.user_holds.dominant_share(total) < overtaker.user_holds.dominant_share(total)

    def want(self, request: Request, pending: int) -> None:
        self.ledger.want(request, pending)
        self.note_pending(request)

    def avoid(self, request: Request, nodes: tuple[str, ...]) -> None:
        """A request that avoids nodes gets other answers than its kin would."""
        if nodes != request.avoided:
            pending = request.pending
            self.ledger.want(request, 0)
            request.avoided = nodes
            request.kin = self.shapes.lone_kin() if nodes else request.common_kin
            self.ledger.want(request, pending)
            if request in self.keeper.reservations:
                self.checked_version = -1

    def note_pending(self, request: Request) -> None:
        self.shapes.note_waiting(request.shape, request)
        reservation = self.keeper.reservations.get(request)
        if reservation is not None:
            self.keeper.trim(reservation, request.pending)

    def enter(self, request: Request, container: Container, site: Site) -> None:
        """Takes note of a container that the ledger now holds."""
        self._count(request, container, site, 1)
        if request.preemptible:
            self.preemptible[container] = None

    def expect(self, container: Container, free_by_ms: int, doomed: bool) -> None:
        """Says when a container's room is sure to be free, and whether it is being stopped."""
        container.free_by_ms, container.doomed = free_by_ms, doomed
        for members, belongs in ((self.timed, free_by_ms < NEVER), (self.doomed, doomed)):
            if belongs:
                members[container] = None
            else:
                members.pop(container, None)
        self.changed[self.site_of(container)] = None

    def release(self, container: Container) -> None:
        self.withdraw(container)
        node = container.node
        for unit in container.units:
            if not unit.usable and unit.index >= len(devices_of(node.spec)):
                self.describe(node.spec, node.up, self.site_of(container).drain)  # forgets a device that has gone
                break

    def withdraw(self, container: Container) -> None:
        """Takes a container out of every account."""
        request = container.ask
        assert isinstance(request, Request)
        self.ledger.release(container)
        self._count(request, container, self.site_of(container), -1)
        if container.free_by_ms < NEVER or request.preemptible:
            for members in (self.timed, self.doomed, self.preemptible):
                members.pop(container, None)

    def _count(self, request: Request, container: Container, site: Site, sign: int) -> None:
        self.changed[site] = None
        request.running += sign
        request.user_holds.add(container.size, sign)
        if request.for_master:
            self.guard.count(request, site, container.size, sign)
        if request.tagged:
            self.tags.count(container, sign)

    def catch_up(self) -> None:
        """Indexes the nodes that have changed. Comes before any search."""
        if self.checked_version != self.layout.version():
            self.checked_version = self.layout.version()
            self.mix.count_models(self.layout.models())
            self._drop_hopeless_claims()
        if self.changed:
            for site in self.changed:
                site.open = self.keeper.survey(site)
                self.index.file(site)
            self.changed.clear()

    def _drop_hopeless_claims(self) -> None:
        for request, reservation in list(self.keeper.reservations.items()):
            for site, claim in list(reservation.claims.items()):
                self.changed[site] = None
                most = max(claim.slots, 1)
                if claim.slots and self.keeper.capacity(site, request, reservation.made_ms, most) < claim.slots:
                    self.keeper.drop(claim)
