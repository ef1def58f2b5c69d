"""Every version must go on from the stores that earlier ones wrote. Run as a module, this adds the present one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.live.rig import Cluster
from treadle.manager.store import FILE, migrations

STORES = Path(__file__).with_name("stores")
SETTINGS = 'history = "10000w"'
NODE = '[[node.devices.listed]]\nkind = "gpu"\ncount = 2'


def write_store():
    with Cluster(f"[manager]\nallow_root = true\n{SETTINGS}") as cluster:
        client, plain = cluster.start().client, {"chdir": "/", "inherit_env": False}
        cluster.add_node("a", NODE)
        client.add_attributes("a:cuda(version)=12.2")
        cluster.head.treadle("book", "--user", "ann", "--gpus", 1, "--for", "9000w")
        client.wait(cluster.submit("exit $((TREADLE_TASK == 1 && TREADLE_ATTEMPT == 0))", tasks=2, gpus=1, **plain))
        cluster.submit("echo $WORD", env={"WORD": "kept"}, where="cuda >= 12", hold=True, **plain)
        cluster.submit("exec sleep $((600 - 600 * TREADLE_ATTEMPT))", **plain)
        cluster.head.treadle("backup", "copy.db")
        with closing(sqlite3.connect(cluster.work / "copy.db")) as copy:
            copy.execute("DELETE FROM records WHERE kind = 'Certificate'")
            copy.execute("UPDATE charge SET holder = ''")  # or it could only be restored
            (STORES / f"{migrations.VERSION}.sql").write_text("\n".join(copy.iterdump()) + "\n")


@pytest.mark.parametrize("version", sorted(int(dump.stem) for dump in STORES.glob("*.sql")))
def test_a_manager_goes_on_from_an_earlier_store(make_cluster, version):
    cluster = make_cluster(SETTINGS, start=False)
    with closing(sqlite3.connect(cluster.head.home / FILE)) as store:
        store.executescript((STORES / f"{version}.sql").read_text())
    client = cluster.start().client
    assert {job.id: job.state for job in client.jobs()} == {"2": "failed", "3": "waiting", "4": "running"}
    assert [booking["user"] for booking in cluster.head.json("book")] == ["ann"]
    assert [(node.name, len(node.devices)) for node in client.nodes()] == [("a", 2)]

    cluster.head.treadle("book", "--cancel", 1)
    cluster.head.treadle("remove", "a", "--force")
    cluster.add_node("a", f"share_account = true\n{NODE}")  # the jobs are root's, whoever runs the tests
    client.retry(2, failed_only=True)
    client.change(3, held=False)
    assert [client.wait(job).state for job in (2, 3, 4)] == ["finished"] * 3
    assert (client.logs(3), cluster.submit("true").id) == ("kept\n", "5")


if __name__ == "__main__":
    write_store()
