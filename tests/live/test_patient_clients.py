"""Clients that wait outlast an outage of the manager, and lose or repeat nothing."""

import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.live.rig import until, written

# The command, with its patience cut from 12 s so that any outage is a long one.
HASTY = "import treadle.client.connection as c; c.RETRY_FOR_S = 0.2; from treadle.cli import main; main()"


@pytest.fixture
def cluster(make_cluster, monkeypatch):
    cluster = make_cluster()
    cluster.add_node("a")
    monkeypatch.setattr("tests.live.rig.TREADLE", (sys.executable, "-c", HASTY))
    monkeypatch.setattr("treadle.client.connection.RETRY_FOR_S", 0.2)
    return cluster


def test_they_go_on_through_an_outage_and_a_late_node(cluster):
    head, node = cluster.head, cluster.nodes["a"]
    script = "read word; echo $word; until [ -e go ]; do sleep 0.05; done; echo after; echo yes >ended; exit 3"
    running = head.popen("run", "sh", "-c", script, stdin=-1)
    print("before", file=running.stdin, flush=True)
    assert running.stdout.readline() == "before\n"
    head.stop("manager")
    (cluster.work / "go").touch()
    written(cluster.work / "ended")
    begun_meanwhile = [head.popen(*words) for words in (("logs", "-f", 1), ("wait", 1), ("wait", "--timeout=1h", 1))]
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(cluster.client.wait, 1, timeout_s=90)
        followed = pool.submit(lambda: b"".join(piece.stdout for piece in cluster.client.output(1, follow=True)))
        for client in (running, *begun_meanwhile):
            assert "still trying" in client.stderr.readline()
        with pytest.raises(TimeoutError, match="may not have ended"):
            cluster.client.wait(1, timeout_s=0.3)
        cluster.start_manager()
        assert (waited.result().exit_code, followed.result()) == (3, b"before\nafter\n")
    printed = [client.communicate()[0] for client in (running, *begun_meanwhile)]
    assert printed[:2] == ["after\n", "before\nafter\n"]
    assert [client.returncode for client in (running, *begun_meanwhile)] == [3, 0, 3, 3]

    succeeded = cluster.client.wait(cluster.submit("echo fine"))  # so the manager keeps none of its output
    node.stop("agent")
    following = head.popen("logs", "-f", succeeded.id)
    assert "waiting for a, which has task 0's output" in following.stderr.readline()
    node.start("agent")
    assert (following.communicate()[0], following.returncode) == ("fine\n", 0)


def test_ctrl_c_in_an_outage_stops_the_job_afterwards(cluster):
    running = cluster.head.popen("run", "sh", "-c", "echo up; exec sleep 600")
    assert running.stdout.readline() == "up\n"
    cluster.head.stop("manager")
    running.terminate()
    assert "still trying" in running.stderr.readline()
    cluster.start_manager()
    running.communicate()
    assert running.returncode == 143
    assert until(lambda: cluster.client.job(1).message).startswith("killed by")


def test_run_outlasts_an_outage_longer_than_the_lease(make_cluster):
    cluster = make_cluster('lease = "2s"\nmargin = "20s"')
    cluster.add_node("a")
    running = cluster.head.popen("run", "sh", "-c", "echo $$; wc -l; echo $TREADLE_ATTEMPT", stdin=-1)
    task = psutil.Process(int(running.stdout.readline()))
    cluster.head.stop("manager")
    print("one\ntwo", file=running.stdin, flush=True)
    until(lambda: task.status() in (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP), "the task to be frozen")
    cluster.start_manager()
    assert (running.communicate("three\n", 90)[0], running.returncode) == ("3\n0\n", 0)
