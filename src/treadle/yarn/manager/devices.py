"""A node's devices and their holders, as a NodeManager's /ws/v1/node/resources/NAME gives them."""

import re

from treadle.manager.api import Allocation
from treadle.model.attributes import OF_NODE
from treadle.model.devices import Device
from treadle.model.nodes import NodeSpec
from treadle.model.resources import GPU, resource_name
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.manager.rest_views import Json


def node_resource(rm: ResourceManager, spec: NodeSpec, name: str) -> Json:
    """Empty for a resource of which the node has no device. A shared device is listed once for each holder."""
    devices = [device for device in spec.devices if resource_name(device.kind) == resource_name(name)]
    if not devices:
        return {}
    holders = [
        (number, _holder(rm, allocation))
        for allocation in rm.manager.allocations_on(spec.name)
        for number, device in enumerate(devices)
        if (device.kind, device.id) in allocation.devices
    ]
    if resource_name(name) != GPU:
        each = [_device(number, device) for number, device in enumerate(devices)]
        assigned = [{"device": each[number], "containerId": holder} for number, holder in holders]
        return {"totalDevices": each, "assignedDevices": assigned}
    each = [{"index": _index(device, number), "minorNumber": _minor(device)} for number, device in enumerate(devices)]
    driver = next((found.value for found in spec.attributes if found.name == f"{OF_NODE}nvidia.driver"), "N/A")
    return {
        "gpuDeviceInformation": {"driverVersion": driver, "gpus": list(map(_gpu, devices))},
        "totalGpuDevices": each,
        "assignedGpuDevices": [each[number] | {"containerId": holder} for number, holder in holders],
    }


def _holder(rm: ResourceManager, allocation: Allocation) -> str:
    if application := rm.applications.live.get(allocation.attempt.job):
        return str(application.container_id(allocation))
    return f"job {allocation.attempt.job}, task {allocation.attempt.task}"


def _device(number: int, device: Device) -> Json:
    return {
        "id": number,
        "devPath": device.paths[0] if device.paths else "",
        "majorNumber": -1 if device.major is None else device.major,
        "minorNumber": _minor(device),
        "busID": device.bus_id,
        "healthy": device.healthy,
        "status": device.status,
    }


def _gpu(device: Device) -> Json:
    return {
        "productName": device.model or "N/A",
        "uuid": device.id,
        "minorNumber": _minor(device),
        "gpuMemoryUsage": {"totalMemoryMiB": device.memory_mib},
    }


def _index(device: Device, default: int) -> int:
    """The one that nvidia-smi shows."""
    index = next((each.value for each in device.attributes if each.name == "index"), "")
    return int(index) if index.isdecimal() else default


def _minor(device: Device) -> int:
    """A slice of a GPU has its GPU's, and not that of its own first file."""
    for path in device.paths:
        if numbered := re.search(r"/dev/nvidia(\d+)$", path):
            return int(numbered[1])
    return -1 if device.minor is None else device.minor
