"""What Hadoop's clients cannot be made to send: repeats, wrong tokens and broken frames."""

import signal
import socket
from contextlib import suppress

import pytest
from msgspec.structs import replace

from tests.live.rig import until, written
from tests.yarn.conftest import NODES
from tests.yarn.rig import CLIENT, SCHEDULER, Master, Thrown, Wire, call_frame, job_of, opening
from tests.yarn.test_wire import SUBMISSION, mangled
from treadle.yarn.wire.proto import One, encode
from treadle.yarn.wire.submission import ApplicationSubmissionContext


@pytest.fixture
def own(yarn):
    with Master(yarn) as master:
        yield master


def test_a_lost_reply_is_given_again_even_by_the_next_manager(yarn, own, tmp_path):
    first = own.beat(0, 2)
    assert len(first.granted) == 2 and own.beat(0, 2) == first
    yarn.cluster.head.stop("manager", signal.SIGKILL)
    yarn.cluster.start()
    for node in yarn.cluster.nodes:
        yarn.cluster.await_node(node)
    own.dial()
    assert own.beat(0, 2) == first
    assert not own.beat(1).granted
    container = first.granted[0]
    token = next(each.value for each in first.node_tokens if each.key == container.node)
    for _ in range(2):
        assert own.start(container.node, token, container.token, f"echo ran >>{tmp_path}/runs").started
    assert written(tmp_path / "runs") == "ran"


def test_a_count_that_crossed_a_grant_brings_no_more(yarn, own):
    blockers = [yarn.cluster.submit(["sleep", "600"], memory="4G") for _ in range(2)]
    assert not own.beat(0, 1).granted
    for job in blockers:
        yarn.client.kill(job)
        yarn.client.wait(job)
    assert len(own.beat(1, 2).granted) == 2
    assert not own.beat(2).granted
    with pytest.raises(Thrown, match="InvalidApplicationMasterRequestException"):
        own.beat(0)


def test_a_container_starts_only_with_its_own_token_on_its_own_node(yarn, own):
    reply = own.beat(0, 2, memory_mib=3000)
    (here, there), tokens = reply.granted, {str(each.key): each.value for each in reply.node_tokens}
    key = tokens[str(here.node)]
    for wrong in (None, own.token, tokens[str(there.node)], replace(key, password=b"guess"), here.token):
        with pytest.raises(Thrown, match="InvalidToken"):
            own.start(here.node, wrong, here.token)
    with pytest.raises(Thrown, match="InvalidToken"):
        own.start(here.node, key, replace(here.token, identifier=there.token.identifier))
    assert "InvalidContainer" in own.start(here.node, key, there.token).failures[0].value.java_class
    with Master(yarn) as other:
        theirs = other.beat(0, 1)
        container = next(each for each in reply.granted if each.node == theirs.granted[0].node)
        assert other.start(container.node, theirs.node_tokens[0].value, container.token).failures
    (failure,) = own.start(here.node, key, here.token, services={"spark_shuffle": b""}).failures
    assert "InvalidAuxService" in failure.value.java_class
    assert yarn.logs(job_of(own.id)) == ""


def test_a_masters_calls_need_its_token_and_end_with_it(yarn, own):
    with Wire(yarn.port, SCHEDULER) as wire, pytest.raises(Thrown, match="AccessControlException"):
        wire("allocate")
    with Wire(yarn.port, CLIENT, own.token) as wire, pytest.raises(Thrown, match="AccessControlException"):
        wire("getNewApplication")
    yarn.client.kill(job_of(own.id))
    with pytest.raises(Thrown, match="ApplicationAttemptNotFoundException"):
        own.beat(0)


def test_a_broken_frame_closes_that_connection_alone(yarn, own):
    whole = opening() + call_frame(
        CLIENT, "submitApplication", encode(One(SUBMISSION), One[ApplicationSubmissionContext])
    )
    too_large = [opening() + b"\x7f\xff\xff\xff", b"hrpc\x09\0\xdf\0\1\0\0", b"GET / HTTP/1.1\r\n\r\n"]
    for data in [*too_large, *mangled(whole, 400)]:
        with socket.create_connection(("127.0.0.1", yarn.port), 60) as wire, suppress(ConnectionError):
            wire.sendall(data)
            if data not in too_large:
                with suppress(OSError):
                    wire.shutdown(socket.SHUT_WR)
            while wire.recv(4096):
                pass
    assert own.beat(0, 1).granted
    assert not yarn.cluster.faults_logged()


def test_switching_off_waits_for_applications_and_keeps_the_ports(yarn, own):
    assert "1 application" in yarn.cluster.head.treadle("yarn", "disable", code=1).stderr
    yarn.client.kill(job_of(own.id))
    yarn.cluster.head.treadle("yarn", "disable")
    with pytest.raises(ConnectionRefusedError):
        Wire(yarn.port)
    assert "YARN is off" in yarn.cluster.head.treadle("yarn", "config", yarn.conf, code=1).stderr
    yarn.enable()
    until(lambda: yarn.get(f"apps/{own.id}/state") == {"state": "KILLED"})
    assert yarn.run("true")[0].state == "finished"


def test_enabling_refuses_what_it_cannot_do_and_changes_nothing(yarn, tmp_path):
    (tmp_path / "yarn-site.xml").write_text("<configuration/>")
    assert "leaves it alone" in yarn.cluster.head.treadle("yarn", "enable", tmp_path, code=2).stderr
    assert "not a network" in yarn.enable("--trust=lab", code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in yarn.enable(f"--web-port={taken.getsockname()[1]}", code=1).stderr
    assert yarn.get("info")["clusterInfo"]["state"] == "STARTED"


def test_an_agent_that_restarts_keeps_its_id_and_takes_containers(yarn, own, tmp_path):
    reply = own.beat(0, 1)
    (container,), (token,) = reply.granted, reply.node_tokens
    name = next(name for name, address in NODES.items() if address == container.node.host)
    yarn.cluster.nodes[name].stop("agent", signal.SIGKILL)
    yarn.cluster.await_node(name, "down")
    yarn.cluster.nodes[name].start("agent")

    def started():
        with suppress(ConnectionRefusedError):
            return own.start(container.node, token.value, container.token, f"echo ran >{tmp_path}/runs").started

    until(started)
    assert written(tmp_path / "runs") == "ran"


@pytest.mark.parametrize(("type", "at_first"), [("SPARK", "ACCEPTED"), ("MAPREDUCE", "RUNNING")])
def test_spark_is_running_only_from_its_masters_first_heartbeat(yarn, type, at_first):
    with Master(yarn, type=type) as master:
        assert yarn.get(f"apps/{master.id}/state") == {"state": at_first}
        master.beat()
        assert yarn.get(f"apps/{master.id}/state") == {"state": "RUNNING"}
