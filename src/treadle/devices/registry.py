"""Which plugins there are."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from treadle.devices.plugin import Plugin
from treadle.model.errors import InputError
from treadle.model.settings.devices import DeviceSettings

GROUP = "treadle.devices"
SHIPPED = {
    "nec": "treadle.devices.nec:VectorEngines",
}


def plugins(settings: DeviceSettings, root: Path) -> Iterator[tuple[str, Callable[[], Plugin]]]:
    """Each plugin's name and maker, the most particular first: of two that see one device, the earlier has it."""
    points = {point.name: point for point in sorted(entry_points(group=GROUP), key=lambda point: point.name)}
    for name, target in SHIPPED.items():
        points.setdefault(name, EntryPoint(name, target, GROUP))
    for name, point in points.items():
        yield name, partial(_load, point, root)


def _load(point: EntryPoint, root: Path) -> Plugin:
    plugin = point.load()(root)
    if not isinstance(plugin, Plugin):
        raise InputError(f"{point.value} is not a subclass of treadle.devices.Plugin")
    return plugin
