"""Podman without root, under logind, for a user who is logged out."""

import pytest

from tests.vm.machine import SETTINGS

NODE = """
[manager]
default_size = "300M, 1 cpu"
[[node.devices.listed]]
kind = "fpga"
paths = ["/dev/guarded"]
"""
IMAGE = "--image localhost/box"


@pytest.fixture(scope="module")
def node(vm):
    vm.write(SETTINGS, NODE)
    vm.run("mknod -m 660 /dev/guarded c 240 0; chgrp render /dev/guarded; usermod -aG render ann")
    vm.run("treadle install manager && treadle install agent")
    vm.run("mkdir -p /srv/box/bin; cp /bin/busybox /srv/box/bin; chroot /srv/box /bin/busybox --install -s /bin")
    vm.run("tar -cf /srv/box.tar -C /srv/box .")
    vm.run("podman import /srv/box.tar localhost/box", user="ann", login=True)
    vm.until("test ! -e /run/user/$(id -u ann)")
    return vm


def test_a_task_stays_in_its_cgroup_and_outlives_a_logout(node):
    job = node.submit("echo $$ >pid; touch /dev/shm/own; until [ -e go ]; do sleep 1; done; ls /dev/shm", IMAGE)
    cgroup = node.run(f"cut -d: -f3 /proc/{node.until('grep . /home/ann/pid')}/cgroup")
    assert node.run(f"cat /sys/fs/cgroup{cgroup}/memory.max") == str(300 << 20)
    node.run("true", user="ann", login=True)
    node.until("loginctl show-user ann | grep State=lingering")
    assert node.run(f"treadle exec {job} -- ls /dev/shm", user="ann") == "own"
    assert node.run(f"touch go; treadle wait {job} >/dev/null && treadle logs {job}", user="ann") == "own"


def test_a_task_opens_a_device_through_its_users_group(node):
    said = node.task("(: </dev/guarded) 2>&1; true", f"{IMAGE} --device fpga=1")
    assert said.endswith("No such device or address")  # no driver is behind it
