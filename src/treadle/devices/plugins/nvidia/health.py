"""What NVML says, when asked, about whether a GPU is fit for work."""

from collections.abc import Iterable, Iterator
from ctypes import byref
from typing import NamedTuple

import pynvml as nvml
from msgspec.structs import replace

from treadle.devices.plugins.nvidia.faults import Vitals
from treadle.devices.plugins.nvidia.library import Handle, optional
from treadle.devices.plugins.nvidia.remedies import for_recovery_action
from treadle.model.devices import Device

# Fields of NVML, which older bindings do not name. Driver 570 replaced the first two with the third.
_RESET_STATUS, _DRAIN_AND_RESET_STATUS, _RECOVERY_ACTION = 226, 227, 230


class Ailment(NamedTuple):
    status: str
    evict: bool


def judged(device: Device, ailments: Iterable[Ailment]) -> Device:
    """The device with the first of the gravest ailments."""
    worst = max(ailments, key=lambda ailment: ailment.evict, default=None)
    if worst is None:
        return replace(device, status="OK")
    return replace(device, healthy=False, draining=not worst.evict, status=worst.status)


def read_vitals(handle: Handle) -> Vitals:
    persistent = optional(nvml.nvmlDeviceGetPersistenceMode, handle)
    energy_mj = optional(nvml.nvmlDeviceGetTotalEnergyConsumption, handle) if persistent else None
    return Vitals(_field(handle, _RECOVERY_ACTION), energy_mj)


def read_ailments(handle: Handle, vitals: Vitals) -> Iterator[Ailment]:
    _, _, pending, failed = optional(nvml.nvmlDeviceGetRemappedRows, handle) or (0, 0, 0, 0)
    if failed:
        yield Ailment("bad memory rows could not be remapped", evict=True)
    if pending:
        yield Ailment("needs a reset to remap bad memory rows", evict=False)
    if optional(nvml.nvmlDeviceGetRetiredPagesPendingStatus, handle):
        yield Ailment("needs a reset to retire bad memory pages", evict=False)
    if vitals.recovery_action is None:
        if (at_once := _field(handle, _RESET_STATUS)) or _field(handle, _DRAIN_AND_RESET_STATUS):
            yield Ailment("the driver asks for a reset", evict=bool(at_once))
    elif remedy := for_recovery_action(vitals.recovery_action):
        yield Ailment(f"the driver asks for a {remedy.action}", remedy.evict)
    if trouble := _fabric_trouble(handle):
        yield Ailment(trouble, evict=False)


def _field(handle: Handle, field: int) -> int | None:
    answers = optional(nvml.nvmlDeviceGetFieldValues, handle, [field])
    return int(answers[0].value.uiVal) if answers and answers[0].nvmlReturn == nvml.NVML_SUCCESS else None


def _fabric_trouble(handle: Handle) -> str:
    """Until Fabric Manager has registered a GPU, NVML answers but CUDA fails with error 802."""
    for query, fabric in (
        (nvml.nvmlDeviceGetGpuFabricInfoV, nvml.c_nvmlGpuFabricInfoV_t()),
        (nvml.nvmlDeviceGetGpuFabricInfo, nvml.c_nvmlGpuFabricInfo_t()),  # before driver 550
    ):
        if optional(query, handle, byref(fabric)) is None:
            continue
        if fabric.state in (nvml.NVML_GPU_FABRIC_STATE_NOT_STARTED, nvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS):
            return "waits for Fabric Manager to register it"
        if fabric.state and fabric.status not in (nvml.NVML_SUCCESS, nvml.NVML_ERROR_NOT_SUPPORTED):
            return f"Fabric Manager could not register it (NVML error {fabric.status})"
        break
    return ""
