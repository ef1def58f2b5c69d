"""What NVML says, from when it is started until it is let go."""

import time
from collections.abc import Iterator
from ctypes import addressof
from pathlib import Path
from typing import NamedTuple

import pynvml as nvml
from msgspec.structs import replace

from treadle.devices.files import read_number, read_text
from treadle.devices.plugins.nvidia.library import Handle, load, optional, unload
from treadle.devices.plugins.nvidia.links import bus_id, link_scores
from treadle.model.attributes import Attribute
from treadle.model.devices import Device, DeviceUse

KIND = "nvidia.com/gpu"
APPLICATION_XIDS = (13, 31, 43, 45, 68, 109)  # a program's own faults, which leave the GPU sound
_WHOLE_GPU = 0xFFFFFFFF  # in place of an instance's id
_MAX_EVENTS = 1000  # in one scan


class _Part(NamedTuple):
    """A GPU, or a slice of one."""

    device: Device
    handle: Handle
    gpu: Handle
    instance: int = _WHOLE_GPU


class Session:
    def __init__(self, root: Path) -> None:
        load()
        self._root = root
        self._events = optional(nvml.nvmlEventSetCreate)
        self.since_s = time.monotonic()
        self.problems: list[str] = []
        self.versions = tuple(_versions())
        self._gpus = list(self._find_gpus())
        self._links = link_scores({gpu.device.id: gpu.handle for gpu in self._gpus})
        self._parts: list[_Part] = []  # those that answered the latest scan
        self.troubled = False

    def devices(self) -> list[Device]:
        self._parts, silent = [], []
        for gpu in self._gpus:
            try:
                self._parts += self._parts_of(gpu)
            except nvml.NVMLError as error:
                silent.append(replace(gpu.device, healthy=False, status=str(error)))
        self.troubled = bool(silent or self.problems)
        return [part.device for part in self._parts] + silent

    def faults(self) -> Iterator[tuple[str, str]]:
        """The UUID and the fault, of those since the last call."""
        for _ in range(_MAX_EVENTS if self._events else 0):
            event = optional(nvml.nvmlEventSetWait, self._events, 0)
            if event is None:
                return
            is_xid = event.eventType == nvml.nvmlEventTypeXidCriticalError
            if not event.device or (is_xid and event.eventData in APPLICATION_XIDS):
                continue
            for part in self._parts:
                same_gpu = addressof(part.gpu.contents) == addressof(event.device.contents)
                if same_gpu and (part.instance == _WHOLE_GPU or event.gpuInstanceId in (_WHOLE_GPU, part.instance)):
                    yield part.device.id, f"Xid {event.eventData}" if is_xid else "uncorrectable ECC error"

    def usage(self) -> dict[str, DeviceUse]:
        return {part.device.id: _use(part.handle) for part in self._parts}

    def close(self) -> None:
        if self._events:
            optional(nvml.nvmlEventSetFree, self._events)
        unload()

    def _find_gpus(self) -> Iterator[_Part]:
        try:
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            count = 0
            self.problems.append(f"NVML cannot count the GPUs: {error}")
        for index in range(count):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                yield _Part(self._describe(handle, index), handle, handle)
            except nvml.NVMLError_NoPermission:  # an outer scheduler or container keeps it from us
                continue
            except nvml.NVMLError as error:
                self.problems.append(f"GPU {index}: {error}")
                continue
            supported = optional(nvml.nvmlDeviceGetSupportedEventTypes, handle) or 0
            wanted = supported & (nvml.nvmlEventTypeXidCriticalError | nvml.nvmlEventTypeDoubleBitEccError)
            if wanted and self._events:
                optional(nvml.nvmlDeviceRegisterEvents, handle, wanted, self._events)

    def _describe(self, handle: Handle, index: int) -> Device:
        bus = bus_id(optional(nvml.nvmlDeviceGetPciInfo, handle))
        attributes = [Attribute("index", str(index), "number")]
        if capability := optional(nvml.nvmlDeviceGetCudaComputeCapability, handle):
            attributes.append(Attribute("capability", "{}.{}".format(*capability), "version"))
        return Device(
            KIND,
            nvml.nvmlDeviceGetUUID(handle),
            (str(self._root / f"dev/nvidia{nvml.nvmlDeviceGetMinorNumber(handle)}"),),
            bus_id=bus,
            numa_node=read_number(self._root / "sys/bus/pci/devices" / bus / "numa_node"),
            model=nvml.nvmlDeviceGetName(handle),
            memory_mib=_memory_mib(handle),
            attributes=tuple(attributes),
        )

    def _parts_of(self, gpu: _Part) -> list[_Part]:
        """Raises NVMLError if the GPU does not answer."""
        try:
            sliced = nvml.nvmlDeviceGetMigMode(gpu.handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE
        except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
            sliced = False
        ailment = _ailment(gpu.handle)
        device = replace(gpu.device, healthy=not ailment, status=ailment or "OK")
        if not sliced:
            return [gpu._replace(device=replace(device, links=self._links[device.id]))]
        places = range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu.handle))
        handles = (optional(nvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu.handle, place) for place in places)
        slices = [self._slice(device, gpu.handle, handle) for handle in handles if handle]
        return slices or [gpu._replace(device=replace(device, healthy=False, status="in MIG mode, with no slices"))]

    def _slice(self, whole: Device, gpu: Handle, handle: Handle) -> _Part:
        instance = nvml.nvmlDeviceGetGpuInstanceId(handle)
        prefix = f"gpu{nvml.nvmlDeviceGetMinorNumber(gpu)}/gi{instance}"
        keys = (f"{prefix}/ci{nvml.nvmlDeviceGetComputeInstanceId(handle)}/access", f"{prefix}/access")
        table = read_text(self._root / "proc/driver/nvidia-caps/mig-minors").split()
        minors = dict(zip(table[::2], table[1::2], strict=False))
        files = [str(self._root / f"dev/nvidia-caps/nvidia-cap{minors.get(key, '?')}") for key in keys]
        device = replace(
            whole,
            id=nvml.nvmlDeviceGetUUID(handle),
            paths=(*files, *whole.paths),
            model=nvml.nvmlDeviceGetName(handle),
            memory_mib=_memory_mib(handle),
            attributes=(*whole.attributes, Attribute("mig", "true", "boolean")),
        )
        return _Part(device, handle, gpu, instance)


def _versions() -> Iterator[Attribute]:
    if driver := optional(nvml.nvmlSystemGetDriverVersion):
        yield Attribute("nvidia.driver", driver, "version")
    if cuda := optional(nvml.nvmlSystemGetCudaDriverVersion):
        yield Attribute("cuda", f"{cuda // 1000}.{cuda % 1000 // 10}", "version")


def _memory_mib(handle: Handle) -> int:
    memory = optional(nvml.nvmlDeviceGetMemoryInfo, handle)
    return int(memory.total) >> 20 if memory else 0


def _ailment(handle: Handle) -> str:
    _, _, pending, failed = optional(nvml.nvmlDeviceGetRemappedRows, handle) or (0, 0, 0, 0)
    if failed:
        return "bad memory rows could not be remapped"
    return "needs a reset to remap bad memory rows" if pending else ""


def _use(handle: Handle) -> DeviceUse:
    processes = optional(nvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()
    rates = optional(nvml.nvmlDeviceGetUtilizationRates, handle)
    memory = optional(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)  # the first counts the driver's own
    pids = tuple(sorted({process.pid for process in processes}))
    return DeviceUse(rates.gpu if rates else None, memory.used >> 20 if memory else None, pids)
