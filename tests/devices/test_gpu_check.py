"""The logic of `make test-gpu`, on stand-ins for NVML, CUDA and nvidia-smi. Device files and isolation are real."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.devices.nvidia import NvidiaMachine
from treadle.agent.isolation.choice import probe_isolation
from treadle.model.errors import TreadleError

FOLDER = Path(__file__).parent.parent / "gpu"
UUIDS = [f"GPU-{uuid.UUID(int=n + 10)}" for n in range(2)]


@pytest.fixture
def check(tree, nvml, tmp_path):
    machine = NvidiaMachine(tree, 2)
    for n, name in enumerate(UUIDS):
        machine.set(n, uuid=name)
    library = ["-shared", "-fPIC", "-w", "-pthread", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(["cc", Path(__file__).with_name("cuda.c"), *library], check=True)

    def run(*kinds, memory_mib=40960):
        rows = [f"{name}, {n}, NVIDIA A100, 00000000:8{n}:00.0, {memory_mib}, Disabled" for n, name in enumerate(UUIDS)]
        (tmp_path / "nvidia-smi").write_text("\n".join(["#!/bin/sh", *(f"echo {row}" for row in rows)]))
        (tmp_path / "nvidia-smi").chmod(0o755)
        env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{tmp_path}:{nvml}"}
        return subprocess.run([sys.executable, FOLDER / "check.py", *kinds], env=env, capture_output=True, text=True)

    return run


def verdicts(done):
    return [line[:4].strip() for line in done.stdout.splitlines() if line.startswith(("ok", "skip", "FAIL"))]


@pytest.mark.parametrize("kind", ["cgroup-v1", "bubblewrap", "none"])
def test_it_passes_under_each_isolation(check, kind, needs, tmp_path):
    try:
        probe_isolation(kind, tmp_path).close()
    except TreadleError as error:
        needs(False, f"{kind} ({error})")
    done = check(kind)
    assert verdicts(done) == ["ok", "ok", "ok", "skip" if kind == "none" else "ok", "ok", "ok"], done
    assert done.returncode == 0, done


def test_it_fails_where_discovery_disagrees(check):
    done = check("none", memory_mib=81920)
    assert (done.returncode, verdicts(done)) == (1, ["FAIL"]) and "81920" in done.stdout


def test_it_fails_clearly_without_a_card(tmp_path):
    done = subprocess.run([sys.executable, FOLDER / "run.py"], env={"PATH": tmp_path}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "test-gpu needs an NVIDIA card, and this machine has no nvidia-smi\n")
