"""One plugin, as the inventory deals with it."""

from collections.abc import Sequence
from concurrent.futures import Future

from msgspec.structs import replace

from treadle.devices.plugin import Plugin
from treadle.devices.survey import PluginScan, _scan
from treadle.devices.worker import Worker
from treadle.model.devices import Device
from treadle.model.errors import InputError, TreadleError
from treadle.model.runtime import RuntimeSpec

_MAX_PROBLEMS = 5  # told at once


class Source:
    """A plugin, and what it last said."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.known = PluginScan()
        self.asked: Future[PluginScan] | None = None
        self.idle = False  # it found nothing, and had no trouble

    def ask(self) -> Future[PluginScan]:
        if self.asked is None or self.asked.done():  # a plugin that hangs gathers no pile of calls
            self.asked = self.worker.submit(_scan)
        return self.asked

    def hear(self, answer: Future[PluginScan], held: set[str]) -> str:
        """Returns the plugin's problem, if any. A device that it no longer lists stays known, as unhealthy."""
        try:
            fresh = self.worker.result(answer)
            problem = f"plugin {self.worker.name}: {_summary(fresh.problems)}" if fresh.problems else ""
            status = "no longer found" + (problem and f" ({problem})")
        except TreadleError as error:  # which says nothing against the hardware, so running tasks keep theirs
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
        return self.worker.result(self.worker.submit(lambda plugin: plugin.spec(devices)))

    def indexes(self, devices: Sequence[Device], *, filtered: bool) -> dict[str, str]:
        return self.worker.result(self.worker.submit(lambda plugin: dict(plugin.indexes(devices, filtered=filtered))))

    def allocate(self, devices: list[Device]) -> RuntimeSpec:
        """If this raises, the plugin is owed no release."""

        def call(plugin: Plugin) -> RuntimeSpec:
            spec = plugin.allocate(devices)
            if not isinstance(spec, RuntimeSpec):
                plugin.release(devices)
                raise InputError(f"allocate returned {type(spec).__name__}, not a RuntimeSpec")
            return spec

        answer = self.worker.submit(call)
        try:
            return self.worker.result(answer)
        except TreadleError:
            if not answer.cancel():  # it may yet return, to nobody
                self.worker.submit(lambda plugin: None if answer.exception() else plugin.release(devices))
            raise

    def release(self, devices: list[Device]) -> Future[None]:
        return self.worker.submit(lambda plugin: plugin.release(devices))

    def close(self) -> Future[None]:
        self.known, self.idle = PluginScan(variables=self.known.variables), False
        return self.worker.submit(lambda plugin: plugin.close())


def _summary(problems: Sequence[str]) -> str:
    more = len(problems) - _MAX_PROBLEMS
    return "; ".join(problems[:_MAX_PROBLEMS]) + (f"; and {more:,} more" if more > 0 else "")
