"""The same input gives the same tables, whatever the hash seed, and compiled or not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.oracle import harness

PROJECT = Path(__file__).parents[2]


def tables(arguments, out, **variables):
    command = [sys.executable, "-m", "treadle", "replay", *arguments, "--out", out]
    subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
    return {path.name: path.read_bytes() for path in out.iterdir()}


@pytest.mark.parametrize("mode", ["native", "yarn"])
@pytest.mark.parametrize("family", ["capacity-gpu", "fair-preemption"])
def test_the_source_gives_the_bytes_of_the_copy_under_test(tmp_path, family, mode):
    folder = harness.generate(tmp_path, family, 1)
    arguments = [folder / "jobs.json", "--nodes", folder / "nodes.json", "--conf", folder, "--mode", mode]
    under_test = tables(arguments, tmp_path / "first", PYTHONHASHSEED="1")
    assert under_test == tables(arguments, tmp_path / "second", PYTHONHASHSEED="2", PYTHONPATH=str(PROJECT / "src"))
    assert under_test["containers.csv"].count(b"\n") > 200
