import asyncio
import shutil
import time

import pytest

from tests.live.rig import ANN, alive, until, written
from treadle import Client, Refused
from treadle.manager.store import FILE, backup, database_at
from treadle.protocol.errors import Unidentified


def task(name):
    return f"echo $$ >> {name}; until [ -e {name}.go ]; do sleep 0.1; done"


def lose_store(cluster):
    cluster.head.stop("manager")
    for file in cluster.head.home.glob(f"{FILE}*"):
        file.unlink()


def released(client, job):
    try:
        return client.change(job, held=False) or True
    except Refused as refusal:
        assert "may still be running" in str(refusal)


def test_nothing_runs_again_until_the_admin_says_so(make_cluster, as_root):
    cluster = make_cluster('lease = "6s"\nmargin = "1s"')
    cluster.add_node("a")
    head, client, work = cluster.head, cluster.client, cluster.work
    going, finishing, killed = (
        cluster.submit(task(name), keep_running=name == "killed") for name in ("going", "finishing", "killed")
    )
    ticket, join_ticket = cluster.ticket("user", ANN), cluster.ticket("join")
    anns = cluster.remote_client(ANN).submit("echo ran >> anns", chdir=work, cpus=2)
    pids = {name: written(work / name) for name in ("going", "finishing", "killed")}
    head.treadle("backup", "monday.db")

    client.kill(killed)
    (work / "finishing.go").touch()
    assert [client.wait(job).state for job in (finishing, killed, anns)] == ["finished", "killed", "finished"]
    later = cluster.submit("true")
    lose_store(cluster)
    said = head.treadle("restore", "monday.db").stdout
    assert "4 unfinished jobs" in said
    cluster.start()
    with pytest.raises(Refused, match="may still be running"):
        client.change(anns, held=False)

    cluster.await_node("a")
    assert client.wait(fresh := cluster.submit("true")).state == "finished"
    assert int(fresh.id) > int(later.id)
    jobs = {job.id: job for job in client.jobs()}
    assert all(jobs[job.id].held and jobs[job.id].tasks == {"waiting": 1} for job in (finishing, killed, anns))
    assert {name: written(work / name) for name in pids} == pids
    assert alive(pids["going"])
    (work / "going.go").touch()
    assert client.wait(going).state == "finished"

    with pytest.raises(Unidentified):
        Client(ticket).jobs()
    proof = {"Authorization": f"Bearer {join_ticket.partition('@')[0]}"}
    assert cluster.http("/v1/join", {"node": "b", "root": True}, proof)[0] == 401
    ann = cluster.remote_client(ANN)
    with pytest.raises(Refused, match="only an admin"):
        ann.change(anns, held=False)
    assert written(work / "anns") == "ran"
    until(lambda: released(client, anns))
    assert client.wait(anns).state == "finished"
    assert written(work / "anns") == "ran\nran"


def test_one_backup_is_restored_twice_under_wrong_clocks(make_cluster, monkeypatch):
    cluster = make_cluster()
    cluster.add_node("a")
    cluster.head.treadle("backup", "monday.db")
    ids = [cluster.submit("true").id]
    for wrong_ns in (time.time_ns() + 10**17, 0):
        lose_store(cluster)
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda wrong_ns=wrong_ns: wrong_ns)
            asyncio.run(backup.restore(cluster.work / "monday.db", database_at("", cluster.head.home)))
        job = cluster.start().client.wait(cluster.submit("true"))
        assert job.state == "finished"
        assert abs(job.submit_ms / 1000 - time.time()) < 3600
        ids.append(job.id)
    assert len(set(ids)) == 3
    assert max(map(int, ids)) < 2**31  # for YARN


def test_a_backup_cannot_be_used_as_the_store(make_cluster):
    cluster = make_cluster()
    cluster.head.treadle("backup", "monday.db")
    lose_store(cluster)
    shutil.copy(cluster.work / "monday.db", cluster.head.home / FILE)
    assert "this is a backup" in cluster.head.treadle("manager", "--listen=127.0.0.1:0", code=2).stderr
