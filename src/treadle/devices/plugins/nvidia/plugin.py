"""The NVIDIA plugin. NVML is loaded only on a machine that has the driver."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.devices.plugin import Plugin
from treadle.devices.plugins.cdi import SpecFolders
from treadle.devices.plugins.nvidia import driver
from treadle.devices.plugins.nvidia.faults import Faults
from treadle.devices.visible import index_list, selected
from treadle.model.attributes import Attribute
from treadle.model.devices import Device, DeviceUse
from treadle.model.errors import TreadleError
from treadle.model.runtime import DeviceMount, RuntimeSpec

if TYPE_CHECKING:
    from treadle.devices.plugins.nvidia.session import NvmlSession

RECONNECT_S = 60  # NVML sees that a lost GPU is back only in a new session


class NvidiaGpus(Plugin):
    """Lists GPUs through an NVML session, and from /proc where NVML cannot."""

    def __init__(self, root: Path, faults: Faults, ignored_xids: tuple[int, ...]) -> None:
        super().__init__(root)
        self._faults = faults
        self._ignored_xids = ignored_xids
        self._session: NvmlSession | None = None
        self._cdi = SpecFolders(root)
        self._problems: list[str] = []
        # As NVML last said:
        self._devices: list[Device] = []
        self._order: list[str] = []
        self._slices: dict[str, dict[str, str]] = {}

    def devices(self) -> Iterable[Device]:
        if self._session and self._session.needs_restart and time.monotonic() >= self._session.since_s + RECONNECT_S:
            self._session.devices()  # for the Xids that it has heard
            self.close()
        if self._session is None:
            self._problems = []
            if not driver.is_loaded(self.root):
                return []
            from treadle.devices.plugins.nvidia.session import NvmlSession

            try:
                self._session = NvmlSession(self.root, self._faults, self._ignored_xids)
            except TreadleError as error:  # as after an upgrade of its library, which harms no running task
                self._problems = [str(error)]
                known = self._devices or self._probed()
                return [replace(gpu, healthy=False, draining=not gpu.failed, status=str(error)) for gpu in known]
        session = self._session
        self._devices, self._order, self._slices = session.devices(), session.order, session.slices
        self._problems = session.problems
        lost = [gpu for gpu in self._probed() if gpu.id not in self._order] if session.problems else []
        self._devices += [replace(gpu, healthy=False, status="NVML cannot reach it") for gpu in lost]
        return self._devices

    def _probed(self) -> list[Device]:
        return [gpu for gpu in driver.probed_gpus(self.root) if os.access(gpu.paths[0], os.R_OK)]

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        uuids = ",".join(device.id for device in devices)
        paths = [*driver.shared_files(self.root), *(path for device in devices for path in device.paths)]
        env, files = {"CUDA_VISIBLE_DEVICES": uuids}, tuple(map(DeviceMount, paths))
        # An image needs the driver's libraries. NVIDIA's toolkit offers them through CDI, or else through its runtime.
        ids = ["all"] if driver.is_wsl(self.root) else [device.id for device in devices]
        names = tuple(f"{driver.KIND}={each}" for each in ids)
        if all(name in self._cdi.entries() for name in names):
            return RuntimeSpec(env=env, devices=files, cdi_devices=names)
        return RuntimeSpec("nvidia", env | {"NVIDIA_VISIBLE_DEVICES": ",".join(ids)}, files)

    def indexes(self, devices: Sequence[Device], *, filtered: bool) -> Mapping[str, str]:
        """The UUIDs stay where CUDA has no index for a device, or may count others differently than NVML does."""
        own = [device.id for device in devices]
        filtered = filtered and not driver.is_wsl(self.root)
        counted = {gpu.id for gpu in self._devices if gpu.healthy and gpu.id in self._order}
        if not counted.issuperset(own if filtered else [*own, *self._order]):
            return {}
        indexes = index_list(own, self._order, filtered=filtered)
        return {"CUDA_VISIBLE_DEVICES": indexes, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def hides(self, device: Device, env: Mapping[str, str]) -> bool:
        text = env.get("CUDA_VISIBLE_DEVICES")
        if text is None:
            return False
        older = {f"MIG-{gpu}/{at}": uuid for gpu, slices in self._slices.items() for at, uuid in slices.items()}
        text = ",".join(older.get(entry.strip(), entry) for entry in text.split(","))
        named = selected(text, self._order or [gpu.id for gpu in self._probed()], older.values())
        return not any(device.id in (uuid, *self._slices.get(uuid, {}).values()) for uuid in named)

    def variables(self) -> Mapping[str, str | None]:
        return {"CUDA_VISIBLE_DEVICES": "", "NVIDIA_VISIBLE_DEVICES": "void"}

    def drivers(self) -> Mapping[str, Sequence[str]]:
        return dict.fromkeys(driver.NAMES, tuple(str(self.root / name) for name in driver.CONTROL_FILES))

    def node_attributes(self) -> Iterable[Attribute]:
        return self._session.versions if self._session else ()

    def usage(self) -> Mapping[str, DeviceUse]:
        return self._session.usage() if self._session else {}

    def problems(self) -> Iterable[str]:
        return self._problems

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
