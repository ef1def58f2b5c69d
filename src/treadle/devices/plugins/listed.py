"""Devices that treadle.toml lists."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from treadle.devices.files import spec_under, under
from treadle.devices.plugin import Plugin
from treadle.devices.plugins import nec
from treadle.model.attributes import Attribute
from treadle.model.devices import Device
from treadle.model.runtime import DeviceMount, RuntimeSpec, merge
from treadle.model.settings.node import DeviceScript, ListedDevice


class ListedDevices(Plugin):
    def __init__(self, root: Path, entries: Sequence[ListedDevice]) -> None:
        super().__init__(root)
        self._listed: list[tuple[Device, ListedDevice]] = []
        counts: Counter[str] = Counter()
        for entry in entries:
            for _ in range(entry.count):
                self._listed.append((self._device(entry, entry.id or str(counts[entry.kind])), entry))
                counts[entry.kind] += 1
        self._entries = {device.name: entry for device, entry in self._listed}

    def _device(self, entry: ListedDevice, name: str) -> Device:
        return Device(
            entry.kind,
            name,
            tuple(under(self.root, path) for path in entry.paths),
            numa_node=entry.numa_node,
            status="OK",
            model=entry.model,
            memory_mib=entry.memory_mib,
            attributes=tuple(_attribute(key, value) for key, value in entry.attributes.items()),
            links=entry.links,
        )

    def devices(self) -> Iterable[Device]:
        return [device for device, _ in self._listed]

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        return declared_spec(self.root, [(device, self._entries[device.name]) for device in devices])

    def variables(self) -> Mapping[str, str | None]:
        return {entry.variable: "" for entry in self._entries.values() if entry.variable}

    def hides(self, device: Device, env: Mapping[str, str]) -> bool:
        return is_hidden(device, self._entries[device.name].variable, env)


def is_hidden(device: Device, variable: str, env: Mapping[str, str]) -> bool:
    """Whether the variable that would tell a task its ids is set for the agent itself, and leaves this one out."""
    return variable in env and device.id not in env[variable].replace(" ", "").split(",")


def declared_spec(root: Path, granted: Sequence[tuple[Device, ListedDevice | DeviceScript]]) -> RuntimeSpec:
    """What the settings say that these devices need. A file that they mount their own way is not mounted again."""
    ids: dict[str, list[str]] = {}
    files = []
    for device, entry in granted:
        if entry.variable:
            ids.setdefault(entry.variable, []).append(device.id)
        placed = {under(root, file.host_path) for file in entry.spec.devices}
        files += [DeviceMount(path) for path in device.paths if path not in placed]
    specs = [RuntimeSpec(env={name: ",".join(own) for name, own in ids.items()}, devices=tuple(files))]
    if slots := [device.id for device, _ in granted if device.kind == nec.KIND]:
        specs.append(nec.slots_spec(root, slots))
    return merge(*specs, *(spec_under(root, entry.spec) for _, entry in granted))


def _attribute(name: str, value: str | bool | float) -> Attribute:
    if isinstance(value, bool):
        return Attribute(name, str(value).lower(), "boolean")
    return Attribute(name, str(value), "string" if isinstance(value, str) else "number")
