import json
import os
import pwd
import shutil
import subprocess
import sys
from itertools import combinations

import pytest

from tests.devices.nvidia import GPU_IS_LOST, NO_PERMISSION, NvidiaMachine, build_library, read_matrix
from treadle.core.scheduler.records import Unit
from treadle.core.scheduler.topology import choose_linked
from treadle.devices.inventory import Scan
from treadle.devices.plugins.nvidia import plugin
from treadle.model.devices import Device, DeviceUse

TOPOLOGIES = (
    "a100-8gpu-nv12",
    "h100-8gpu-nv18",
    "hadoop-4gpu-pcie-soc",
    "hadoop-8gpu-cubemesh-phb",
    "pcie-2gpu-2nic",
    "pcie-4gpu-4nic-2socket",
    "v100-8gpu-cubemesh-sys",
)


pytestmark = pytest.mark.usefixtures("nvml")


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
    assert (spec.runtime, spec.env["NVIDIA_VISIBLE_DEVICES"]) == ("nvidia", "GPU-0")
    assert node.numa_nodes([Device(gpu.kind, gpu.id) for gpu in scan.devices]) == [0, 1]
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
    assert statuses(scan) == {"GPU-1": "in MIG mode, with no slices"}


def test_use_is_measured_and_an_outsider_is_named(tree, inventory):
    machine, node = NvidiaMachine(tree, 2), inventory()
    machine.set(1, pid=os.getpid(), busy=87, used=3 << 30)
    assert [gpu.outside_user for gpu in node.scan().devices] == ["", pwd.getpwuid(os.getuid()).pw_name]
    assert node.usage["nvidia.com/gpu=GPU-1"] == DeviceUse(87, 3072, (os.getpid(),))


def test_an_mps_server_is_no_user_but_its_client_is(tree, inventory, tmp_path):
    machine, node = NvidiaMachine(tree, 1), inventory()
    (tmp_path / "nvidia-cuda-mps-server").symlink_to(shutil.which("sh"))
    command = [tmp_path / "nvidia-cuda-mps-server", "-c", "echo; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        machine.set(0, pid=server.pid)
        assert node.scan().devices[0].outside_user == ""
        machine.set(0, client=os.getpid())
        assert node.scan().devices[0].outside_user == pwd.getpwuid(os.getuid()).pw_name


@pytest.mark.parametrize("kind", ["nvidia.com/gpu", "management.nvidia.com/gpu"])
def test_a_gpu_that_nvml_has_lost_is_not_offered_from_a_cdi_spec(tree, inventory, kind):
    NvidiaMachine(tree, 2).set(0, error=GPU_IS_LOST)
    listed = [{"name": f"{n}", "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{1 - n}"}]}} for n in range(2)]
    tree.write("/var/run/cdi", **{"nvidia.json": json.dumps({"cdiVersion": "0.5.0", "kind": kind, "devices": listed})})
    node = inventory()
    assert {gpu.id: gpu.healthy for gpu in node.scan().devices} == {"GPU-0": False, "GPU-1": True}
    assert str(tree.place("/dev/nvidia1")) in node.files
    tree.write("/nvml/0", driver="another")
    node.close()
    assert [gpu.id for gpu in node.scan().devices if gpu.healthy] == []
    assert [gpu.id for gpu in inventory(skip=("nvidia",)).scan().devices] == ["0", "1"]


def test_an_agent_that_starts_after_a_library_upgrade_evicts_nothing(tree, inventory):
    NvidiaMachine(tree, 2)
    tree.write("/nvml/0", driver="another")
    scan = inventory().scan()
    assert [(gpu.id, gpu.healthy, gpu.draining) for gpu in scan.devices] == [(f"GPU-{n}", False, True) for n in (0, 1)]
    assert "version mismatch" in scan.problems["nvidia"]


def test_the_uvm_file_is_made_before_a_task_needs_it(tree, inventory):
    NvidiaMachine(tree, 1)
    uvm = tree.place("/dev/nvidia-uvm")
    uvm.rename(tree.place("/unmade"))
    node = inventory()
    assert "/dev/nvidia-uvm is missing" in statuses(node.scan())["GPU-0"]
    tree.write("/usr/bin", **{"nvidia-modprobe": f'#!/bin/sh\n[ "$*" = "-u -c0" ] && mv {tree.root}/unmade {uvm}'})
    tree.place("/usr/bin/nvidia-modprobe").chmod(0o755)
    node.close()
    assert str(uvm) in [file.host_path for file in node.allocate("task", node.scan().devices).devices]


def test_a_task_gets_the_imex_channels(tree, inventory):
    NvidiaMachine(tree, 1)
    channel, node = tree.node("/dev/nvidia-caps-imex-channels/channel0"), inventory()
    assert str(channel) in [file.host_path for file in node.allocate("task", node.scan().devices).devices]


def test_the_drivers_majors_are_known_for_files_that_appear_later(tree, inventory):
    table = "Character devices:\n  1 mem\n195 nvidia\n195 nvidiactl\n236 nvidia-caps\n508 nvidia-uvm\n"
    tree.write("/proc", devices=f"{table}\nBlock devices:\n  7 nvidia")
    NvidiaMachine(tree, 1)
    node = inventory()
    node.scan()
    assert node.majors == {195, 236}
    assert node.shared_files == {str(tree.place(f"/dev/{name}")) for name in ("nvidiactl", "nvidia-modeset")}


def test_wsl_has_one_file_for_all_gpus_so_a_filter_shifts_no_index(tree, inventory):
    NvidiaMachine(tree, 2)
    for folder in ("dev", "proc/driver"):
        shutil.rmtree(tree.root / folder)
    for path in tree.root.glob("nvml/*/minor"):
        path.unlink()
    dxg, node = tree.node("/dev/dxg"), inventory()
    assert node.scan() == Scan()  # every WSL machine has that file
    tree.write("/usr/lib/wsl/lib", **{"libnvidia-ml.so.1": ""})
    scan = node.scan()
    assert (len(scan.devices), statuses(scan), scan.problems) == (2, {}, {})
    spec = node.allocate("task", scan.devices[1:], filtered=True)
    assert [file.host_path for file in spec.devices] == [str(dxg)]
    assert (spec.env["CUDA_VISIBLE_DEVICES"], spec.env["NVIDIA_VISIBLE_DEVICES"]) == ("1", "all")


def test_a_gpu_with_no_memory_of_its_own_has_the_machines(tree, inventory):
    NvidiaMachine(tree, 1).set(0, pid=f"{os.getpid()} {5 << 30}")
    for name in ("memory", "used"):
        tree.place(f"/nvml/1/{name}").unlink()
    tree.write("/proc", meminfo=f"MemTotal:       {120 << 20} kB\nMemFree: 1 kB")
    node = inventory()
    (gpu,) = node.scan().devices
    assert (gpu.memory_mib, node.usage[gpu.name].memory_mib) == (120 << 10, 5 << 10)
    assert "unified" in [attribute.name for attribute in gpu.attributes]


UPGRADE = """
import json, pathlib, sys
from tests.devices.nvidia import build_library
from treadle.devices.inventory import Inventory
from treadle.model.settings.node import DeviceSettings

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
