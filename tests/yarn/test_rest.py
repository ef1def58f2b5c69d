"""The REST API, driven by PyPI's yarn-api-client and set beside a real cluster's replies."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from yarn_api_client import ResourceManager

import treadle
from tests.live.rig import until
from tests.yarn.rig import Master, job_of
from treadle.yarn.wire.containers import RegisterApplicationMasterRequest

SETTINGS = """weight normalizedWeight queueCapacityVectorInfo maxParallelApps isAbsoluteResource queueAcls queuePriority
orderingPolicyInfo mode creationMethod autoCreationEligibility autoQueueTemplateProperties leafQueueTemplate
autoQueueParentTemplateProperties autoQueueLeafTemplateProperties hideReservationQueues nodeLabels userLimit
autoCreateChildQueueEnabled maxApplications maxApplicationsPerUser userLimitFactor configuredMaxAMResourceLimit
AMResourceLimit userAMResourceLimit preemptionDisabled intraQueuePreemptionDisabled defaultPriority
isAutoCreatedLeafQueue maxApplicationLifetime defaultApplicationLifetime maxAMLimitPercentage configuredMinResource
configuredMaxResource"""
# What Treadle does not have or measure. docs/yarn.md lists these.
LACKING = {
    "clusterInfo": "rmStateStoreName resourceManagerVersionBuiltOn hadoopBuildVersion hadoopVersionBuiltOn"
    " haZooKeeperConnectionState",
    "clusterMetrics": "utilizedMB utilizedVirtualCores utilizedMBPercent utilizedVirtualCoresPercent"
    " rmSchedulerBusyPercent containerAssignedPerSecond totalReservedResourcesAcrossPartition"
    " crossPartitionMetricsAvailable rmEventQueueSize schedulerEventQueueSize",
    "node": "memUtilization cpuUtilization resourceUtilization numRunningOpportContainers usedMemoryOpportGB"
    " usedVirtualCoresOpport numQueuedContainers allocationTags",
    "app": "resourceRequests resourceInfo amRPCAddress",
    "schedulerInfo": SETTINGS + " health",
    "queue": SETTINGS,
    "queueCapacitiesByPartition": SETTINGS,
    "resourceUsagesByPartition": "amLimit userAmLimit",
    "user": "userResourceLimit resources userWeight",
}


@pytest.fixture
def api(yarn):
    manager = ResourceManager([f"http://127.0.0.1:{yarn.web_port}"])
    manager.session.trust_env = False
    return manager


@pytest.fixture
def like(data):
    def check(ours, name):
        assert_alike(ours, json.loads((data / f"yarn-3.4.1/rest/{name}.json").read_text()), name)
        return ours

    return check


def assert_alike(ours, real, key):
    """Every field of the real reply is in ours, with the same type."""
    if (
        key == "entry" and isinstance(real, dict) and isinstance(ours, list)
    ):  # Hadoop repeats this key, where we have a list
        real = [real]
    assert type(ours) is type(real), key
    if isinstance(real, list) and real:
        assert_alike(ours[0], real[0], key)
    for name in real.keys() - LACKING.get(key, "").split() if isinstance(real, dict) else ():
        assert name in ours, f"{key} lacks {name}"
        assert_alike(ours[name], real[name], name)


def test_the_cluster(yarn, api, like):
    like(api.cluster_information().data, "info")
    metrics = like(api.cluster_metrics().data, "metrics")["clusterMetrics"]
    assert (metrics["totalMB"], metrics["availableVirtualCores"], metrics["activeNodes"]) == (8192, 8, 2)
    left = like(api.cluster_nodes(states=["RUNNING"]).data, "nodes")["nodes"]["node"][0]
    assert like(api.cluster_node(left["id"]).data, "node")["node"]["nodeHostName"] == "left"
    assert yarn.get("nodes?states=LOST") == {"nodes": {}}


def test_the_scheduler(yarn, api, like, data):
    for _ in range(2):
        yarn.submit("sleep 600", queue="small", resource={"memory": 1000})
    like(api.cluster_scheduler().data, "scheduler")
    small = api.cluster_scheduler_queue("small")
    real = json.loads((data / "yarn-3.4.1/rest/scheduler.json").read_text())
    assert_alike(small, real["scheduler"]["schedulerInfo"]["queues"]["queue"][-1], "queue")
    assert (small["allocatedContainers"], small["pendingContainers"]) == (1, 1)
    (user,) = small["users"]["user"]
    assert (user["resourcesUsed"]["memory"], user["numPendingApplications"]) == (1000, 1)
    assert api.cluster_queue_partition(api.cluster_scheduler_queue("owed"), "")["capacity"] == 50.0


def test_labels(yarn):
    fast = {"nodeLabelInfo": [{"name": "fast", "exclusivity": False}]}
    assert yarn.http("POST", "nodes/left/replace-labels?labels=fast")[0] == 400
    assert yarn.http("POST", "add-node-labels", fast)[0] == 200
    assert yarn.http("POST", "nodes/left/replace-labels?labels=fast")[0] == 200
    assert yarn.get("get-node-labels") == yarn.get("nodes/left/get-labels") == fast
    assert [each["value"] for each in yarn.get("get-node-to-labels")["nodeToLabels"]["entry"]] == [fast]
    assert yarn.http("POST", "remove-node-labels?labels=fast")[0] == 200
    assert yarn.get("get-node-labels") == yarn.get("nodes/left/get-labels") == {}


def test_the_life_of_an_application(yarn, api, like, data):
    application = like(api.cluster_new_application().data, "new-application")["application-id"]
    form = json.loads((data / "yarn-3.4.1/rest/submit-request.json").read_text())
    form |= {"application-id": application, "queue": "default"}
    form["am-container-spec"]["commands"]["command"] = "echo $CLASSPATH; sleep 600"
    api.cluster_submit_application(form)
    api.cluster_submit_application(form)

    assert api.cluster_change_application_queue(application, "owed").data == {"queue": "root.owed"}
    assert api.cluster_change_application_priority(application, 7).data == {"priority": 7}
    assert api.cluster_get_application_priority(application).data == {"priority": 7}
    like(api.cluster_application_state(application).data, "app-state")
    (attempt,) = like(api.cluster_application_attempts(application).data, "appattempts-running")["appAttempts"][
        "appAttempt"
    ]
    containers = api.cluster_application_attempt_containers(application, attempt["appAttemptId"]).data
    (container,) = like(containers, "containers-running")["container"]
    assert (container["containerId"], container["allocatedMB"]) == (attempt["containerId"], "1024")
    until(lambda: "/share/hadoop/common/lib/*:/srv/hadoop/apps/hold.jar" in yarn.http("GET", container["logUrl"])[1])

    def found(**filters):
        return [app["id"] for app in api.cluster_applications(**filters).data["apps"].get("app", [])]

    assert found(application_tags=["nightly"], states=["ACCEPTED"], queue="owed", name="gpu training") == [application]
    assert found(limit=1) == [application]
    assert not found(application_tags=["nightly"], user="nobody") + found(started_time_begin=2**50)

    assert api.cluster_application_kill(application).data == {"state": "KILLING"}
    yarn.await_state(application, "KILLED")
    report = like(api.cluster_application(application).data, "app-killed")["app"]
    assert (report["applicationTags"], report["allocatedMB"]) == ("gpu,nightly", -1)
    assert application in found(final_status="KILLED")
    assert api.cluster_application_attempt_containers(application, attempt["appAttemptId"]).data == {}
    like(api.cluster_application_statistics().data, "appstatistics")
    (item,) = api.cluster_application_statistics(["KILLED"], ["yarn"]).data["appStatInfo"]["statItem"]
    assert item["count"] == len(found(states=["KILLED"], application_types=["YARN"]))


def test_a_master_that_fails_is_tried_again_and_one_that_succeeds_is_not(yarn, like):
    failing, fine = (yarn.submit(f"exit {code}", max_app_attempts=2) for code in (3, 0))
    yarn.await_state(failing, "FAILED")
    yarn.await_state(fine, "FINISHED")
    assert "exited with code 3" in like(yarn.get(f"apps/{failing}"), "app-failed")["app"]["diagnostics"]
    like(yarn.get(f"apps/{fine}"), "app-finished")
    attempts = [yarn.get(f"apps/{each}/appattempts")["appAttempts"]["appAttempt"] for each in (failing, fine)]
    assert [[each["appAttemptState"] for each in tries] for tries in attempts] == [["FAILED", "FAILED"], ["FINISHED"]]


def test_a_waiting_application_says_why(yarn, like):
    application = yarn.submit("true", queue="small", resource={"memory": 1000})
    yarn.client.wait(job_of(application))
    yarn.submit("sleep 600", queue="small", resource={"memory": 1000})
    waiting = like(yarn.get(f"apps/{yarn.submit('true', queue='small')}"), "app-accepted")["app"]
    assert waiting["state"] == "ACCEPTED" and "small" in waiting["diagnostics"]


@pytest.mark.parametrize(
    ("path", "status", "name"),
    [
        ("apps/application_1798221740913_0099", 404, "error-unknown-app"),
        ("apps?states=BOGUS", 400, "error-bad-state"),
        ("nodes/node9:8041", 404, "error-unknown-node"),
        ("apps/nonsense", 400, "error-bad-app-id"),
    ],
)
def test_errors_are_hadoops(yarn, data, path, status, name):
    real = json.loads((data / f"yarn-3.4.1/rest/{name}.json").read_text())["RemoteException"]
    got, body = yarn.http("GET", path)
    ours = body["RemoteException"]
    assert (got, ours["exception"], ours["javaClassName"]) == (status, real["exception"], real["javaClassName"])
    assert real["message"].endswith(ours["message"]) or "nonsense is not an id" in ours["message"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"application-id": "application_1_1"}, "ask for a new id"),
        ({"queue": "nowhere"}, "nowhere"),
        ({"resource": {"memory": 10**6}}, "no node has that much"),
        ({"resource": {"memory": "lots"}}, "resource.memory"),
        ({"resource": {"memory": -1}}, "negative"),
        ({"am-container-spec": {}}, "needs a size and a command"),
        ({"application-name": "a\0b"}, "name"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause(yarn, change, cause):
    status, body = yarn.http("POST", "apps", yarn.form("true") | change)
    assert status == 400 and cause in body["RemoteException"]["message"]


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://example.org"}, {"Origin": "null"}, {"Host": "example.org"}, {"Content-Type": "text/plain"}],
)
def test_a_web_page_cannot_submit(yarn, headers):
    form = yarn.form("true")
    assert yarn.http("POST", "apps", form, headers)[0] == 403
    assert yarn.http("GET", f"apps/{form['application-id']}")[0] == 404


def test_a_master_can_have_a_plugins_device(yarn):
    assert "yarn.io/gpu,acme.com/fpga" in (yarn.conf / "yarn-site.xml").read_text()
    fpga = {"resourceInformations": {"resourceInformation": [{"name": "acme.com/fpga", "value": 1}]}}
    assert yarn.run("echo $FPGAS", resource=fpga)[1] in ("left-fpga\n", "right-fpga\n")


def test_applications_can_be_replayed_from_the_history(yarn, tmp_path):
    with Master(yarn) as master:
        master.beat(0, 20)
        yarn.client.kill(job_of(master.id))
        yarn.client.wait(job_of(master.id))
    alone, _ = yarn.run("true")
    (tmp_path / "past.jsonl").write_text(yarn.cluster.head.treadle("history").stdout)
    jobs = {job["job_id"]: job for job in treadle.replay_trace(tmp_path / "past.jsonl").jobs()}
    assert jobs[job_of(master.id)]["state"] == jobs[alone.id]["state"] == "finished"


def test_the_tracking_url_leads_to_the_applications_pages(yarn):
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as pages, Master(yarn) as master:
        Thread(target=pages.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{yarn.web_port}/proxy/{master.id}/jobs?id=1"
        assert yarn.http("GET", url)[0] == 404
        master.scheduler(
            "registerApplicationMaster", RegisterApplicationMasterRequest(url=f"127.0.0.1:{pages.server_port}")
        )
        assert yarn.http("GET", url)[1].startswith("/jobs?id=1 proxy-user=")
        master.scheduler("registerApplicationMaster", RegisterApplicationMasterRequest(url="javascript://alert(1)"))
        assert yarn.http("GET", url)[0] == 404
        pages.shutdown()


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers['Cookie']}".encode())
