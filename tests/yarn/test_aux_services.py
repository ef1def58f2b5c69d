"""A node's auxiliary services: how they are kept running, and what they can read. Spark's own is among the judges."""

import os
import signal

import psutil
import pytest

from tests.live.rig import BOB, Cluster, alive, until, written
from tests.yarn.rig import Master, Yarn
from treadle.config.load import load_settings
from treadle.model.errors import InputError

# Copies whatever it can of the files that applications offer it.
SERVICE = "echo $$ >pid; while sleep 0.1; do cat $LOCAL_DIRS/*/offer >seen 2>/dev/null; done"
NODE = f'aux_user = "{BOB}"\n[node.aux_services]\ncopier = ["sh", "-c", "{SERVICE}"]'


@pytest.fixture
def cluster(needs):
    needs(os.geteuid() == 0, "root")
    with Cluster("[manager]\nallow_root = true") as cluster:
        yield cluster.start()


def test_a_service_runs_as_its_own_user_and_reads_only_the_applications_that_use_it(cluster):
    node = cluster.add_node("node", NODE)
    yarn, folder = Yarn(cluster), node.home / "yarn/services/copier"

    def service(other_than=None):
        until(lambda: written(folder / "pid") != other_than)
        return psutil.Process(int(written(folder / "pid")))

    def start(master, name, services):
        reply = master.beat(0, 1)
        (container,), (token,) = reply.granted, reply.node_tokens
        command = f"echo {name} >$LOCAL_DIRS/offer"
        return master.start(container.node, token.value, container.token, command, services=services)

    first = service()
    assert first.username() == BOB
    with Master(yarn) as private, Master(yarn) as sharing, Master(yarn) as mistaken:
        start(private, "private", {})
        until(lambda: private.beat(1).ended)
        start(sharing, "shared", {"copier": b""})
        assert written(folder / "seen") == "shared"
        (failure,) = start(mistaken, "lost", {"kopier": b""}).failures
        assert "no auxiliary service kopier" in failure.value.message

    first.kill()
    second = service(str(first.pid))
    node.stop("agent", signal.SIGKILL)
    until(lambda: not alive(second.pid))
    node.start("agent")
    third = service(str(second.pid))
    for job in yarn.client.jobs(states=["running", "waiting"]):
        yarn.client.kill(job)
        yarn.client.wait(job)
    cluster.head.treadle("yarn", "disable")
    until(lambda: not alive(third.pid))


@pytest.mark.parametrize(("user", "cause"), [("root", "may not run as root"), ("absent", "has no user 'absent'")])
def test_an_agent_does_not_start_without_a_fit_account(cluster, user, cause):
    node = cluster.machine("node", "[node]\n" + NODE.replace(BOB, user))
    refusal = node.treadle("agent", "--join", cluster.ticket("join"), code=2).stderr
    assert "node.aux_user" in refusal and cause in refusal


@pytest.mark.parametrize(("name", "cause"), [("mapreduce_shuffle", "is built in"), ("a/b", "cannot name")])
def test_a_name_that_is_taken_or_malformed_is_refused(tmp_path, name, cause):
    (tmp_path / "treadle.toml").write_text(f'[node.aux_services]\n"{name}" = ["true"]')
    with pytest.raises(InputError, match=cause):
        load_settings([tmp_path])
