"""The `yarn` command. Where a real cluster's output was kept, ours must have the same headings."""

import re

import pytest

from tests.live.rig import until
from tests.yarn.conftest import MANAGER
from tests.yarn.rig import job_of


@pytest.fixture
def like(data):
    def check(printed, name):
        real = (data / f"yarn-3.4.1/cli/{name}.txt").read_text()
        assert headings(printed).keys() == headings(real).keys()
        return headings(printed)

    return check


def headings(printed):
    return dict(re.findall(r"^\t?(\w[\w -]*) : ?(.*)$", printed, re.MULTILINE))


def test_applications_are_listed_steered_and_killed(yarn, command, master, like):
    application = master("begin", "default", "")
    assert re.search(rf"{application}\s+driven\s+YARN\s+\S+\s+root.default\s+RUNNING", command("application", "-list"))
    command("application", "-appId", application, "-updatePriority", "5")
    command("application", "-appId", application, "-changeQueue", "owed")
    status = like(command("application", "-status", application), "application-status-running")
    assert (status["Queue"], status["Application Priority"], status["State"]) == ("root.owed", "5", "RUNNING")
    command("application", "-kill", application)
    assert yarn.client.wait(job_of(application)).state == "killed"
    assert application not in command("application", "-list")
    assert application in command("application", "-list", "-appStates", "KILLED")
    unknown = application.rpartition("_")[0] + "_9999"
    assert f"'{unknown}' doesn't exist in RM" in command("application", "-status", unknown, code=255)


def test_attempts_and_containers(yarn, command):
    application = yarn.submit("sleep 600", max_app_attempts=2)
    first, second = (application.replace("application", "appattempt") + f"_00000{number}" for number in (1, 2))
    (container,) = {*re.findall(r"container_\w+", command("container", "-list", first))}
    assert headings(command("container", "-status", container))["State"] == "RUNNING"
    command("applicationattempt", "-fail", first)
    until(lambda: second in command("applicationattempt", "-list", application))
    failed = headings(command("applicationattempt", "-status", first))
    assert (failed["State"], failed["AMContainer"]) == ("FAILED", container)
    assert "only stops containers" in command("container", "-signal", container.replace("_01_", "_02_"), code=255)
    command("container", "-signal", container.replace("_01_", "_02_"), "FORCEFUL_SHUTDOWN")
    yarn.await_state(application, "FAILED")


def test_nodes(yarn, command, like):
    left, right = re.findall(r"^\s*(127\S+)\s+RUNNING", command("node", "-list"), re.MULTILINE)
    status = like(command("node", "-status", left), "node-status")
    assert (status["Memory-Capacity"], status["CPU-Used"]) == ("4096MB", "0 vcores")
    yarn.cluster.head.treadle("drain", "right", "--reason=fans")
    assert right not in command("node", "-list", "-showDetails")
    assert right in command("node", "-list", "-states", "DECOMMISSIONED")
    yarn.cluster.head.treadle("resume", "right")


def test_queues_are_shown_and_refreshed(yarn, command, like):
    assert like(command("queue", "-status", "owed"), "queue-status-prod")["Capacity"] == "50.00%"
    assert "there is no queue added" in command("queue", "-status", "added", code=255)
    yarn.cluster.head.configure(MANAGER + "[queues.added]\n")
    command("rmadmin", "-refreshQueues")
    assert "root.added" in command("queue", "-list", "all")
    yarn.cluster.head.configure(MANAGER + "[queues.added]\nwieght = 1\n")
    assert "wieght" in command("rmadmin", "-refreshQueues", code=255)
    yarn.cluster.head.configure(MANAGER)
    command("rmadmin", "-refreshQueues")


def test_labels(yarn, command):
    assert "known label" in command("rmadmin", "-replaceLabelsOnNode", "left=big", code=255)
    command("rmadmin", "-addToClusterNodeLabels", "big(exclusive=false),fast")
    assert "<big:exclusivity=false>" in command("cluster", "--list-node-labels")
    assert "[nowhere]" in command("rmadmin", "-replaceLabelsOnNode", "nowhere=big", "-failOnUnknownNodes", code=255)
    command("rmadmin", "-replaceLabelsOnNode", "left=big")
    assert yarn.get("nodes/left/get-labels") == {"nodeLabelInfo": [{"name": "big", "exclusivity": False}]}
    command("rmadmin", "-removeFromClusterNodeLabels", "big,fast")
    assert yarn.get("get-node-labels") == {}
    assert "label=big" in command("rmadmin", "-removeFromClusterNodeLabels", "big", code=255)


def test_attributes(yarn, command):
    command("nodeattributes", "-add", "left:disk=ssd,java=17 right:disk=hdd")
    assert re.search(r"rm.yarn.io/disk\s+STRING", command("nodeattributes", "-list"))
    assert "rm.yarn.io/disk" in command("cluster", "--list-node-attributes")
    assert re.search(r"right\s+hdd", command("nodeattributes", "-attributestonodes", "-attributes", "disk"))
    assert "ssd" in yarn.cluster.head.treadle("attributes", "list").stdout
    command("nodeattributes", "-replace", "left:disk=nvme")
    left = command("nodeattributes", "-nodestoattributes", "-nodes", "left")
    assert "nvme" in left and "java" not in left
    assert "Not all node attributes" in command("nodeattributes", "-remove", "left:java", code=255)
    assert "[host5]" in command("nodeattributes", "-add", "host5:a=b", "-failOnUnknownNodes", code=255)
    command("nodeattributes", "-remove", "left:disk right:disk")
    assert "disk" not in command("nodeattributes", "-list")
