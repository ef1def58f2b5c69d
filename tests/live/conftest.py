import os
import shutil
from contextlib import ExitStack

import pytest

from tests.devices.trees import DeviceTree
from tests.live.rig import Cluster, Postgres, Private

SETTINGS = """
[manager]
idle = "1h"  # other folders' tests may come between those that share it
[scheduler]
grace = "2s"
[queues.default]
[queues.long]
max_time = "1h"
[node]
resources = "8G, 4 cpus"
[node.devices]
interval = "200ms"
[[node.devices.listed]]
kind = "gpu"
count = 4
memory = "40G"
variable = "GPUS"
"""


@pytest.fixture(scope="session")
def shared_private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    tree = DeviceTree(folder / "root")
    for slot in (0, 1):
        tree.vector_engine(slot)
    machine = Private(folder / "home", folder, SETTINGS, tree.env)
    machine.tree = tree
    machine.treadle("nodes")
    yield machine
    machine.close()
    assert "Traceback" not in machine.log("manager").read_text()


@pytest.fixture
def private(shared_private, tmp_path, monkeypatch):
    """A running private manager with 4 CPUs, 4 GPUs and 2 vector engines, idle, and a fresh working folder."""
    shared_private.work = tmp_path
    monkeypatch.chdir(tmp_path)
    yield shared_private
    client = shared_private.client
    for job in client.jobs(states=["running", "waiting"]):
        client.kill(job)
        client.wait(job)


@pytest.fixture
def fresh(tmp_path):
    """A home in which nothing has started yet."""
    machine = Private(tmp_path / "home", tmp_path)
    yield machine
    machine.configure("")
    machine.close()


@pytest.fixture(scope="session")
def as_root(needs):
    needs(os.geteuid() == 0 and shutil.which("ip") and shutil.which("setpriv"), "root, ip and setpriv")


def _clusters(needs):
    """Yields a function that makes a cluster, whose `settings` go on in the [manager] section."""
    with ExitStack() as stack:

        def make(settings="", *, allow_root=True, start=True, **options):
            if options.get("postgres"):
                needs(Postgres.PROGRAMS, "PostgreSQL")
            head = f"[manager]\nallow_root = {str(allow_root).lower()}"
            cluster = stack.enter_context(Cluster(f"{head}\n{settings}", **options))
            stack.callback(lambda: pytest.fail(str(faults)) if (faults := cluster.faults_logged()) else None)
            return cluster.start() if start else cluster

        yield make


@pytest.fixture
def make_cluster(needs):
    yield from _clusters(needs)


@pytest.fixture(scope="module")
def cluster_for_module(needs):
    yield from _clusters(needs)
