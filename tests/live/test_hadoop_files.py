"""A live manager under the operator's Hadoop files."""

from contextlib import closing

import pytest

from tests.live.rig import Cluster, Machine, Private, until
from tests.oracle.scenarios import CAPACITY, hadoop_xml
from treadle.model.resources import Resources

FILES = {
    "fair-scheduler.xml": '<allocations><queue name="one"><maxRunningApps>1</maxRunningApps></queue></allocations>',
    "capacity-scheduler.xml": hadoop_xml(
        {
            f"{CAPACITY}root.{key}": value
            for key, value in {"queues": "one", "one.capacity": 100, "one.max-parallel-apps": 1}.items()
        }
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_limit_holds_until_a_reload_raises_it(tmp_path, name):
    home = tmp_path / "home"
    with closing(Private(home, tmp_path, '[node]\nresources = "8G, 4 cpus"', {"TREADLE_CONF": str(home)})) as machine:
        (home / name).write_text(FILES[name])

        def states():
            return sorted((job["queue"], job["state"]) for job in machine.json("jobs"))

        for _ in range(2):
            machine.treadle("submit", "--queue", "one", "--", "sleep", "600")
        until(lambda: states() == [("root.one", "running"), ("root.one", "waiting")])
        assert "1 running job" in machine.treadle("jobs").stdout
        (home / name).write_text(FILES[name].replace(">1<", ">2<"))
        machine.treadle("reload")
        until(lambda: states() == [("root.one", "running")] * 2)


def test_a_node_offers_what_its_files_say_and_rests_while_its_script_complains(tmp_path):
    (script := tmp_path / "check").write_text(f"#!/bin/sh\ngrep ERROR {tmp_path}/finding\n")
    script.chmod(0o755)
    site = {
        "yarn.nodemanager.resource.memory-mb": 6144,
        "yarn.nodemanager.resource.cpu-vcores": 3,
        "yarn.nodemanager.health-checker.script.path": script,
        "yarn.nodemanager.health-checker.interval-ms": 100,
        "yarn.nodemanager.vmem-check-enabled": "true",
        "yarn.resource-types": "licences",
    }
    (tmp_path / "yarn-site.xml").write_text(hadoop_xml(site))
    (tmp_path / "node-resources.xml").write_text(hadoop_xml({"yarn.nodemanager.resource-type.licences": 5}))
    with Cluster() as cluster:
        cluster.start()
        node = cluster.machine("one")
        node.start("agent", "--join", cluster.ticket("join"), "--conf", tmp_path, "--set=node.name=one")
        assert cluster.await_node("one").total == Resources(6144, 3000, (("licences", 5000),))
        assert "does not follow 1 of YARN's keys" in node.log("agent").read_text()
        (tmp_path / "finding").write_text("ERROR fan 2")
        assert cluster.await_node("one", "drained").reason == "unhealthy: ERROR fan 2"
        (tmp_path / "finding").unlink()
        cluster.await_node("one")


@pytest.mark.parametrize("daemon", ["manager", "agent"])
def test_no_daemon_starts_under_kerberos(tmp_path, daemon):
    (tmp_path / "core-site.xml").write_text(hadoop_xml({"hadoop.security.authentication": "kerberos"}))
    (tmp_path / "yarn-site.xml").write_text(hadoop_xml({}))
    refused = Machine(tmp_path / "home", tmp_path).treadle(daemon, "--conf", tmp_path, code=2)
    assert "core-site.xml: line 2: hadoop.security.authentication: Treadle has no Kerberos" in refused.stderr


def test_the_include_and_exclude_files_keep_nodes_out(tmp_path):
    include, exclude = tmp_path / "include", tmp_path / "exclude"
    include.write_text("one.example.org\n")
    exclude.touch()
    with Cluster(f'[manager]\nallow_root = true\ninclude_file = "{include}"\nexclude_file = "{exclude}"') as cluster:
        cluster.start()
        job = cluster.submit("true")
        cluster.add_node("two", wait=False)
        assert cluster.await_node("two", "drained").reason == f"decommissioned, as {include} does not list it"
        assert cluster.client.job(job).state == "waiting"
        assert "does not list it" in cluster.head.treadle("resume", "two", code=1).stderr
        include.write_text("")
        cluster.head.treadle("reload")
        assert cluster.client.wait(job).state == "finished"

        cluster.head.treadle("drain", "two", "--reason=fans")
        for listed, reason in (("TWO.example.org", f"decommissioned, as {exclude} lists it; "), ("", "fans")):
            exclude.write_text(listed)
            cluster.head.treadle("reload")
            assert cluster.await_node("two", "drained").reason.startswith(reason)
        exclude.unlink()
        assert f"{exclude}: the settings name this list" in cluster.head.treadle("reload", code=2).stderr
