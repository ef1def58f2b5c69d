"""Health, drains, what GPUs really do, and retention."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.devices.nvidia import NvidiaMachine, build_library
from tests.live.rig import until
from treadle.agent.isolation.cgroups import Cgroup, v1_parents
from treadle.model.resources import Resources
from treadle.protocol import agent


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo fine; echo ERROR fan 2", "ERROR fan 2"),
        ("echo no disk >&2; exit 3", "exit code 3: no disk"),
        ("sleep 600", "it ran for more than 1 s"),
    ],
)
def test_a_health_script_asks_for_a_drain_and_again_after_a_resume(make_rig, script, reason):
    rig = make_rig(f'[node.health]\ncommand = ["sh", "-c", "{script}"]\ntimeout = "1s"')
    assert rig.hear(agent.Unfit).reason == f"health check: {reason}"
    rig.heard.clear()
    rig.send(agent.Drained(True), agent.Drained(False))
    rig.hear(agent.Unfit)


def test_yarns_health_scripts_count_only_errors_and_hangs(make_rig, tmp_path):
    script = '[[node.health.scripts]]\ncommand = ["sh", "-c", "{}"]\ninterval = "50ms"\ntimeout = "2s"\n'
    (finding := tmp_path / "finding").write_text("echo ERROR fan 2")
    rig = make_rig(script.format("exit 1") + script.format(f". {finding}"))
    for text, complaint in (("echo ERROR fan 2", "ERROR fan 2"), ("true", ""), ("sleep 9", "it ran for more than 2 s")):
        finding.write_text(text)
        rig.heard.clear()
        until(lambda: agent.Health(complaint) in rig.heard)  # noqa: B023
    assert not any(isinstance(message, agent.Unfit) for message in rig.heard)


def test_the_nodes_failed_launches_drain_it_and_users_do_not(make_rig):
    rig = make_rig("[node.health]\nlaunch_failures = 2")
    for options in [{"user": "nobody-here"}] * 2 + [{"cwd": "/no/such"}] * 2:
        rig.run("true", **options)
    assert not any(isinstance(message, agent.Unfit) for message in rig.heard)
    shutil.rmtree(rig.home / "containers")
    assert all(rig.run("true")[0].cause == "node_failure" for _ in range(2))
    assert rig.hear(agent.Unfit).reason.startswith("2 launches in a row failed: ")


def test_an_unkillable_process_drains_the_node_and_keeps_its_devices(make_rig, needs):
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    needs("freezer" in own, "cgroup v1's freezer")
    rig = make_rig('[node.health]\nunkillable = "300ms"', isolation="cgroup-v1")
    freezer = Path(f"/sys/fs/cgroup/freezer{own['freezer']}", rig.folder.name)
    freezer.mkdir()
    try:
        attempt = rig.launch(f"echo 0 >{freezer}/tasks; echo up; exec sleep 600")
        rig.output(attempt, until_text="up")
        (freezer / "freezer.state").write_text("FROZEN")  # like one stuck in a driver, it cannot take the signal
        until(lambda: (freezer / "freezer.state").read_text() == "FROZEN\n")
        rig.send(agent.Stop(attempt, 0))
        assert "of job 1 has outlived SIGKILL by 300 ms" in rig.hear(agent.Unfit).reason
        assert not rig.call(agent.Read, attempt).ended
    finally:
        (freezer / "freezer.state").write_text("THAWED")
        until(lambda: not (freezer / "tasks").read_text())
        freezer.rmdir()
    assert rig.end(attempt).exit.code == 137


def test_gpu_use_is_reported_and_a_drained_node_lets_go_of_nvml(make_rig, needs):
    needs(shutil.which("cc"), "a C compiler")
    rig = make_rig('sample_interval = "50ms"\n[node.devices]\ninterval = "50ms"', start=False)
    build_library(rig.folder)
    gpus = NvidiaMachine(rig.tree, 2)
    rig.machine.env["LD_LIBRARY_PATH"] = str(rig.folder)
    gpus.set(1, busy=80)
    maps = Path(f"/proc/{rig.start().machine.daemons['agent'].pid}/maps")
    attempt = rig.launch("echo $CUDA_VISIBLE_DEVICES; sleep 600", devices=[("nvidia.com/gpu", "GPU-1")])
    rig.output(attempt, until_text="1\n")
    rig.hear(agent.Report, lambda report: report.usage.gpu_percent == 80)
    rig.send(agent.Drained(True))
    gpus.set(1, busy=0)
    assert 0 < rig.hear(agent.Report, lambda report: report.usage.gpu_idle_ms > 300).usage.gpu_percent < 80
    assert "libnvidia-ml" in maps.read_text()
    rig.send(agent.Stop(attempt, 0))
    until(lambda: "libnvidia-ml" not in maps.read_text())
    rig.send(agent.Drained(False))
    assert rig.run("true", devices=[("nvidia.com/gpu", "GPU-0")])[0].code == 0


def test_a_device_that_has_failed_is_reported_and_starts_no_task(make_rig):
    rig = make_rig('[node.devices]\ninterval = "50ms"', start=False)
    rig.tree.vector_engine(0)
    rig.start().tree.set_vector_engine(0, os_state=1)
    assert not rig.hear(agent.NodeChanged).node.devices[0].healthy
    exit, _ = rig.run("true", devices=[("nec.com/ve", "0")])
    assert (exit.cause, exit.message) == ("node_failure", "could not start: nec.com/ve=0 is out of use: OFFLINE")


def test_work_folders_and_then_logs_go_when_their_time_is_over(make_rig):
    rig = make_rig('work_retention = "200ms"\n[node.logs]\nretention = "3s"')
    began, attempt = time.monotonic(), rig.launch("touch $TREADLE_WORK/x")
    rig.end(attempt)
    rig.send(agent.Noted(attempt))
    until(lambda: not list(rig.home.glob("*/1.0.0/work")))
    until(lambda: not list(rig.home.glob("*/1.0.0")))
    assert time.monotonic() - began > 3
    assert rig.call(agent.Read, attempt).error == "its logs are no longer kept"


def test_the_oldest_logs_make_room(make_rig):
    rig = make_rig('[node.logs]\ntotal = "3M"')
    for _ in range(3):
        rig.end(attempt := rig.launch("head -c 1100000 /dev/zero"))
        rig.send(agent.Noted(attempt))
    until(lambda: sorted(path.name for path in rig.home.glob("logs/*")) == ["2.0.0", "3.0.0"])


def test_a_node_offers_no_more_than_a_cgroup_above_its_agent_allows(needs_isolation):
    needs_isolation("cgroup-v1")
    outer = Cgroup({name: f"{parent}/treadle-test-{os.getpid()}" for name, parent in v1_parents().items()})
    outer.create(Resources(1000, 500), {}, limit_cpu=True)
    try:
        folders = [Path(entrance).with_name("inner") for entrance in outer.join_files()]
        script = "".join(f"mkdir {folder}; echo 0 >{folder}/tasks; " for folder in folders) + 'exec "$0" -c "$1"'
        ask = "from treadle.agent.machine import *; print(offered(NodeSettings()))"
        assert (
            subprocess.check_output(["sh", "-c", script, sys.executable, ask], text=True) == f"{Resources(900, 500)}\n"
        )
    finally:
        until(outer.remove)
