"""Real Apptainer, with a .sif file of BusyBox. `make test-apptainer` runs these."""

import shutil
import signal
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.agent.images import write_image
from tests.agent.rig import ME
from tests.devices.trees import DeviceTree
from tests.live.rig import ANN, until
from treadle.model.resources import Resources
from treadle.protocol import agent

SETTINGS = """
[node.images]
mounts = [{ source = "{folder}/root/data", container_path = "/data", read_only = true }]
[[node.devices.listed]]
kind = "fpga"
paths = ["/dev/acl0"]
variable = "FPGAS"
[[node.devices.listed]]
kind = "fpga"
paths = ["/dev/acl1"]
variable = "FPGAS"
spec.runtime = "nvidia"
spec.devices = [{ host_path = "/dev/acl1", container_path = "/dev/board" }]
spec.mounts = [{ source = "cache", container_path = "/cache" }]
spec.volumes = [{ name = "cache" }, { name = "cache", operation = "delete" }]
"""
# So that they run where root lacks a capability, and where only root may use FUSE. Root's image is served through FUSE.
MODES = {ME: {"APPTAINER_USERNS": "1"}, ANN: {"APPTAINER_UNSQUASH": "1"}}


@pytest.fixture(scope="module")
def devices(root):
    """They lie under /dev, as Apptainer opens no device elsewhere."""
    with TemporaryDirectory(dir="/dev", prefix="treadle-") as folder:
        Path(folder).chmod(0o755)
        tree = DeviceTree(folder)
        tree.node("/dev/acl0")
        tree.node("/dev/acl1")
        yield tree


@pytest.fixture(scope="module", params=["cgroup-v1", "bubblewrap"])
def node(request, devices, rig_for_module, needs):
    needs(shutil.which("apptainer") and shutil.which("busybox"), "Apptainer and a static BusyBox")
    rig = rig_for_module(SETTINGS, isolation=request.param, start=False)
    rig.machine.env |= devices.env
    rig.tree.write("/data", set="imagenet")
    with tarfile.open(write_image(rig.folder)) as archive:
        archive.extractall(rig.folder / "files", filter="tar")
    (rig.folder / "files/etc").mkdir()
    for name in ("passwd", "group"):
        (rig.folder / "files/etc" / name).touch()
    subprocess.run(["apptainer", "--silent", "build", rig.work / "x.sif", rig.folder / "files"], check=True)
    rig.isolation = request.param
    return rig.start()


@pytest.fixture(params=MODES)
def options(request):
    env = {"PATH": "/usr/bin:/bin", "WORD": "$(a) 'b,c'", "APPTAINERENV_FPGAS": "0,1", **MODES[request.param]}
    return {"image": "x.sif", "user": request.param, "env": env}


def opening(node, options, paths, granted):
    """Why each cannot be opened. With no driver behind it, one that is allowed gives 'No such device'."""
    _, text = node.run(f"for path in {paths}; do (: <$path) 2>&1; done; echo $FPGAS", devices=granted, **options)
    return ["No such device" in line for line in text.splitlines() if "can't open" in line], text


def test_a_task_can_open_its_own_devices_and_no_other(node, devices, options):
    paths = f"{devices.root}/dev/acl0 {devices.root}/dev/acl1 /dev/board"
    allowed, text = opening(node, options, paths, [("fpga", "0")])
    assert allowed == [True, False, False] and "\n0\n" in text
    assert opening(node, options, paths, [("fpga", "1")])[0] == [False, True, True]
    assert opening(node, options, paths, [])[0] == [False, False, False]


def test_it_runs_in_the_image_as_its_submitter_with_its_mounts(node, options):
    script = b"""test -d /usr/share || echo "$WORD" $1; cat /data/set; touch /data/x 2>/dev/null || echo read-only
        touch /cache/x $TREADLE_WORK/x made-$TREADLE_MARK && echo made-$TREADLE_MARK; exit 125"""
    exit, text = node.run(("job.sh", "argument"), script=script, devices=[("fpga", "1")], **options)
    assert exit.code == 125, text
    *lines, made = text.splitlines()[:4]
    assert (exit.message, lines) == ("", ["$(a) 'b,c' argument", "imagenet", "read-only"])
    assert (node.work / made).owner() == options["user"]


def test_it_is_entered_warned_once_and_can_still_read_its_image_while_it_stops(node, options):
    command = """trap 'echo warned' USR1; trap 'sleep 1; ls /etc/group /.singularity.d/runscript; exit 9' TERM
        echo up; while :; do sleep 1 & wait; done"""
    attempt = node.launch(command, warn_signal=signal.SIGUSR1.value, devices=[("fpga", "1")], **options)
    node.output(attempt, until_text="up\n")
    assert '"--nv"' in next(node.home.glob(f"*/{attempt.job}.0.0/launch")).read_text()
    node.call(agent.StartStep, attempt, 1, ("cat", "/data/set"))
    assert node.output(attempt, 1).startswith("imagenet\n")
    node.send(agent.Warn(attempt))
    node.output(attempt, until_text="warned")
    node.send(agent.Stop(attempt, 60_000))
    assert node.end(attempt).exit.code == 9
    assert node.output(attempt).startswith("up\nwarned\n/.singularity.d/runscript\n")


def test_nothing_is_left_of_one_that_is_killed(node, options):
    attempt = node.launch("trap '' TERM; touch /dev/shm/of-a-task; echo up; sleep 600", **options)
    node.output(attempt, until_text="up\n")
    node.send(agent.Stop(attempt, 0))
    assert node.end(attempt).exit.code == 137 and not Path("/dev/shm/of-a-task").exists()
    until(lambda: not node.processes() and not node.cgroups())


def test_its_memory_is_limited_and_a_missing_image_is_named(node, options):
    exit, _ = node.run("true", **options | {"image": "gone.sif"})
    assert exit.message == f"could not start: it cannot read its image {node.work}/gone.sif"
    if node.isolation != "bubblewrap":
        assert node.run(("tail", "/dev/zero"), size=Resources(256, 1000), **options)[0].cause == "out_of_memory"
