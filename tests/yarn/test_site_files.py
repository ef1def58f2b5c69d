"""YARN's clients on a cluster whose manager reads Hadoop's files."""

import os
import shutil

import pytest

from tests.live.rig import ANN, Cluster, until
from tests.oracle.scenarios import CAPACITY, hadoop_xml
from tests.yarn.rig import Yarn, job_of
from tests.yarn.test_identity import curl
from tests.yarn.test_metrics import properties, site

QUEUES = {"root.queues": "default", "root.default.capacity": "100", "maximum-am-resource-percent": "0.5"}
ACCESS = {"root.default.acl_submit_applications": "ann"}
SITE = {"scheduler.minimum-allocation-mb": "512", "application.classpath": "/opt/hadoop/*"}
NODE = '[[node.health.scripts]]\ncommand = ["cat", "{}/finding"]\ninterval = "100ms"'


@pytest.fixture(scope="module")
def yarn():
    with Cluster("[manager]\nallow_root = true") as cluster:
        home, queues = cluster.head.home, QUEUES | ACCESS
        (home / "capacity-scheduler.xml").write_text(hadoop_xml({CAPACITY + key: it for key, it in queues.items()}))
        (home / "yarn-site.xml").write_text(hadoop_xml({f"yarn.{key}": it for key, it in SITE.items()}))
        cluster.head.env["TREADLE_CONF"] = str(home)
        cluster.start().add_node("one", NODE.format(cluster.folder), resources="64G, 4 cpus")
        yield Yarn(cluster)


def test_clients_are_told_how_sizes_are_rounded_and_get_their_own_keys(yarn):
    assert SITE.items() <= site(yarn).items()


def test_only_admins_see_access_lists(yarn, needs):
    needs(os.geteuid() == 0 and all(map(shutil.which, ("setpriv", "curl"))), "root, setpriv and curl")
    yarn.cluster.stranger = None
    assert properties(yarn.get("scheduler-conf")) == QUEUES | ACCESS
    assert properties(curl(yarn, yarn.cluster.head, ANN, "GET", "scheduler-conf")[1]) == QUEUES


def test_masters_get_only_their_share_of_the_cpus(yarn):
    applications = [yarn.submit("sleep 600") for _ in range(3)]
    assert [yarn.client.job(job_of(each)).state for each in applications] == ["running", "running", "waiting"]
    reason = yarn.get(f"apps/{applications[2]}")["app"]["diagnostics"]
    assert "masters of root.default are at the limit of 2 CPUs" in reason


def test_a_node_whose_script_complains_is_unhealthy(yarn):
    (finding := yarn.cluster.folder / "finding").write_text("ERROR fan 2")
    until(lambda: yarn.get("metrics")["clusterMetrics"]["unhealthyNodes"] == 1)
    assert "ERROR fan 2" in yarn.get("nodes/one")["node"]["healthReport"]
    finding.unlink()
    yarn.cluster.await_node("one")
