"""Long outages, wrong clocks and admins' mistakes lose no work, and give no wrong result."""

import os
import shutil
import signal
import time

import pytest

from tests.live.rig import alive, frozen, until, written
from tests.live.test_faults import HOLD, SHORT_LEASE, pid_of
from treadle import Refused

YEAR_AHEAD = """
import time
time.time_ns = lambda real=time.time_ns: real() + 365 * 86_400 * 10**9
time.time = lambda: time.time_ns() / 10**9
"""


def finish(cluster, job):
    (cluster.work / "go").touch()
    assert (cluster.client.wait(job).exit_code, len(cluster.client.runs(job))) == (6, 1)


@pytest.mark.parametrize("outage", ["killed", "paused"])
def test_a_manager_that_is_away_for_longer_than_the_lease_costs_a_task_nothing(make_cluster, outage):
    cluster = make_cluster(SHORT_LEASE)
    cluster.add_nodes(["a", "b"])
    job = cluster.submit(HOLD.replace("echo out", "exit 0"))
    pid = pid_of(cluster, job)
    cluster.head.stop("manager", signal.SIGKILL) if outage == "killed" else cluster.head.send("manager", signal.SIGSTOP)
    until(lambda: frozen(pid))
    time.sleep(2)  # longer than the margin
    cluster.start() if outage == "killed" else cluster.head.send("manager", signal.SIGCONT)
    (cluster.work / "go").touch()
    assert (cluster.client.wait(job).state, len(cluster.client.runs(job))) == ("finished", 1)


def test_tasks_run_on_while_every_manager_says_that_it_is_not_the_leader(make_cluster):
    cluster = make_cluster('lease = "12s"', postgres=True)
    node = cluster.add_node("a")
    job = cluster.submit(HOLD)
    pid = pid_of(cluster, job)
    cluster.postgres.crash()
    until(lambda: cluster.http("/health", lost=(0, ""))[0] == 503)
    lease = node.home / "node/lease"
    first_end = lease.stat().st_mtime
    until(lambda: time.clock_gettime(time.CLOCK_BOOTTIME) > first_end + 1)
    assert not frozen(pid)
    cluster.postgres.start()
    finish(cluster, job)


def test_a_success_during_an_outage_is_one_and_has_its_own_time(make_cluster):
    cluster = make_cluster()
    cluster.add_node("a")
    job = cluster.submit(HOLD.replace("exit 6", "exit 0"), time="6s")
    after = cluster.submit("true", after=[job.id])
    pid = pid_of(cluster, job)
    cluster.head.stop("manager", signal.SIGKILL)
    (cluster.work / "go").touch()
    until(lambda: not alive(pid))
    time.sleep(6)
    restart_ms = time.time() * 1000
    cluster.start()
    assert [cluster.client.wait(each).state for each in (job, after)] == ["finished", "finished"]
    assert cluster.client.job(job).finish_ms < restart_ms - 3000


def test_a_start_with_the_clock_a_year_ahead_harms_nothing(make_cluster):
    cluster = make_cluster()
    node = cluster.add_node("a")
    old = cluster.client.wait(cluster.submit("true"))
    job = cluster.submit(HOLD, time="1h")
    pid_of(cluster, job)
    cluster.head.treadle("book", "a", "--from", "+2d", "--for", "1h")
    remote = cluster.remote_client()
    cluster.head.stop("manager")
    (cluster.folder / "sitecustomize.py").write_text(YEAR_AHEAD)
    node.stop("agent")
    cluster.head.env["PYTHONPATH"] = node.env["PYTHONPATH"] = f"{cluster.folder}:{os.environ.get('PYTHONPATH', '')}"
    cluster.start()
    node.start("agent")
    del cluster.head.env["PYTHONPATH"]
    assert "ahead of the cluster's time" in cluster.await_node("a").warnings[0]
    assert remote.job(old).state == "finished" and len(cluster.head.json("book")) == 1
    finish(cluster, job)
    assert cluster.client.job(job).finish_ms <= time.time() * 1000 + 5000
    assert cluster.client.logs(old) == ""


def test_a_longer_limit_brings_a_second_warning(make_cluster):
    cluster = make_cluster()
    cluster.add_node("a")
    script = "trap 'echo warned >> heard' USR1; echo $$ > up; until [ -e go ]; do sleep .1; done"
    job = cluster.submit(script, time="10h", signal="USR1@2h")
    written(cluster.work / "up")
    for count in (1, 2):
        cluster.head.treadle("change", job.id, "--time", "2h1s")
        until(lambda count=count: written(cluster.work / "heard").count("warned") == count)
        cluster.head.treadle("change", job.id, "--time", "10h")
    (cluster.work / "go").touch()
    assert cluster.client.wait(job).state == "finished"


def test_a_node_that_is_booked_or_runs_tasks_in_reach_is_not_removed(make_cluster):
    cluster = make_cluster()
    cluster.add_nodes(["a", "b"])
    job = cluster.submit(HOLD, where="node.name = a")
    pid_of(cluster, job)
    cluster.head.treadle("book", "b", "--from", "+2d", "--for", "1h")
    assert "drain a --evict" in cluster.head.treadle("remove", "a", "--force", code=1).stderr
    assert "book --cancel" in cluster.head.treadle("remove", "b", code=1).stderr
    assert [node.state for node in cluster.client.nodes()] == ["up", "up"]
    finish(cluster, job)


@pytest.mark.parametrize("first_agent", ["connected", "dead"])
def test_a_copy_of_a_nodes_key_is_sent_none_of_its_tasks(make_cluster, first_agent):
    cluster = make_cluster()
    node = cluster.add_node("a")
    copy = cluster.machine("copy")
    shutil.copytree(node.home, copy.home, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.sock", "*.log"))
    job = cluster.submit(f"echo started >> starts; {HOLD}")
    pid_of(cluster, job)
    if first_agent == "dead":
        node.stop("agent", signal.SIGKILL)
        cluster.await_node("a", "down")
    copy.start("agent")
    until(lambda: "another agent" in copy.log("agent").read_text())
    if first_agent == "dead":
        node.start("agent")
        cluster.await_node("a")
    finish(cluster, job)
    assert (cluster.work / "starts").read_text() == "started\n"


def test_a_change_of_several_jobs_is_made_to_all_or_none(make_cluster):
    cluster = make_cluster('[queues.default]\n[queues.short]\nmax_time = "1h"')
    jobs = [cluster.submit("true", time=limit, hold=True) for limit in ("5m", "5h")]
    with pytest.raises(Refused, match="at most"):
        cluster.client.change(*jobs, queue="short")
    assert [cluster.client.job(job).queue for job in jobs] == ["root.default"] * 2
