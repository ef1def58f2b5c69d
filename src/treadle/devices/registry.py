"""Which plugins there are."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from treadle.devices.plugin import Plugin
from treadle.devices.plugins import nec
from treadle.devices.plugins.listed import ListedDevices
from treadle.devices.plugins.script import ScriptedDevices
from treadle.model.errors import InputError
from treadle.model.settings.devices import DeviceScript, DeviceSettings

GROUP = "treadle.devices"
SHIPPED = {
    "nvidia": "treadle.devices.plugins.nvidia.plugin:NvidiaGpus",
    "amd": "treadle.devices.plugins.amd:AmdGpus",
    "nec": "treadle.devices.plugins.nec:VectorEngines",
    "accel": "treadle.devices.plugins.accel:Accelerators",
    "cdi": "treadle.devices.plugins.cdi:CdiDevices",
}
_SCRIPT_SHARE = 0.9  # of a call's time limit, so that the script is stopped before its plugin is given up


def plugins(settings: DeviceSettings, root: Path) -> Iterator[tuple[str, Callable[[], Plugin]]]:
    """Each plugin's name and maker, the most particular first: of two that see one device, the earlier has it."""
    if settings.listed:
        yield "listed", partial(ListedDevices, root, settings.listed)
    scripts = list(settings.scripts)
    if hadoops := os.environ.get("NEC_VE_GET_SCRIPT_PATH"):
        scripts.append(DeviceScript(nec.KIND, (hadoops,)))
    for number, script in enumerate(scripts, 1):
        yield f"script{number}", partial(ScriptedDevices, root, script, settings.timeout_ms / 1000 * _SCRIPT_SHARE)
    points = {point.name: point for point in sorted(entry_points(group=GROUP), key=lambda point: point.name)}
    for name, target in SHIPPED.items():
        points.setdefault(name, EntryPoint(name, target, GROUP))
    for name, point in points.items():
        yield name, partial(_load, point, root)


def _load(point: EntryPoint, root: Path) -> Plugin:
    maker = point.load()
    if not (isinstance(maker, type) and issubclass(maker, Plugin)):
        raise InputError(f"{point.value} is not a subclass of treadle.devices.Plugin")
    return maker(root)
