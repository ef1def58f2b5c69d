"""What an admin does to a cluster, and sees of it."""

import asyncio
import json
import re
import signal
from pathlib import Path

import pytest

from tests.live.rig import Machine, Private, until, written
from tests.live.simulated import SimulatedAgent
from treadle import Client, Refused
from treadle.protocol import client as requests
from treadle.protocol.agent import Report
from treadle.protocol.program import Usage
from treadle.protocol.request import Request

CAPACITY = """<configuration>
<property><name>yarn.scheduler.capacity.root.queues</name><value>etl</value></property>
<property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>100</value></property>
</configuration>"""


def gpus(count):
    return f'[[node.devices.listed]]\nkind = "gpu"\ncount = {count}'


@pytest.fixture(scope="module")
def site(cluster_for_module, tmp_path_factory):
    events = tmp_path_factory.mktemp("hook") / "events"
    cluster = cluster_for_module(f'hook = ["sh", "-c", "cat >> {events}"]')
    cluster.events = events
    cluster.add_node("a", gpus(2))
    return cluster


def test_a_drain_waits_for_work_and_outlasts_restarts(make_cluster):
    cluster = make_cluster()
    node = cluster.add_node("a")
    running = cluster.submit("until [ -e go ]; do sleep 0.05; done")
    draining = cluster.head.popen("drain", "a", "--reason", "new driver", "--wait")
    cluster.await_node("a", "draining")
    assert "drain a --evict --wait` first" in cluster.head.treadle("remove", "a", code=1).stderr
    waiting = cluster.submit("true")
    assert draining.poll() is None
    (cluster.work / "go").touch()
    assert draining.communicate()[0] == "Drained.\n"
    assert cluster.client.job(running).state == "finished"

    node.stop("agent")
    cluster.head.stop("manager")
    cluster.start()
    node.start("agent")
    assert cluster.await_node("a", "drained").reason == "new driver"
    assert cluster.client.job(waiting).state == "waiting"
    cluster.head.treadle("resume", "a")
    assert cluster.client.wait(waiting).state == "finished"


def test_a_node_that_comes_back_short_of_a_gpu_stays_out(site):
    node = site.add_node("short", gpus(2))
    node.stop("agent")
    node.start("agent", '--set=node.devices.listed=[{kind = "gpu", count = 1}]')
    assert site.await_node("short", "drained").reason == "it came back with 1 of its 2 gpu"
    assert "stays out" in site.head.treadle("resume", "short", code=1).stderr
    site.head.treadle("resume", "short", "--force")
    site.await_node("short")
    site.head.treadle("remove", "short")
    node.stop("agent")


def test_a_gpu_that_goes_missing_during_a_drain_is_noticed_and_so_is_its_return(site):
    listing = site.work / "cards"
    listing.write_text("id=0\nid=1\n")
    node = site.add_node("up10", f'[[node.devices.scripts]]\nkind = "card"\ncommand = ["cat", "{listing}"]')
    other = site.add_node("up9")
    assert [each.name for each in site.client.nodes("up10", "up9")] == ["up9", "up10"]
    site.head.treadle("drain", "up10", "--wait")
    listing.write_text("id=0\n")
    assert "it came back with 1 of its 2 card" in site.head.treadle("resume", "up10", code=1).stderr
    listing.write_text("id=0\nid=1\n")
    site.head.treadle("resume", "up10")
    assert len(site.await_node("up10").devices) == 2
    site.head.treadle("remove", "up10", "up9")
    node.stop("agent")
    other.stop("agent")


def test_a_plugin_that_never_found_a_device_says_why_in_the_list_of_nodes(site):
    node = site.add_node("blind", '[[node.devices.scripts]]\nkind = "card"\ncommand = ["false"]')
    assert "plugin script1 failed: false exited with 1" in site.head.treadle("nodes", "blind").stdout
    site.head.treadle("remove", "blind")
    node.stop("agent")


def test_a_node_that_cannot_launch_costs_each_task_one_free_try_and_is_soon_out(site):
    node = site.add_node("broken")
    (node.home / "node/containers").rmdir()
    for _ in range(3):
        job = site.client.wait(site.submit("true", prefer="node.name = broken"))
        assert (job.state, [run.node for run in site.client.runs(job)]) == ("finished", ["broken", "a"])
    site.await_node("broken", "drained")
    site.head.treadle("remove", "broken")
    node.stop("agent")


def test_output_with_a_gap_does_not_pass_for_whole(site):
    node = site.add_node("terse", 'sample_interval = "100ms"\nlogs.limit = "2M"')
    job = site.submit("yes | head -c 9000000; sleep 1", where="node.name = terse")
    site.client.wait(job)
    assert "passed node.logs.limit" in site.head.treadle("logs", job.id, code=1).stderr
    site.head.treadle("remove", "terse")
    node.stop("agent")


def test_a_list_of_attributes_has_one_row_for_all_the_cpus_flags(site):
    flags = [each.name for each in site.client.host_attributes(["a"])["a"] if each.type == "boolean"]
    (row,) = [line for line in site.head.treadle("attributes", "list", "a").stdout.splitlines() if "boolean" in line]
    assert [f"node.cpu.{name}" for name in row.split()[4:]] == flags


def test_likely_mistakes_draw_a_warning_where_only_a_node_can_be_sure(site):
    submitted = site.head.treadle("submit", "trian.sh")
    assert "trian.sh: command not found here" in submitted.stderr
    assert site.client.wait(submitted.stdout.strip()).exit_code == 127
    booked = site.head.treadle("book", "--user", "nobody-here", "--gpus", 1, "--for", "1h", "--json")
    assert "knows no user nobody-here" in booked.stderr
    site.head.treadle("book", "--cancel", json.loads(booked.stdout)[0]["id"])


def test_a_health_script_drains_its_node(site):
    node = site.add_node("sick", 'health.command = ["echo", "ERROR fan 2"]', wait=False)
    assert "fan 2" in site.await_node("sick", "drained").reason
    site.head.treadle("remove", "sick")
    node.stop("agent")


def test_reload_takes_a_good_file_and_a_bad_one_changes_nothing(site):
    file = site.head.home / "treadle.toml"
    before = file.read_text()
    running = site.submit("sleep 600")
    file.write_text(f"{before}\n[queues.default]\n[queues.new]\nwieght = 2")
    assert re.search("treadle.toml.*wieght", site.head.treadle("reload", code=2).stderr)
    with pytest.raises(Refused):
        site.submit("true", queue="new")
    file.write_text(f'{before}\nlease = "1h"\n[queues.default]\n[queues.new]\nweight = 2')
    site.head.send("manager", signal.SIGHUP)
    until(lambda: "root.new" in [queue.queue for queue in site.client.queues()])
    assert "manager.lease takes effect at the next start" in site.head.treadle("reload").stderr
    assert site.client.wait(site.submit("true", queue="new")).state == "finished"
    assert [run.finish_ms for run in site.client.runs(running)] == [None]
    held = site.submit("true", queue="new", hold=True)
    file.write_text(f"{before}\n[queues.default]")
    site.head.treadle("reload")
    site.client.change(held, held=False)
    assert site.client.wait(held).state == "finished"
    site.client.kill(running)
    site.client.wait(running)


def test_the_hook_and_the_log_hear_of_events(site):
    job = site.client.wait(site.submit("exit 3"))

    def heard(text):
        events = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
        return [(event["event"], event.get("exit_code")) for event in events if event.get("job") == job.id]

    expected = [("job.submitted", None), ("job.running", None), ("job.failed", 3)]
    until(lambda: heard(written(site.events))[-1:] == expected[-1:])
    assert heard(site.events.read_text()) == heard(site.head.log("manager").read_text()) == expected
    assert '{"event":"node.up","node":"a"}' in site.events.read_text()


def test_openapi_describes_real_replies(site):
    from jsonschema import validate

    described = json.loads(site.http("/openapi.json")[1])
    assert {kind.path() for kind in Request.__subclasses__()} <= set(described["paths"])
    site.client.wait(site.submit("true"))
    for path in ("/v1/list-jobs", "/v1/list-nodes", "/v1/list-queues", "/v1/sum-usage"):
        schema = described["paths"][path]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
        validate(json.loads(site.http(path, {})[1]), schema | {"components": described["components"]})


def test_version_skew_and_malformed_requests_are_named(site):
    status, body = site.http("/v1/describe", {}, {"Treadle-Protocol": "99"})
    assert (status, "speaks protocol 1, and this program speaks 99" in body) == (426, True)
    assert site.http("/v1/wait", {"jbo": "1"}) == (400, '{"error":"wait: Object contains unknown field `jbo`"}')
    assert site.http("/v1/nothing", {})[0] == 404


def test_peak_memory_is_recorded(site):
    job = site.client.wait(site.submit("dd if=/dev/zero bs=50M count=1 status=none | (sleep 2.5; wc -c)"))
    assert 50 <= site.client.runs(job)[0].usage.peak_memory_mib < 100


def test_gpus_that_are_held_and_idle_are_shown(make_cluster):
    cluster = make_cluster()

    async def idle_away():
        node = SimulatedAgent("a", Client(cluster.ticket("join")).connection.call(requests.Join("a", root=True)))
        link = asyncio.create_task(node.link.stay_connected(node))
        job = cluster.submit("true", gpus=2)
        await asyncio.to_thread(until, lambda: node.running)
        node.link.send(Report(*node.running, usage=Usage(gpu_percent=3, gpu_idle_ms=300_000)))
        await asyncio.to_thread(until, lambda: cluster.client.job(job).warnings)
        shown = [cluster.head.treadle(*words).stdout for words in (["jobs"], ["tasks", job.id], ["nodes"])]
        link.cancel()
        return shown

    jobs, tasks, nodes = asyncio.run(idle_away())
    assert all("idle for 5 min" in table for table in (jobs, tasks, nodes))
    assert ("3%" in tasks, "2 nvidia.com/gpu held" in nodes) == (True, True)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            "fair-scheduler.xml",
            '<allocations><queue name="etl"><maxRunningApps>1</maxRunningApps></queue></allocations>',
        ),
        ("capacity-scheduler.xml", CAPACITY),
    ],
)
def test_hadoops_queues_can_be_used_live(tmp_path, file, text):
    (tmp_path / file).write_text(text)
    machine = Private(tmp_path / "home", tmp_path, env={"TREADLE_CONF": file})
    try:
        assert machine.treadle("run", "--queue", "etl", "echo", "ran").stdout == "ran\n"
        assert "root.etl" in machine.treadle("queues").stdout
    finally:
        machine.close()


def test_the_history_replays(site):
    job = site.client.wait(site.submit("sleep 0.2", tasks=3, gpus=1))
    site.head.treadle("history", "past.json")
    ran = [each for each in site.client.jobs() if each.finish_ms and each.start_ms]
    assert job in ran
    assert site.head.json("replay", "past.json")["jobs"] == len(ran)


def test_old_jobs_are_forgotten_and_their_ids_are_not_reused(make_cluster):
    cluster = make_cluster('history = "300ms"')
    job = cluster.submit("true")
    cluster.client.kill(job)
    until(lambda: not cluster.client.jobs())
    assert int(cluster.submit("true").id) > int(job.id)


@pytest.mark.parametrize("postgres", [False, True])
def test_a_restore_brings_jobs_back_ends_tokens_and_reuses_no_id(make_cluster, tmp_path, postgres):
    old = make_cluster()
    kept, ticket = old.submit("true"), old.ticket()
    old.head.treadle("backup", tmp_path / "backup.db")
    assert "no/backup.db: its folder is missing" in old.head.treadle("backup", "no/backup.db", code=2).stderr
    lost = old.submit("true")
    assert "in use" in _stopped(old).treadle("restore", tmp_path / "backup.db", code=2).stderr

    new = make_cluster(postgres=postgres, start=False)
    new.head.treadle("restore", tmp_path / "backup.db", *new.shared_settings())
    new.start()
    assert [job.id for job in new.client.jobs()] == [kept.id]
    assert int(new.submit("true").id) > int(lost.id)
    assert new.http("/v1/describe", {}, {"Authorization": f"Bearer {ticket.partition('@')[0]}"})[0] == 401


def _stopped(cluster):
    cluster.head.stop("manager")
    return cluster.head


def test_a_store_on_a_network_file_system_is_refused(tmp_path, as_root):
    mounts = tmp_path / "mounts"
    mounts.write_text(f"/dev/sda / ext4 rw 0 0\nserver:/home {tmp_path} nfs4 rw 0 0\n")
    pretend = ("unshare", "--mount", "sh", "-c", f'mount --bind {mounts} /proc/$$/mounts && exec "$@"', "sh")
    said = Machine(tmp_path / "home", tmp_path, prefix=pretend).treadle("manager", "--listen=127.0.0.1:0", code=2)
    assert said.stderr.startswith(f"treadle: {Path(tmp_path / 'home')}: the store cannot be on a network file system")
