"""`why` on a running manager. Each remedy is then carried out, and the job must start."""

import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.live.rig import Private, until
from treadle import InputError
from treadle.protocol.client import WhatIf, Why
from treadle.protocol.errors import TooFast

SETTINGS = """
[manager]
why_time = "80s"
[node]
resources = "8G, 4 cpus"
[scheduler]
grace = "1s"
[queues.default]
[queues.small]
user_maximum = "1 cpus"
"""
SLEEP = ["sleep", "600"]
CAPACITY = "yarn.scheduler.capacity.root."


@pytest.fixture
def machine(tmp_path):
    """One for each test, or what it has learnt from earlier tests' jobs would change its answers."""
    machine = Private(tmp_path / "home", tmp_path, SETTINGS)
    machine.treadle("nodes")
    yield machine
    machine.close()
    assert "Traceback" not in machine.log("manager").read_text()


def remedy_with(answer, text):
    found = [remedy for remedy in answer.remedies if text in remedy.text]
    assert found, str(answer)
    return found[0]


def carry_out(machine, remedy, job):
    assert machine.client.job(job).state == "waiting"
    for step in remedy.steps:
        if step.kind == "command":
            machine.treadle(*shlex.split(step.text)[1:])
    until(lambda: machine.client.job(job).state == "running", "the job to start")


def test_a_limit_is_named_by_file_and_line_and_an_edit_that_was_not_reloaded_is_noticed(machine):
    machine.client.submit(SLEEP, queue="small", time="10m")
    job = machine.client.submit(SLEEP, queue="small")
    answer = machine.client.why(job)
    (blocker,) = answer.blockers
    assert (blocker.file, blocker.line) == (str(machine.home / "treadle.toml"), 10)
    assert [each.cause for each in answer.waited] == ["the limit set by queues.root.small.user_maximum"]
    assert abs(answer.start_ms - job.submit_ms - 600_000) < 60_000
    assert remedy_with(answer, "user_maximum").text == "starts now with queues.root.small.user_maximum.cpu=2"

    machine.configure(SETTINGS.replace("1 cpus", "two cpus"))
    assert any("`treadle reload` would fail" in note for note in machine.client.why(job).notes)
    machine.configure(SETTINGS.replace("1 cpus", "2 cpus"))
    carry_out(machine, remedy_with(machine.client.why(job), "treadle reload"), job)


def test_time_is_charged_to_each_cause_in_turn(machine):
    blocker = machine.client.submit(SLEEP, cpus=4)
    job = machine.client.submit(SLEEP, hold=True)
    answer = machine.client.why(job)
    assert answer.start_ms is None
    assert [(each.text.split()[0], each.behind) for each in answer.blockers] == [("held", False), ("it", True)]
    machine.client.change(job, held=False)
    answer = machine.client.why(job)
    assert {each.cause for each in answer.waited} == {"held", "no room"}
    assert sum(each.ms for each in answer.waited) == pytest.approx(answer.at_ms - job.submit_ms, abs=100)
    assert f"nothing says when job {blocker.id} will end" in answer.estimate


def test_a_drained_node(machine):
    (node,) = machine.client.nodes()
    machine.treadle("drain", node.name, "--reason", "fans")
    job = machine.client.submit(SLEEP)
    carry_out(machine, remedy_with(machine.client.why(job), "treadle resume"), job)


def test_preemption_and_who_pays(machine):
    victim = machine.client.submit(SLEEP, cpus=4)
    job = machine.client.submit(SLEEP)
    remedy = remedy_with(machine.client.why(job), "scheduler.preempt_for_priority=true")
    assert [(each.job, each.preempted) for each in remedy.delayed] == [(victim.id, True)]
    machine.configure(SETTINGS.replace("[scheduler]", "[scheduler]\npreempt_for_priority = true"))
    machine.treadle("reload")
    carry_out(machine, remedy, job)


def test_a_dry_run_submits_nothing_and_agrees_with_why(machine):
    assert machine.treadle("submit", "--dry-run", *SLEEP).stdout == "It would start now, in queue root.default.\n"
    machine.client.submit(SLEEP, cpus=2, time="1h")
    before = machine.client.dry_run(SLEEP, cpus=4)
    assert len(machine.client.jobs(states=["running", "waiting"])) == 1
    assert "no node has that much" in machine.treadle("submit", "--dry-run", "--cpus", 5, *SLEEP, code=1).stderr

    job = machine.client.submit(SLEEP, cpus=4)
    after = machine.client.why(job)
    assert (before.blockers, before.start_ms) == (after.blockers, after.start_ms)
    assert (
        remedy_with(before, "--cpus 2").text
        == remedy_with(after, "--cpus 2").text
        == "starts now if submitted with --cpus 2"
    )
    assert "no node has 4 CPUs free" in machine.treadle("jobs").stdout
    assert "--cpus 2" in machine.treadle("why", job.id).stdout
    machine.client.kill(job)
    assert machine.client.submit(SLEEP, cpus=2).state == "running"


def test_under_hadoops_capacity_scheduler(tmp_path):
    def configure(*changes):
        keys = [f"{CAPACITY}queues=a,b", f"{CAPACITY}a.capacity=25", f"{CAPACITY}b.capacity=75", *changes]
        lines = ("<property><name>{}</name><value>{}</value></property>".format(*key.split("=")) for key in keys)
        (tmp_path / "capacity-scheduler.xml").write_text(f"<configuration>{''.join(lines)}</configuration>")

    configure()
    (tmp_path / "treadle.toml").write_text(SETTINGS.partition("[queues")[0])
    machine = Private(tmp_path / "home", tmp_path, env={"TREADLE_CONF": str(tmp_path)})
    try:
        machine.treadle("submit", "--queue", "a", "--memory", "3G", *SLEEP)
        job = machine.client.submit(SLEEP, queue="a")
        remedy = remedy_with(
            machine.client.why(job), "starts now with yarn.scheduler.capacity.root.a.user-limit-factor=2"
        )
        assert machine.client.job(job).state == "waiting"
        configure(*(step.text for step in remedy.steps))
        machine.treadle("reload")
        until(lambda: machine.client.job(job).state == "running", "the job to start")
    finally:
        machine.close()


def test_a_worker_that_hangs_stalls_nobody_and_is_ended(machine):
    machine.configure(SETTINGS.replace("80s", "4s"))
    machine.treadle("reload")
    job = machine.client.submit(SLEEP, hold=True)
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(machine.client.why, job)
        children = psutil.Process(machine.pid()).children
        worker = until(
            lambda: next((each for each in children() if "treadle.whatif.worker_process" in each.cmdline()), None)
        )
        worker.send_signal(signal.SIGSTOP)
        with pytest.raises(TooFast, match="one such question at a time"):
            next(machine.client.connection.stream(Why(job.id)))  # which, unlike a call, does not try again
        assert machine.client.submit(SLEEP).state == "running"
        answer = asked.result()
    assert [each.text for each in answer.blockers] == ["held"]
    assert "The trying stopped early" in answer.notes[-1]
    until(lambda: not worker.is_running(), "the worker to end")


def test_what_if_on_the_clusters_own_history(machine):
    machine.client.wait(machine.client.submit(["true"]))
    assert "With nodes=+1" in machine.client.connection.call(WhatIf(("nodes=+1",)))
    with pytest.raises(InputError, match="files cannot be named"):
        machine.client.connection.call(WhatIf((f"conf={machine.home}",)))
