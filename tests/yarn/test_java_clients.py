"""YarnClient, AMRMClient and NMClient."""

import pytest

from tests.live.rig import until, written
from tests.yarn.conftest import NODES
from tests.yarn.rig import job_of

LEFT, RIGHT = NODES.values()


@pytest.fixture
def job(yarn, master):
    return job_of(master("begin", "default", ""))


def ask(master, memory_mib=128, gpus=0, host="", label=""):
    master("ask", memory_mib, gpus, host, label)
    return granted(master)


def granted(master):
    """Hosts, by container. What can be granted at once comes in the reply to the ask."""
    reply = master("beat")
    assert "Exception" not in reply
    return dict(each.split("@") for each in reply.split())


def exit_status(master, container):
    return int(until(lambda: dict(each.split("=") for each in master("ended").split()).get(container)))


def test_a_container_runs_as_a_task_of_an_ordinary_job(yarn, master, job):
    ((container, host),) = ask(master).items()
    assert master("start", container, "echo $CONTAINER_ID $NM_HOST 1><LOG_DIR>/stdout; exit 3") == ""
    assert exit_status(master, container) == 3
    assert master("status", container) == "COMPLETE"
    assert f"{container} {host}" in yarn.logs(job)
    master("finish", "SUCCEEDED")
    assert yarn.client.wait(job).state == "finished"


def test_the_masters_word_decides_how_the_job_ends(yarn, master, job):
    master("finish", "FAILED")
    ended = yarn.client.wait(job)
    assert (ended.state, ended.message) == ("failed", "its master reported: so it went")


def test_containers_are_stopped_and_given_back(yarn, master, job, tmp_path):
    (running,), (unstarted,) = ask(master), ask(master)
    master("start", running, f"echo up >{tmp_path}/up; sleep 600")
    written(tmp_path / "up")
    assert master("status", running) == "RUNNING"
    master("stop", running)
    master("release", unstarted)
    assert (exit_status(master, running), exit_status(master, unstarted)) == (-105, -100)


def test_each_gpu_is_given_once(yarn, master, job, tmp_path):
    containers = [*ask(master, gpus=1), *ask(master, gpus=1)]
    assert not ask(master, gpus=1)
    for container in containers:
        master("start", container, f"echo $GPUS >{tmp_path}/{container}; sleep 600")
    assert {written(tmp_path / container) for container in containers} == {"left-gpu", "right-gpu"}
    master("release", containers[0])
    assert len(until(lambda: granted(master))) == 1


def test_hosts_are_preferred_required_and_shunned(master, job):
    for wish, host in (("right", RIGHT), ("left.example.org", LEFT), (RIGHT, RIGHT)):
        assert [*ask(master, host=wish).values()] == [host]
    master("blacklist", LEFT)
    assert [*ask(master, host="left").values()] == [RIGHT]
    assert not ask(master, host="left!")
    master("pardon", LEFT)
    assert [*granted(master).values()] == [LEFT]


def test_scheduling_requests_obey_attributes_and_tags(yarn, master, job):
    yarn.cluster.head.treadle("attributes", "add", "left:java=17 right:java=21")
    for spec, hosts in (("java=21", [RIGHT]), ("java!=21", [LEFT]), ("zk(3),NOTIN,NODE,zk", [LEFT, RIGHT])):
        master("place", spec)
        assert sorted(granted(master).values()) == hosts
    master("place", "db(1),AND(IN,NODE,zk:OR(java=17:java=8))")
    assert [*granted(master).values()] == [LEFT]
    yarn.cluster.head.treadle("attributes", "remove", "left:java right:java")


def test_labels_keep_nodes_for_those_who_name_them(yarn, master, command):
    command("rmadmin", "-addToClusterNodeLabels", "fast")
    command("rmadmin", "-replaceLabelsOnNode", "right=fast")
    assert yarn.run("echo $NM_HOST", am_container_node_label_expression="fast")[1] == f"{RIGHT}\n"
    for label, host in (("fast", RIGHT), ("", LEFT)):
        master("begin", "default", label)
        assert [*ask(master).values(), *ask(master).values()] == [host, host]
    assert [*ask(master, label="fast").values()] == [RIGHT]
    master("place", "yarn_node_partition/=fast")
    assert [*granted(master).values()] == [RIGHT]
    master("ask", 128, 0, "", "fsat")
    assert "InvalidLabelResourceRequestException: there is no label fsat" in master("beat")
    command("rmadmin", "-removeFromClusterNodeLabels", "fast")


def test_headroom_is_what_the_queue_has_left(yarn, master):
    master("begin", "small", "")
    ask(master, 300)
    assert master("headroom") == "724"


def test_a_master_is_told_before_a_container_is_preempted(yarn, master, job):
    held = [container for _ in range(2) for container in ask(master, 4096)]
    owed = yarn.cluster.submit(["true"], queue="owed")
    (doomed,) = until(lambda: master("doomed")).split()
    assert doomed in held
    assert exit_status(master, doomed) == -102
    assert yarn.client.wait(owed).state == "finished"


def test_what_cannot_be_done_fails_at_once(master, job):
    assert "Treadle does not have YARN's getNewReservation" in master("reserve")
    master("ask", 5000, 0, "", "")
    assert "InvalidResourceRequestException: a task needs 4.88 GiB" in master("beat")
