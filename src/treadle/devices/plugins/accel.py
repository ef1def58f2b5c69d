"""Whatever is in the kernel's `accel` class, such as NPUs and Gaudi cards."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from treadle.devices.files import numbered, pci_place
from treadle.devices.plugin import Plugin
from treadle.model.devices import Device

KIND = "accel"


class Accelerators(Plugin):
    def devices(self) -> Iterable[Device]:
        folders = numbered(self.root / "sys/class/accel", "accel")
        buses = [pci_place(folder)[0] for _, folder in folders]
        # The kernel numbers them in the order of probing, so a bus id is the steadier name.
        return [
            self._device(bus if bus and buses.count(bus) == 1 else str(number), number, folder)
            for bus, (number, folder) in zip(buses, folders, strict=True)
        ]

    def drivers(self) -> Mapping[str, Sequence[str]]:
        return {"accel": ()}

    def _device(self, name: str, number: int, folder: Path) -> Device:
        paths = [self.root / f"dev/accel/accel{number}", *self.root.glob(f"dev/accel/accel_controlD{number}")]
        driver = folder / "device/driver"
        bus_id, numa_node = pci_place(folder)
        model = driver.resolve().name if driver.is_symlink() else ""
        return Device(KIND, name, tuple(map(str, paths)), bus_id=bus_id, numa_node=numa_node, status="OK", model=model)
