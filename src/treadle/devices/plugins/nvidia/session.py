"""Lists GPUs and MIG slices, with their health and use, through NVML."""

import re
import time
from collections.abc import Iterator
from ctypes import addressof
from pathlib import Path
from typing import NamedTuple

import pynvml as nvml
from msgspec.structs import replace

from treadle.devices.files import read_number, read_text
from treadle.devices.plugins.nvidia import driver
from treadle.devices.plugins.nvidia.faults import DOUBLE_BIT_XID, Fault, Faults, ResetSigns, recovery_for_xid
from treadle.devices.plugins.nvidia.library import (
    Handle,
    HealthProblem,
    bus_id,
    link_scores,
    load,
    optional,
    read_problems,
    read_reset_signs,
    unload,
    with_health,
)
from treadle.model.attributes import Attribute
from treadle.model.devices import Device, DeviceUse

_WHOLE_GPU = 0xFFFFFFFF  # in place of an instance's id
_MAX_EVENTS = 1000  # in one scan
_MPS_SERVER = "nvidia-cuda-mps"  # as the kernel shortens its name
_NO_UVM = HealthProblem("/dev/nvidia-uvm is missing, and `nvidia-modprobe -u -c0` did not make it", evict=False)


class _GpuOrSlice(NamedTuple):
    """A GPU, or a slice of one."""

    device: Device
    handle: Handle
    instance: int = _WHOLE_GPU


class _XidEvent(NamedTuple):
    gpu: int  # the address of its handle
    instance: int
    xid: int
    cause: str


class NvmlSession:
    """NVML, from its start to its shutdown. GPUs are found once, and their slices and health at each scan."""

    def __init__(self, root: Path, faults: Faults, ignored_xids: tuple[int, ...]) -> None:
        load()
        if driver.lacks_uvm(root):
            driver.make_uvm(root)
        self._root = root
        self._faults = faults
        self._ignored_xids = ignored_xids
        self._events = optional(nvml.nvmlEventSetCreate)
        self.since_s = time.monotonic()
        self.problems: list[str] = []
        self.versions = tuple(_versions())
        self.order: list[str] = []  # the UUIDs by index, as in nvidia-smi; empty for a GPU that did not answer
        self._gpus = list(self._find_gpus())
        self._links = link_scores({gpu.device.id: gpu.handle for gpu in self._gpus})
        self._parts: list[_GpuOrSlice] = []  # those that answered the latest scan
        self.slices: dict[str, dict[str, str]] = {}  # UUIDs, by their GPU's and then by their instances' ids
        self.needs_restart = False

    def devices(self) -> list[Device]:
        events = list(self._read_events())
        common = [_NO_UVM] if driver.lacks_uvm(self._root) else []
        self._parts, devices = [], []
        self.needs_restart = bool(self.problems or common)
        for gpu in self._gpus:
            signs = read_reset_signs(gpu.handle)
            try:
                parts, problems = self._parts_of(gpu), [*read_problems(gpu.handle, signs), *common]
                self._parts += parts
            except nvml.NVMLError as error:
                parts, problems, self.needs_restart = [gpu], [HealthProblem(str(error), evict=True)], True
            if self.slices.get(gpu.device.id) == {}:
                problems.append(HealthProblem("in MIG mode, with no slices", evict=True))
            fault = self._fault(gpu, parts, events, signs)
            for part in parts:
                status = fault and f"needs a {fault.action} after {fault.cause}"
                own = [HealthProblem(status, part.device.id in fault.evicts)] if fault and status else []
                devices.append(with_health(part.device, [*own, *problems]))
        return devices

    def usage(self) -> dict[str, DeviceUse]:
        return {part.device.id: _use(part.handle) for part in self._parts}

    def close(self) -> None:
        if self._events:
            optional(nvml.nvmlEventSetFree, self._events)
        unload()

    def _read_events(self) -> Iterator[_XidEvent]:
        for _ in range(_MAX_EVENTS if self._events else 0):
            event = optional(nvml.nvmlEventSetWait, self._events, 0)
            if event is None:
                return
            is_xid = event.eventType == nvml.nvmlEventTypeXidCriticalError
            xid, cause = (event.eventData, f"Xid {event.eventData}") if is_xid else (DOUBLE_BIT_XID, "an ECC error")
            if event.device and xid not in self._ignored_xids:
                yield _XidEvent(addressof(event.device.contents), event.gpuInstanceId, xid, cause)

    def _fault(
        self, gpu: _GpuOrSlice, parts: list[_GpuOrSlice], events: list[_XidEvent], signs: ResetSigns
    ) -> Fault | None:
        """Only a whole GPU can be reset, so a fault in one slice drains the others."""
        for event in events:
            recovery = recovery_for_xid(event.xid, driver_advises=signs.recovery_action is not None)
            if recovery and event.gpu == addressof(gpu.handle.contents):
                hit = [part.device.id for part in parts if part.instance == event.instance]
                evicts = (hit or [part.device.id for part in parts]) if recovery.evict else []
                self._faults.add(gpu.device.id, Fault(event.cause, recovery.action, frozenset(evicts)), signs)
        return self._faults.of(gpu.device.id, signs)

    def _find_gpus(self) -> Iterator[_GpuOrSlice]:
        try:
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            count = 0
            self.problems.append(f"NVML cannot count the GPUs: {error}")
        for index in range(count):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                device = self._describe(handle, index)
            except nvml.NVMLError_NoPermission:  # an outer scheduler or container keeps it from us
                continue
            except nvml.NVMLError as error:
                self.problems.append(f"GPU {index}: {error}")
                self.order.append("")
                continue
            self.order.append(device.id)
            supported = optional(nvml.nvmlDeviceGetSupportedEventTypes, handle) or 0
            wanted = supported & (nvml.nvmlEventTypeXidCriticalError | nvml.nvmlEventTypeDoubleBitEccError)
            if wanted and self._events:
                optional(nvml.nvmlDeviceRegisterEvents, handle, wanted, self._events)
            yield _GpuOrSlice(device, handle)

    def _describe(self, handle: Handle, index: int) -> Device:
        bus = bus_id(optional(nvml.nvmlDeviceGetPciInfo, handle))
        file = driver.WSL_FILE if driver.is_wsl(self._root) else f"dev/nvidia{nvml.nvmlDeviceGetMinorNumber(handle)}"
        attributes = [Attribute("index", str(index), "number")]
        if capability := optional(nvml.nvmlDeviceGetCudaComputeCapability, handle):
            attributes.append(Attribute("capability", "{}.{}".format(*capability), "version"))
        memory_mib = _memory_mib(handle)
        if memory_mib is None:  # as on GB10, which computes in the machine's memory
            total = re.search(r"MemTotal:\s*(\d+) kB", read_text(self._root / "proc/meminfo"))
            memory_mib = int(total[1]) >> 10 if total else 0
            attributes.append(Attribute("unified", "true", "boolean"))
        return Device(
            driver.KIND,
            nvml.nvmlDeviceGetUUID(handle),
            (str(self._root / file),),
            bus_id=bus,
            numa_node=read_number(self._root / "sys/bus/pci/devices" / bus / "numa_node"),
            model=nvml.nvmlDeviceGetName(handle),
            memory_mib=memory_mib,
            attributes=tuple(attributes),
        )

    def _parts_of(self, gpu: _GpuOrSlice) -> list[_GpuOrSlice]:
        """Raises NVMLError if the GPU does not answer."""
        self.slices.pop(gpu.device.id, None)
        try:
            sliced = nvml.nvmlDeviceGetMigMode(gpu.handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE
        except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
            sliced = False
        if not sliced:
            return [gpu._replace(device=replace(gpu.device, links=self._links[gpu.device.id]))]
        places = range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu.handle))
        handles = (optional(nvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu.handle, place) for place in places)
        slices = dict(self._slice(gpu, handle) for handle in handles if handle)
        self.slices[gpu.device.id] = {place: part.device.id for place, part in slices.items()}
        return list(slices.values()) or [gpu]

    def _slice(self, gpu: _GpuOrSlice, handle: Handle) -> tuple[str, _GpuOrSlice]:
        instance, compute = nvml.nvmlDeviceGetGpuInstanceId(handle), nvml.nvmlDeviceGetComputeInstanceId(handle)
        prefix = f"gpu{nvml.nvmlDeviceGetMinorNumber(gpu.handle)}/gi{instance}"
        keys = (f"{prefix}/ci{compute}/access", f"{prefix}/access")
        table = read_text(self._root / "proc/driver/nvidia-caps/mig-minors").split()
        minors = dict(zip(table[::2], table[1::2], strict=False))
        files = [str(self._root / f"dev/nvidia-caps/nvidia-cap{minors.get(key, '?')}") for key in keys]
        device = replace(
            gpu.device,
            id=nvml.nvmlDeviceGetUUID(handle),
            paths=(*files, *gpu.device.paths),
            model=nvml.nvmlDeviceGetName(handle),
            memory_mib=_memory_mib(handle) or 0,
            attributes=(*gpu.device.attributes, Attribute("mig", "true", "boolean")),
        )
        return f"{instance}/{compute}", _GpuOrSlice(device, handle, instance)


def _versions() -> Iterator[Attribute]:
    if version := optional(nvml.nvmlSystemGetDriverVersion):
        yield Attribute("nvidia.driver", version, "version")
    if cuda := optional(nvml.nvmlSystemGetCudaDriverVersion):
        yield Attribute("cuda", f"{cuda // 1000}.{cuda % 1000 // 10}", "version")


def _memory_mib(handle: Handle) -> int | None:
    """None if it has no memory of its own."""
    try:
        return int(nvml.nvmlDeviceGetMemoryInfo(handle).total) >> 20
    except nvml.NVMLError_NotSupported:
        return None
    except nvml.NVMLError:
        return 0


def _use(handle: Handle) -> DeviceUse:
    """An MPS server holds a GPU even while it has no clients, so the clients count in its place."""
    queries = (nvml.nvmlDeviceGetComputeRunningProcesses, nvml.nvmlDeviceGetMPSComputeRunningProcesses)
    used_bytes = {each.pid: each.usedGpuMemory for query in queries for each in optional(query, handle) or ()}
    pids = tuple(pid for pid in sorted(used_bytes) if read_text(Path(f"/proc/{pid}/comm")) != _MPS_SERVER)
    rates = optional(nvml.nvmlDeviceGetUtilizationRates, handle)
    memory = optional(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)  # the first counts the driver's own
    summed_mib = None if None in used_bytes.values() else sum(used_bytes.values()) >> 20
    return DeviceUse(rates.gpu if rates else None, memory.used >> 20 if memory else summed_mib, pids)
