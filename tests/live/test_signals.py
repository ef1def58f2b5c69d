"""Signals that users send to their jobs, and who gets a warning."""

import signal

import pytest
from msgspec.structs import replace

from tests.live.rig import until, written
from treadle.client.submission import submit_request
from treadle.protocol.client import Selection, SignalJob
from treadle.protocol.errors import NotFound

SCRIPT = """
sh -c 'trap "echo child >> heard" USR1; echo ready > ready; while :; do sleep 9 & wait; done' &
trap 'echo shell >> heard' USR1
until [ -e over ]; do sleep 0.05 & wait $!; done
"""


def heard(private, job, *expected):
    file = private.work / "heard"
    until(lambda: set(written(file).split()) >= set(expected))
    (private.work / "over").touch()
    private.client.wait(job)
    return sorted(file.read_text().split())


@pytest.mark.parametrize(
    ("target", "expected"), [("shell", ["shell"]), ("all", ["child", "shell"]), ("steps", ["child", "shell"])]
)
def test_a_signal_reaches_its_target_once(private, target, expected):
    job = private.client.submit(["sh", "-c", SCRIPT])
    written(private.work / "ready")
    assert private.client.connection.call(SignalJob(Selection((job.id,)), signal.SIGUSR1, target)) == [job.id]
    assert heard(private, job, *expected) == expected


def test_a_warning_can_be_for_the_shell_alone(private):
    request = submit_request(["sh", "-c", SCRIPT], signal="USR1@60", time="62s")
    job = private.client.connection.call(replace(request, program=replace(request.program, warn_target="shell")))
    assert heard(private, job, "shell") == ["shell"]


def test_a_step_that_is_not_running_is_refused(private):
    job = private.client.submit(["sh", "-c", SCRIPT])
    written(private.work / "ready")
    with pytest.raises(NotFound, match="step 3 is not running"):
        private.client.connection.call(SignalJob(Selection((job.id,)), signal.SIGKILL, step=3))
