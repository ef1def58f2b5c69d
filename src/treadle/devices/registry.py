"""Which plugins there are."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from treadle.devices.plugin import Plugin
from treadle.devices.plugins import nec
from treadle.devices.plugins.accel import Accelerators
from treadle.devices.plugins.amd import AmdGpus
from treadle.devices.plugins.cdi import CdiDevices
from treadle.devices.plugins.listed import ListedDevices
from treadle.devices.plugins.nvidia.faults import Faults
from treadle.devices.plugins.nvidia.plugin import NvidiaGpus
from treadle.devices.plugins.script import ScriptedDevices
from treadle.model.errors import InputError
from treadle.model.settings.node import DeviceScript, DeviceSettings

GROUP = "treadle.devices"
_GPU_VENDORS = {"nvidia": "nvidia.com", "amd": "amd.com"}  # by plugin
_SCRIPT_SHARE = 0.9  # of a call's time limit, so that the script is stopped before its plugin is given up


def plugins(settings: DeviceSettings, root: Path, faults: Faults) -> Iterator[tuple[str, Callable[[], Plugin]]]:
    """Each plugin's name and maker, the most particular first: of two that see one device, the earlier has it."""
    if settings.listed:
        yield "listed", partial(ListedDevices, root, settings.listed)
    scripts = list(settings.scripts)
    if hadoops := os.environ.get("NEC_VE_GET_SCRIPT_PATH"):
        scripts.append(DeviceScript(nec.KIND, (hadoops,)))
    for number, script in enumerate(scripts, 1):
        yield f"script{number}", partial(ScriptedDevices, root, script, settings.timeout_ms / 1000 * _SCRIPT_SHARE)
    points = {point.name: point for point in sorted(entry_points(group=GROUP), key=lambda point: point.name)}
    for name, point in points.items():
        yield name, partial(_load, point, root)
    vendors = [vendor for name, vendor in _GPU_VENDORS.items() if name not in settings.skip]
    shipped: dict[str, Callable[[], Plugin]] = {
        "nvidia": partial(NvidiaGpus, root, faults, settings.ignored_xids),
        "amd": partial(AmdGpus, root),
        "nec": partial(nec.VectorEngines, root),
        "accel": partial(Accelerators, root),
        "cdi": partial(CdiDevices, root, vendors),
    }
    yield from ((name, make) for name, make in shipped.items() if name not in points)


def _load(point: EntryPoint, root: Path) -> Plugin:
    maker = point.load()
    if not (isinstance(maker, type) and issubclass(maker, Plugin)):
        raise InputError(f"{point.value} is not a subclass of treadle.devices.Plugin")
    return maker(root)
