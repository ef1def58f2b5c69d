"""All the devices of this node, from all plugins, and which of them its tasks hold."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from threading import Lock

from msgspec import Struct
from msgspec.structs import replace

from treadle.devices.files import char_majors, device_file, device_root
from treadle.devices.locks import DeviceLocks
from treadle.devices.plugins.nvidia.faults import Faults
from treadle.devices.registry import plugins
from treadle.devices.source import Source
from treadle.devices.worker import Worker
from treadle.model.attributes import Attribute
from treadle.model.devices import Device, DeviceUse
from treadle.model.errors import Refused, TreadleError
from treadle.model.runtime import RuntimeSpec, merge
from treadle.model.settings.node import DeviceSettings

_NOTHING = RuntimeSpec()
_RARELY = 20  # intervals between the scans of a plugin that has found nothing


class Scan(Struct, frozen=True):
    """Two scans are equal unless something has changed."""

    devices: tuple[Device, ...] = ()
    problems: dict[str, str] = {}  # by plugin; each is a whole sentence that names it
    attributes: tuple[Attribute, ...] = ()  # of the node


class _Holding(Struct):
    """What one task holds."""

    names: set[str]
    descriptor: int  # of its claims
    allocated: list[Device] = []  # whose plugins are owed a release


class Inventory:
    """Its calls block, for no longer than the plugins' time limit, and may come from several threads. Scan first."""

    def __init__(self, settings: DeviceSettings, home: Path | None = None, *, watching: Path | None = None) -> None:
        """The home tells this agent from others on the machine.

        Without one, an inventory only looks, and knows the faults that the agent whose home it is `watching` has heard.
        """
        self._root = root = device_root()
        faults = Faults(root, home or watching, read_only=home is None)
        self._settings = settings
        self._locks = DeviceLocks(root, home and home.resolve())
        self._sources = [
            Source(Worker(name, make, settings.timeout_ms / 1000))
            for name, make in plugins(settings, root, faults)
            if name not in settings.skip
        ]
        self._found: dict[str, tuple[Source, Device]] = {}  # by name
        self._ever: dict[str, tuple[Source, Device]] = {}  # those too that have gone, and may still be held
        self._held: dict[str, _Holding] = {}  # by key
        self._released: set[str] = set()  # since the latest scan began, which may have seen their processes
        self._inherited: dict[str, Device] = {}  # by name: held since before this process, and not listed yet
        self._hides: dict[str, bool] = {}  # by name
        self._lock = Lock()
        self._scans = 0
        self.variables: frozenset[str] = frozenset()  # to remove from a submitter's environment
        self.files: frozenset[str] = frozenset()  # to deny a task, except those that its spec names
        self.majors: frozenset[int] = frozenset()  # of character devices, to deny likewise whatever their minors
        self.shared_files: frozenset[str] = frozenset()  # on those majors, and open to all
        self.hidden: tuple[str, ...] = ()  # the names of the devices that the agent's own variables keep it from
        self.usage: dict[str, DeviceUse] = {}  # by device name

    @property
    def interval_s(self) -> float:
        """How long to wait before the next scan."""
        return self._settings.interval_ms / 1000 * (_RARELY if all(source.idle for source in self._sources) else 1)

    def inherit(self, devices: Iterable[Device]) -> None:
        """Before the first scan: those that running tasks hold, which a plugin's trouble must not take from them."""
        self._inherited = {device.name: device for device in devices}

    def scan(self) -> Scan:
        self._released = set() if self._scans else set(self._inherited)
        held = self._held_names()
        self._scans += 1
        everyone = self._scans % _RARELY == 0 or all(source.idle for source in self._sources)
        answers = [(source, source.ask()) for source in self._sources if everyone or not source.idle]
        problems = {source.worker.name: fault for source, answer in answers if (fault := source.hear(answer, held))}
        held = self._held_names()
        found = _each_once(self._sources, held)
        self.files = frozenset(path for _, device in found.values() for path in device.paths)
        self.variables = frozenset(name for source in self._sources for name in source.known.variables)
        drivers = {name: paths for source, _ in found.values() for name, paths in source.known.drivers.items()}
        self.majors = char_majors(self._root, drivers) if drivers else frozenset()
        self.shared_files = frozenset(path for paths in drivers.values() for path in paths)
        for name, (source, _) in found.items():  # once, since indexes shift when a device is lost
            self._hides.setdefault(name, name in source.known.hidden)
        self.hidden = tuple(name for name in found if self._hides[name])
        left_out = {*self._settings.skip, *self.hidden}
        self._found = {name: pair for name, pair in found.items() if name not in left_out}
        self._ever |= self._found
        self.usage = {
            name: use for name, (source, device) in self._found.items() if (use := source.known.usage.get(device.id))
        }
        devices = [device for _, device in self._found.values()]
        outsiders = {name: self._user_of(use.pids) for name, use in self.usage.items() if use.pids and name not in held}
        outsiders |= self._locks.rivals(device for device in devices if device.name not in held)
        devices = [replace(device, outside_user=outsiders.get(device.name, device.outside_user)) for device in devices]
        devices += self._kept_for_tasks(found, held, problems)
        attributes = {attribute.name: attribute for source in self._sources for attribute in source.known.attributes}
        if devices and self._locks.problem:
            problems["claims"] = self._locks.problem
        return Scan(tuple(devices), problems, tuple(attributes.values()))

    def _kept_for_tasks(
        self, found: dict[str, tuple[Source, Device]], held: set[str], problems: dict[str, str]
    ) -> Iterator[Device]:
        """Held devices that are not offered, though nothing is known against them."""
        self._inherited = {name: each for name, each in self._inherited.items() if name in held and name not in found}
        for device in self._inherited.values() if problems else ():
            yield replace(device, healthy=False, draining=True, status="; ".join(problems.values()))
        for name in sorted(held & found.keys() - self._found.keys()):
            device = found[name][1]
            yield replace(device, healthy=False, draining=not device.failed, status="no longer offered")

    def allocate(
        self, key: str, devices: Sequence[Device], gangs: Sequence[Device] = (), *, filtered: bool = False
    ) -> RuntimeSpec:
        """What the task `key` needs for these devices, and to keep off the rest. With no devices it never blocks.

        `gangs` are all that its gang holds here, its own among them. It sees those, in their order.
        `filtered` says that it will be unable to open any other, which changes their indexes.
        Raises Refused where a device has failed or been taken since it was granted, and TreadleError where a plugin
        fails. Either way the task holds nothing.
        """
        spec = self._allocate(key, devices, gangs, filtered) if devices else _NOTHING
        hiding = {
            name: value
            for source in self._sources
            if source.known.devices
            for name, value in source.known.variables.items()
            if value is not None
        }
        return replace(spec, env={**hiding, **spec.env}) if hiding else spec

    def spec(self, device: Device) -> RuntimeSpec:
        """What a task would need for one of the devices found. Nothing is allocated."""
        return self._found[device.name][0].spec([device])

    def numa_nodes(self, devices: Iterable[Device]) -> list[int]:
        """The one that each device is nearest to, as far as their plugins know."""
        known = (device for group in self._by_source(devices).values() for device in group)
        return [device.numa_node for device in known if device.numa_node is not None]

    def descriptors(self, key: str) -> tuple[int, ...]:
        """For the task's wrapper to inherit, so that other agents keep off its devices even if this one dies."""
        holding = self._held.get(key)
        return (holding.descriptor,) if holding else ()

    def adopt(self, key: str, devices: Sequence[Device]) -> None:
        """Notes what a task was allocated before a restart, so that its plugins hear of the release."""
        if devices and key not in self._held:
            self._hold(key, devices).allocated.extend(devices)

    def release(self, key: str) -> list[str]:
        """Tells the plugins, once however often it is called, and returns their problems. A hung one hears later."""
        with self._lock:
            holding = self._held.pop(key, None)
            if holding is None:
                return []
            self._released |= holding.names
        owed = self._by_source(holding.allocated)
        problems = _problems({source: source.release(own) for source, own in owed.items()})
        os.close(holding.descriptor)
        return problems

    def close(self) -> list[str]:
        """Has the plugins let go of their drivers, and returns their problems. The next scan starts afresh."""
        return _problems({source: source.close() for source in self._sources})

    def _allocate(self, key: str, devices: Sequence[Device], gangs: Sequence[Device], filtered: bool) -> RuntimeSpec:
        for device in devices:
            _, current = self._found.get(device.name, (None, None))
            if current is None or not current.healthy:
                raise Refused(f"{device.name} is out of use: {current.status if current else 'no longer found'}")
        holding = self._hold(key, devices)
        try:
            for name, user in self._locks.rivals(devices).items():
                raise Refused(f"{name} is in use by {user}")
            specs = []
            for source, own in self._by_source(devices).items():
                specs.append(source.allocate(own))
                holding.allocated += own
            spec, seen = merge(*specs), self._by_source(gangs if len(gangs) > len(devices) else devices)
            if len(gangs) > len(devices):
                whole = merge(*(source.spec(group) for source, group in seen.items()))
                spec = merge(whole, replace(spec, env={**spec.env, **whole.env}))
            indexes = merge(*(RuntimeSpec(env=each.indexes(group, filtered=filtered)) for each, group in seen.items()))
            return merge(indexes, replace(spec, env={**spec.env, **indexes.env}))
        except TreadleError:
            self.release(key)
            raise

    def _held_names(self) -> set[str]:
        with self._lock:
            return self._released.union(*(holding.names for holding in self._held.values()))

    def _user_of(self, pids: Iterable[int]) -> str:
        import psutil

        for pid in pids:
            try:
                process = psutil.Process(pid)
                if process.name() not in self._settings.ignored_programs:
                    return process.username()
            except psutil.Error:  # such as one outside our container
                return f"pid {pid}"
        return ""

    def _hold(self, key: str, devices: Sequence[Device]) -> _Holding:
        with self._lock:
            if key in self._held:
                raise TreadleError(f"{key} already holds its devices")
            self._held[key] = _Holding({device.name for device in devices}, self._locks.take(devices))
            return self._held[key]

    def _by_source(self, devices: Iterable[Device]) -> dict[Source, list[Device]]:
        """Each device as its plugin last described it."""
        groups: dict[Source, list[Device]] = {}
        for source, current in filter(None, map(self._ever.get, dict.fromkeys(device.name for device in devices))):
            groups.setdefault(source, []).append(current)
        return groups


def _each_once(sources: Sequence[Source], held: set[str]) -> dict[str, tuple[Source, Device]]:
    """Where plugins see the same hardware, the first has it, unless a task holds it through another."""
    pairs = [(source, device) for source in sources for device in source.known.devices]
    owners: dict[object, Source] = {}
    kept = set()
    for source, device in sorted(pairs, key=lambda pair: pair[1].name not in held):
        marks = [mark for mark in (device.name, device.bus_id, *device.paths, *map(device_file, device.paths)) if mark]
        if all(owners.get(mark, source) is source for mark in marks):
            owners.update(dict.fromkeys(marks, source))
            kept.add((source, device.name))
    return {device.name: (source, device) for source, device in pairs if (source, device.name) in kept}


def _problems(answers: dict[Source, Future[None]]) -> list[str]:
    problems = []
    for source, answer in answers.items():
        try:
            source.worker.result(answer)
        except TreadleError as error:
            problems.append(str(error))
    return problems
