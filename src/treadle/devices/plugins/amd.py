"""AMD GPUs, from the KFD driver's sysfs folders."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.devices.files import numbered, read_number, read_text
from treadle.devices.plugin import Plugin
from treadle.devices.visible import index_list, selected
from treadle.model.attributes import Attribute
from treadle.model.devices import Device, DeviceUse
from treadle.model.runtime import DeviceMount, RuntimeSpec

KIND = "amd.com/gpu"
_UPPER_FILTERS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")  # the first that is set counts
_LINK_SCALE = 1500  # divided by KFD's distance, so that one XGMI hop scores 100


class _Gpu(NamedTuple):
    device: Device
    card: Path  # the graphics driver's folder
    kfd_id: str


class AmdGpus(Plugin):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._kfd = root / "sys/class/kfd/kfd"
        self._seen: object = None
        self._gpus: list[_Gpu] = []

    def devices(self) -> Iterable[Device]:
        nodes = dict(numbered(self._kfd / "topology/nodes"))
        seen = (nodes, read_text(self._kfd / "topology/generation_id"))
        if seen != self._seen:
            self._gpus, self._seen = self._read_topology(nodes), seen
        return [_with_health(gpu) for gpu in self._gpus]

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        env = {"ROCR_VISIBLE_DEVICES": ",".join(device.id for device in devices)} if _have_serials(devices) else {}
        paths = [str(self.root / "dev/kfd"), *(path for device in devices for path in device.paths)]
        return RuntimeSpec(env=env, devices=tuple(map(DeviceMount, paths)))

    def indexes(self, devices: Sequence[Device], *, filtered: bool) -> Mapping[str, str]:
        """HIP counts what ROCr lets through. Ray refuses to start under ROCr's variable alone."""
        own = [device.id for device in devices]
        env = {"HIP_VISIBLE_DEVICES": index_list(own, own, filtered=True)}
        if not _have_serials(devices):
            env["ROCR_VISIBLE_DEVICES"] = index_list(own, self._order(), filtered=filtered)
        return env

    def hides(self, device: Device, env: Mapping[str, str]) -> bool:
        lower = env.get("ROCR_VISIBLE_DEVICES")
        upper = next((env[name] for name in _UPPER_FILTERS if name in env), None)
        if lower is None and upper is None:
            return False
        ids = self._order() if lower is None else selected(lower, self._order())
        if upper is not None and upper != lower:  # Slurm sets them all alike, to mean one thing
            ids = selected(upper, ids)
        return device.id not in ids

    def variables(self) -> Mapping[str, str | None]:
        return {**dict.fromkeys(_UPPER_FILTERS), "ROCR_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}

    def node_attributes(self) -> Iterable[Attribute]:
        version = read_text(self.root / "sys/module/amdgpu/version")
        return [Attribute("amd.driver", version, "version")] if version else []

    def usage(self) -> Mapping[str, DeviceUse]:
        queues = {
            (read_text(path), pid)
            for pid, folder in numbered(self._kfd / "proc")
            for path in folder.glob("queues/*/gpuid")
        }
        return {gpu.device.id: _use(gpu, sorted(pid for on, pid in queues if on == gpu.kfd_id)) for gpu in self._gpus}

    def _order(self) -> list[str]:
        """The ids by ROCr's index. It passes over a GPU whose file it cannot open."""
        return [gpu.device.id for gpu in self._gpus if os.access(gpu.device.paths[0], os.R_OK)]

    def _read_topology(self, nodes: Mapping[int, Path]) -> list[_Gpu]:
        everything = {number: _properties(folder) for number, folder in nodes.items()}
        gpus = {number: facts for number, facts in everything.items() if facts["drm_render_minor"]}  # the rest are CPUs
        serials = Counter(facts["unique_id"] for facts in gpus.values())  # the partitions of a card may share one
        ids = {
            number: f"GPU-{facts['unique_id']:016x}"
            if facts["unique_id"] and serials[facts["unique_id"]] == 1
            else f"renderD{facts['drm_render_minor']}"
            for number, facts in gpus.items()
        }
        return [self._describe(nodes[number], facts, ids[number], ids) for number, facts in gpus.items()]

    def _describe(self, folder: Path, facts: Counter[str], name: str, ids: Mapping[int, str]) -> _Gpu:
        render = f"renderD{facts['drm_render_minor']}"
        card = self.root / "sys/class/drm" / render / "device"
        place, version = facts["location_id"], facts["gfx_target_version"]
        target = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
        links = [link for link in map(_properties, sorted(folder.glob("*_links/*"))) if link["weight"]]
        to_cpus = [(link["weight"], link["node_to"]) for link in links if link["type"] and link["node_to"] not in ids]
        device = Device(
            KIND,
            name,
            (str(self.root / "dev/dri" / render),),
            bus_id=f"{facts['domain']:04x}:{place >> 8 & 0xFF:02x}:{place >> 3 & 0x1F:02x}.{place & 7}",
            numa_node=min(to_cpus)[1] if to_cpus else None,  # KFD numbers the CPUs first, as NUMA does
            model=read_text(card / "product_name") or target,
            memory_mib=sum(_properties(bank)["size_in_bytes"] for bank in folder.glob("mem_banks/*")) >> 20,
            attributes=(Attribute("target", target),),
            links={ids[link["node_to"]]: _LINK_SCALE // link["weight"] for link in links if link["node_to"] in ids},
        )
        return _Gpu(device, card, read_text(folder / "gpu_id"))


def _have_serials(devices: Sequence[Device]) -> bool:
    return all(device.id.startswith("GPU-") for device in devices)


def _properties(folder: Path) -> Counter[str]:
    """What is not there counts as 0, as it does in the driver."""
    pairs = re.findall(r"^(\w+) ([0-9]+)\s*$", read_text(folder / "properties"), re.MULTILINE)
    return Counter({key: int(value) for key, value in pairs})


def _with_health(gpu: _Gpu) -> Device:
    errors = re.search(r"^ue: ([1-9]\d*)", read_text(gpu.card / "ras/umc_err_count"), re.MULTILINE)
    status = f"uncorrectable memory errors: {errors[1]}" if errors else "OK"
    return replace(gpu.device, healthy=not errors, status=status)


def _use(gpu: _Gpu, pids: list[int]) -> DeviceUse:
    if not pids and read_text(gpu.card / "power/control") != "on":  # asking would wake the card, or keep it awake
        awake = read_text(gpu.card / "power/runtime_status") == "active"
        return DeviceUse() if awake else DeviceUse(0, 0)  # Vulkan and video work without showing in KFD
    used_bytes = read_number(gpu.card / "mem_info_vram_used")
    return DeviceUse(read_number(gpu.card / "gpu_busy_percent"), used_bytes and used_bytes >> 20, tuple(pids))
