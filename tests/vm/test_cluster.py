"""A manager and an agent under systemd, as `treadle install` leaves them."""

import json

import pytest

from tests.vm.machine import SETTINGS

NODE = """
[manager]
default_size = "100M, 0.5 cpus"
[node]
max_processes = 200
"""
FPGA = '[[node.devices.listed]]\nkind = "fpga"\npaths = ["/srv/fpga{}"]\n'
NODE += FPGA.format(0) + FPGA.format(1) + FPGA.format(2)
ALLOWED, DENIED = "No such device or address", "Operation not permitted"
CGROUP = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
SLEEP = "echo $$ >{0}.pid; until [ -e {0}.go ]; do sleep 1; done"


@pytest.fixture(scope="module")
def node(vm):
    vm.write(SETTINGS, NODE.replace(FPGA.format(2), ""))
    vm.run("mknod -m 666 /srv/fpga0 c 240 0; mknod -m 666 /srv/fpga1 c 240 1")
    vm.run("treadle install manager && treadle install agent")
    return vm


def start(node, name, before="true", after="true", options=""):
    """A job that has run `before` and waits for `finish`, and its shell's process id."""
    job = node.submit(f"{before}; {SLEEP.format(name)}; {after}", options)
    return job, node.until(f"grep . /home/ann/{name}.pid")


def finish(node, name, job):
    return node.run(f"touch {name}.go; treadle wait {job} >/dev/null && treadle logs {job}", user="ann")


def test_the_doctor_finds_nothing_amiss(node):
    found = json.loads(node.run("prlimit --memlock=unlimited treadle doctor --json"))
    assert found["isolation"] == "cgroup v2"
    assert [check for check in found["checks"] if not check["ok"]] == []
    assert len(node.run("systemctl list-units --no-legend 'treadle-*'").splitlines()) == 3


def test_a_task_lives_in_a_delegated_unit_with_its_own_cpu(node):
    command = f"cut -d/ -f2,3 /proc/self/cgroup; echo $OMP_NUM_THREADS; cat {CGROUP}/cpu.max"
    unit, *facts = node.task(f"{command}; grep Cpus_allowed_list /proc/self/status", "--cpus 1").splitlines()
    assert facts == ["1", "100000 100000", "Cpus_allowed_list:\t0"]
    assert node.run(f"systemctl show --property=Delegate {unit.removeprefix('system.slice/')}") == "Delegate=yes"
    assert node.run("cd /sys/fs/cgroup; ls -d treadle*", code=2)


def test_a_child_that_outgrows_the_memory_fails_its_task(node):
    said = node.task("python3 -c \"b'x' * 300 * 2**20\"; true", "--memory 100M", code=137)
    assert "ran out of memory at 100 MiB" in said


def test_processes_are_limited(node):
    said = node.task("for i in $(seq 300); do sleep 600 & done", "--memory 300M --cpus 2", code=2)
    assert "limit of 200 processes" in said


def test_devices_are_filtered_even_those_that_come_later(node):
    opening = "for n in 0 1 2; do (: </srv/fpga$n); done 2>&1 | sed 's/.*: //'"
    job, _ = start(node, "late", after=opening, options="--device fpga=1")
    node.run("mknod -m 666 /srv/fpga2 c 240 2")
    node.write(SETTINGS, NODE)
    node.run("systemctl reload treadle-agent")
    node.until("treadle nodes --devices | grep -c fpga | grep 3")
    assert sorted(finish(node, "late", job).splitlines()) == [ALLOWED, DENIED, DENIED]


def test_a_logout_deletes_nothing_of_a_tasks(node):
    make = "touch /dev/shm/tasks; ipcmk -M 4096 >/dev/null"
    job, _ = start(node, "shm", make, "ls /dev/shm; ipcs -m | grep -c ann")
    node.run("touch /dev/shm/logins; ipcmk -M 4096", user="ann", login=True)
    node.until("test ! -e /dev/shm/logins")  # RemoveIPC has struck
    assert finish(node, "shm", job).split() == ["tasks", "1"]
    assert node.run("ls /dev/shm; ipcs -m | grep ann", code=1) == ""


def test_a_task_outlives_its_agents_restart_and_crash(node):
    job, pid = start(node, "stay", "echo once", f"cat {CGROUP}/memory.max")
    node.run("systemctl daemon-reload; systemctl restart treadle-agent")
    node.run("systemctl kill --kill-whom=main --signal=KILL treadle-agent")
    node.until("systemctl show -p NRestarts treadle-agent | grep =1 && systemctl is-active treadle-agent")
    node.run(f"kill -0 {pid}")
    assert finish(node, "stay", job).split() == ["once", str(100 << 20)]


def test_settings_reload_and_bad_ones_are_refused(node):
    agent = node.run("systemctl show -p MainPID treadle-agent")
    node.write(SETTINGS, NODE.replace("[node]", "[node]\nrak = '/typo'"))
    node.run("systemctl reload treadle-agent")
    node.until("journalctl -u treadle-agent | grep 'the settings stay as they were.*rak'")
    node.write(SETTINGS, NODE.replace("[node]", "[node]\nrack = '/reloaded'"))
    node.run("systemctl reload treadle-agent")
    node.until("treadle nodes --json | grep /reloaded")
    assert node.run("systemctl show -p MainPID treadle-agent") == agent


def test_the_limits_of_the_agents_unit_bind_its_tasks(node):
    node.run(
        "systemctl set-property --runtime treadle-agent MemoryMax=400M AllowedCPUs=1; systemctl restart treadle-agent"
    )
    try:
        said = node.task(f"cat {CGROUP}/../memory.max; grep Cpus_allowed_list /proc/self/status")
        assert said.split() == [str(400 << 20), "Cpus_allowed_list:", "1"]
    finally:
        node.run("rm -r /run/systemd/system.control; systemctl daemon-reload; systemctl restart treadle-agent")


def test_a_task_that_fills_the_disk_is_stopped_in_time(node):
    node.run("fallocate --length $(($(df --output=avail / | tail -1) - 400000))K /srv/ballast")  # to be quick
    said = node.task("cat /dev/zero >$TREADLE_WORK/zeros", "--cpus 1 --memory 500M", code=137)
    assert "filling its node's disk" in said and "No space" not in said
    node.until("test $(df --output=avail / | tail -1) -gt 350000 && rm /srv/ballast")


def test_a_reboot_warns_tasks_and_requeues_them(node):
    saving = "trap 'sleep 3; echo saved >checkpoint; exit 0' USR1; [ -e checkpoint ] && exec cat checkpoint"
    warned, _ = start(node, "warned", saving, options="--signal USR1")
    plain, _ = start(node, "plain", after="echo attempt $TREADLE_ATTEMPT")
    node.reboot()
    journal = node.run("journalctl --boot=-1 --lines=16 --output=short-monotonic --unit='treadle-*' | cut -c-220")
    assert node.run("cat /home/ann/checkpoint", code=None) == "saved", journal
    assert finish(node, "warned", warned).splitlines()[-1] == "saved"
    assert finish(node, "plain", plain).splitlines()[-1] == "attempt 1"


def test_a_reboot_requeues_tasks_whose_agent_was_stopped(node):
    job, _ = start(node, "alone", "trap 'exit 0' TERM", "echo attempt $TREADLE_ATTEMPT")
    node.run("systemctl stop treadle-agent")
    node.reboot()
    assert finish(node, "alone", job).splitlines()[-1] == "attempt 1"


def test_a_task_is_frozen_when_its_lease_ends_and_thawed_when_the_manager_is_back(node):
    node.write(SETTINGS, NODE.replace("[manager]", "[manager]\nlease = '20s'"))
    node.run("systemctl restart treadle-manager")
    job, pid = start(node, "frozen", after="echo attempt $TREADLE_ATTEMPT")
    node.run("systemctl kill --signal=STOP treadle-manager")  # one that has exited costs its own machine no lease
    node.until(f"grep 'frozen 1' /sys/fs/cgroup$(cut -d: -f3 /proc/{pid}/cgroup)/cgroup.events")
    node.run("systemctl kill --signal=CONT treadle-manager")
    assert finish(node, "frozen", job) == "attempt 0"
