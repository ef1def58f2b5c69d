"""The operator's own tools: `yarn top`, `yarn rmadmin -refreshNodes`, and /jmx beside a real ResourceManager's."""

import json
import os
import re
import subprocess
from urllib.request import ProxyHandler, build_opener
from xml.etree import ElementTree
from zipfile import ZipFile

import pytest

from tests.live.rig import Cluster, until
from tests.oracle.scenarios import CAPACITY, hadoop_xml
from tests.traces import manager
from tests.yarn.hadoop import SOURCES, Commands, java, maven_jars
from tests.yarn.rig import Yarn
from tests.yarn.test_metrics import BEAN, jmx
from treadle.config.hadoop.yarn import BY_DOMINANT
from treadle.config.load import for_daemon, load_settings

pytestmark = pytest.mark.usefixtures("jdk")


def test_yarn_top(yarn):
    application = yarn.submit("sleep 600", resource={"memory": 2048, "vCores": 2})
    command = java(yarn.conf, "org.apache.hadoop.yarn.client.cli.TopCLI", "-cols", 200, "-rows", 12)
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=os.environ | {"TERM": "xterm"}) as top:
        screen = ""
        while application not in screen and (line := top.stdout.readline()):
            screen += line
        top.communicate("q\n")
    assert application in screen
    assert re.search(r"up 0d, \S+, 1 active users", screen)
    assert "2 total, 2 active, 0 unhealthy, 0 decommissioning, 0 decommissioned, 0 lost" in screen
    assert "Mem(GB): 6 available, 2 allocated, 0 pending, 0 reserved" in screen
    assert "VCores: 6 available, 2 allocated, 0 pending, 0 reserved" in screen
    assert "Containers: 1 allocated, 0 pending, 0 reserved" in screen
    assert not re.search(r" -\d+ [a-z]", screen)


def test_refresh_nodes(tmp_path):
    (exclude := tmp_path / "exclude").touch()
    with Cluster(f'[manager]\nallow_root = true\nexclude_file = "{exclude}"') as cluster:
        cluster.start().add_node("one")
        yarn = Yarn(cluster)
        job = cluster.submit("sleep 600")

        def await_states(of_node, of_job):
            until(lambda: yarn.get("nodes/one")["node"]["state"] == of_node and yarn.client.job(job).state == of_job)

        with Commands(java(yarn.conf, "Commands"), tmp_path / "log") as command:
            for options in ((), ("-g", 2, "-server"), ("-g", 2, "-client")):
                await_states("RUNNING", "running")
                exclude.write_text("one\n")
                command("rmadmin", "-refreshNodes", "-g", "-server")
                await_states("DECOMMISSIONING", "running")
                printed = command("rmadmin", "-refreshNodes", *options)
                assert ("still decommissioning" in printed) == ("-client" in options)
                await_states("DECOMMISSIONED", "waiting")
                exclude.write_text("")
                command("rmadmin", "-refreshNodes")


def test_each_attribute_in_jmx_is_hadoops(yarn, tmp_path):
    site = {"yarn.resource-types": "yarn.io/gpu,acme.com/fpga", f"{CAPACITY}resource-calculator": BY_DOMINANT}
    with manager.running(tmp_path, site) as hadoop:
        hadoop.start("etl")
        with build_opener(ProxyHandler({})).open(f"{hadoop.url}/jmx?qry={BEAN}*,*") as reply:
            real = {bean["name"].removeprefix(BEAN): bean for bean in json.load(reply)["beans"]}
    for name, bean in jmx(yarn).items():
        theirs = real[re.sub(r"q1=\w+", "q1=etl", name)]
        assert {key: type(value) for key, value in bean.items()} == {key: type(theirs.get(key)) for key in bean}
    ours, theirs = (json.loads(beans["RMNMInfo"]["LiveNodeManagers"])[0] for beans in (jmx(yarn), real))
    assert ours.keys() == theirs.keys()


def test_a_daemon_starts_with_all_of_hadoops_defaults(tmp_path):
    (jar,) = maven_jars(SOURCES / "pom.xml").glob("hadoop-yarn-common-*.jar")
    with ZipFile(jar) as archive:
        entries = ElementTree.fromstring(archive.read("yarn-default.xml"))
    defaults = {each.findtext("name").strip(): each.findtext("value") for each in entries if each.findtext("value")}
    (tmp_path / "yarn-site.xml").write_text(hadoop_xml(defaults))
    settings = for_daemon(load_settings([tmp_path]))
    assert {each.key for each in settings.yarn_keys} == {key for key in defaults if key.startswith("yarn.")}
    assert not settings.node.resources.memory_mib
