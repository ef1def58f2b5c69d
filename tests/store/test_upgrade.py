"""The first release really runs here, and this one goes on from what it leaves."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
from contextlib import aclosing, closing
from pathlib import Path

import pytest

from tests.live.rig import alive, until, written
from tests.yarn.rig import Yarn, job_of
from treadle.manager.store import FILE, Store, backup, database_at, migrations
from treadle.manager.store.database import StoreFailed
from treadle.protocol.client import OpenSsh, Selection, SignalJob, SumUsage
from treadle.protocol.errors import VersionSkew

DUMP = Path(__file__).parents[1] / "live/stores/1.sql"
TRAINING = "echo $$ >> pids; echo before; until [ -e go ]; do sleep 0.1; done; echo after; exit 6"
GPU = '[[node.devices.listed]]\nkind = "gpu"\nmodel = "T4"'
SMALL = ("--cpus", 1, "--memory", "100M")


def old_cluster(make_cluster, release, nodes, devices="", **options):
    """It is driven by its own commands alone. The standby, if any, is not yet started."""
    cluster = make_cluster("[queues.default]\n[queues.other]", start=False, **options)
    for machine in cluster.managers:
        machine.env |= release
    cluster.start_manager()
    cluster.head.await_manager()
    ticket = cluster.head.treadle("tokens", "join").stdout.strip()
    for name in nodes:
        cluster.nodes[name] = cluster.machine(
            name, f'[node]\nname = "{name}"\nresources = "4G, 4 cpus"\n{devices}', release
        )
        cluster.nodes[name].start("agent", "--join", ticket)
    until(lambda: [node["state"] for node in cluster.head.json("nodes")] == ["up"] * len(nodes))
    return cluster


@pytest.mark.parametrize("postgres", [False, True])
def test_tasks_run_across_an_upgrade(make_cluster, first_release, postgres):
    cluster = old_cluster(make_cluster, first_release, ["a"], postgres=postgres)
    head, node, client = cluster.head, cluster.nodes["a"], cluster.client
    head.treadle("submit", *SMALL, "--queue", "other", "--", "sh", "-c", TRAINING)
    head.treadle("submit", *SMALL, "--after", "1:failure", "--", "echo", "next")
    head.treadle("run", *SMALL, "--", "echo hunter2", code=127)
    assert "hunter2" in head.treadle("jobs", "--json", 3).stdout
    ticket = head.treadle("tokens", "create").stdout
    pid = written(cluster.work / "pids")
    if postgres:
        cluster.start_manager(standby := cluster.managers[1])
        standby.await_manager()

    del head.env["PYTHONPATH"]
    head.treadle("backup", "before.db", *cluster.shared_settings())
    assert version_of(cluster.work / "before.db") == 1
    if postgres:
        standby.send("manager", signal.SIGSTOP)
    head.stop("manager")
    cluster.start_manager()
    head.await_manager()
    assert {job["id"]: job["state"] for job in head.json("jobs", 1, 2, 3)} == {
        "1": "running",
        "2": "waiting",
        "3": "failed",
    }
    if postgres:  # a standby that was forgotten would write rows of its own version
        head.stop("manager")
        standby.send("manager", signal.SIGCONT)
        until(lambda: "upgrade_this_manager" in standby.log("manager").read_text())
        standby.stop("manager")
        cluster.start_manager()
        head.await_manager()

    # The old agent serves the new manager, or is told to upgrade. Either way its task goes on.
    assert cluster.await_node("a") and alive(pid)
    node.stop("agent")
    del node.env["PYTHONPATH"]
    cluster.await_node("a", "down")
    node.start("agent")
    cluster.await_node("a")
    (cluster.work / "go").touch()
    assert [client.wait(job).exit_code for job in (1, 2)] == [6, 0]
    assert (client.logs(1), client.logs(2), written(cluster.work / "pids")) == ("before\nafter\n", "next\n", pid)
    assert [spent.queue for spent in client.connection.call(SumUsage())] == ["root.default", "root.other"]
    assert "hunter2" not in head.treadle("jobs", "--json", 3).stdout
    assert cluster.http("/v1/describe", {}, {"Authorization": f"Bearer {ticket.partition('@')[0]}"})[0] == 200


def test_an_old_agent_is_asked_for_nothing_that_it_lacks(make_cluster, first_release):
    cluster = old_cluster(make_cluster, first_release, ["old"])
    head, client = cluster.head, cluster.client
    head.stop("manager")
    del head.env["PYTHONPATH"]
    cluster.start()
    cluster.await_node("old")
    yarn = Yarn(cluster)
    application = yarn.submit("echo hello; sleep 600")
    plain = head.treadle("submit", *SMALL, "--", "sleep", 600).stdout.strip()
    until(lambda: client.logs(job_of(application)) == "hello\n")

    container = application.replace("application", "container") + "_01_000001"
    link = yarn.get(f"apps/{application}")["app"]["amContainerLogs"]
    assert container in link and "old is too old for YARN's log files" in yarn.http("GET", link)[1]
    for request in (SignalJob(Selection((plain,)), signal.SIGUSR1), OpenSsh(plain)):
        with pytest.raises(VersionSkew, match="old is too old"):
            client.connection.call(request)
    assert head.treadle("exec", plain, "--", "echo", "inside").stdout == "inside\n"

    (cluster.work / "job.sh").write_text("#!/bin/sh\n#SBATCH --mem=100M -c 1 -t 10 --signal=B:USR1@60\ntrue\n")
    assert "too old for batch scripts" in client.wait(head.treadle("submit", "job.sh").stdout.strip()).message
    in_image = {"YARN_CONTAINER_RUNTIME_TYPE": "docker", "YARN_CONTAINER_RUNTIME_DOCKER_IMAGE": "debian"}
    assert "too old for YARN's images" in yarn.run("true", env=in_image)[0].message
    cluster.add_node("new", resources="8G, 8 cpus")
    moved = client.wait(head.treadle("submit", "job.sh").stdout.strip())
    assert moved.state == "finished"
    assert cluster.nodes["old"].log("agent").read_text().count("linked to the manager") == 2
    for job in (plain, job_of(application)):
        client.kill(job)
        client.wait(job)


def test_the_logs_of_a_job_that_the_first_release_retried_have_each_line_once(make_cluster, first_release):
    cluster = old_cluster(make_cluster, first_release, ["a"])
    script = "echo try $TREADLE_ATTEMPT; [ $TREADLE_ATTEMPT = 3 ]"
    cluster.head.treadle("run", *SMALL, "--retries", 2, "--output", "out", "--", "sh", "-c", script, code=1)
    for machine, daemon in ((cluster.nodes["a"], "agent"), (cluster.head, "manager")):
        machine.stop(daemon)
        del machine.env["PYTHONPATH"]
    cluster.start()
    cluster.nodes["a"].start("agent")
    cluster.await_node("a")
    assert cluster.client.logs(1) == "try 0\ntry 1\ntry 2\n"
    cluster.client.wait(cluster.client.retry(1))
    assert cluster.client.logs(1) == "try 0\ntry 1\ntry 2\ntry 3\n"


@pytest.mark.parametrize("postgres", [False, True])
def test_the_first_releases_usage_stays_whole_gains_its_models_and_outlives_its_jobs(
    make_cluster, first_release, postgres
):
    cluster = old_cluster(make_cluster, first_release, ["a"], GPU, postgres=postgres)
    cluster.head.treadle("run", *SMALL, "--gpus", 1, "--", "true")
    (old,) = cluster.head.json("usage")
    del cluster.head.env["PYTHONPATH"]
    for forgets in (False, True):
        cluster.head.stop("manager")
        cluster.head.start(
            "manager",
            "--listen",
            cluster.head.listen,
            *cluster.shared_settings(),
            *["--set=manager.history=1s"] * forgets,
        )
        cluster.head.await_manager()
        until(lambda forgets=forgets: bool(cluster.client.jobs()) != forgets)
        (new,) = cluster.client.usage(by=("month", "user", "queue", "gpu_model"))
        assert (new.user, new.queue, new.gpu_model) == (old["user"], old["queue"], "T4")
        assert new.device_hours == pytest.approx(old["device_hours"])


def test_a_lease_watchdog_of_the_first_release_finds_what_it_imports_late(first_release, tmp_path):
    watchdog = Path(first_release["PYTHONPATH"], "treadle/agent/warden.py")
    subprocess.run([sys.executable, "-P", watchdog, tmp_path], check=True, timeout=60)


def test_a_store_opens_in_which_a_booked_node_was_removed(make_cluster, first_release):
    cluster = old_cluster(make_cluster, first_release, ["n2"])
    cluster.head.treadle("book", "n2", "--from", "+1d", "--for", "1h")
    cluster.head.treadle("remove", "n2")
    cluster.nodes["n2"].stop("agent")
    cluster.head.stop("manager")
    del cluster.head.env["PYTHONPATH"]
    cluster.start()
    assert [(node.name, node.state) for node in cluster.client.nodes()] == [("n2", "down")]
    assert [booking["nodes"] for booking in cluster.head.json("book")] == [["n2"]]
    cluster.head.treadle("book", "--cancel", 1)
    cluster.head.treadle("remove", "n2")
    assert cluster.client.nodes() == []


def version_of(file):
    with closing(sqlite3.connect(file)) as store:
        return store.execute("SELECT number FROM version").fetchone()[0]


def first_store(file):
    with closing(sqlite3.connect(file)) as store:
        store.executescript(DUMP.read_text())
    return file


@pytest.mark.parametrize("postgres", [False, True])
def test_a_backup_of_the_first_release_is_restored_and_left_alone(tmp_path, new_database, postgres):
    file, url = first_store(tmp_path / "backup.db"), new_database() if postgres else ""

    async def restore():
        await backup.restore(file, database_at(url, tmp_path))
        async with aclosing(database_at(url, tmp_path)) as database:
            return await migrations.version_of(database), await Store(database).whole_job("2")

    version, job = asyncio.run(restore())
    assert (version, version_of(file)) == (migrations.VERSION, 1)
    assert [(run.queue, run.exit_code) for run in job.allocations] == [("root.default", 0), ("root.default", 1)]


@pytest.mark.parametrize("postgres", [False, True])
def test_a_step_that_fails_changes_nothing(tmp_path, new_database, postgres):
    async def upgrade():
        async with aclosing(database_at(new_database() if postgres else "", tmp_path)) as database:
            await migrations.create(database)
            await database.write(
                {
                    "CREATE UNIQUE INDEX obstacle ON records (name)": (),
                    "INSERT INTO records VALUES ('NodeFact', 'a', '{\"spec\": {}}')": (),
                }
            )
            with pytest.raises(StoreFailed, match=r"(?i)unique"):
                await migrations.upgrade(database)
            assert await migrations.version_of(database) == 1
            with pytest.raises(StoreFailed, match="queue"):
                await database.read("SELECT queue FROM runs")
            await database.write({"DROP INDEX obstacle": ()})
            await migrations.upgrade(database)
            assert await migrations.version_of(database) == migrations.VERSION

    asyncio.run(upgrade())


def test_a_later_store_is_refused(make_cluster):
    head = make_cluster(start=False).head
    with closing(sqlite3.connect(first_store(head.home / FILE), isolation_level=None)) as store:
        store.execute("UPDATE version SET number = 999")
    assert "the store has version 999" in head.treadle("manager", "--listen=127.0.0.1:0", code=2).stderr
