"""Who a client is taken for: on the manager's machine, on a node, and on another machine."""

import json
import os
import re
import shutil
import subprocess
import time

import pytest

from tests.live.rig import ANN, BOB, Cluster, Private, until
from tests.oracle.hadoop import FOR_SHORT_RUNS
from tests.yarn.hadoop import Commands, java
from tests.yarn.rig import Yarn, job_of, local_file


@pytest.fixture(scope="module")
def lab(needs):
    """A head, a node and a stranger, each with a network of its own. Root may not run jobs."""
    needs(os.geteuid() == 0 and all(map(shutil.which, ("ip", "setpriv", "curl"))), "root, ip, setpriv and curl")
    with Cluster(namespaces=True) as cluster:
        cluster.start().add_node("node")
        cluster.stranger = cluster.machine("stranger")
        yarn = Yarn(cluster, "--listen=0.0.0.0")
        until(lambda: curl(yarn, cluster.nodes["node"], ANN, "GET", "info")[0] == 200)
        yield yarn
        assert not cluster.faults_logged()


def curl(yarn, machine, user, method, path, body=None):
    host = yarn.cluster.head.address if machine is yarn.cluster.stranger else "127.0.0.1"
    url = path if "://" in path else f"http://{host}:{yarn.web_port}/ws/v1/cluster/{path}"
    words = ["curl", "-s", "--noproxy", "*", "-w", "\n%{http_code}", "-X", method, url]
    words += ["-H", "Content-Type: application/json", "-d", json.dumps(body)] if body else []
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
    text, _, status = subprocess.run(
        [*machine.prefix, *become, *words], capture_output=True, text=True, errors="replace"
    ).stdout.rpartition("\n")
    return int(status), json.loads(text) if text.startswith("{") else text


def submit(yarn, machine, user, command, claim="", files=()):
    query = f"?user.name={claim}"
    _, fresh = curl(yarn, machine, user, "POST", f"apps/new-application{query}")
    container = {"commands": {"command": command}, "local-resources": {"entry": list(files)}}
    form = {"application-id": fresh["application-id"], "resource": {"memory": 128}, "am-container-spec": container}
    assert curl(yarn, machine, user, "POST", f"apps{query}", form)[0] == 202
    return fresh["application-id"]


@pytest.mark.parametrize("where", ["head", "node"])
def test_a_client_is_whoever_owns_its_connection_whatever_it_claims(lab, where):
    machine = lab.cluster.nodes.get(where, lab.cluster.head)
    application = submit(lab, machine, ANN, "id -un; sleep 600", claim=BOB)
    assert until(lambda: lab.logs(job_of(application))) == f"{ANN}\n"
    kill = ("PUT", f"apps/{application}/state?user.name={ANN}", {"state": "KILLED"})
    assert curl(lab, machine, BOB, *kill)[0] == 403
    logs = curl(lab, machine, BOB, "GET", f"apps/{application}")[1]["app"]["amContainerLogs"]
    assert curl(lab, machine, BOB, "GET", logs)[0] == 403
    assert curl(lab, machine, ANN, "GET", logs) == (200, f"{ANN}\n")
    assert curl(lab, machine, "root", *kill)[0] == 403
    assert curl(lab, machine, ANN, *kill)[0] == 202


@pytest.mark.parametrize("where", ["head", "node"])
def test_only_its_owner_reads_an_applications_logs(lab, where):
    machine = lab.cluster.nodes.get(where, lab.cluster.head)
    application = submit(lab, machine, ANN, "echo mine ><LOG_DIR>/app.log")
    lab.client.wait(job_of(application))
    web, container = f"http://127.0.0.1:{lab.web_port}", application.replace("application", "container") + "_01_000001"
    folder = f"{web}/webhdfs/v1/logs/{ANN}/logs/{application}"
    (file,) = curl(lab, machine, ANN, "GET", f"{folder}?op=LISTSTATUS")[1]["FileStatuses"]["FileStatus"]
    for url in (f"{folder}/{file['pathSuffix']}?op=OPEN&", f"{web}/ws/v1/node/containers/{container}/logs/app.log?"):
        status, text = curl(lab, machine, ANN, "GET", url)
        assert status == 200 and "mine" in text
        assert curl(lab, machine, BOB, "GET", f"{url}user.name={ANN}")[0] == 403


def test_yarn_logs_is_believed_from_a_trusted_network(lab, jdk, tmp_path):
    stranger, head = lab.cluster.stranger, lab.cluster.head
    application = submit(lab, head, ANN, "echo mine ><LOG_DIR>/app.log; sleep 600")
    until(lambda: "mine" in lab.logs(job_of(application)))
    (tmp_path / "yarn-site.xml").write_text((lab.conf / "yarn-site.xml").read_text().replace("127.0.0.1", head.address))
    lab.enable(f"--trust={stranger.address}")
    as_ann = [*stranger.prefix, *java(tmp_path, "Commands", flags=[*FOR_SHORT_RUNS, f"-Duser.name={ANN}"])]
    with Commands(["env", f"HADOOP_USER_NAME={ANN}", *as_ann], tmp_path / "errors") as command:
        assert "mine" in command("logs", "-applicationId", application)
        lab.client.kill(job_of(application))
        lab.client.wait(job_of(application))
        assert "mine" in command("logs", "-applicationId", application)
    lab.enable("--trust=none")


def test_a_name_counts_only_from_a_trusted_network(lab):
    stranger = lab.cluster.stranger
    assert curl(lab, stranger, ANN, "POST", f"apps/new-application?user.name={ANN}")[0] == 401
    assert curl(lab, stranger, ANN, "GET", "apps")[0] == 401
    lab.enable(f"--trust={stranger.address}")
    assert curl(lab, stranger, ANN, "GET", "apps")[0] == 200
    assert lab.client.wait(job_of(submit(lab, stranger, ANN, "true", claim=BOB))).user == BOB
    assert curl(lab, stranger, ANN, "POST", "apps/new-application?user.name=root")[0] == 403
    assert curl(lab, stranger, ANN, "POST", "apps/new-application")[0] == 401
    lab.enable("--trust=none")
    assert curl(lab, stranger, ANN, "GET", "apps")[0] == 401


def test_hadoops_client_is_told_of_a_refusal_at_once(lab, jdk):
    command = [*lab.cluster.head.prefix, *java(lab.conf, "Commands")]
    printed = subprocess.run(command, input="application\t-list\n", capture_output=True, text=True).stdout
    assert "AccessControlException: root may not use YARN's ports" in printed


def test_files_are_read_with_the_submitters_rights(lab):
    secret = lab.cluster.work / "secret"
    secret.write_text("bob's own")
    secret.chmod(0o600)
    shutil.chown(secret, BOB)
    for user, printed in ((BOB, "bob's own"), (ANN, "Permission denied")):
        job = job_of(submit(lab, lab.cluster.head, user, "cat it", files=[{"key": "it", "value": local_file(secret)}]))
        lab.client.wait(job)
        assert printed in lab.logs(job)


def test_a_private_manager_serves_its_own_user_and_stays(tmp_path, needs):
    needs(os.geteuid() == 0 and shutil.which("curl"), "root and curl")
    machine = Private(tmp_path / "home", tmp_path, '[manager]\nidle = "1s"')
    try:
        url = re.search(r"http://\S+cluster", machine.treadle("yarn", "enable", "conf").stdout)[0]
        pid = machine.pid()
        time.sleep(2)
        assert "trusts no network" in machine.treadle("yarn", "enable", "conf", "--trust=10.0.0.0/8", code=1).stderr
        for user, printed in (("root", "STARTED"), (ANN, "another user's private manager")):
            assert printed in subprocess.check_output(["curl", "-s", "--noproxy", "*", url], user=user, text=True)
        assert machine.pid() == pid
    finally:
        machine.close()
