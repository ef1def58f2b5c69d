"""All the devices of this node, from all plugins, and which of them its tasks hold."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from threading import Lock

from msgspec import Struct
from msgspec.structs import replace

from treadle.devices.files import char_majors, device_file, device_root
from treadle.devices.locks import DeviceLocks
from treadle.devices.plugin import Plugin
from treadle.devices.plugins import nec
from treadle.devices.plugins.accel import Accelerators
from treadle.devices.plugins.amd import AmdGpus
from treadle.devices.plugins.cdi import CdiDevices
from treadle.devices.plugins.declared import ListedDevices, ScriptedDevices
from treadle.devices.plugins.nvidia.driver import KIND as NVIDIA_GPU
from treadle.devices.plugins.nvidia.faults import Faults
from treadle.devices.plugins.nvidia.plugin import NvidiaGpus
from treadle.devices.worker import PluginWorker
from treadle.model.attributes import Attribute
from treadle.model.devices import Device, DeviceUse
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.runtime import RuntimeSpec, merge
from treadle.model.settings.node import DeviceScript, DeviceSettings

_NOTHING = RuntimeSpec()
_IDLE_INTERVALS = 20  # intervals between the scans of a plugin that has found nothing
GROUP = "treadle.devices"
_GPU_VENDORS = {"nvidia": "nvidia.com", "amd": "amd.com"}  # by plugin
_SCRIPT_SHARE = 0.9  # of a call's time limit, so that the script is stopped before its plugin is given up


class Scan(Struct, frozen=True):
    """Two scans are equal unless something has changed."""

    devices: tuple[Device, ...] = ()
    problems: dict[str, str] = {}  # by plugin; each is a whole sentence that names it
    attributes: tuple[Attribute, ...] = ()  # of the node


class _Holding(Struct):
    """What one task holds."""

    names: set[str]
    descriptor: int  # that holds its locks
    allocated: list[Device] = []  # whose plugins are owed a release


class Inventory:
    """This node's devices. Call `scan` first. Calls may come from any thread, and block up to a plugin's timeout."""

    def __init__(self, settings: DeviceSettings, home: Path | None = None, *, faults_in: Path | None = None) -> None:
        """`home` is the agent's folder, which tells it from other agents on the machine.

        Without it the inventory is read-only, and shows the GPU faults recorded in the folder `faults_in`.
        """
        self._root = root = device_root()
        faults = Faults(root, home or faults_in, read_only=home is None)
        self._settings = settings
        self._locks = DeviceLocks(root, home and home.resolve())
        self._workers = [
            PluginWorker(name, make, settings.timeout_ms / 1000)
            for name, make in _plugin_makers(settings, root, faults)
            if name not in settings.skip
        ]
        self._found: dict[str, tuple[PluginWorker, Device]] = {}  # by name
        self._ever_found: dict[str, tuple[PluginWorker, Device]] = {}  # those too that have gone, and may still be held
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
        idle = all(worker.idle for worker in self._workers)
        return self._settings.interval_ms / 1000 * (_IDLE_INTERVALS if idle else 1)

    def inherit(self, devices: Iterable[Device]) -> None:
        """Call before the first scan with the devices of running tasks, which keep them even if a plugin fails."""
        self._inherited = {device.name: device for device in devices}

    def scan(self) -> Scan:
        self._released = set() if self._scans else set(self._inherited)
        held = self._held_names()
        self._scans += 1
        scan_all = self._scans % _IDLE_INTERVALS == 0 or all(worker.idle for worker in self._workers)
        answers = [(worker, worker.start_scan()) for worker in self._workers if scan_all or not worker.idle]
        problems = {worker.name: fault for worker, answer in answers if (fault := worker.finish_scan(answer, held))}
        held = self._held_names()
        found = _without_duplicates(self._workers, held)
        self.files = frozenset(path for _, device in found.values() for path in device.paths)
        self.variables = frozenset(name for worker in self._workers for name in worker.known.variables)
        drivers = {name: paths for worker, _ in found.values() for name, paths in worker.known.drivers.items()}
        self.majors = char_majors(self._root, drivers) if drivers else frozenset()
        self.shared_files = frozenset(path for paths in drivers.values() for path in paths)
        for name, (worker, _) in found.items():  # once, since indexes shift when a device is lost
            self._hides.setdefault(name, name in worker.known.hidden)
        self.hidden = tuple(name for name in found if self._hides[name])
        forbidden = (name for name, (_, device) in found.items() if not self._is_allowed(device))
        left_out = {*self._settings.skip, *self.hidden, *forbidden}
        self._found = {name: pair for name, pair in found.items() if name not in left_out}
        self._ever_found |= self._found
        self.usage = {
            name: use for name, (worker, device) in self._found.items() if (use := worker.known.usage.get(device.id))
        }
        devices = [device for _, device in self._found.values()]
        outsiders = {name: self._user_of(use.pids) for name, use in self.usage.items() if use.pids and name not in held}
        outsiders |= self._locks.rivals(device for device in devices if device.name not in held)
        devices = [replace(device, outside_user=outsiders.get(device.name, device.outside_user)) for device in devices]
        devices += self._kept_for_tasks(found, held, problems)
        attributes = {attribute.name: attribute for worker in self._workers for attribute in worker.known.attributes}
        if devices and self._locks.problem:
            problems["locks"] = self._locks.problem
        return Scan(tuple(devices), problems, tuple(attributes.values()))

    def _is_allowed(self, device: Device) -> bool:
        minors = self._settings.allowed_gpus
        if minors is None or device.kind != NVIDIA_GPU:
            return True
        return any(path.endswith(f"/dev/nvidia{minor}") for path in device.paths for minor in minors)

    def _kept_for_tasks(
        self, found: dict[str, tuple[PluginWorker, Device]], held: set[str], problems: dict[str, str]
    ) -> Iterator[Device]:
        """Devices that tasks hold and that are no longer offered. They drain, and their tasks go on."""
        self._inherited = {name: each for name, each in self._inherited.items() if name in held and name not in found}
        for device in self._inherited.values() if problems else ():
            yield replace(device, healthy=False, draining=True, status="; ".join(problems.values()))
        for name in sorted(held & found.keys() - self._found.keys()):
            device = found[name][1]
            yield replace(device, healthy=False, draining=not device.failed, status="no longer offered")

    def allocate(
        self, key: str, devices: Sequence[Device], gang_devices: Sequence[Device] = (), *, filtered: bool = False
    ) -> RuntimeSpec:
        """What the task `key` needs for these devices, and to keep off the rest. With no devices it never blocks.

        `gang_devices` are all that its gang holds here, its own among them. It sees those, in their order.
        `filtered` says that it will be unable to open any other, which changes their indexes.
        Raises Refused where a device has failed or been taken since it was granted, and TreadleError where a plugin
        fails. Either way the task holds nothing.
        """
        spec = self._allocate(key, devices, gang_devices, filtered) if devices else _NOTHING
        hiding = {
            name: value
            for worker in self._workers
            if worker.known.devices
            for name, value in worker.known.variables.items()
            if value is not None
        }
        return replace(spec, env={**hiding, **spec.env}) if hiding else spec

    def spec(self, device: Device) -> RuntimeSpec:
        """What a task would need for one of the devices found. Nothing is allocated."""
        return self._found[device.name][0].spec([device])

    def numa_nodes(self, devices: Iterable[Device]) -> list[int]:
        """The one that each device is nearest to, as far as their plugins know."""
        known = (device for group in self._by_worker(devices).values() for device in group)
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
        owed = self._by_worker(holding.allocated)
        problems = _problems({worker: worker.release(own) for worker, own in owed.items()})
        os.close(holding.descriptor)
        return problems

    def close(self) -> list[str]:
        """Has the plugins let go of their drivers, and returns their problems. The next scan starts afresh."""
        return _problems({worker: worker.close() for worker in self._workers})

    def _allocate(
        self, key: str, devices: Sequence[Device], gang_devices: Sequence[Device], filtered: bool
    ) -> RuntimeSpec:
        for device in devices:
            _, current = self._found.get(device.name, (None, None))
            if current is None or not current.healthy:
                raise Refused(f"{device.name} is out of use: {current.status if current else 'no longer found'}")
        holding = self._hold(key, devices)
        try:
            for name, user in self._locks.rivals(devices).items():
                raise Refused(f"{name} is in use by {user}")
            specs = []
            for worker, own in self._by_worker(devices).items():
                specs.append(worker.allocate(own))
                holding.allocated += own
            spec, seen = merge(*specs), self._by_worker(gang_devices if len(gang_devices) > len(devices) else devices)
            if len(gang_devices) > len(devices):
                whole = merge(*(worker.spec(group) for worker, group in seen.items()))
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

    def _by_worker(self, devices: Iterable[Device]) -> dict[PluginWorker, list[Device]]:
        """Each device as its plugin last described it."""
        groups: dict[PluginWorker, list[Device]] = {}
        names = dict.fromkeys(device.name for device in devices)
        for worker, current in filter(None, map(self._ever_found.get, names)):
            groups.setdefault(worker, []).append(current)
        return groups


def _without_duplicates(workers: Sequence[PluginWorker], held: set[str]) -> dict[str, tuple[PluginWorker, Device]]:
    """Where two plugins list the same hardware, the first has it, unless a task holds it through the other."""
    pairs = [(worker, device) for worker in workers for device in worker.known.devices]
    owners: dict[object, PluginWorker] = {}
    kept = set()
    for worker, device in sorted(pairs, key=lambda pair: pair[1].name not in held):
        identities = list(filter(None, (device.name, device.bus_id, *device.paths, *map(device_file, device.paths))))
        if all(owners.get(identity, worker) is worker for identity in identities):
            owners.update(dict.fromkeys(identities, worker))
            kept.add((worker, device.name))
    return {device.name: (worker, device) for worker, device in pairs if (worker, device.name) in kept}


def _problems(answers: dict[PluginWorker, Future[None]]) -> list[str]:
    problems = []
    for worker, answer in answers.items():
        try:
            worker.result(answer)
        except TreadleError as error:
            problems.append(str(error))
    return problems


def _plugin_makers(settings: DeviceSettings, root: Path, faults: Faults) -> Iterator[tuple[str, Callable[[], Plugin]]]:
    """Each plugin's name and constructor, in order of precedence."""
    if settings.listed:
        yield "listed", partial(ListedDevices, root, settings.listed)
    scripts = list(settings.scripts)
    if nec_script := os.environ.get("NEC_VE_GET_SCRIPT_PATH"):
        scripts.append(DeviceScript(nec.KIND, (nec_script,)))
    for number, script in enumerate(scripts, 1):
        yield f"script{number}", partial(ScriptedDevices, root, script, settings.timeout_ms / 1000 * _SCRIPT_SHARE)
    points = {point.name: point for point in sorted(entry_points(group=GROUP), key=lambda point: point.name)}
    for name, point in points.items():
        yield name, partial(_load_entry_point, point, root)
    vendors = [vendor for name, vendor in _GPU_VENDORS.items() if name not in settings.skip]
    shipped: dict[str, Callable[[], Plugin]] = {
        "nvidia": partial(NvidiaGpus, root, faults, settings.ignored_xids),
        "amd": partial(AmdGpus, root),
        "nec": partial(nec.VectorEngines, root),
        "accel": partial(Accelerators, root),
        "cdi": partial(CdiDevices, root, vendors),
    }
    yield from ((name, make) for name, make in shipped.items() if name not in points)


def _load_entry_point(point: EntryPoint, root: Path) -> Plugin:
    maker = point.load()
    if not (isinstance(maker, type) and issubclass(maker, Plugin)):
        raise InputError(f"{point.value} is not a subclass of treadle.devices.Plugin")
    return maker(root)
