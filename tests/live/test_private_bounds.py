"""Where a private manager keeps its store, and how much of the machine it takes for its own."""

import os
import shutil
import signal
import subprocess
from contextlib import closing

import pytest

from tests.devices.nvidia import NvidiaMachine, build_library
from tests.devices.trees import DeviceTree
from tests.live.rig import Machine, Private, alive, until, written
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.choice import choose
from treadle.model.resources import Resources

AWAIT_GO = "echo $$ >up; until [ -e go ]; do sleep 0.05; done; echo done; exit 7"


@pytest.fixture
def gpus(tmp_path, needs):
    needs(shutil.which("cc"), "a C compiler")
    tree = DeviceTree(tmp_path / "root")
    NvidiaMachine(tree, 4)
    env = tree.env | {"LD_LIBRARY_PATH": str(build_library(tmp_path).parent)}
    with closing(Private(tmp_path / "home", tmp_path, env=env)) as machine:
        yield machine


def offered(machine, **options):
    (node,) = machine.json("nodes", **options)
    return [device["id"] for device in node["devices"]]


def test_it_keeps_to_the_gpus_that_it_was_given(gpus):
    given, other = ({"CUDA_VISIBLE_DEVICES": indexes} for indexes in ("2,3", "0"))
    small = ("--cpus", "0.1", "--memory", "100M")
    assert len(offered(gpus)) == 4
    gpus.treadle("submit", *small, "--gpus", 1, "sleep", 600, env=given)  # the idle manager makes way
    assert gpus.treadle("run", *small, "--gpus", 1, "printenv", "TREADLE_DEVICES").stdout[-6:-1] in ("GPU-2", "GPU-3")

    said = gpus.treadle("submit", *small, "--gpus", 1, "true", env=other, code=1).stderr
    assert "devices outside this shell's CUDA_VISIBLE_DEVICES=0" in said
    gpus.treadle("run", *small, "true", env=other)
    assert "outside Slurm job 9" in gpus.treadle("submit", "true", env={"SLURM_JOB_ID": "9"}, code=1).stderr

    gpus.treadle("down")
    assert offered(gpus, env=other) == ["GPU-2", "GPU-3"]
    assert [(run.attempt, run.finish_ms) for run in gpus.client.runs(1)] == [(0, None)]
    gpus.treadle("down", "--kill")
    assert offered(gpus, env=other) == ["GPU-0"]


def test_it_keeps_to_the_cpus_and_memory_that_it_was_given(fresh, as_root, needs, tmp_path):
    with closing(choose("auto", tmp_path)) as isolation:
        needs({"memory", "cpu"} <= {*isolation.enforces}, "cgroups")
        cgroup = Cgroup(isolation.cgroups(f"treadle-test-{os.getpid()}"))
        cgroup.create(Resources(1000, 900), {}, limit_cpu=True)
        try:
            cpu = str(max(os.sched_getaffinity(0)))
            entering = "".join(f"echo 0 >{file}; " for file in cgroup.join_files())
            fresh.configure('[node]\nisolation = "none"')
            fresh.prefix = ("taskset", "-c", cpu, "sh", "-c", f'{entering}exec "$@"', "sh")
            fresh.treadle(
                "submit", "--hold", "--cpus", 0.5, "--memory", "100M", "grep", "Cpus_allowed_list", "/proc/self/status"
            )
            fresh.prefix = ()
            for _ in ("as it was started", "started again from outside"):
                (node,) = fresh.json("nodes")
                assert (node["total"]["memory_mib"], node["total"]["cpu_milli"]) == (900, 900)
                fresh.treadle("down")
            fresh.treadle("release", 1)
            assert fresh.treadle("logs", "-f", 1).stdout.split()[-1] == cpu
        finally:
            fresh.treadle("down", "--kill")
            until(cgroup.remove)


@pytest.fixture
def usual(as_root, tmp_path):
    """A user with no TREADLE_HOME, in a mount namespace whose /var/tmp is the test's own."""
    (tmp_path / "tmp").mkdir()
    script = f"mount --bind {tmp_path}/tmp /var/tmp && echo && cat"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], stdin=-1, stdout=-1) as holder:
        assert holder.stdout.readline()
        prefix = ("nsenter", f"--mount=/proc/{holder.pid}/ns/mnt", f"--wd={tmp_path}")
        machine = Machine(
            tmp_path / "tmp/treadle-0", tmp_path, env={"XDG_STATE_HOME": f"{tmp_path}/state"}, prefix=prefix
        )
        del machine.env["TREADLE_HOME"]
        machine.state = tmp_path / "state/treadle" / os.uname().nodename
        yield machine
        machine.treadle("down", "--kill")


def stop(machine, number):
    pid = int((machine.home / "manager.lock").read_text())
    os.kill(pid, number)
    until(lambda: not alive(pid))


def test_a_store_in_var_tmp_is_moved_whole_with_its_tasks_running(usual, tmp_path):
    (tmp_path / "file").touch()
    no_state = {"XDG_STATE_HOME": f"{tmp_path}/file"}
    usual.configure("[queues.mine]")
    said = usual.treadle("submit", "--queue", "mine", "sh", "-c", AWAIT_GO, env=no_state).stderr
    assert "store.db stays where it may be cleaned away" in said
    written(tmp_path / "up")
    stop(usual, signal.SIGKILL)
    assert (usual.home / "store.db-wal").stat().st_size

    assert [job["state"] for job in usual.json("jobs")] == ["running"]
    assert (usual.home / "store.db").readlink() == usual.state / "store.db"
    assert (usual.state / "store.db").stat().st_mode & 0o777 == 0o600
    (tmp_path / "go").touch()
    usual.treadle("wait", 1, code=7)
    assert usual.treadle("logs", 1).stdout == "done\n"

    usual.treadle("down")
    shutil.rmtree(usual.home)
    usual.treadle("backup", "copy.db")
    assert [job["exit_code"] for job in usual.json("jobs", "1")] == [7]
    assert "mine" in usual.treadle("queues").stdout


def test_systemd_cleans_nothing_of_a_running_managers(usual, needs, tmp_path):
    needs(shutil.which("systemd-tmpfiles"), "systemd-tmpfiles")
    (tmp_path / "clean.conf").write_text(f"e {tmp_path}/tmp - - - 0\n")
    usual.treadle("run", "echo", "kept")
    subprocess.run(["systemd-tmpfiles", "--clean", tmp_path / "clean.conf"], check=True)
    assert usual.treadle("logs", 1).stdout == "kept\n"
    usual.treadle("down")
    until(lambda: subprocess.run(["systemd-tmpfiles", "--clean", tmp_path / "clean.conf"]) and not usual.home.exists())
    assert [job["state"] for job in usual.json("jobs", "1")] == ["finished"]


def test_two_machines_of_one_name_never_share_a_store(usual):
    usual.state.mkdir(parents=True)
    with subprocess.Popen(
        ["flock", usual.state / "store.db.lock", "sh", "-c", "echo; cat"], stdin=-1, stdout=-1
    ) as other:
        assert other.stdout.readline()
        assert "is in use by another daemon" in usual.treadle("jobs", code=1).stderr
