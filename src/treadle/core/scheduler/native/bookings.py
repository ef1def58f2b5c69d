"""Bookings: choosing their devices, clearing the way when they begin, and forgetting them when they end."""

from treadle.core.scheduler.native.claims import Booked
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.sites import Site
from treadle.core.scheduler.records import Container
from treadle.model.errors import Refused, nearest_hint
from treadle.model.facts import BookingFact, Room
from treadle.model.nodes import Booking
from treadle.model.resources import MILLI, Resources


class Calendar:
    def __init__(self, floor: Floor) -> None:
        self._floor = floor
        self.facts: dict[str, BookingFact] = {}

    def plan(self, booking: Booking) -> BookingFact:
        """Chooses the room for a new booking, or raises Refused."""
        sites = self._floor.layout.sites
        if booking.end_ms <= max(booking.start_ms, self._floor.cluster.now_ms):
            raise Refused("the booking ends before it starts, or is already over")
        for name in booking.nodes:
            if name not in sites:
                raise Refused(f"there is no node {name}{nearest_hint(name, sites)}")
        named = [sites[name] for name in dict.fromkeys(booking.nodes)]
        if booking.devices.named_milli:
            return BookingFact(booking.id, booking, self._choose_devices(booking, named or list(sites.values())))
        if not named:
            raise Refused("a booking needs nodes or devices")
        for site in named:
            for booked in self._rivals(site, booking):
                if booked.user or booking.user:
                    raise Refused(f"{site.node.name} is in the booking {booked.booking.id} for part of that time")
        return BookingFact(
            booking.id, booking, tuple([Room(site.node.name, site.node.total.frozen()) for site in named])
        )

    def _rivals(self, site: Site, booking: Booking) -> list[Booked]:
        others = self._floor.keeper.bookings_on(site)
        return [each for each in others if each.start_ms < booking.end_ms and booking.start_ms < each.booking.end_ms]

    def _choose_devices(self, booking: Booking, sites: list[Site]) -> tuple[Room, ...]:
        """Takes devices that nothing running stands in the way of, on as few nodes as it can."""
        chosen: dict[Site, list[int]] = {}
        for resource, milli in booking.devices.named_milli:
            wanted = -(-milli // MILLI)
            ranked = []
            for site in sites:
                taken = [unit for rival in self._rivals(site, booking) for unit in rival.units()]
                units = [
                    unit for unit in site.node.units if unit.resource == resource and unit.usable and unit not in taken
                ]
                busy = [unit for each in site.node.containers if _outstays(each, booking) for unit in each.units]
                clear = len([unit for unit in units if unit not in busy])
                fit = (not site.accepting, -min(clear, wanted), clear, site.rank)
                ranked += [(unit in busy, fit, unit.index, site) for unit in units]
            if len(ranked) < wanted:
                raise Refused(
                    f"the booking needs {wanted} {resource}, and only {len(ranked)} can be had for all that time"
                )
            for _, _, index, site in sorted(ranked)[:wanted]:
                chosen.setdefault(site, []).append(index)
        return tuple([_room(site, indexes) for site, indexes in chosen.items()])

    def enter(self, fact: BookingFact) -> None:
        self.facts[fact.key] = fact
        for room in fact.rooms:
            site = self._floor.layout.sites[room.node]
            bookings = self._floor.keeper.bookings.setdefault(site, [])
            earlier = len([each for each in bookings if each.booking.id < fact.key])
            bookings.insert(earlier, Booked(fact.booking, site, room.devices))
            self._floor.changed[site] = None
        self._floor.checked_version = -1

    def remove(self, key: str) -> None:
        bookings = self._floor.keeper.bookings
        for room in self.facts.pop(key).rooms:
            site = self._floor.layout.sites[room.node]
            bookings[site] = [booked for booked in bookings[site] if booked.booking.id != key]
            if not bookings[site]:
                del bookings[site]
            self._floor.changed[site] = None

    def in_the_way(self) -> list[tuple[Container, Booking]]:
        """Containers that began before a booking was made, and would still hold its room when it starts."""
        found = []
        for site, bookings in self._floor.keeper.bookings.items():
            for booked in bookings:
                units = booked.units()
                for container in site.node.containers:
                    shares_room = not booked.devices or any(unit in units for unit in container.units)
                    if shares_room and not container.doomed and _outstays(container, booked.booking):
                        found.append((container.serial, booked.start_ms, booked.booking.id, container, booked.booking))
        return [(container, booking) for _, _, _, container, booking in sorted(found)]


def _outstays(container: Container, booking: Booking) -> bool:
    return bool(container.free_by_ms > booking.start_ms and container.applicant.user != booking.user)


def _room(site: Site, indexes: list[int]) -> Room:
    units = [site.node.units[index] for index in sorted(indexes)]
    amounts = {unit.resource: MILLI * len([each for each in units if each.resource == unit.resource]) for unit in units}
    return Room(site.node.name, Resources.of(amounts), tuple([(unit.device.kind, unit.device.id) for unit in units]))
