"""Real Podman, with an image of BusyBox in a store of the test's own."""

import shutil
import signal
from pathlib import Path

import pytest

from tests.agent.images import IMAGE, PodmanUser, write_image
from tests.agent.rig import ME
from tests.live.rig import ANN
from treadle.model.resources import Resources
from treadle.protocol import agent

SETTINGS = """
max_processes = 100
[node.images]
mounts = [{ source = "{folder}/root/data", container_path = "/data", read_only = true }]
[[node.devices.listed]]
kind = "fpga"
paths = ["/dev/acl7"]
spec.runtime = "acme"
spec.env = { BOARD = "a10" }
spec.devices = [{ host_path = "/dev/acl7", container_path = "/dev/acl0", permission = "r" }]
spec.mounts = [{ source = "cache", container_path = "/cache" }]
spec.volumes = [{ name = "cache" }, { name = "cache", operation = "delete" }]
[[node.devices.listed]]
kind = "fpga"
paths = ["/dev/acl8"]
"""


class Submitter(PodmanUser):
    def __init__(self, rig, user):
        super().__init__(rig.folder, user)
        self.rig = rig
        self.options = {"image": IMAGE, "user": user, "env": self.env | {"WORD": "hello"}, "cwd": str(self.home)}

    def run(self, command, **options):
        exit, text = self.rig.run(command, **self.options | options)
        return exit, [line for line in text.splitlines() if not line.startswith("time=")]  # Podman's own remarks


@pytest.fixture(scope="module")
def node(rig_for_module, root, needs):
    needs(shutil.which("podman") and shutil.which("busybox"), "Podman and a static BusyBox")
    rig = rig_for_module(SETTINGS, isolation="cgroup-v1", start=False)
    rig.tree.node("/dev/acl7")
    rig.tree.node("/dev/acl8")
    rig.tree.write("/data", set="imagenet")
    return rig.start()


@pytest.fixture(scope="module", params=[ME, ANN])
def submitter(request, node):
    submitter = Submitter(node, request.param)
    submitter.podman("import", "--quiet", write_image(submitter.home), IMAGE)
    yield submitter
    assert submitter.podman("ps", "--all", "--quiet") == submitter.podman("volume", "ls", "--quiet") == ""


def test_a_task_gets_its_devices_mounts_and_volumes_as_its_submitter(submitter):
    script = b"""
        exec 2>&1; echo $WORD $BOARD $1; cat /data/set; touch mine /cache/x; ls /cache; ls /dev/acl*
        (: </dev/acl0); (: >>/dev/acl0); touch /data/x; exit 3
    """
    exit, lines = submitter.run(("job.sh", "argument"), script=script, devices=[("fpga", "0")])
    assert (exit.code, lines[:4]) == (3, ["hello a10 argument", "imagenet", "x", "/dev/acl0"])
    causes = [line.rpartition(": ")[2] for line in lines[4:7]]
    assert causes == ["No such device or address", "Operation not permitted", "Read-only file system"]
    assert lines[7:] == ["treadle: this node's engine has no runtime acme, so its usual one is used"]
    assert (submitter.home / "mine").owner() == submitter.user


def test_it_is_entered_warned_and_stopped(submitter, node):
    command = "trap 'echo warned' USR1; trap 'echo asked; exit 9' TERM; echo up; while :; do sleep 1 & wait; done"
    attempt = node.launch(command, warn_signal=signal.SIGUSR1.value, **submitter.options)
    node.output(attempt, until_text="up\n")
    node.call(agent.StartStep, attempt, 1, ("cat", "/data/set"))
    assert node.output(attempt, 1).startswith("imagenet\n")
    node.send(agent.Warn(attempt))
    node.output(attempt, until_text="warned")
    node.send(agent.Stop(attempt, 60_000))
    assert node.end(attempt).exit.code == 9
    assert node.output(attempt).startswith("up\nwarned\nasked\n")


def test_it_is_killed_with_its_engine(submitter, node):
    attempt = node.launch("trap '' TERM; stty size; sleep 600", stdin="terminal", **submitter.options)
    node.output(attempt, until_text="24 80")
    node.send(agent.Stop(attempt, 0))
    assert node.end(attempt).exit.code == 137


def test_its_memory_is_limited(submitter):
    exit, _ = submitter.run(("tail", "/dev/zero"), size=Resources(128, 1000))
    assert exit.code == 137 and "128 MiB granted; ask for more" in exit.message


def test_one_task_ends_without_harm_to_the_next(submitter, node):
    attempts = [node.launch("echo up; read x; echo $x", stdin="pipe", **submitter.options) for _ in range(2)]
    for attempt in attempts:
        node.output(attempt, until_text="up\n")
    for attempt in attempts:
        node.call(agent.Write, attempt, data=b"done\n")
        assert node.output(attempt).startswith("up\ndone\n")
        assert node.end(attempt).exit.code == 0


def test_an_image_that_cannot_be_had_is_named(submitter):
    exit, _ = submitter.run("true", image="--volume=/:/host")
    assert exit.message == "could not start in the image --volume=/:/host; its log says why"


def test_it_has_its_own_shm_and_a_limit_on_processes(submitter):
    command = f"""
        touch /dev/shm/of-a-task; ls /dev/shm; trap 'kill $all; wait' EXIT
        for i in {"x " * 120}; do sleep 600 & all="$all $!"; done; echo unlimited
    """
    exit, lines = submitter.run(command, size=Resources(512, 1000))
    assert (lines[0], "unlimited" in lines, "can't fork" in lines[1]) == ("of-a-task", False, True), exit
    assert not Path("/dev/shm/of-a-task").exists()
