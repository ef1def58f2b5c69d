import ctypes
import json
import os
import pwd
import shutil
import subprocess
import sys
from itertools import combinations

import pytest

from tests.devices.nvidia import DOUBLE_BIT_ECC, GPU_IS_LOST, NO_PERMISSION, NvidiaMachine, build_library, read_matrix
from treadle.core.scheduler.linking import choose_linked
from treadle.core.scheduler.records import Unit
from treadle.devices.plugins.nvidia import plugin
from treadle.model.devices import DeviceUse

TOPOLOGIES = (
    "a100-8gpu-nv12",
    "h100-8gpu-nv18",
    "hadoop-4gpu-pcie-soc",
    "hadoop-8gpu-cubemesh-phb",
    "pcie-2gpu-2nic",
    "pcie-4gpu-4nic-2socket",
    "v100-8gpu-cubemesh-sys",
)


@pytest.fixture(scope="module", autouse=True)
def library(tmp_path_factory, needs):
    needs(shutil.which("cc"), "a C compiler")
    return ctypes.CDLL(build_library(tmp_path_factory.mktemp("nvml")))  # later loads by its name find this one


def statuses(scan):
    return {device.id: device.status for device in scan.devices if not device.healthy}


def test_a_gpu_is_known_by_uuid_and_enforced_by_minor(tree, inventory):
    NvidiaMachine(tree, 2)
    node = inventory()
    scan = node.scan()
    first = scan.devices[0]
    assert (first.name, first.model, first.memory_mib) == ("nvidia.com/gpu=GPU-0", "NVIDIA A100", 40960)
    assert [(gpu.bus_id, gpu.numa_node) for gpu in scan.devices] == [("0000:80:00.0", 0), ("0000:81:00.0", 1)]
    assert {a.name: a.value for a in scan.attributes} == {"nvidia.driver": "570.86.15", "cuda": "12.8"}
    spec = node.allocate("task", [first])
    assert (spec.runtime, spec.env) == ("nvidia", {"CUDA_VISIBLE_DEVICES": "GPU-0", "NVIDIA_VISIBLE_DEVICES": "GPU-0"})
    assert [file.host_path.rpartition("/")[2] for file in spec.devices] == ["nvidia-uvm", "nvidia1", "nvidiactl"]
    assert node.allocate("other", []).env == {"CUDA_VISIBLE_DEVICES": "", "NVIDIA_VISIBLE_DEVICES": "void"}


def test_nvidias_cdi_spec_serves_images_and_adds_no_gpus(tree, inventory, data):
    NvidiaMachine(tree, 1)
    text = (data / "devices/cdi/nvidia-ctk-generated.yaml").read_text().replace("example.com/device", "nvidia.com/gpu")
    tree.write("/var/run/cdi", **{"nvidia.yaml": text.replace("name: all", "name: GPU-0")})
    node = inventory()
    (gpu,) = node.scan().devices
    spec = node.allocate("task", [gpu])
    assert (spec.runtime, spec.cdi_devices) == ("", ("nvidia.com/gpu=GPU-0",))


def test_a_fault_takes_a_gpu_out_for_a_while_but_a_programs_fault_does_not(tree, inventory, monkeypatch):
    machine, node = NvidiaMachine(tree, 3), inventory()
    assert statuses(node.scan()) == {}
    machine.report(0, 31)
    machine.report(1, 48)
    machine.report(2, kind=DOUBLE_BIT_ECC)
    assert statuses(node.scan()) == statuses(node.scan()) == {"GPU-1": "Xid 48", "GPU-2": "uncorrectable ECC error"}
    monkeypatch.setattr(plugin, "QUARANTINE_S", 0)
    machine.set(2, rows="1 0")
    assert statuses(node.scan()) == {"GPU-2": "needs a reset to remap bad memory rows"}


def test_a_lost_gpu_hides_no_other_and_returns(tree, inventory, monkeypatch):
    machine, node = NvidiaMachine(tree, 2), inventory()
    node.scan()
    machine.set(0, error=GPU_IS_LOST)
    assert statuses(node.scan()) == {"GPU-0": "GPU is lost"}
    monkeypatch.setattr(plugin, "RECONNECT_S", 0)
    scan = node.scan()
    assert (list(statuses(scan)), scan.problems) == (["GPU-0"], {"nvidia": "plugin nvidia: GPU 0: GPU is lost"})
    machine.set(0, error=0)
    scan = node.scan()
    assert (len(scan.devices), statuses(scan), scan.problems) == (2, {}, {})


def test_a_gpu_that_an_outer_scheduler_withholds_is_not_counted(tree, inventory):
    NvidiaMachine(tree, 2).set(0, error=NO_PERMISSION)
    scan = inventory().scan()
    assert ([gpu.id for gpu in scan.devices], scan.problems) == (["GPU-1"], {})


def test_slices_take_the_place_of_their_gpu(tree, inventory):
    machine, node = NvidiaMachine(tree, 3), inventory()
    machine.slice(0, [7, 9])
    machine.slice(1, [])
    scan = node.scan()
    assert [(gpu.id, gpu.memory_mib >> 10) for gpu in scan.devices] == [
        ("MIG-0-7", 5),
        ("MIG-0-9", 5),
        ("GPU-1", 40),
        ("GPU-2", 40),
    ]
    spec = node.allocate("task", [scan.devices[1]])
    names = {file.host_path.rpartition("/")[2] for file in spec.devices}
    assert names == {"nvidia-cap2", "nvidia-cap3", "nvidia2", "nvidiactl", "nvidia-uvm"}
    machine.report(0, 94, instance=7)
    assert statuses(node.scan()) == {"MIG-0-7": "Xid 94", "GPU-1": "in MIG mode, with no slices"}


def test_use_is_measured_and_an_outsider_is_named(tree, inventory):
    machine, node = NvidiaMachine(tree, 2), inventory()
    machine.set(1, pid=os.getpid(), busy=87, used=3 << 30)
    assert [gpu.outside_user for gpu in node.scan().devices] == ["", pwd.getpwuid(os.getuid()).pw_name]
    assert node.usage["nvidia.com/gpu=GPU-1"] == DeviceUse(87, 3072, (os.getpid(),))


UPGRADE = """
import json, pathlib, sys
from tests.devices.nvidia import build_library
from treadle.devices.inventory import Inventory
from treadle.model.settings.devices import DeviceSettings

folder, driver = map(pathlib.Path, sys.argv[1:])
node = Inventory(DeviceSettings())
scans = [node.scan()]
node.close()
mapped = "libnvidia-ml" in pathlib.Path("/proc/self/maps").read_text()
driver.write_text("580.1")
scans.append(node.scan())
build_library(folder, "580.1")
scans.append(node.scan())
print(json.dumps([mapped, [[*(a.value for a in scan.attributes[:1]), *scan.problems.values()] for scan in scans]]))
"""


def test_the_driver_can_be_upgraded_under_a_closed_inventory(tree, tmp_path, pytestconfig):
    NvidiaMachine(tree, 1)
    build_library(tmp_path)
    command = [sys.executable, "-c", UPGRADE, tmp_path, tree.place("/nvml/0/driver")]
    output = subprocess.check_output(
        command, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}, cwd=pytestconfig.rootpath
    )
    mapped, (before, (halfway,), after) = json.loads(output)
    assert (mapped, before, after) == (False, ["570.86.15"], ["580.1"])
    assert "version mismatch" in halfway


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_links_are_read_and_the_best_set_is_chosen_on_real_topologies(tree, inventory, data, name):
    matrix = read_matrix(data / f"devices/nvidia-topo/{name}.txt")
    NvidiaMachine(tree, len(matrix)).wire(matrix)
    units = [Unit(device, index) for index, device in enumerate(inventory().scan().devices)]

    def worth(indexes):
        cells = [matrix[a][b] for a, b in combinations(indexes, 2)]
        return sum(
            {"PHB": 30, "NODE": 20, "SYS": 10, "SOC": 10}.get(cell) or 100 * int(cell[2:]) + 10 for cell in cells
        )

    for a, b in combinations(range(len(matrix)), 2):
        assert units[a].device.links[f"GPU-{b}"] == worth([a, b])
    for count in range(1, len(matrix) + 1):
        every = [worth(indexes) for indexes in combinations(range(len(matrix)), count)]
        for spread, best in ((False, max(every)), (True, min(every))):
            assert worth([unit.index for unit in choose_linked(units, count, spread)]) == best
