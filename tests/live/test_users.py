"""Who a caller is, and what they may do, with real Unix users."""

import json
import pwd
import shutil
import signal
import socket
import ssl
import subprocess
import time

import pytest
from msgspec.structs import replace

from tests.live.rig import ANN, BOB, until, written
from treadle import Client, Refused, TreadleError
from treadle.manager.operations.output import LOCAL_ABSENCE_S
from treadle.protocol.address import ManagerAddress
from treadle.protocol.client import CreateToken, Describe, Drain, Join, ListAudit, ListTokens, RevokeToken

ADMIN = "backup"


@pytest.fixture(scope="module")
def lab(cluster_for_module, as_root):
    queues = f'[queues.default]\n[queues.closed]\nusers = ["@{ANN}"]'
    cluster = cluster_for_module(f'admins = ["{ADMIN}"]\n{queues}', allow_root=False)
    cluster.add_node("a")
    return cluster


def test_the_line_that_the_manager_prints_joins_a_node(make_cluster):
    cluster = make_cluster()
    line = until(lambda: [line for line in cluster.head.log("manager").open() if "treadle agent --join" in line])[0]
    node = cluster.machine("pasted", 'node.name = "pasted"')
    node.start(*line.split()[1:])
    cluster.head.start("agent")
    until(lambda: [node.state for node in cluster.client.nodes()] == ["up", "up"])
    assert cluster.client.wait(cluster.submit("true", tasks=2, apart="node")).state == "finished"
    assert line.split()[-1].partition("@")[0] not in (node.home / "node.ticket").read_text()
    assert "keeps its key" in node.treadle(*line.split()[1:], "--join-only").stderr


@pytest.mark.parametrize("place", ["head", "a"])
def test_a_task_runs_as_whoever_the_kernel_names(lab, place):
    machine = lab.head if place == "head" else lab.nodes["a"]
    shown = machine.treadle("run", "id", user=ANN, env={"USER": BOB, "LOGNAME": BOB}).stdout
    assert shown == subprocess.check_output(["id", ANN], text=True)


def test_files_are_touched_with_the_submitters_rights_even_in_a_home_closed_to_root(lab):
    home, closed = lab.work / "home", lab.work / "closed"
    for folder in (home, closed):
        folder.mkdir(0o700)
    shutil.chown(home, ANN)
    squashed = ("setpriv", "--bounding-set=-dac_override,-dac_read_search")  # as root is on NFS
    assert subprocess.run([*squashed, "ls", home], capture_output=True).returncode
    node, ann = lab.add_node("squashed", prefix=squashed), lab.remote_client(ANN)
    job = ann.wait(ann.submit("echo mine", chdir=home, output="out", where="node.name = squashed"))
    assert (job.state, (home / "out").read_text()) == ("finished", "mine\n")
    lab.head.treadle("remove", "squashed")
    node.stop("agent")
    assert (home / "out").stat().st_uid == pwd.getpwnam(ANN).pw_uid
    assert ann.wait(ann.submit("echo x", chdir=home, output=str(closed / "out"))).state == "failed"
    assert ann.wait(ann.submit("touch x", chdir=closed)).state == "failed"
    assert not any(closed.iterdir())


def test_users_reach_only_their_own_jobs_and_admins_all(lab):
    ann, bob, admin = map(lab.remote_client, (ANN, BOB, ADMIN))
    job = ann.submit("echo hush | tee said; sleep 600", chdir=lab.work, env={"KEY": "hush"}, name="visible")
    written(lab.work / "said")
    for meddle in (bob.kill, bob.logs, bob.runs, bob.retry, lambda job: bob.change(job, held=True)):
        with pytest.raises(Refused, match=f"belongs to {ANN}"):
            meddle(job)
    assert "belongs to" in lab.nodes["a"].treadle("exec", job.id, "true", user=BOB, code=1).stderr
    with pytest.raises(Refused, match="only an admin"):
        bob.connection.call(Drain(("a",), "mischief"))
    assert bob.job(job).name == "visible"
    assert "hush" not in repr([bob.jobs(), *bob.history(), admin.connection.call(ListAudit())])
    assert until(lambda: admin.logs(job)) == "hush\n"
    admin.kill(job)
    assert ann.wait(job).message == f"killed by {ADMIN}"
    trail = [(entry["user"], entry["action"], entry["outcome"][:7]) for entry in lab.head.json("audit")]
    assert {(BOB, "kill", "refused"), (ADMIN, "kill", job.id)} <= set(trail)


def test_run_on_a_node_outlasts_its_agent_but_its_job_does_not_outlast_it(lab):
    node = lab.nodes["a"]
    script = "echo $TREADLE_JOB; read line; echo $line; exec sleep 600"
    running = node.popen("run", "sh", "-c", script, user=ANN, stdin=subprocess.PIPE)
    job = running.stdout.readline().strip()
    node.stop("agent", signal.SIGKILL)
    time.sleep(LOCAL_ABSENCE_S + 0.5)
    node.start("agent")
    print("still here", file=running.stdin, flush=True)
    assert running.stdout.readline() == "still here\n"
    running.kill()
    running.communicate()
    assert lab.client.wait(job, timeout_s=60).message == "the client that ran it has gone"


def test_a_queues_list_of_users_holds(lab):
    lab.remote_client(ANN).submit("true", queue="closed", chdir="/")
    with pytest.raises(Refused, match="closed"):
        lab.remote_client(BOB).submit("true", queue="closed", chdir="/")


def test_root_runs_nothing_and_no_node_vouches_for_an_admin(lab):
    with pytest.raises(Refused, match="allow_root"):
        lab.submit("true")
    for admin in (None, ADMIN):
        assert "cannot vouch" in lab.nodes["a"].treadle("jobs", user=admin, code=1).stderr


def test_an_agent_without_root_runs_its_own_users_jobs_and_vouches_for_nobody(lab):
    node = lab.add_node("anns", user=ANN)
    ann, bob = map(lab.remote_client, (ANN, BOB))
    waiting = bob.submit("true", where="node.name = anns", chdir="/")
    assert ann.wait(ann.submit("true", where="node.name = anns", chdir="/")).state == "finished"
    assert bob.job(waiting).state == "waiting"
    bob.kill(waiting)
    key = ManagerAddress.from_ticket((node.home / "node.ticket").read_text()).token
    assert lab.http("/v1/describe", {}, {"Authorization": f"Bearer {key}", "Treadle-User": BOB})[0] == 403
    lab.head.treadle("remove", "anns")
    assert lab.http("/v1/describe", {}, {"Authorization": f"Bearer {key}"})[0] == 401


def test_a_token_logs_in_is_stored_hashed_and_can_be_revoked(lab):
    ticket = lab.head.treadle("tokens", "create", user="mail").stdout
    laptop = lab.machine("laptop")
    del laptop.env["TREADLE_HOME"]
    assert laptop.treadle("login", input=ticket).stdout.endswith("Logged in as mail.\n")
    assert laptop.treadle("run", "id", "-un").stdout == "mail\n"
    assert not any(ticket.partition("@")[0].encode() in file.read_bytes() for file in lab.head.home.glob("[sm]*.[dl]*"))
    call = Client(ticket).connection.call
    with pytest.raises(Refused, match="cannot make another"):
        call(CreateToken())
    (token,) = call(ListTokens())
    call(RevokeToken(token.id))
    assert "revoked" in laptop.treadle("jobs", code=1).stderr


def test_tokens_expire_and_a_join_token_only_joins_new_nodes(lab):
    stale = [Client(lab.ticket(kind, lifetime_ms=1)) for kind in ("user", "join")]
    time.sleep(0.01)
    for client in stale:
        with pytest.raises(Refused, match="expired"):
            client.connection.call(Join("new", root=True))
    joiner = Client(lab.ticket("join"))
    with pytest.raises(Refused, match="for a machine"):
        joiner.jobs()
    with pytest.raises(Refused, match="there is a node a already"):
        joiner.connection.call(Join("a", root=True))


def test_a_nodes_key_is_good_for_that_node_alone(lab):
    other = lab.machine("other", 'node.name = "a"')
    (other.home / "node.ticket").write_text(Client(lab.ticket("join")).connection.call(Join("other", root=True)))
    other.start("agent")
    until(lambda: "this key is for node other" in other.log("agent").read_text())
    other.stop("agent")


def test_the_port_takes_only_tls_and_tokens_and_tickets_pin_the_certificate(lab):
    host, port = lab.head.listen.split(":")
    with socket.create_connection((host, int(port))) as plain:
        plain.sendall(b"GET /health HTTP/1.1\r\nHost: head\r\n\r\n")
        assert not plain.recv(100).startswith(b"HTTP")
    address = ManagerAddress.from_ticket(lab.ticket())
    with pytest.raises(Refused, match="does not have the certificate"):
        Client(replace(address, fingerprint="0" * 64).ticket()).jobs()
    assert lab.http("/v1/list-jobs", {}, tls=True)[0] == 401
    assert lab.http("/health", tls=True) == (200, '{"status":"ok"}')


def test_an_admins_own_certificate(make_cluster, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=head -addext"
    files = ("-out", certificate, "-keyout", key)
    subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True)
    cluster = make_cluster(f'certificate = "{certificate}"\nprivate_key = "{key}"')
    with pytest.raises(TreadleError, match="cannot be trusted"):
        cluster.remote_client().jobs()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert ssl.get_default_verify_paths().cafile == str(certificate)
    assert cluster.remote_client().connection.call(Describe()).admin
    assert cluster.add_node("a")


def test_limits_of_size_and_rate(make_cluster):
    cluster = make_cluster("requests_per_second = 2\nmax_user_jobs = 1")
    cluster.submit("true")
    with pytest.raises(Refused, match="max_user_jobs"):
        cluster.submit("true")
    assert cluster.http("/v1/submit", {"name": "x" * 2**23})[0] == 413
    status, body = until(lambda: (answer := cluster.http("/v1/describe", {}))[0] != 200 and answer)
    assert (status, json.loads(body)["error"]) == (429, "too many requests; the limit is 2 a second")
    assert cluster.client.jobs()
