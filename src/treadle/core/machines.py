"""What happens to nodes: joining, failing, draining, and being booked."""

from typing import Final

from treadle.core.events import Drain
from treadle.core.jobs.blame import ENOUGH
from treadle.core.jobs.runner import Runner
from treadle.core.journal import Journal
from treadle.core.scheduler.native.bookings import Calendar
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.sites import Site
from treadle.core.scheduler.records import NEVER, Container, devices_of
from treadle.model.attributes import AttributeWrite
from treadle.model.errors import Refused, nearest_hint
from treadle.model.facts import AttributesFact, BookingFact, Gone, NodeFact
from treadle.model.nodes import Booking, NodeSpec
from treadle.words.text import counted

_FAILING: Final = f"{ENOUGH} tasks in a row failed here, while the same work succeeded on other nodes"
_SUSPECT: Final = f"{_FAILING}; all were one user's, so the next new job may try it"
_SETTLED_MS: Final = 60_000  # a task that has run for this long speaks for its node


class Machines:
    def __init__(self, floor: Floor, runner: Runner, journal: Journal) -> None:
        self.calendar = Calendar(floor)
        self._floor = floor
        self._runner = runner
        self._journal = journal

    def up(self, spec: NodeSpec) -> None:
        known = self._floor.layout.sites.get(spec.name)
        if known is not None and known.node.up and known.node.spec == spec:
            return
        returned = known is not None and not known.node.up
        site = self._describe(spec, True, known.drain if known else None)
        if returned:
            self._runner.reach_changed(_in_order(site))
        if self._floor.layout.attributes.report(spec):
            self._write_attributes(spec.name)
        present = len(devices_of(spec)) if site.node.containers else 0
        for container in _in_order(site):
            if any(unit.index >= present or unit.device.failed for unit in container.units):
                self._runner.evict(container, "device")

    def down(self, name: str) -> None:
        site = self._floor.layout.sites.get(name)
        if site is not None and site.node.up:
            self._describe(site.node.spec, False, site.drain)
            self._runner.reach_changed(_in_order(site))

    def drain(self, event: Drain) -> None:
        site = self._site(event.node)
        self._runner.retrier.blame.clear(event.node)
        self._describe(site.node.spec, site.node.up, event.reason)
        for container in _in_order(site) if event.evict and event.reason is not None else []:
            self._runner.evict(container, "drained")

    def remove(self, name: str) -> None:
        site = self._site(name)
        if site.node.containers:
            raise Refused(f"{name} still holds {counted(len(site.node.containers), 'task')}; drain it first")
        for booked in self._floor.keeper.bookings_on(site):
            raise Refused(f"{name} is in the booking {booked.booking.id}; cancel that first")
        self._runner.retrier.blame.clear(name)
        self._floor.remove(site)
        self._journal.write(Gone(name, NodeFact.tag()))

    def weigh_blame(self) -> None:
        """Drains a node that keeps failing tasks which succeed elsewhere."""
        blame, sites = self._runner.retrier.blame, self._floor.layout.sites
        for name in list(blame.changed):
            if name not in sites:
                blame.clear(name)
                continue
            site, users = sites[name], blame.users.get(name, ())
            drain = site.drain
            if len(users) == ENOUGH and (drain is None or drain == _SUSPECT) and self._may_take_out(site, users):
                drain = _SUSPECT if len(set(users)) == 1 else _FAILING
            self._describe(site.node.spec, site.node.up, drain)
        blame.changed.clear()

    def _may_take_out(self, site: Site, users: tuple[str, ...]) -> bool:
        """One user's tasks may need a folder that only some nodes have, and that must cost nobody else a node."""
        settled_ms = self._floor.cluster.now_ms - _SETTLED_MS
        if any(container.granted_ms < settled_ms for container in site.node.containers):
            return False
        return len(set(users)) > 1 or all(job.applicant.user == users[0] for job in self._runner.jobs.values())

    def give_another_chance(self) -> None:
        """A new job may do well where one user's failed."""
        for name in list(self._runner.retrier.blame.users):
            site = self._floor.layout.sites.get(name)
            if site is not None and site.drain == _SUSPECT:
                self._runner.retrier.blame.clear(name, but=1)
                self._describe(site.node.spec, site.node.up, None)

    def write(self, write: AttributeWrite) -> None:
        for host in self._floor.layout.attributes.apply(write):
            self._write_attributes(host)

    def book(self, booking: Booking) -> None:
        known = self.calendar.facts.get(booking.id)
        if known is not None and known.booking != booking:
            raise Refused(f"there already is a booking {booking.id}")
        if known is None:
            fact = self.calendar.plan(booking)
            self.calendar.enter(fact)
            self._journal.write(fact)

    def unbook(self, booking: str) -> None:
        if booking not in self.calendar.facts:
            raise Refused(f"there is no booking {booking}")
        self.calendar.remove(booking)
        self._journal.write(Gone(booking, BookingFact.tag()))

    def keep_bookings(self) -> None:
        """Forgets those that are over, and evicts in time what would be in the way of the others."""
        now_ms = self._floor.cluster.now_ms
        for fact in list(self.calendar.facts.values()):
            if fact.booking.end_ms <= now_ms:
                self.unbook(fact.key)
        for container, booking in self.calendar.in_the_way():
            if self._eviction_ms(container, booking) <= now_ms:
                self._runner.evict(container, "preempted" if booking.user else "drained")

    def wake_ms(self) -> int:
        ends = [fact.booking.end_ms for fact in self.calendar.facts.values()]
        evictions = [self._eviction_ms(container, booking) for container, booking in self.calendar.in_the_way()]
        return min([NEVER, *ends, *evictions])

    def _eviction_ms(self, container: Container, booking: Booking) -> int:
        return booking.start_ms - self._runner.stopper.lead_ms(self._runner.jobs[container.applicant.id])

    def _site(self, name: str) -> Site:
        sites = self._floor.layout.sites
        if name not in sites:
            raise Refused(f"there is no node {name}{nearest_hint(name, sites)}")
        return sites[name]

    def _describe(self, spec: NodeSpec, up: bool, drain: str | None) -> Site:
        site = self._floor.describe(spec, up, drain)
        self._journal.write(
            NodeFact(spec.name, spec, site.rank, up, drain, self._runner.retrier.blame.users.get(spec.name, ()))
        )
        return site

    def _write_attributes(self, host: str) -> None:
        if self._journal.kept:
            held = self._floor.layout.attributes.of(host)
            self._journal.write(AttributesFact(host, held) if held else Gone(host, AttributesFact.tag()))


def _in_order(site: Site) -> list[Container]:
    return [container for _, container in sorted([(each.serial, each) for each in site.node.containers])]
