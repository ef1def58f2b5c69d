"""What a GPU's fault does to a job, through a real manager and agent."""

import pytest

from tests.devices.nvidia import NvidiaMachine
from tests.live.rig import Private, until, written

TASK = "echo $TREADLE_DEVICES >on.$TREADLE_ATTEMPT; until [ -e end ]; do sleep 0.05; done; exit $(cat end)"


@pytest.fixture
def start(tree, nvml, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gpus, made = NvidiaMachine(tree, 2), []

    def make(interval):
        env = tree.env | {"LD_LIBRARY_PATH": str(nvml)}
        made.append(Private(tmp_path / "home", tmp_path, f'node.devices.interval = "{interval}"', env))
        made[0].treadle("nodes")
        job = made[0].client.submit(TASK, gpus=1, cpus=0.1, memory="100M")
        assert written(tmp_path / "on.0") == "nvidia.com/gpu=GPU-0"
        return gpus, made[0].client, job

    yield make
    for machine in made:
        machine.close()


def test_a_job_outlives_a_remapped_row_and_moves_when_its_gpu_hangs(start, tmp_path):
    gpus, client, job = start("100ms")
    gpus.report(0, 63)
    gpus.set(0, rows="1 0")
    until(lambda: not client.nodes()[0].devices[0].healthy)
    client.wait(client.submit("true", gpus=1, cpus=0.1, memory="100M"))
    assert [run.exit_code for run in client.runs(job)] == [None]
    gpus.report(0, 109)
    assert written(tmp_path / "on.1") == "nvidia.com/gpu=GPU-1"


def test_a_task_that_dies_of_an_xid_between_scans_is_retried(start, tmp_path):
    gpus, client, job = start("1h")
    gpus.report(0, 119)
    (tmp_path / "draft").write_text("1")
    (tmp_path / "draft").rename(tmp_path / "end")
    client.wait(job)
    assert [run.devices for run in client.runs(job)] == [("nvidia.com/gpu=GPU-0",), ("nvidia.com/gpu=GPU-1",)]
