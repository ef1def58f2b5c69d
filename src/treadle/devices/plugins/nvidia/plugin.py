"""The NVIDIA plugin. NVML is loaded only on a machine that has the driver."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.devices.cdi import SpecFolders
from treadle.devices.plugin import Plugin
from treadle.model.attributes import Attribute
from treadle.model.devices import Device, DeviceUse
from treadle.model.runtime import DeviceMount, RuntimeSpec

if TYPE_CHECKING:
    from treadle.devices.plugins.nvidia.session import Session

SHARED_FILES = ("nvidiactl", "nvidia-modeset", "nvidia-uvm", "nvidia-uvm-tools")
QUARANTINE_S = 300  # after a GPU's latest fault
RECONNECT_S = 60  # NVML sees that a lost GPU is back only in a new session


class NvidiaGpus(Plugin):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._session: Session | None = None
        self._faults: dict[str, tuple[str, float]] = {}  # by UUID: what, and when
        self._cdi = SpecFolders(root)

    def devices(self) -> Iterable[Device]:
        now_s = time.monotonic()
        if self._session and self._session.troubled and now_s >= self._session.since_s + RECONNECT_S:
            self.close()
        if self._session is None:
            if not (self.root / "dev/nvidiactl").exists() and not (self.root / "proc/driver/nvidia/gpus").exists():
                return []
            from treadle.devices.plugins.nvidia.session import Session

            self._session = Session(self.root)
        devices = self._session.devices()
        self._faults.update((uuid, (fault, now_s)) for uuid, fault in self._session.faults())
        self._faults = {uuid: pair for uuid, pair in self._faults.items() if now_s < pair[1] + QUARANTINE_S}
        return [
            replace(device, healthy=False, status=self._faults[device.id][0]) if device.id in self._faults else device
            for device in devices
        ]

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        uuids = ",".join(device.id for device in devices)  # indexes would shift under a device filter
        shared = [str(path) for name in SHARED_FILES if (path := self.root / "dev" / name).exists()]
        files = tuple(map(DeviceMount, [*shared, *(path for device in devices for path in device.paths)]))
        # An image needs the driver's libraries. NVIDIA's toolkit offers them through CDI, or else through its runtime.
        if all(device.name in self._cdi.entries() for device in devices):
            names = tuple(device.name for device in devices)
            return RuntimeSpec(env={"CUDA_VISIBLE_DEVICES": uuids}, devices=files, cdi_devices=names)
        return RuntimeSpec("nvidia", {"CUDA_VISIBLE_DEVICES": uuids, "NVIDIA_VISIBLE_DEVICES": uuids}, files)

    def variables(self) -> Mapping[str, str | None]:
        return {"CUDA_VISIBLE_DEVICES": "", "NVIDIA_VISIBLE_DEVICES": "void"}

    def node_attributes(self) -> Iterable[Attribute]:
        return self._session.versions if self._session else ()

    def usage(self) -> Mapping[str, DeviceUse]:
        return self._session.usage() if self._session else {}

    def problems(self) -> Iterable[str]:
        return self._session.problems if self._session else ()

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
