"""What one task does harms neither its agent nor its neighbours."""

import os
import shutil
import stat
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.agent.test_isolation import ALLOWED
from tests.devices.trees import DeviceTree
from tests.live.rig import ANN, alive, as_user, until, written
from treadle.agent.isolation.bpf import EVERY_MINOR
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.choice import probe_isolation
from treadle.agent.isolation.cpus import CpuAllocator
from treadle.devices.files import DeviceFile
from treadle.model.resources import Resources
from treadle.protocol import agent

UNUSED_MAJOR = 120  # set aside for local use, so no driver has it
DEEP = "import os, sys; os.chdir(sys.argv[1]); [(os.mkdir('d'), os.chdir('d')) for _ in range(1100)]"
CPUS = "grep Cpus_allowed_list /proc/self/status | cut -f2"


@pytest.fixture(scope="module")
def confined(rig_for_module):
    return rig_for_module("max_processes = 20", isolation="cgroup-v1")


def test_any_work_folder_is_deleted_and_nothing_else(make_rig):
    rig = make_rig('work_retention = "100ms"')
    (rig.work / "precious").touch()
    odd = f"cd $TREADLE_WORK; mkfifo pipe; ln -s {rig.work} link; touch \"$(printf 'a\\n\\377')\""
    rig.end(attempt := rig.launch(f'{odd}; {sys.executable} -c "{DEEP}" .'))
    rig.kill_agent()
    (stray := rig.home / "containers/9.0.0").mkdir()
    subprocess.run([sys.executable, "-c", DEEP, stray], check=True)
    rig.start().send(agent.Noted(attempt))
    until(lambda: not list(rig.home.glob("*/1.0.0/work")))
    assert not stray.exists() and (rig.work / "precious").exists()


def test_an_agent_without_root_deletes_folders_that_lack_permissions(rig, root):
    script = "from treadle.agent.subprocesses import remove_tree; remove_tree('locked')"
    command = f'mkdir -p locked/a/b; chmod 0 locked/a; {sys.executable} -c "{script}"'
    subprocess.run([*as_user(ANN), "sh", "-ec", command], cwd=rig.work, check=True)
    assert not (rig.work / "locked").exists()


@pytest.mark.parametrize(
    "damage",
    [
        "rm status notes; mkfifo status notes",
        "printf 'began x\\nexit y\\nwarned z\\nreport {\\n' >>status",
        "head -c 5000000 /dev/urandom >>status",
        "rm status; mkdir status",
        "echo '[]' >launch",
    ],
)
def test_a_task_that_damages_its_own_folder_stops_nothing_else(make_rig, damage):
    """Under a private manager it has the right to, and `$TREADLE_WORK/..` is an easy slip."""
    rig = make_rig('sample_interval = "50ms"')
    neighbour = rig.launch("read x; echo fine", stdin="pipe")
    vandal = rig.launch(f"(cd $TREADLE_WORK/..; {damage}); echo $$ >done; until [ -e go ]; do sleep .05; done")
    pid = written(rig.work / "done")
    assert rig.run("true")[0].code == 0
    rig.kill_agent()
    (rig.work / "go").touch()
    until(lambda: not alive(pid))
    rig.start().send(agent.Stop(vandal, 0))
    rig.end(vandal)
    rig.call(agent.Write, neighbour, close=True)
    assert rig.output(neighbour) == "fine\n"
    assert not any(isinstance(message, agent.Unfit) for message in rig.heard)
    assert rig.machine.stop("agent") == 0
    shutil.rmtree(rig.home / "containers/2.0.0", ignore_errors=True)
    rig.machine.log("agent").unlink()  # which may tell of the damage


def test_a_child_killed_for_memory_fails_a_shell_that_goes_on(confined):
    exit, _ = confined.run(f"{sys.executable} -c \"b'x' * 2**28\"; true", size=Resources(64, 1000))
    assert (exit.code, exit.cause) == (137, "out_of_memory") and exit.message.startswith("ran out of memory at 64 MiB")


def test_processes_are_limited_with_cgroups_and_without(confined, make_rig):
    for rig in (confined, make_rig('max_processes = 20\nsample_interval = "50ms"')):
        exit, _ = rig.run("for n in $(seq 30); do sleep 600 & done; wait")
        assert exit.code and exit.cause == "exited" and "limit of 20 processes" in exit.message


def test_shared_memory_is_a_tasks_own_and_goes_with_it(confined):
    name, look = confined.folder.name, "ls /dev/shm; ipcs -m | grep -c ^0x"
    attempt = confined.launch(f"touch /dev/shm/{name}; ipcmk -M 4096; sleep 600", user=ANN)
    confined.output(attempt, until_text="id: ")
    assert not Path("/dev/shm", name).exists() and ANN not in subprocess.check_output(["ipcs", "-m"], text=True)
    assert confined.run(look, user=ANN)[1].split() == ["0"]
    confined.call(agent.StartStep, attempt, 1, ("sh", "-c", look))
    assert confined.output(attempt, 1).split() == [name, "1"]
    confined.send(agent.Stop(attempt, 0))
    confined.end(attempt)


def test_a_gangs_tasks_share_theirs_even_across_a_restart(make_rig, root):
    rig, gang = make_rig(), {"env": {"TREADLE_NODES": "rig"}}
    first = rig.launch("echo hello >/dev/shm/ring; ipcmk -M 4096; sleep 600", launch=gang)
    rig.output(first, until_text="id: ")
    rig.kill_agent()
    peer = rig.start().describe("cat /dev/shm/*; ipcs -m | grep -c ^0x", launch=gang)
    rig.send(peer := replace(peer, attempt=agent.Attempt(first.job, 1, 0)))
    assert rig.output(peer.attempt).split() == ["hello", "1"]
    assert rig.run("ls /dev/shm", launch=gang)[1] == ""


def test_the_hosts_shared_memory_can_be_asked_for(make_rig, confined):
    assert int(confined.run("stat -c %d .", cwd="/dev/shm")[1]) == Path("/dev/shm").stat().st_dev
    (confined.work / "link").symlink_to("/dev/shm")
    for how in ({"cwd": f"{confined.work}/link"}, {"launch": {"stdout": f"{confined.work}/link/new/out"}}):
        assert "links into /dev/shm" in confined.end(confined.launch("true", **how)).exit.message
    assert int(make_rig("private_shm = false").run("stat -c %d /dev/shm")[1]) == Path("/dev/shm").stat().st_dev


@contextmanager
def small_disk(make_rig):
    rig = make_rig('reserved_disk = "32M"', start=False)
    rig.home.mkdir()
    options = "size=64m,nr_inodes=20000,mode=711"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "treadle", rig.home], check=True)
    try:
        yield rig.start()
        rig.launched.clear()  # all have ended, and an agent whose home is unmounted loses its link
    finally:
        subprocess.run(["umount", "--lazy", rig.home], check=True)


@pytest.mark.parametrize(
    "filling",
    [
        "head -c 40M /dev/zero >big",
        "exec 5>../../../outside; head -c 40M /dev/zero >&5",
        "exec 5>gone; rm gone; head -c 40M /dev/zero >&5",
        "seq 19500 | xargs touch",
    ],
)
def test_the_task_that_fills_the_disk_is_stopped(make_rig, root, filling):
    with small_disk(make_rig) as rig:
        modest = rig.launch("head -c 5M /dev/zero >$TREADLE_WORK/x; echo up; read x; true", stdin="pipe")
        rig.output(modest, until_text="up")
        exit = rig.end(greedy := rig.launch(f"cd $TREADLE_WORK; touch x; {filling}; sleep 600")).exit
        assert (exit.code, exit.cause) == (137, "exited") and "filling its node's disk" in exit.message
        folder = rig.home / f"containers/{greedy.job}.0.0"
        assert folder.exists() and not (folder / "work").exists()
        rig.call(agent.Write, modest, close=True)
        assert rig.end(modest).exit.code == 0


def test_no_task_is_blamed_for_what_another_program_wrote(make_rig, root):
    with small_disk(make_rig) as rig:
        rig.end(ended := rig.launch("touch $TREADLE_WORK/x"))
        rig.send(agent.Noted(ended))
        modest = rig.launch("head -c 10M /dev/zero >$TREADLE_WORK/x; echo up; read x; true", stdin="pipe")
        rig.output(modest, until_text="up")
        with (rig.home / "other").open("wb") as other:
            os.posix_fallocate(other.fileno(), 0, 48 << 20)
        until(lambda: not list(rig.home.glob("*/1.0.0/work")))  # so the agent has noticed
        assert rig.run("sleep .5")[0].code == 0
        rig.call(agent.Write, modest, close=True)
        assert rig.end(modest).exit.code == 0


@pytest.mark.parametrize("isolation", ["cgroup-v1", "cgroup-v2"])
def test_a_device_that_appears_later_is_denied_to_a_running_task(make_rig, isolation):
    rig = make_rig('[node.devices]\ninterval = "50ms"', isolation=isolation, start=False)
    attempt = rig.start().launch(f"echo up; read x; : <{rig.tree.root}/dev/veslot0", stdin="pipe")
    rig.output(attempt, until_text="up")
    rig.tree.vector_engine(0)
    rig.hear(agent.NodeChanged, lambda changed: changed.node.devices)
    rig.call(agent.Write, attempt, close=True)
    assert rig.output(attempt).endswith("Operation not permitted\n")


@pytest.mark.parametrize("isolation", ["cgroup-v1", "cgroup-v2"])
def test_a_drivers_whole_major_is_denied_but_for_the_tasks_own(needs_isolation, tmp_path, isolation):
    needs_isolation(isolation)
    for minor in range(3):
        os.mknod(tmp_path / str(minor), 0o666 | stat.S_IFCHR, os.makedev(UNUSED_MAJOR, minor))
    with closing(probe_isolation(isolation, tmp_path)) as chosen:
        cgroup = Cgroup(chosen.cgroups(f"treadle-test-{os.getpid()}"))
        rules = {DeviceFile("char", UNUSED_MAJOR, EVERY_MINOR): "rwm", DeviceFile("char", UNUSED_MAJOR, 1): ""}
        cgroup.create(Resources(), rules, limit_cpu=False)
        script = 'for file; do echo 0 >"$file"; done; for n in 0 1 2; do (: <$n); done; : </dev/zero'
        said = subprocess.run(["sh", "-c", script, "sh", *cgroup.join_files()], cwd=tmp_path, capture_output=True)
        until(cgroup.remove)
    assert [line.endswith(ALLOWED) for line in said.stderr.decode().splitlines()] == [False, True, False]


def test_whole_cpus_are_a_tasks_own_and_threads_match(confined, needs):
    needs(len(os.sched_getaffinity(0)) > 1, "two CPUs")
    both = [confined.launch(f"{CPUS}; echo $OMP_NUM_THREADS up; sleep 600") for _ in range(2)]
    first, second = (confined.output(attempt, until_text="up").split() for attempt in both)
    assert {int(first[0]), int(second[0])} <= os.sched_getaffinity(0) and first[0] != second[0] and first[1] == "1"
    confined.send(*(agent.Stop(attempt, 0) for attempt in both))
    assert confined.run("echo $OMP_NUM_THREADS", size=Resources(64, 2500))[1] == "2\n"
    assert confined.run("echo $OMP_NUM_THREADS", env={"OMP_NUM_THREADS": "7"})[1] == "7\n"


def test_tasks_keep_to_their_agents_cpus(make_rig):
    last = str(max(os.sched_getaffinity(0)))
    rig = make_rig(isolation="cgroup-v1", prefix=["taskset", "-c", last])
    assert rig.hello.node.resources.cpu_milli == 1000
    assert [rig.run(CPUS, size=Resources(64, milli))[1] for milli in (1000, 500)] == [f"{last}\n"] * 2


@pytest.mark.parametrize(
    ("count", "near", "taken", "chosen"),
    [
        (4, [1], (), (4, 5, 12, 13)),  # two whole cores beside the device
        (4, [0, 1], (), (0, 4, 8, 12)),  # one beside each
        (4, [0, 0, 0, 1], (), (0, 1, 4, 8)),
        (1, [0], (1,), (9,)),  # the other half of a core, so that the rest stay whole
        (4, [0], (0, 1, 2, 8, 9, 10), (3, 4, 11, 12)),  # what is left there, and then from afar
        (2, [], (0,), (4, 12)),  # with no device, the emptier socket
        (16, [], (0,), ()),
    ],
)
def test_cpus_are_chosen_near_the_devices(tmp_path, count, near, taken, chosen):
    tree = DeviceTree(tmp_path)
    for node, cpus in enumerate(("0-3,8-11", "4-7,12-15")):
        tree.write(f"/sys/devices/system/node/node{node}", cpulist=cpus)
    for cpu in range(16):
        tree.write(f"/sys/devices/system/cpu/cpu{cpu}/topology", thread_siblings_list=f"{cpu % 8},{cpu % 8 + 8}")
    assert CpuAllocator(range(16), tmp_path).choose(count, near, taken) == chosen
