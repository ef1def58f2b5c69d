"""How well NVIDIA GPUs are linked, on the scale of NVIDIA's own allocator."""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import pynvml as nvml

from treadle.devices.plugins.nvidia.library import Handle, optional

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


def bus_id(pci: Any) -> str:
    """As sysfs spells it."""
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else ""


def link_scores(handles: Mapping[str, Handle]) -> dict[str, dict[str, int]]:
    """By UUID, and then by the peer's."""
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
