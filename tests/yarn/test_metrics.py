"""What `yarn top` and dashboards read."""

import json
import random
import re

from tests.live.rig import until
from tests.oracle.scenarios import CAPACITY
from tests.yarn.conftest import NODES
from tests.yarn.rig import Master, Wire
from treadle.yarn.manager.metrics import _divide
from treadle.yarn.wire.proto import One, decode
from treadle.yarn.wire.reports import GetQueueInfoRequest, QueueInfo

BEAN = "Hadoop:service=ResourceManager,name="
ONE_GPU = {"resourceInformation": [{"name": "yarn.io/gpu", "value": 1}]}


def jmx(yarn, query="", status=200):
    found, body = yarn.http("GET", f"http://127.0.0.1:{yarn.web_port}/jmx?{query}")
    assert found == status, body
    return {bean["name"].removeprefix(BEAN): bean for bean in body.get("beans", ())}


def properties(reply):
    return {each["name"].removeprefix(CAPACITY): each["value"] for each in reply["property"]}


def site(yarn):
    return dict(re.findall(r"<name>yarn\.(.*)</name><value>(.*)</value>", (yarn.conf / "yarn-site.xml").read_text()))


def test_the_free_room_of_queues_adds_up_to_the_clusters(yarn):
    for _ in range(2):
        yarn.submit("sleep 600", queue="small", resource={"memory": 1000})
    with Wire(yarn.port) as wire:
        root = wire("getQueueInfo", GetQueueInfoRequest("root", False, True, False), One[QueueInfo]).value
    queues = {queue.name: queue.figures for queue in (decode(QueueInfo, each) for each in root.children)}
    assert sum(each.free_mib for each in queues.values()) == root.figures.free_mib == 8192 - 1000
    assert sum(each.free_vcores for each in queues.values()) == 7
    small = queues["small"]
    assert (small.users, small.containers, small.waiting_containers, queues["owed"].users) == (1, 1, 1, 0)
    assert small.free_mib <= 24
    assert queues["owed"].free_mib >= 4096


def test_free_room_is_divided_whole_and_within_each_queues_room():
    chance = random.Random(1)
    for _ in range(2000):
        rooms = [chance.randint(0, 9) for _ in range(chance.randint(1, 5))]
        free, dues = chance.randint(0, 30), [chance.randint(0, room) for room in rooms]
        parts = _divide(free, dues, rooms)
        assert sum(parts) == min(free, sum(rooms))
        assert all(
            due * (free >= sum(dues)) <= part <= room for due, part, room in zip(dues, parts, rooms, strict=True)
        )
    assert _divide(12, [6, 0], [12, 12]) == [8, 4]


def test_a_drained_node_has_no_room(yarn):
    yarn.cluster.head.treadle("drain", "right", "--reason=fans")
    metrics, cluster = yarn.get("metrics")["clusterMetrics"], jmx(yarn)["ClusterMetrics"]
    yarn.cluster.head.treadle("resume", "right")
    assert (metrics["availableMB"], metrics["totalMB"], cluster["CapabilityMB"]) == (4096, 4096, 4096)
    assert (cluster["NumActiveNMs"], cluster["NumDecommissionedNMs"]) == (1, 1)


def test_jmx(yarn):
    with Master(yarn) as master:
        master.beat(0, 2, 512)
        until(lambda: jmx(yarn)["QueueMetrics,q0=root,q1=default"]["AllocatedMB"] == 1024)
        beans = jmx(yarn)
    root = beans["QueueMetrics,q0=root"]
    assert (root["AppsRunning"], root["running_0"], root["AllocatedContainers"], root["AvailableMB"]) == (1, 1, 2, 7168)
    assert (root["AvailableResource.yarn.io/gpu"], root["tag.Queue"]) == (2, "root")
    assert beans["QueueMetrics,q0=root,q1=owed"]["GuaranteedCapacity"] == 0.5
    assert [node["HostName"] for node in json.loads(beans["RMNMInfo"]["LiveNodeManagers"])] == ["left", "right"]


def test_jmx_takes_javas_patterns(yarn):
    assert len(jmx(yarn, f"qry={BEAN}QueueMetrics,*")) == 4
    assert [*jmx(yarn, "qry=Hadoop:q0=root,name=Queue*,service=*")] == ["QueueMetrics,q0=root"]
    assert jmx(yarn, "qry=java.lang:type=Memory") == {}
    assert jmx(yarn, f"get={BEAN}ClusterMetrics::NumActiveNMs")["ClusterMetrics"]["NumActiveNMs"] == 2
    for query, status in (("qry=junk", 400), ("get=junk", 400), (f"get={BEAN}ClusterMetrics::Junk", 404)):
        jmx(yarn, query, status)


def test_treadles_own_queues_are_given_in_the_capacity_schedulers_terms(yarn):
    conf = properties(yarn.get("scheduler-conf"))
    assert (conf["root.queues"], conf["root.owed.capacity"]) == ("default,owed,small", "50")
    assert site(yarn)["scheduler.minimum-allocation-mb"] == "1"


def test_a_node_lists_its_devices_and_their_holders(yarn):
    application = yarn.submit("sleep 600", resource={"memory": 256, "resourceInformations": ONE_GPU})
    node = yarn.get(f"nodes/{yarn.get(f'apps/{application}')['app']['masterNodeId']}")["node"]
    jobs = [yarn.cluster.submit("sleep 600", devices={"acme.com/fpga": 1}) for _ in NODES]
    until(lambda: all(yarn.client.job(job).state == "running" for job in jobs))
    gpus, fpgas, nothing = (
        yarn.get(f"http://{node['nodeHTTPAddress']}/ws/v1/node/resources/{name}")
        for name in ("yarn.io%2Fgpu", "acme.com/fpga", "vcores")
    )
    container = application.replace("application", "container") + "_01_000001"
    assert gpus["totalGpuDevices"] == [{"index": 0, "minorNumber": -1}]
    assert gpus["assignedGpuDevices"] == [{"index": 0, "minorNumber": -1, "containerId": container}]
    assert gpus["gpuDeviceInformation"]["gpus"][0]["uuid"] == f"{node['nodeHostName']}-gpu"
    (held,) = fpgas["assignedDevices"]
    assert held["containerId"] in [f"job {job.id}, task 0" for job in jobs]
    assert [held["device"]] == fpgas["totalDevices"]
    assert nothing == {}
