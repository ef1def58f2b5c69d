import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest

from tests.agent.images import IMAGE, PodmanUser, write_image
from tests.agent.rig import ME
from tests.live.rig import Cluster, until
from tests.oracle.hadoop import available
from tests.yarn.hadoop import Commands, Jvm, java
from tests.yarn.rig import Yarn

collect_ignore = ["judges"]  # `make test-yarn` names that folder

MANAGER = """
[manager]
allow_root = true
[scheduler]
preempt_for_guarantees = true
max_notice = "2s"
[queues.default]
[queues.owed]
guarantee = "50%"
[queues.small]
maximum = "1G, 4 cpus"
"""
NODE = """
address = "{address}"
[[node.devices.listed]]
kind = "gpu"
id = "{name}-gpu"
variable = "GPUS"
[[node.devices.listed]]
kind = "acme.com/fpga"
id = "{name}-fpga"
variable = "FPGAS"
[node.images]
allowed_rw_mounts = ["{scratch}"]
"""
NODES = {"left": "127.0.0.2", "right": "127.0.0.3"}


@pytest.fixture(scope="package")
def shared_yarn(tmp_path_factory):
    with Cluster(MANAGER) as cluster:
        cluster.start()
        for name, address in NODES.items():
            settings = NODE.format(name=name, address=address, scratch=tmp_path_factory.getbasetemp())
            disks = f'local_dirs = "{cluster.folder}/disk1, {cluster.folder}/disk2"' * (name == "right")
            cluster.add_node(name, disks + settings, resources="4G, 4 cpus")
        yield Yarn(cluster)
        assert not cluster.faults_logged()


@pytest.fixture
def yarn(shared_yarn):
    """An idle cluster with YARN on. Each of its two nodes has 4 GiB, 4 CPUs, a GPU and an FPGA.

    The right one has two disks for its local folders.
    """
    yield shared_yarn
    for job in shared_yarn.client.jobs(states=["running", "waiting"]):
        shared_yarn.client.kill(job)
        shared_yarn.client.wait(job)


@pytest.fixture(scope="package")
def jdk(needs):
    needs(available(), "Java and Maven")


@pytest.fixture(scope="package")
def command(shared_yarn, jdk):
    """Runs `yarn` with these words."""
    with Commands(java(shared_yarn.conf, "Commands"), shared_yarn.cluster.folder / "commands.txt") as jvm:
        yield jvm


@pytest.fixture(scope="package")
def master(shared_yarn, jdk):
    """Hadoop's three Java clients, as Master.java drives them."""
    with Jvm(java(shared_yarn.conf, "Master"), shared_yarn.cluster.folder / "master.txt") as jvm:
        yield jvm


@pytest.fixture(scope="module")
def podman(shared_yarn, needs):
    """Gives the containers an image of BusyBox and bash."""
    needs(ME == "root" and shutil.which("podman") and shutil.which("busybox"), "root, Podman and a static BusyBox")
    user = PodmanUser(Path(mkdtemp(dir=shared_yarn.cluster.folder)), ME)
    user.podman("import", "--quiet", "--change=ENV JAVA_HOME=/its/java", write_image(user.home, bash=True), IMAGE)
    names = ("CONTAINERS_STORAGE_CONF", "CONTAINERS_CONF")
    shared_yarn.enable(*(f"--env={name}={user.env[name]}" for name in names))
    yield user
    shared_yarn.enable(*(f"--env={name}=" for name in names))
    until(lambda: not user.podman("ps", "--all", "--quiet"))
