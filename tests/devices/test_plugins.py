import json
import os
import shutil

import psutil
import pytest

from tests.devices.test_inventory import until
from treadle.core.scheduler.records import Unit
from treadle.core.scheduler.topology import choose_linked
from treadle.devices import DeviceMount, DeviceUse, RuntimeSpec, VolumeMount
from treadle.model.settings.node import DeviceScript, ListedDevice


def files(tree, spec):
    return [file.host_path.removeprefix(str(tree.root)) for file in spec.devices]


@pytest.mark.parametrize(
    ("attributes", "status"),
    [
        ({"os_state": 0}, "ONLINE"),
        ({"os_state": 1}, "OFFLINE"),
        ({"os_state": 2}, "INITIALIZING"),
        ({"os_state": 3}, "TERMINATING"),
        ({"os_state": 48}, "Unknown (48)"),
        ({"os_state": b"\0"}, "ONLINE"),
        ({"os_state": b"\3"}, "TERMINATING"),
        ({"os_state": b"\5"}, "Unknown (5)"),
        ({"os_state": b""}, "Unknown (empty)"),
        ({"ve_state": 4}, "ONLINE, hardware UNAVAILABLE"),
    ],
)
def test_only_an_online_vector_engine_with_sound_hardware_is_healthy(tree, inventory, attributes, status):
    tree.vector_engine(0, **attributes)
    (card,) = inventory().scan().devices
    assert (card.status, card.healthy) == (status, status == "ONLINE")


def test_a_broken_card_hides_no_other(tree, inventory):
    for slot in (10, 2, 3):
        tree.vector_engine(slot)
    tree.place("/sys/class/ve/ve13/os_state").unlink()
    tree.link("/dev/veslot1", "/dev/nothing")
    tree.write("/dev", veslot4="plain", veslot5x="stray", veslot="stray")
    cards = inventory().scan().devices
    assert [(card.id, card.healthy) for card in cards] == [
        ("1", False),
        ("2", True),
        ("3", False),
        ("4", False),
        ("10", True),
    ]
    assert cards[2].status.endswith("os_state: No such file or directory")


def test_a_vector_engine_may_be_a_block_device_with_a_large_minor(tree, inventory, needs):
    needs(os.geteuid() == 0, "root")
    tree.vector_engine(0, minor=300, block=True, numa_node=1)
    (card,) = inventory().scan().devices
    assert (card.major, card.minor, card.healthy, card.bus_id, card.numa_node) == (120, 300, True, "0000:10:00.0", 1)


def test_a_task_gets_what_ve_exec_needs(tree, inventory):
    links = [tree.vector_engine(slot) for slot in range(3)]
    sockets = tree.place("/var/opt/nec/ve/veos/veos0.sock").parent
    node = inventory()
    spec = node.allocate("task", node.scan().devices[1:])
    assert spec.env == {"VE_NODE_NUMBER": "1", "_VENODELIST": "1 2", "VEDA_VISIBLE_DEVICES": "1,2"}
    assert {file.host_path for file in spec.devices} == {
        str(path) for link in links[1:] for path in (link, link.resolve())
    }
    assert spec.mounts == (VolumeMount(str(sockets)),)
    assert node.allocate("other", []).env == {"_VENODELIST": ""}


def test_a_real_amd_machine_is_read_and_a_task_stays_in_one_hive(tree, inventory, data):
    shutil.copytree(
        data / "devices/amd-kfd/mi210-8gpu", tree.place("/sys/class/kfd/kfd/topology"), copy_function=shutil.copyfile
    )
    for path in ("/dev/kfd", *(f"/dev/dri/renderD{minor}" for minor in range(128, 136))):
        tree.node(path)
    node = inventory()
    gpus = node.scan().devices
    assert (gpus[0].id, gpus[0].bus_id, gpus[0].model) == (f"GPU-{1801979520617338022:016x}", "0000:63:00.0", "gfx90a")
    assert [(gpu.healthy, gpu.numa_node) for gpu in gpus] == [(True, 0)] * 4 + [(True, 1)] * 4
    free = [Unit(gpu, index) for index, gpu in enumerate(gpus)][1:]
    assert [[unit.index for unit in choose_linked(free, count, False)] for count in (3, 4)] == [[1, 2, 3], [4, 5, 6, 7]]
    spec = node.allocate("task", gpus[1:2])
    assert (spec.env["ROCR_VISIBLE_DEVICES"], files(tree, spec)) == (gpus[1].id, ["/dev/dri/renderD129", "/dev/kfd"])


def test_an_amd_gpus_use_and_health_are_watched(tree, inventory):
    tree.amd_gpu(0), tree.amd_gpu(1)
    node = inventory()
    assert [gpu.memory_mib for gpu in node.scan().devices] == [65536] * 2
    tree.set_amd_gpu(0, pid=1, busy_percent=40, used_mib=512)
    tree.set_amd_gpu(1, errors=2)
    assert [gpu.status for gpu in node.scan().devices] == ["OK", "uncorrectable memory errors: 2"]
    assert list(node.usage.values()) == [DeviceUse(40, 512, (1,)), DeviceUse(0, 0)]


def test_an_amd_gpu_that_works_outside_kfd_is_not_taken_for_idle(tree, inventory):
    for number, control in enumerate(("on", "auto")):
        tree.amd_gpu(number)
        tree.set_amd_gpu(number, busy_percent=40)
        tree.write(f"/sys/class/drm/renderD{128 + number}/device/power", control=control, runtime_status="active")
    node = inventory()
    node.scan()
    assert [use.busy_percent for use in node.usage.values()] == [40, None]


def test_amd_partitions_that_share_a_serial_are_neither_confused_nor_hidden(tree, inventory):
    tree.amd_gpu(0, serial=7), tree.amd_gpu(1, serial=7)
    node = inventory()
    gpus = node.scan().devices
    assert [gpu.id for gpu in gpus] == ["renderD128", "renderD129"]
    assert node.allocate("task", gpus[1:]).env == {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"}
    assert node.allocate("filtered", gpus[1:], filtered=True).env["ROCR_VISIBLE_DEVICES"] == "0"


def test_the_accel_class(tree, inventory):
    for number in range(2):
        tree.pci(f"/sys/class/accel/accel{number}", f"0000:0{number}:0b.0", 1)
        tree.link(f"/sys/devices/pci/0000:0{number}:0b.0/driver", "/sys/bus/pci/drivers/intel_vpu")
    tree.node("/dev/accel/accel0")
    found, absent = inventory().scan().devices
    assert (found.name, found.model, found.numa_node, found.healthy) == ("accel=0000:00:0b.0", "intel_vpu", 1, True)
    assert (absent.healthy, absent.status) == (False, f"{tree.root}/dev/accel/accel1 is missing")


def test_a_cdi_device_brings_its_own_edits_and_the_shared_ones(tree, inventory, data):
    shutil.copyfile(data / "devices/cdi/good-minimal.json", tree.place("/etc/cdi/older.json"))
    shutil.copyfile(data / "devices/cdi/good-spec-example.json", tree.place("/var/run/cdi/newer.json"))
    tree.node("/vendorroot/dev/card1"), tree.node("/dev/card2")
    node = inventory()
    spec = node.allocate("task", node.scan().devices)
    assert spec.env == {"FOO": "CDI_SPEC", "BAR": "BARVALUE1"}
    assert spec.devices[0] == DeviceMount(f"{tree.root}/vendorroot/dev/card1", "/dev/card1")
    assert files(tree, spec)[1:] == ["/dev/card2", "/dev/vendorctl"]
    assert (len(spec.mounts), spec.cdi_devices) == (2, ("vendor.com/device=myDevice",))


def test_cdi_aliases_are_one_device(tree, inventory, data):
    shutil.copyfile(data / "devices/cdi/nvidia-ctk-generated.yaml", tree.place("/etc/cdi/nvidia.yaml"))
    tree.node("/dev/nvidia0")
    node = inventory()
    (device,) = node.scan().devices
    assert device.name == "example.com/device=0"
    assert [mount.read_only for mount in node.allocate("task", [device]).mounts] == [True, True]


def cdi(**changes):
    devices = [{"name": name, "containerEdits": {"env": [f"SEATS={name}"]}} for name in ("a", "b", "all")]
    return json.dumps({"cdiVersion": "0.3.0", "kind": "good.example/seat", "devices": devices} | changes)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("bad.json", "{", "truncated"),
        ("bad.json", b"\xff", "can't decode"),
        ("bad.json", " " * (5 << 20), "larger than 4 MiB"),
        ("bad.yaml", "kind: [", "line 2"),
        ("bad.yaml", "", "Expected `object`"),
        ("bad.json", cdi(cdiVersion="2.0.0"), "cdiVersion is '2.0.0'"),
        ("bad.json", cdi(kind="seat"), "not a kind"),
        ("bad.json", cdi(devices=[]), "no devices"),
        ("bad.json", cdi(devices=[{"name": "a b", "containerEdits": {}}]), "not the name of a device"),
        ("bad.json", cdi(devices=[{"name": "a", "containerEdits": {}}] * 2), "twice"),
        ("bad.json", cdi(containerEdits={"deviceNodes": [{"path": "dev/x"}]}), "not an absolute path"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_cdi_file_is_named_and_costs_no_other(tree, inventory, name, text, cause):
    tree.write("/etc/cdi", **{name: text, "good.json": "\ufeff" + cdi()})
    node = inventory()
    scan = node.scan()
    assert f"/etc/cdi/{name}: " in scan.problems["cdi"]
    assert cause in scan.problems["cdi"]
    assert node.allocate("task", scan.devices).env == {"SEATS": "a,b"}


def test_listed_devices_with_and_without_a_file(tree, inventory):
    path = str(tree.node("/dev/fpga0"))
    renamed = RuntimeSpec(devices=(DeviceMount("/dev/fpga0", "/dev/fpga", "r"),))
    node = inventory(
        listed=(
            ListedDevice("licence", count=3, variable="SEATS"),
            ListedDevice("fpga", "left", paths=("/dev/fpga0",), attributes={"luts": 9, "hbm": True}, spec=renamed),
        )
    )
    devices = node.scan().devices
    assert [device.name for device in devices] == ["licence=0", "licence=1", "licence=2", "fpga=left"]
    assert [(a.value, a.type) for a in devices[3].attributes] == [("9", "number"), ("true", "boolean")]
    assert node.allocate("task", devices[1:]) == RuntimeSpec(
        "", {"SEATS": "1,2"}, (DeviceMount(path, "/dev/fpga", "r"),)
    )
    assert node.allocate("other", devices[3:]).env == {"SEATS": ""}


def test_the_output_of_hadoops_script_is_read(tree, inventory, monkeypatch):
    tree.node("/dev/ve0"), tree.node("/dev/ve1")
    tree.write(
        "/",
        script="#!/bin/sh\n"
        "echo 'id=0, dev=/dev/ve0, state=ONLINE, busId=0000:65:00.0, major=243, minor=0'\n"
        "echo 'id=1, dev=/dev/ve1, state=OFFLINE, busId=0000:66:00.0, major=243, minor=1'",
    )
    tree.place("script").chmod(0o755)
    monkeypatch.setenv("NEC_VE_GET_SCRIPT_PATH", str(tree.place("script")))
    node = inventory()
    online, offline = node.scan().devices
    assert (online.name, online.bus_id, online.major, online.minor) == ("nec.com/ve=0", "0000:65:00.0", 243, 0)
    assert (offline.healthy, offline.status) == (False, "OFFLINE")
    spec = node.allocate("task", [online])
    assert (spec.env["VE_NODE_NUMBER"], files(tree, spec)) == ("0", ["/dev/ve0"])


def test_a_scripts_bad_lines_are_named_and_the_rest_kept(tree, inventory):
    tree.write(
        "/",
        out="\ufeff# cards\r\n\r\nID = a; State = online; memory=2G; rev=b,\r\n"
        "id=a\nid=b minor=1\nid=c,minor=x\nmodel=d",
    )
    scan = inventory(scripts=(DeviceScript("fpga", ("cat", str(tree.place("out")))),)).scan()
    (card,) = scan.devices
    assert (card.id, card.healthy, card.memory_mib, card.attributes[0].value) == ("a", True, 2048, "b")
    for cause in (
        "line 4: the id a is taken",
        "line 5: 'id=b minor=1'",
        "line 6: minor is 'x'",
        "line 7: it has no id",
    ):
        assert cause in scan.problems["script1"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [(("false",), "exited with 1"), (("yes",), "printed more than 1 MiB"), (("/none",), "No such file")],
)
def test_a_script_that_fails_says_how(inventory, command, cause):
    assert cause in inventory(scripts=(DeviceScript("fpga", command),)).scan().problems["script1"]


def test_a_script_that_hangs_is_stopped_with_its_children(tree, inventory):
    script = DeviceScript("fpga", ("sh", "-c", f"sleep 600 & echo $! > {tree.root}/pid; wait"))
    assert inventory(scripts=(script,), timeout_ms=1500).scan().problems["script1"].endswith(" s")
    until(lambda: is_gone(int(tree.place("pid").read_text())))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
