import os
import signal
import subprocess

import pytest

from tests.live.rig import ANN, alive, until, written
from treadle import Refused
from treadle.manager.store import FILE


def test_jobs_can_be_killed_while_something_takes_all_the_room_that_is_freed(make_cluster, as_root):
    cluster = make_cluster(disk="48M")
    cluster.add_node("a")
    head, ann = cluster.head, cluster.remote_client(ANN)
    reserve, filler = head.home / f"{FILE}-reserve", head.home / "filler"
    whole_bytes = until(lambda: reserve.exists() and reserve.stat().st_size)
    running = ann.submit("echo $$ > pid; exec sleep 600", chdir=cluster.work)
    waiting = [ann.submit("true", chdir="/", hold=True) for _ in range(200)]
    pid = written(cluster.work / "pid")
    head.stop("manager")  # which deletes the side files, and so leaves the most to be found

    fill = f"while :; do cat /dev/zero >> {filler}; echo; sleep 0.01; done"
    with subprocess.Popen(["sh", "-c", fill], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as filling:
        try:
            filling.stdout.readline()
            cluster.start()
            with pytest.raises(Refused, match="is full"):
                ann.submit("true", chdir="/")
            assert cluster.http("/health")[0] == 503
            for job in (*waiting, running):
                ann.kill(job)
            assert ann.wait(running).state == "killed"
            assert not alive(pid)
            head.treadle("drain", "a")
            head.treadle("resume", "a")
            assert 0 < reserve.stat().st_size < whole_bytes
            head.stop("manager", signal.SIGKILL)
            assert {job.state for job in cluster.start().client.jobs(limit=1000)} == {"killed"}
        finally:
            filling.kill()

    filler.unlink()
    assert cluster.client.wait(cluster.submit("true")).state == "finished"
    assert cluster.http("/health")[0] == 200
    until(lambda: reserve.stat().st_size == whole_bytes)


def test_the_last_of_the_reserve_is_kept_for_a_kill(make_cluster, as_root):
    cluster = make_cluster(disk="48M")
    reserve, client = cluster.head.home / f"{FILE}-reserve", cluster.client
    whole_bytes = until(lambda: reserve.exists() and reserve.stat().st_size)
    job = cluster.submit("true")
    os.truncate(reserve, whole_bytes // 4 + 2**16)  # to save time
    subprocess.run(["dd", "if=/dev/zero", f"of={cluster.head.home}/filler", "bs=64K"], capture_output=True)

    def stopped_storing():
        """Each entry in the audit trail takes some room, as the work of a busy cluster would."""
        status, _ = cluster.http("/v1/kill", {"which": {"ids": [job.id] * 500, "name": "no such"}}, lost=(502, ""))
        return status != 200

    until(stopped_storing)
    assert reserve.stat().st_size == whole_bytes // 4
    with pytest.raises(Refused, match="is full"):
        cluster.submit("true")
    client.kill(job)
    assert client.wait(job).state == "killed"
