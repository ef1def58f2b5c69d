"""Real device files on a major with no driver: opening one gives ENXIO where that is allowed."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.agent.rig import ME
from tests.devices.trees import DeviceTree
from tests.live.rig import ANN, Cluster, alive, until
from treadle.model.resources import Resources
from treadle.protocol import agent

CGROUPS = ("cgroup-v1", "cgroup-v2")
ALLOWED = "No such device or address"
VE = [("nec.com/ve", str(slot)) for slot in range(3)]
SETTINGS = """
sample_interval = "100ms"
[[node.devices.listed]]
kind = "sensor"
paths = ["/dev/sensor"]
spec.devices = [{ host_path = "/dev/sensor", permission = "r" }]
[[node.devices.listed]]
kind = "fpga"
paths = ["/dev/acl7"]
spec.devices = [{ host_path = "/dev/acl7", container_path = "/dev/treadle-test/acl0" }]
spec.mounts = [
    { source = "/opt/sdk", container_path = "/treadle-test/sdk", read_only = true },
    { source = "cache", container_path = "/treadle-test/cache" },
]
spec.volumes = [{ name = "cache" }, { name = "cache", operation = "delete" }]
"""


def furnish(rig, **options):
    for slot in range(3):
        rig.tree.vector_engine(slot)
    rig.tree.node("/dev/sensor")
    rig.tree.node("/dev/acl7")
    rig.tree.write("/opt/sdk", version=7)
    rig.tree.place("/opt/sdk").chmod(0o777)
    return rig.start(**options)


@pytest.fixture(scope="module", params=[*CGROUPS, "bubblewrap", "none"])
def node(request, rig_for_module, root):
    rig = furnish(rig_for_module(SETTINGS, isolation=request.param, start=False))
    rig.kind = request.param
    return rig


def opening(node, *paths, mode="<"):
    return "; ".join(f"(: {mode}{node.tree.root}/dev/{path})" for path in paths)


def allowed(text):
    return [line.endswith(ALLOWED) for line in text.splitlines()]


@pytest.mark.parametrize("user", [ME, ANN])
def test_a_task_opens_its_own_device_and_is_refused_its_neighbours(node, user):
    command, open_to_all = opening(node, "veslot0", "veslot1", "ve11"), node.kind == "none"
    assert allowed(node.run(command, devices=VE[:1], user=user)[1]) == [True, open_to_all, open_to_all]
    assert allowed(node.run(command, user=user)[1]) == [open_to_all] * 3
    assert (node.hello.isolation == "advisory") == open_to_all


def test_what_enters_a_task_is_held_to_the_same(node):
    attempt = node.launch("echo up; sleep 600", devices=VE[1:2], user=ANN)
    node.output(attempt, until_text="up")
    node.call(agent.StartStep, attempt, 1, ("sh", "-c", opening(node, "veslot0", "veslot1")))
    assert allowed(node.output(attempt, 1)) == [node.kind == "none", True]
    node.send(agent.Stop(attempt, 0))
    node.end(attempt)


def test_a_gangs_tasks_reach_one_anothers_devices(node):
    gang = {"gang_devices": (VE[2], VE[0])}
    text = node.run(
        "echo $_VENODELIST $TREADLE_DEVICES; " + opening(node, "ve10", "ve11", "ve12"), devices=VE[:1], launch=gang
    )[1]
    reported, _, tried = text.partition("\n")
    assert (reported, allowed(tried)) == ("2 0 nec.com/ve=0", [True, node.kind == "none", True])


def test_the_submitters_device_variables_are_replaced(node):
    env = {"VE_NODE_NUMBER": "0", "_VENODELIST": "0 1 2"}
    command = 'echo "${VE_NODE_NUMBER-unset} [$_VENODELIST]"'
    assert node.run(command, env=env, devices=VE[2:])[1] == "2 [2]\n"
    assert node.run(command, env=env)[1] == "unset []\n"


def test_cgroups_tell_reading_from_writing(node):
    command = f"{opening(node, 'sensor')}; {opening(node, 'sensor', mode='>>')}"
    assert allowed(node.run(command, devices=[("sensor", "0")])[1]) == [True, node.kind not in CGROUPS]


def test_mounts_renamed_devices_and_volumes_leave_no_trace(node, needs_isolation):
    needs_isolation("bubblewrap")
    command = "cd /treadle-test; cat sdk/version; touch cache/x /dev/shm/$$ && rm /dev/shm/$$ && ls cache; touch sdk/x"
    _, text = node.run(f"{command}; : </dev/treadle-test/acl0", devices=[("fpga", "0")], user=ANN)
    version, listed, writing, device = text.splitlines()
    assert (version, listed) == ("7", "x") and writing.endswith("Read-only file system") and device.endswith(ALLOWED)
    assert not Path("/treadle-test").exists() and not Path("/dev/treadle-test").exists()
    assert not list(node.home.glob("volumes/**/x"))


@pytest.mark.parametrize("ending", ["exit", "stop"])
def test_no_process_is_left(node, ending):
    hiders = ["setsid sleep 600", "env -i sleep 600", "setsid sh -c \"trap '' TERM; env -i sleep 600\""]
    hiders += ["env -i setsid sleep 600"] if node.kind in CGROUPS else []
    command = "".join(f"({hider} & echo $!); " for hider in hiders[:2] + hiders[2:] * (ending == "stop"))
    attempt = node.launch(f"{command}echo up; read x", stdin="pipe", user=ANN)
    pids = node.output(attempt, until_text="up").split()[:-1]
    assert all(map(alive, pids))
    node.call(agent.Write, attempt, close=True) if ending == "exit" else node.send(agent.Stop(attempt, 200))
    node.end(attempt)
    assert not any(map(alive, pids)) and not node.cgroups()
    until(lambda: not node.processes())


def test_memory_is_measured_and_limited(node):
    hog = "b = b'x' * {} * 2**20; input('held')"
    attempt = node.launch((sys.executable, "-uc", hog.format(100)), stdin="pipe")
    report = node.hear(agent.Report, lambda each: each.attempt == attempt and (each.usage.peak_memory_mib or 0) >= 100)
    assert report.usage.peak_memory_mib < 140 and report.usage.cpu_ms > 0
    node.call(agent.Write, attempt, data=b"\n")
    assert node.end(attempt).exit.code == 0
    if node.kind in CGROUPS and "only" not in node.hello.isolation:
        exit, _ = node.run((sys.executable, "-c", hog.format(200)), size=Resources(64, 1000))
        assert (exit.code, exit.cause) == (137, "out_of_memory")
        assert exit.message == "ran out of memory at 64 MiB, with 64 MiB granted; ask for more with --memory"


def test_cpu_is_limited(make_rig):
    rig = make_rig(isolation="cgroup-v1")
    attempt = rig.launch("echo up; while :; do :; done", size=Resources(64, 50))
    rig.output(attempt, until_text="up")
    (cpu,) = {Path(path) for path in rig.cgroups() if Path(path, "cpu.cfs_quota_us").exists()}
    assert (cpu / "cpu.cfs_quota_us").read_text() == "5000\n"
    until(lambda: "nr_throttled 0" not in (cpu / "cpu.stat").read_text())


def test_an_agent_without_root_hides_devices(make_rig, root):
    rig = make_rig(SETTINGS, isolation="bubblewrap", start=False)
    shutil.chown(rig.machine.home, ANN)
    bwrap = rig.folder / "bwrap"  # without the right to read any file, which the rig leaves a user
    bwrap.write_text(f'#!/bin/sh\nexec setpriv --inh-caps=-all --ambient-caps=-all {shutil.which("bwrap")} "$@"')
    bwrap.chmod(0o755)
    furnish(rig, user=ANN, env={"PATH": f"{rig.folder}:/usr/bin:/bin"})
    assert rig.hello.only_user == ANN
    assert allowed(rig.run(opening(rig, "veslot0", "veslot1"), devices=VE[:1], user=ANN)[1]) == [True, False]
    assert rig.run("true", user=ME)[0].message.endswith(f", which runs only {ANN}'s jobs")


def test_a_root_agent_applies_nothing_of_the_jobs_with_its_own_rights(node):
    secret = node.work / f"secret-{node.kind}"
    secret.mkdir(0o700)
    assert "may not enter" in node.run("true", user=ANN, cwd=str(secret))[0].message
    assert "cannot write" in node.run("true", user=ANN, launch={"stdout": f"{secret}/log"})[0].message
    command = "id -un; id -Gn; grep CapEff /proc/self/status; touch $TREADLE_WORK/x; cat $TREADLE_WORK/../launch"
    *facts, refusal = node.run(command, user=ANN)[1].splitlines()
    assert facts == [ANN, ANN, f"CapEff:\t{0:016}"] and refusal.endswith("Permission denied")

    (secret / "key").write_text("root's own")
    log = node.work / f"log-{node.kind}"
    attempt = node.launch(f"ln -sf {secret}/key {log}", user=ANN, launch={"stdout": str(log)})
    node.end(attempt)
    assert node.call(agent.Read, attempt).error == f"{log} is gone, or may not be read"
    assert node.run("true", user="nobody-here")[0].message.endswith(", which has no user nobody-here")


def test_two_hundred_competing_tasks_never_share_a_device(root, needs_isolation):
    needs_isolation("cgroup-v1")
    with Cluster("[manager]\nallow_root = true") as cluster:
        tree = DeviceTree(cluster.folder / "root")
        for slot in range(4):
            tree.vector_engine(slot)
        cluster.start().add_node("n1", resources="16G, 16 cpus", env=tree.env)
        command = f"""
            for slot in 0 1 2 3; do
                case $( (: <{tree.root}/dev/veslot$slot) 2>&1) in *address) own="$own $slot";; esac
            done
            [ "$own" = " $_VENODELIST" ] && mkdir $own && sleep 0.02 && rmdir $own && echo $TREADLE_MARK >>marks
        """
        jobs = [cluster.submit(command, array=range(100), devices={"nec.com/ve": count}) for count in (1, 2)]
        assert [cluster.client.wait(job).tasks["done"] for job in jobs] == [100, 100]
        marks = set((cluster.work / "marks").read_text().split())
        assert len(marks) == 200
        assert not marks & {path.name for path in Path("/sys/fs/cgroup").rglob("treadle-*")}


def test_doctor_says_what_the_agent_does(make_rig):
    rig = make_rig()
    found = rig.machine.json("doctor")
    assert found["isolation"] == rig.hello.isolation == "advisory"
    assert 'Set node.isolation to "auto".' in rig.machine.treadle("doctor").stdout


def test_an_isolation_that_is_not_possible_is_refused(make_rig, root):
    rig = make_rig(start=False)
    shutil.chown(rig.machine.home, ANN)
    said = rig.machine.treadle("agent", "--set=node.isolation=cgroup-v2", user=ANN, code=2).stderr
    assert said == "treadle: node.isolation: cgroup-v2 is not possible here: it needs root\n"
