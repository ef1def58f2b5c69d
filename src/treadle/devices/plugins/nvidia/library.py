"""Calls to NVML: loading it, a GPU's health, and the links between GPUs."""

from _ctypes import dlclose
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from ctypes import byref
from itertools import combinations
from typing import Any, NamedTuple

import pynvml as nvml
from msgspec.structs import replace

from treadle.devices.plugins.nvidia.faults import ResetSigns, recovery_for_action
from treadle.model.devices import Device
from treadle.model.errors import TreadleError

Handle = Any
# Fields of NVML, which older bindings do not name. Driver 570 replaced the first two with the third.
_RESET_STATUS, _DRAIN_AND_RESET_STATUS, _RECOVERY_ACTION = 226, 227, 230
NVLINK_SCORE = 100  # for each link
PCIE_SCORES = {
    nvml.NVML_TOPOLOGY_INTERNAL: 60,
    nvml.NVML_TOPOLOGY_SINGLE: 50,  # PIX
    nvml.NVML_TOPOLOGY_MULTIPLE: 40,  # PXB
    nvml.NVML_TOPOLOGY_HOSTBRIDGE: 30,  # PHB
    nvml.NVML_TOPOLOGY_NODE: 20,  # NODE
    nvml.NVML_TOPOLOGY_SYSTEM: 10,  # SYS
}
_SWITCH = "switch"


def load() -> None:
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        cause = str(error)
        unload()
        raise TreadleError(f"NVML did not start: {cause}") from None


def unload() -> None:
    """Also closes the library, which the bindings never do: an upgraded driver refuses the old one."""
    optional(nvml.nvmlShutdown)
    if nvml.nvmlLib is not None and not nvml._nvmlLib_refcount:
        library, nvml.nvmlLib = nvml.nvmlLib, None
        nvml._nvmlGetFunctionPointer_cache.clear()
        dlclose(library._handle)


def optional(query: Callable[..., Any], *arguments: object) -> Any:
    """The answer to something that not every GPU, driver or user may be asked, or None."""
    try:
        return query(*arguments)
    except (nvml.NVMLError, nvml.NVMLLibraryMismatchError):
        return None


class HealthProblem(NamedTuple):
    status: str
    evict: bool


def with_health(device: Device, problems: Iterable[HealthProblem]) -> Device:
    """The device with the status of its worst problem, or OK."""
    worst = max(problems, key=lambda problem: problem.evict, default=None)
    if worst is None:
        return replace(device, status="OK")
    return replace(device, healthy=False, draining=not worst.evict, status=worst.status)


def read_reset_signs(handle: Handle) -> ResetSigns:
    persistent = optional(nvml.nvmlDeviceGetPersistenceMode, handle)
    energy_mj = optional(nvml.nvmlDeviceGetTotalEnergyConsumption, handle) if persistent else None
    return ResetSigns(_field(handle, _RECOVERY_ACTION), energy_mj)


def read_problems(handle: Handle, signs: ResetSigns) -> Iterator[HealthProblem]:
    _, _, pending, failed = optional(nvml.nvmlDeviceGetRemappedRows, handle) or (0, 0, 0, 0)
    if failed:
        yield HealthProblem("bad memory rows could not be remapped", evict=True)
    if pending:
        yield HealthProblem("needs a reset to remap bad memory rows", evict=False)
    if optional(nvml.nvmlDeviceGetRetiredPagesPendingStatus, handle):
        yield HealthProblem("needs a reset to retire bad memory pages", evict=False)
    if signs.recovery_action is None:
        if (at_once := _field(handle, _RESET_STATUS)) or _field(handle, _DRAIN_AND_RESET_STATUS):
            yield HealthProblem("the driver asks for a reset", evict=bool(at_once))
    elif recovery := recovery_for_action(signs.recovery_action):
        yield HealthProblem(f"the driver asks for a {recovery.action}", recovery.evict)
    if cause := _fabric_problem(handle):
        yield HealthProblem(cause, evict=False)


def _field(handle: Handle, field: int) -> int | None:
    answers = optional(nvml.nvmlDeviceGetFieldValues, handle, [field])
    return int(answers[0].value.uiVal) if answers and answers[0].nvmlReturn == nvml.NVML_SUCCESS else None


def _fabric_problem(handle: Handle) -> str:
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


def bus_id(pci: Any) -> str:
    """As sysfs spells it."""
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else ""


def link_scores(handles: Mapping[str, Handle]) -> dict[str, dict[str, int]]:
    """How well each pair of GPUs is linked, by their UUIDs, on the scale of NVIDIA's own allocator."""
    ends = {uuid: _nvlink_ends(handle) for uuid, handle in handles.items()}
    buses = {uuid: bus_id(optional(nvml.nvmlDeviceGetPciInfo, handle)) for uuid, handle in handles.items()}
    scores: dict[str, dict[str, int]] = {uuid: {} for uuid in handles}
    for one, other in combinations(handles, 2):
        nvlinks = ends[one][buses[other]] + min(ends[one][_SWITCH], ends[other][_SWITCH])
        ancestor = optional(nvml.nvmlDeviceGetTopologyCommonAncestor, handles[one], handles[other])
        scores[one][other] = scores[other][one] = nvlinks * NVLINK_SCORE + PCIE_SCORES.get(ancestor, 0)
    return scores


def _nvlink_ends(handle: Handle) -> Counter[str]:
    """How many live links lead to each bus id, and how many to the switches."""
    ends: Counter[str] = Counter()
    for link in range(nvml.NVML_NVLINK_MAX_LINKS):
        if not optional(nvml.nvmlDeviceGetNvLinkState, handle, link):
            continue
        if optional(nvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link) == nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            ends[_SWITCH] += 1
        elif peer := bus_id(optional(nvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link)):
            ends[peer] += 1
    return ends
