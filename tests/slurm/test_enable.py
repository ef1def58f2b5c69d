"""`treadle slurm enable`."""

import os
import subprocess

import pytest

from tests.live.rig import Machine
from treadle.protocol.address import CLUSTER_MARK
from treadle.slurm.install import COMMANDS


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "home", tmp_path)


def test_it_writes_the_commands_and_says_how_to_use_them(machine, tmp_path):
    advice = machine.treadle("slurm", "enable", "my bin").stdout.splitlines()[-1].removeprefix("To use them: ")
    assert sorted(file.name for file in (tmp_path / "my bin").iterdir()) == sorted(COMMANDS)
    found = subprocess.check_output(["sh", "-c", f"{advice}; command -v sinfo; sinfo -V"], text=True)
    assert found == f"{tmp_path}/my bin/sinfo\nslurm 22.05.8\n"
    again = machine.treadle("slurm", "enable", "my bin", env={"PATH": f"{tmp_path}/my bin"})
    assert "PATH" not in again.stdout


@pytest.mark.parametrize("make", [lambda file: file.write_text("mine"), lambda file: file.symlink_to("gone"), os.mkdir])
def test_it_leaves_alone_what_it_did_not_write(machine, tmp_path, make):
    (tmp_path / "bin").mkdir()
    make(tmp_path / "bin/sinfo")
    assert "sinfo: Treadle did not write this file" in machine.treadle("slurm", "enable", "bin", code=2).stderr
    assert [*(tmp_path / "bin").iterdir()] == [tmp_path / "bin/sinfo"]


def test_root_is_warned_on_a_machine_that_is_in_no_cluster(machine, needs):
    needs(os.geteuid() == 0, "root")
    assert "under a private manager" in machine.treadle("slurm", "enable", "bin").stderr
    machine.home.mkdir(exist_ok=True)
    (machine.home / CLUSTER_MARK).touch()
    assert not machine.treadle("slurm", "enable", "bin").stderr
