import os
import shutil

import pytest

from tests.slurm import real
from tests.slurm.rig import TreadleSlurm

collect_ignore = ["judges"]  # `make test-slurm` names that folder


@pytest.fixture(scope="session")
def namespaces(needs):
    needs(os.geteuid() == 0 and all(map(shutil.which, ("ip", "unshare", "nsenter"))), "root, ip, unshare and nsenter")


@pytest.fixture(scope="session")
def shared_lab(namespaces):
    with TreadleSlurm() as lab:
        yield lab
        assert not lab.cluster.faults_logged()


@pytest.fixture
def lab(shared_lab, tmp_path):
    """Treadle on the three nodes of `lab.py`, idle, with Slurm's commands and a fresh working folder."""
    shared_lab.work = tmp_path
    yield shared_lab
    client = shared_lab.cluster.client
    live = client.jobs(states=["running", "waiting"], limit=10_000)
    for job in live:
        client.kill(job)
    for job in live:
        client.wait(job)


@pytest.fixture(scope="session")
def real_slurm(namespaces, needs):
    """The real Slurm on the same nodes, for the tests in `judges`."""
    needs(real.INSTALLED, "Debian's Slurm")
    with real.RealSlurm(accounting=True) as slurm:
        yield slurm
