"""Calls one plugin on a thread of its own, and checks its answers. A plugin that fails loses only its own devices."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from itertools import islice
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.devices.files import device_file
from treadle.devices.plugin import Plugin
from treadle.model.attributes import NODE_PREFIX, Attribute, check_attribute
from treadle.model.devices import Device, DeviceUse
from treadle.model.errors import InputError, TreadleError
from treadle.model.resources import CPU, MEMORY
from treadle.model.runtime import RuntimeSpec
from treadle.model.settings.node import MAX_DEVICES

_Result = TypeVar("_Result")
_MAX_PROBLEMS = 5  # told at once


class PluginScan(Struct, frozen=True):
    """All that one plugin reports in one scan."""

    devices: tuple[Device, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    usage: dict[str, DeviceUse] = {}  # by id
    variables: dict[str, str | None] = {}
    problems: tuple[str, ...] = ()
    hidden: frozenset[str] = frozenset()  # by name
    drivers: dict[str, tuple[str, ...]] = {}


def _scan(plugin: Plugin) -> PluginScan:
    """Asks a plugin what it has, and checks the answer."""
    devices = tuple(islice(plugin.devices(), MAX_DEVICES + 1))
    if len(devices) > MAX_DEVICES:
        raise InputError(f"it lists more than {MAX_DEVICES:,} devices")
    scan = PluginScan(
        devices,
        tuple(plugin.node_attributes()),
        dict(plugin.usage()),
        dict(plugin.variables()),
        tuple(plugin.problems()),
        frozenset(device.name for device in devices if plugin.hides(device, os.environ)),
        {name: tuple(paths) for name, paths in plugin.drivers().items()},
    )
    scan = msgspec.convert(msgspec.to_builtins(scan), PluginScan)  # checks the types
    RuntimeSpec(env={name: value or "" for name, value in scan.variables.items()})
    for name, count in Counter(device.name for device in scan.devices).most_common(1):
        if count > 1:
            raise InputError(f"it lists {name} twice")
    for device in scan.devices:
        check_device(device)
    attributes = tuple(replace(attribute, prefix=NODE_PREFIX) for attribute in scan.attributes)
    for attribute in attributes:
        check_attribute(attribute)
    return replace(scan, devices=tuple(map(_with_files, scan.devices)), attributes=attributes)


def check_device(device: Device) -> None:
    if not re.fullmatch(r"[A-Za-z][\w./-]{0,254}", device.kind) or device.kind in (CPU, MEMORY):
        raise InputError(f"{device.kind!r} is not a kind of device; write it like vendor.com/fpga")
    if not re.fullmatch(r"\w[\w.:/-]{0,254}", device.id):
        raise InputError(f"{device.id!r} is not the id of a device; use letters, digits and _.:/-")
    for attribute in device.attributes:
        check_attribute(attribute)


def _with_files(device: Device) -> Device:
    """Adds the major and minor numbers of its first file. If any file cannot be opened, it is unhealthy."""
    for path in device.paths:
        file = device_file(path) if path.startswith("/") else None
        if file and device.major is None:
            device = replace(device, major=file.major, minor=file.minor)
        if device.healthy and not (file and os.access(path, os.R_OK)):
            cause = (
                "may not be opened" if file else "is not a device file" if os.access(path, os.F_OK) else "is missing"
            )
            device = replace(device, healthy=False, status=f"{path} {cause}")
    return device


class PluginWorker:
    """One plugin, its queue of calls, and its latest scan.

    The thread is a daemon, unlike an executor's, as a call stuck in a driver must not keep the process alive.
    """

    def __init__(self, name: str, make: Callable[[], Plugin], timeout_s: float) -> None:
        self.name = name
        self._make = make
        self._plugin: Plugin | None = None
        self._timeout_s = timeout_s
        self._calls: SimpleQueue[tuple[Callable[[Plugin], Any], Future[Any]]] = SimpleQueue()
        self._lock = Lock()
        self._unanswered = 0
        self._busy_since_s = 0.0
        self._scanning: Future[PluginScan] | None = None
        self.known = PluginScan()  # what the plugin last reported
        self.idle = False  # it found no device, and reported no problem

    def start_scan(self) -> Future[PluginScan]:
        if self._scanning is None or self._scanning.done():  # a plugin that hangs is not asked again
            self._scanning = self._submit(_scan)
        return self._scanning

    def finish_scan(self, answer: Future[PluginScan], held: set[str]) -> str:
        """Returns the plugin's problem, if any. A device that it no longer lists stays known, as unhealthy."""
        try:
            fresh = self.result(answer)
            problem = f"plugin {self.name}: {_summary(fresh.problems)}" if fresh.problems else ""
            status = "no longer found" + (problem and f" ({problem})")
        except TreadleError as error:  # the hardware may be fine, so running tasks keep their devices
            in_use = tuple(device for device in self.known.devices if device.name in held)
            fresh = replace(self.known, devices=in_use, usage={})
            problem = status = str(error)
        gone = (replace(device, healthy=False, draining=False, status=status) for device in self.known.devices)
        devices = {device.name: device for device in gone}
        devices.update((device.name, device) for device in fresh.devices)
        self.known = replace(fresh, devices=tuple(devices.values()))
        self.idle = not devices and not problem
        return problem

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        return self.result(self._submit(lambda plugin: plugin.spec(devices)))

    def indexes(self, devices: Sequence[Device], *, filtered: bool) -> dict[str, str]:
        return self.result(self._submit(lambda plugin: dict(plugin.indexes(devices, filtered=filtered))))

    def allocate(self, devices: list[Device]) -> RuntimeSpec:
        """If this raises, the plugin is owed no release."""

        def call(plugin: Plugin) -> RuntimeSpec:
            spec = plugin.allocate(devices)
            if not isinstance(spec, RuntimeSpec):
                plugin.release(devices)
                raise InputError(f"allocate returned {type(spec).__name__}, not a RuntimeSpec")
            return spec

        answer = self._submit(call)
        try:
            return self.result(answer)
        except TreadleError:
            if not answer.cancel():  # it is still running, and may yet allocate
                self._submit(lambda plugin: None if answer.exception() else plugin.release(devices))
            raise

    def release(self, devices: list[Device]) -> Future[None]:
        return self._submit(lambda plugin: plugin.release(devices))

    def close(self) -> Future[None]:
        self.known, self.idle = PluginScan(variables=self.known.variables), False
        return self._submit(lambda plugin: plugin.close())

    def _submit(self, call: Callable[[Plugin], _Result]) -> Future[_Result]:
        """Queues a call. Calls run in order, however late, unless cancelled."""
        future: Future[_Result] = Future()
        with self._lock:
            self._calls.put((call, future))
            self._unanswered += 1
            if self._unanswered == 1:
                self._busy_since_s = time.monotonic()
                Thread(target=self._serve, name=f"plugin {self.name}", daemon=True).start()
        return future

    def result(self, future: Future[_Result]) -> _Result:
        """Waits for a call, until it or one before it has overrun. Raises TreadleError."""
        while not future.done():
            left_s = self._busy_since_s + self._timeout_s - time.monotonic()
            if left_s <= 0:
                raise TreadleError(f"plugin {self.name} gave no answer in {self._timeout_s:g} s")
            wait([future], left_s)
        if error := future.exception():
            cause = error if isinstance(error, TreadleError) else f"{type(error).__name__}: {error}"
            raise TreadleError(f"plugin {self.name} failed: {cause}") from error
        return future.result()

    def _serve(self) -> None:
        while True:
            call, future = self._calls.get()
            if future.set_running_or_notify_cancel():
                try:
                    self._plugin = self._plugin or self._make()
                    future.set_result(call(self._plugin))
                except BaseException as error:  # even a plugin's sys.exit
                    future.set_exception(error)
            with self._lock:
                self._busy_since_s = time.monotonic()
                self._unanswered -= 1
                if not self._unanswered:
                    return


def _summary(problems: Sequence[str]) -> str:
    more = len(problems) - _MAX_PROBLEMS
    return "; ".join(problems[:_MAX_PROBLEMS]) + (f"; and {more:,} more" if more > 0 else "")
