"""NEC Vector Engines, from /dev/veslot<N> and the driver's sysfs folders."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from treadle.devices.files import device_file, numbered, pci_place, read_number, read_text
from treadle.devices.plugin import Plugin
from treadle.model.attributes import Attribute
from treadle.model.devices import Device
from treadle.model.runtime import DeviceMount, RuntimeSpec, VolumeMount

KIND = "nec.com/ve"
OS_STATES = {0: "ONLINE", 1: "OFFLINE", 2: "INITIALIZING", 3: "TERMINATING"}
HARDWARE_STATES = {0: "UNINITIALIZED", 1: "ONLINE", 2: "OFFLINE", 3: "MAINTENANCE", 4: "UNAVAILABLE"}


class VectorEngines(Plugin):
    def devices(self) -> Iterable[Device]:
        return [self._card(str(slot), link) for slot, link in numbered(self.root / "dev", "veslot")]

    def _card(self, slot: str, link: Path) -> Device:
        file = device_file(link)
        if file is None:
            return Device(KIND, slot, (str(link),), healthy=False, status=f"{link} does not lead to a device file")
        folder = self.root / f"sys/dev/{file.type}/{file.major}:{file.minor}"
        if not folder.exists():
            folder = self.root / f"sys/class/ve/ve{file.minor}"
        status = _status(folder)
        bus_id, numa_node = pci_place(folder)
        attributes = (
            Attribute("serial", read_text(folder / "serial")),
            Attribute("cores", str(read_number(folder / "num_of_core") or ""), "number"),
            Attribute("firmware", read_text(folder / "fw_version")),
        )
        return Device(
            KIND,
            slot,
            tuple(dict.fromkeys((str(link), str(link.resolve())))),
            bus_id=bus_id,
            numa_node=numa_node,
            healthy=status == "ONLINE",
            status=status,
            model=read_text(folder / "ve_arch_class").upper(),
            memory_mib=(read_number(folder / "memory_size") or 0) * 1024,
            attributes=tuple(each for each in attributes if each.value and each.value.isprintable()),
        )

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        return slots_spec(self.root, [device.id for device in devices])

    def variables(self) -> Mapping[str, str | None]:
        inherited = ("VE_NODE_NUMBER", "VEDA_VISIBLE_DEVICES", "_VECORELIST", "_VENUMALIST")
        return {"_VENODELIST": "", **dict.fromkeys(inherited)}

    def hides(self, device: Device, env: Mapping[str, str]) -> bool:
        return device.id not in env.get("_VENODELIST", device.id).split()

    def node_attributes(self) -> Iterable[Attribute]:
        version = read_text(self.root / "sys/module/ve_drv/version")
        return [Attribute("nec.driver", version, "version")] if version else []


def slots_spec(root: Path, slots: Sequence[str]) -> RuntimeSpec:
    """What `ve_exec` needs: each slot's link and the file behind it, and the sockets of the cards' operating system."""
    links = [link for slot in slots if (link := root / f"dev/veslot{slot}").exists()]
    sockets = root / "var/opt/nec/ve/veos"
    return RuntimeSpec(
        env={"VE_NODE_NUMBER": slots[0], "_VENODELIST": " ".join(slots), "VEDA_VISIBLE_DEVICES": ",".join(slots)},
        devices=tuple(DeviceMount(str(path)) for link in links for path in (link, link.resolve())),
        mounts=(VolumeMount(str(sockets)),) if sockets.is_dir() else (),
    )


def _status(folder: Path) -> str:
    try:
        status = _state(folder / "os_state", OS_STATES)
        hardware = _state(folder / "ve_state", HARDWARE_STATES) if (folder / "ve_state").exists() else "ONLINE"
    except OSError as error:
        return f"{error.filename or folder}: {error.strerror}"
    return status if hardware == "ONLINE" else f"{status}, hardware {hardware}"


def _state(path: Path, names: Mapping[int, str]) -> str:
    """The driver writes a decimal number. Hadoop takes it for a raw byte, so trees made for Hadoop hold one."""
    raw = path.read_bytes()
    text = raw.strip()
    if text.isdigit() and len(text) < 20:
        number = int(text)
    elif len(text) == 1:
        number = text[0]
    else:
        return f"Unknown ({text.decode(errors='replace')[:20] or 'empty'})"
    return names.get(number, f"Unknown ({number})")
