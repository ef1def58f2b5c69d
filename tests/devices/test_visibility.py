"""The variables that tell a task its GPUs, and those that keep an agent to some."""

import pytest

from tests.devices.nvidia import GPU_IS_LOST, NO_PERMISSION, NvidiaMachine
from treadle.model.settings.node import ListedDevice

pytestmark = pytest.mark.usefixtures("nvml")


def ids(node):
    return [device.id for device in node.scan().devices]


def told(node, own, gangs=(), *, filtered, variable="CUDA_VISIBLE_DEVICES"):
    found = {device.id: device for device in node.scan().devices}
    spec = node.allocate("task", [found[id] for id in own], [found[id] for id in gangs], filtered=filtered)
    node.release("task")
    return spec.env[variable]


def test_indexes_count_the_gpus_that_a_task_can_open(tree, inventory):
    NvidiaMachine(tree, 4)
    node = inventory(skip=("nvidia.com/gpu=GPU-0",))
    assert told(node, ["GPU-1", "GPU-3"], filtered=False) == "1,3"
    assert told(node, ["GPU-1", "GPU-3"], filtered=True) == "0,1"
    assert told(node, ["GPU-1"], filtered=True, variable="CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def test_a_gang_sees_its_gpus_in_the_order_of_its_ranks(tree, inventory):
    NvidiaMachine(tree, 4)
    node, gang = inventory(), ["GPU-3", "GPU-1", "GPU-1", "GPU-2"]
    assert told(node, ["GPU-1"], gang, filtered=False) == "3,1,2"
    assert told(node, ["GPU-1"], gang, filtered=True) == "2,0,1"


@pytest.mark.parametrize("upset", [lambda gpus: gpus.slice(0, [7]), lambda gpus: gpus.set(0, error=GPU_IS_LOST)])
def test_uuids_stay_where_another_gpu_makes_the_count_unsure(tree, inventory, upset):
    upset(NvidiaMachine(tree, 2))
    node = inventory()
    assert (told(node, ["GPU-1"], filtered=False), told(node, ["GPU-1"], filtered=True)) == ("GPU-1", "0")


def test_a_slice_has_no_index(tree, inventory):
    NvidiaMachine(tree, 1).slice(0, [7, 9])
    assert told(inventory(), ["MIG-0-9"], filtered=True) == "MIG-0-9"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2,3", ["GPU-2", "GPU-3"]),
        (" 3, 2,", ["GPU-2", "GPU-3"]),
        ("GPU-3,gpu-1", ["GPU-1", "GPU-3"]),
        ("1,-1,2", ["GPU-1"]),
        ("0", ["MIG-0-7", "MIG-0-9"]),
        ("MIG-0-9", ["MIG-0-9"]),
        ("MIG-GPU-0/7/0", ["MIG-0-7"]),
        *((value, []) for value in ("", "4", "GPU-", "NoDevFiles", "9" * 5000)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_agent_keeps_to_the_gpus_that_it_was_given(tree, inventory, monkeypatch, value, expected):
    NvidiaMachine(tree, 4).slice(0, [7, 9])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    node = inventory()
    assert ids(node) == expected
    assert {str(tree.place(f"/dev/nvidia{minor}")) for minor in range(4)} <= node.files


def test_under_slurms_cgroup_indexes_are_relative_both_ways(tree, inventory, monkeypatch):
    machine = NvidiaMachine(tree, 4)
    machine.set(0, error=NO_PERMISSION), machine.set(2, error=NO_PERMISSION)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    node = inventory()
    assert (ids(node), told(node, ["GPU-3"], filtered=False)) == (["GPU-1", "GPU-3"], "1")


def test_a_gpu_that_vanishes_does_not_pass_its_index_to_a_neighbours(tree, inventory, monkeypatch):
    machine = NvidiaMachine(tree, 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    node = inventory()
    assert (ids(node), told(node, ["GPU-1"], filtered=False)) == (["GPU-1"], "1")
    node.close()
    machine.set(0, error=NO_PERMISSION)
    assert ids(node) == ["GPU-1"]


def serial(number):
    return f"GPU-{number + 1:016x}"


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"ROCR_VISIBLE_DEVICES": "2,3"}, [2, 3]),
        ({"ROCR_VISIBLE_DEVICES": serial(1)}, [1]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": ""}, [1]),
        ({"CUDA_VISIBLE_DEVICES": "3"}, [3]),
        ({"ROCR_VISIBLE_DEVICES": "3,2", "HIP_VISIBLE_DEVICES": "1"}, [2]),
        (dict.fromkeys(("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"), "2,3"), [2, 3]),
    ],
)
def test_an_agent_keeps_to_its_amd_gpus(tree, inventory, monkeypatch, env, expected):
    for number in range(4):
        tree.amd_gpu(number)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert ids(inventory()) == list(map(serial, expected))


def test_hips_variable_is_set_whenever_rocrs_is(tree, inventory):
    for number in range(3):
        tree.amd_gpu(number)
    node = inventory()
    granted = node.allocate("task", node.scan().devices[1:]).env
    assert granted == {"ROCR_VISIBLE_DEVICES": f"{serial(1)},{serial(2)}", "HIP_VISIBLE_DEVICES": "0,1"}
    assert node.allocate("other", []).env == {"ROCR_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


def test_an_agent_keeps_to_its_other_devices_too(tree, inventory, monkeypatch):
    tree.vector_engine(0), tree.vector_engine(1)
    monkeypatch.setenv("_VENODELIST", "1")
    monkeypatch.setenv("FPGA_IDS", "0,2")
    node = inventory(listed=(ListedDevice("fpga", count=3, variable="FPGA_IDS"), ListedDevice("matlab")))
    assert [device.name for device in node.scan().devices] == ["fpga=0", "fpga=2", "matlab=0", "nec.com/ve=1"]


def test_only_the_allowed_gpus_are_offered_and_the_others_stay_denied(tree, inventory):
    NvidiaMachine(tree, 12).slice(2, [7, 9])
    node = inventory(allowed_gpus=(1, 9))  # this machine numbers its files backwards
    assert ids(node) == ["MIG-2-7", "MIG-2-9", "GPU-10"]
    assert str(tree.root / "dev/nvidia11") in node.files
