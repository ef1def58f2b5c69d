"""What a master's next attempt inherits, and when there is none."""

import os
import signal

import pytest

from tests.live.rig import until, written
from tests.yarn.rig import NODE, Master, Wire, job_of
from treadle.yarn.wire.containers import Failures
from treadle.yarn.wire.credentials import read_credentials
from treadle.yarn.wire.ids import ContainerId
from treadle.yarn.wire.proto import One, Pair


class StandIn:
    """An application whose masters hand their tokens to the test, and fail when told to."""

    def __init__(self, yarn, folder, **fields):
        self.yarn, self.tokens, self.pipe = yarn, folder / "tokens", folder / "pipe"
        os.mkfifo(self.pipe)
        command = f"cp container_tokens {folder}/draft; mv {folder}/draft {self.tokens}; cat {self.pipe}; exit 1"
        self.id = yarn.submit(command, max_app_attempts=2, **fields)

    def master(self):
        until(self.tokens.exists, "a master")
        (token,) = read_credentials(self.tokens.read_bytes())[0].values()
        self.tokens.unlink()
        return Master(self.yarn, token)

    def fail(self):
        self.pipe.write_text("")


@pytest.mark.parametrize("keep", [True, False])
def test_the_next_master_inherits_running_containers_if_they_are_kept(yarn, tmp_path, keep):
    application = StandIn(yarn, tmp_path, keep_containers_across_application_attempts=keep)
    with application.master() as first:
        running, brief, _unstarted = first.beat(0, 3).granted
        for each, command in ((running, f"echo up >{tmp_path}/up; sleep 600"), (brief, "exit 5")):
            first.start(each.node, first.node_tokens[str(each.node)], each.token, command)
        written(tmp_path / "up")
        until(lambda: 5 in [task["exit_code"] for task in yarn.cluster.head.json("tasks", job_of(application.id))])
    application.fail()
    until(application.tokens.exists)
    if keep:
        yarn.cluster.head.stop("manager", signal.SIGKILL)
        yarn.cluster.start()
    with application.master() as second:
        assert second.registration.kept == [running] * keep
        attempt = application.id.replace("application", "appattempt") + "_000002"
        until(lambda: len(yarn.get(f"apps/{application.id}/appattempts/{attempt}/containers")["container"]) == 1 + keep)
        second.beat(0)
        assert {name: status.exit_status for name, status in second.ended.items()} == (
            {str(brief.id): 5} if keep else {}
        )
        if keep:
            (token,) = second.registration.node_tokens
            until(lambda: all(node.state == "up" for node in yarn.client.nodes()))
            with Wire(running.node.port, NODE, token.value, running.node.host) as node:
                reply = node(
                    "stopContainers", One([running.id]), Pair[list[ContainerId], Failures], One[list[ContainerId]]
                )
            assert reply == Pair([running.id], [])
            assert until(lambda: second.beat() and second.ended.get(str(running.id))).exit_status == -105


def test_kept_containers_end_with_the_last_attempt(yarn, tmp_path):
    application = StandIn(yarn, tmp_path, keep_containers_across_application_attempts=True)
    for _ in range(2):
        with application.master() as master:
            (container,) = master.beat(0, 1).granted
            master.start(container.node, master.node_tokens[str(container.node)], container.token, "sleep 600")
        application.fail()
    job = yarn.client.wait(job_of(application.id))
    assert (job.state, job.message) == ("failed", "its master exited with code 1")


@pytest.mark.parametrize(("window_ms", "attempts"), [(1, 4), (600_000, 2)])
def test_only_recent_failures_count_against_the_attempts(yarn, tmp_path, window_ms, attempts):
    command = f"echo >>{tmp_path}/runs; sed -n 4p {tmp_path}/runs | grep -q ^"
    job, _ = yarn.run(command, max_app_attempts=2, attempt_failures_validity_interval=window_ms)
    assert (tmp_path / "runs").read_text() == "\n" * attempts
    assert (job.state, job.message) == (
        ("finished", "") if attempts == 4 else ("failed", "its master exited with code 1")
    )
