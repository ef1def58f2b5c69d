"""Outages of managers, agents, networks and stores."""

import signal
import socket
import subprocess
import time

import pytest

from tests.live import chaos
from tests.live.rig import Postgres, alive, frozen, until, written
from treadle import Refused
from treadle.client.submission import submit_request
from treadle.protocol.address import SOCKET
from treadle.protocol.client import Describe

SHORT_LEASE = 'lease = "4s"\nmargin = "1s"'
HOLD = "echo $$ > pid.$TREADLE_JOB.$TREADLE_ATTEMPT; until [ -e go ]; do sleep 0.1; done; echo out; exit 6"


def pid_of(cluster, job, attempt=0):
    return written(cluster.work / f"pid.{job.id}.{attempt}")


def test_a_task_outlives_its_manager_and_agent_and_its_end_arrives_afterwards(make_cluster):
    cluster = make_cluster()
    node = cluster.add_node("a")
    request = submit_request(HOLD, chdir=cluster.work)
    job = cluster.client.connection.call(request)
    pid = pid_of(cluster, job)
    cluster.head.stop("manager", signal.SIGKILL)
    node.stop("agent", signal.SIGKILL)
    (cluster.work / "go").touch()
    until(lambda: not alive(pid))
    cluster.start()
    node.start("agent")
    assert cluster.client.connection.call(request).id == job.id
    assert cluster.client.wait(job).exit_code == 6
    assert (cluster.client.logs(job), len(cluster.client.runs(job))) == ("out\n", 1)


@pytest.mark.parametrize("outage", ["cut", "pause", "kill"])
def test_a_silent_nodes_task_is_frozen_before_it_is_tried_elsewhere(make_cluster, as_root, outage):
    cluster = make_cluster(SHORT_LEASE, namespaces=True)
    nodes = cluster.add_nodes(["a", "b"])
    guarded = f"{HOLD.removesuffix('exit 6')} echo $TREADLE_ATTEMPT >> finished; exit 6"
    leased, kept = (
        cluster.submit(guarded, prefer="node.name = a"),
        cluster.submit(HOLD, where="node.name = a", keep_running=True),
    )
    first, keeper = pid_of(cluster, leased), pid_of(cluster, kept)
    if outage == "cut":
        cluster.network.cut("a")
    else:
        nodes[0].send("agent", signal.SIGSTOP) if outage == "pause" else nodes[0].stop("agent", signal.SIGKILL)
    pid_of(cluster, leased, 1)
    assert (frozen(first), frozen(keeper)) == (True, False)
    assert [(run.node, "silent" in run.message) for run in cluster.client.runs(leased)] == [("a", True), ("b", False)]

    cluster.network.mend("a")
    nodes[0].start("agent") if outage == "kill" else nodes[0].send("agent", signal.SIGCONT)
    (cluster.work / "go").touch()
    assert [cluster.client.wait(job).exit_code for job in (leased, kept)] == [6, 6]
    assert len(cluster.client.runs(kept)) == 1
    until(lambda: not alive(first))
    assert (cluster.work / "finished").read_text() == "1\n"


def test_a_new_manager_counts_the_lease_afresh(make_cluster):
    cluster = make_cluster(SHORT_LEASE)
    node, _ = cluster.add_nodes(["a", "b"])
    job = cluster.submit(HOLD, where="node.name = a")
    pid = pid_of(cluster, job)
    node.stop("agent")
    cluster.head.stop("manager")
    time.sleep(2)
    restart_ms = time.time() * 1000
    cluster.start()
    until(lambda: cluster.client.job(job).state == "waiting")
    assert cluster.client.runs(job)[0].finish_ms >= restart_ms + 5000
    node.start("agent")
    until(lambda: not alive(pid))


def test_a_failed_prolog_requeues_its_job_and_a_failed_epilog_does_not(make_cluster):
    cluster = make_cluster()
    cluster.add_node("a", "prolog.command = ['sh', '-c', 'echo no scratch; exit 1']")
    job = cluster.submit("echo $TREADLE_NODE >> ran")
    assert cluster.await_node("a", "drained").reason == f"the prolog of job {job.id} failed: exit code 1: no scratch"
    cluster.add_node("b", "epilog.command = ['false']", wait=False)
    assert cluster.client.wait(job).state == "finished"
    assert cluster.await_node("b", "drained").reason == f"the epilog of job {job.id} failed: exit code 1"
    assert (cluster.work / "ran").read_text() == "b\n"


def test_the_standby_takes_over_and_the_deposed_one_starts_nothing(make_cluster):
    cluster = make_cluster(postgres=True)
    cluster.add_node("a")
    job = cluster.submit(HOLD, cpus=4)
    after = cluster.submit("echo once >> after")
    pid_of(cluster, job)
    remote = cluster.remote_client()
    assert remote.connection.call(Describe()).pid == cluster.head.daemons["manager"].pid

    cluster.head.send("manager", signal.SIGSTOP)
    (cluster.work / "go").touch()
    assert remote.wait(job).exit_code == 6
    assert remote.connection.call(Describe()).pid == cluster.managers[1].daemons["manager"].pid
    cluster.head.send("manager", signal.SIGCONT)
    until(lambda: "on standby" in cluster.http("/health")[1])
    assert remote.wait(after).state == "finished"
    assert (cluster.work / "after").read_text() == "once\n"
    assert len(remote.runs(job)) == 1


def test_without_its_database_the_cluster_refuses_work_and_harms_nothing(make_cluster):
    cluster = make_cluster(postgres=True)
    cluster.add_node("a")
    job = cluster.submit(HOLD)
    pid = pid_of(cluster, job)
    cluster.postgres.crash()
    until(lambda: cluster.http("/health")[0] == 503)
    assert cluster.http("/v1/submit", {"program": {"argv": ["true"]}})[0] == 503
    cluster.postgres.start()
    assert alive(pid)
    (cluster.work / "go").touch()
    assert cluster.client.wait(job).exit_code == 6
    assert [each.id for each in cluster.client.jobs()] == [job.id]


def test_a_full_disk_harms_nothing_even_when_the_reserve_is_spent(make_cluster, as_root):
    cluster = make_cluster(SHORT_LEASE, disk="32M")
    cluster.add_node("a")
    job = cluster.submit(HOLD)
    pid = pid_of(cluster, job)
    filler = cluster.head.home / "filler"
    fill = ["dd", "if=/dev/zero", f"of={filler}", "bs=64K", "oflag=append", "conv=notrunc"]
    subprocess.run(fill, capture_output=True)
    reserve = cluster.head.home / "store.db-reserve"
    reserve.rename(cluster.head.home / "spent")
    with pytest.raises(Refused, match="is full"):
        cluster.submit("true")
    assert cluster.http("/v1/drain", {"nodes": ["a"], "reason": "x"}, lost=(502, ""))[0] != 200
    until(lambda: cluster.http("/health", lost=(0, ""))[0] == 503)
    time.sleep(5)  # longer than the lease
    assert alive(pid)
    filler.unlink()
    (cluster.work / "go").touch()
    assert cluster.client.wait(job).exit_code == 6
    assert cluster.client.wait(cluster.submit("true")).state == "finished"


def test_chaos(needs, as_root):
    needs(Postgres.PROGRAMS, "PostgreSQL")
    figures, wrongs = chaos.run(seed=1, fault_count=10)
    assert wrongs == []
    assert figures["tasks"] >= chaos.LIVE_JOBS


def test_an_agent_that_hangs_up_while_it_dials_is_no_fault(make_cluster):
    cluster = make_cluster()
    headers = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    headers += f"Sec-WebSocket-Key: {'A' * 22}==\r\n"
    cluster.head.send("manager", signal.SIGSTOP)
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(str(cluster.head.home / SOCKET))
        agent.sendall(f"GET /v1/link HTTP/1.1\r\nHost: head\r\n{headers}\r\n".encode())
    cluster.head.send("manager", signal.SIGCONT)
    cluster.add_node("a")
    assert not cluster.faults_logged()
