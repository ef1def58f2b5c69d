"""Idle GPUs come back on a real cluster. Only the GPU is faked."""

import json
from contextlib import closing

import pytest

from tests.devices.trees import DeviceTree
from tests.live.rig import until, written
from tests.live.servers import MailServer

SETTINGS = """
lease = "5s"
[scheduler]
idle_notice = "1h"
[queues.default]
default_idle = "2s"
max_idle = "1h"
"""
NODE = 'sample_interval = "100ms"\n[node.devices]\ninterval = "100ms"'
CHECKPOINTS = "trap 'echo saved >checkpoint' USR1; echo up >up; until [ -e leave ]; do sleep 0.05; done"


@pytest.fixture
def mail():
    with closing(MailServer()) as server:
        yield server


def test_an_idle_gpu_comes_back_after_a_checkpoint_and_history_has_the_span(make_cluster, tmp_path, mail):
    cluster, tree = make_cluster(SETTINGS + mail.settings), DeviceTree(tmp_path / "root")
    client, treadle = cluster.client, cluster.head.treadle
    tree.amd_gpu(0)
    tree.write("/sys/class/drm/renderD128/device/power", control="on")
    tree.set_amd_gpu(0, busy_percent=90)
    cluster.add_node("gpu1", NODE, env=tree.env)
    notebook = cluster.submit(CHECKPOINTS, gpus=1, signal="USR1", idle_limit="1h", name="notebook")
    waiter = cluster.submit("true", gpus=1)
    written(cluster.work / "up")
    treadle("change", notebook.id, "--idle-limit", "2s")
    until(lambda: client.runs(notebook)[0].usage.gpu_percent)
    assert not client.job(notebook).warnings

    client.change(waiter, held=True)
    tree.set_amd_gpu(0, busy_percent=0)
    assert "it is past its idle limit" in until(lambda: client.job(notebook).warnings)[0]
    assert (
        "at most 1 h (queues.root.default.max_idle)" in treadle("change", notebook.id, "--idle-limit=2h", code=1).stderr
    )

    assert "treadle change 1 --idle-limit" in mail.await_mail("Job 1 (notebook) of root holds idle GPUs").get_content()
    modest = cluster.submit("true", gpus=1, preemptible=True)
    assert modest.warnings[0].startswith("your job 1 has left 1 GPU on gpu1 idle for")
    assert "job 1 of root has left 1 GPU on gpu1 idle for" in treadle("why", modest.id).stdout
    client.change(waiter, held=False)
    assert "so it is stopped in" in mail.await_mail("is about to lose its idle GPUs").get_content()
    assert written(cluster.work / "checkpoint") == "saved"
    (cluster.work / "leave").touch()
    assert client.wait(waiter).state == "finished"
    assert (client.wait(notebook).state, client.runs(notebook)[0].cause) == ("failed", "idle")
    assert "its GPUs were idle while another job waited" in mail.await_mail("has failed").get_content()
    assert len(mail.mails) == 3

    recorded = next(line["job"] for line in map(json.loads, client.history()) if "job" in line)
    [(since_ms, until_ms)] = recorded["idle_spans_ms"]["0"]
    assert 0 < since_ms < until_ms - 2000 and until_ms == recorded["durations_ms"][0]
    assert "jobs that were stopped for their idle GPUs: 1" in treadle("history").stdout
