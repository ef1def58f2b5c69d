"""Shutdowns, reloads and units. tests/vm has the same under a real systemd."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from tests.live.rig import alive, until, written
from treadle.agent.folder import Folder, LaunchRecord
from treadle.protocol import agent


def test_at_shutdown_tasks_are_warned_stopped_and_reported_as_node_failures(make_rig):
    rig = make_rig(start=False)
    (rig.folder / "systemctl").write_text("#!/bin/sh\necho stopping; exit 1")  # as no test may stop this machine
    (rig.folder / "systemctl").chmod(0o755)
    rig.start(env={"PATH": f"{rig.folder}:/usr/bin:/bin"})
    saving = "trap 'read x; echo saved >checkpoint; exit 0' USR1; echo up; while :; do sleep .05; done"
    attempts = [rig.launch(saving, warn_signal=signal.SIGUSR1, stdin="pipe"), rig.launch("echo up; sleep 600")]
    for attempt in attempts:
        rig.output(attempt, until_text="up")
    rig.machine.send("agent", signal.SIGTERM)
    rig.hear(agent.Leaving)
    assert rig.end(rig.launch("touch ran")).exit.cause == "node_failure"
    rig.call(agent.Write, attempts[0], close=True)
    exits = [rig.end(attempt).exit for attempt in attempts]
    assert {(exit.cause, exit.message) for exit in exits} == {("node_failure", "was stopped when its node shut down")}
    rig.send(*map(agent.Noted, attempts))
    assert rig.machine.daemons.pop("agent").wait(60) == 0
    assert [path.name for path in rig.work.iterdir()] == ["checkpoint"]


@pytest.mark.parametrize("rebooted", [True, False])
def test_sigterm_to_everything_is_a_node_failure_only_before_a_reboot(make_rig, rebooted):
    rig = make_rig()
    attempt = rig.launch("trap 'exit 0' TERM; echo $PPID >wrapper; sleep 600")
    wrapper = int(written(rig.work / "wrapper"))
    assert rig.machine.stop("agent") == 0 and alive(wrapper)
    until(lambda: len(psutil.Process(wrapper).children(recursive=True)) == 2)
    os.killpg(wrapper, signal.SIGTERM)
    until(lambda: not alive(wrapper))
    if rebooted:
        record = LaunchRecord.load(folder := Folder(f"{rig.home}/containers/1.0.0"))
        Path(folder / "launch").unlink()
        replace(record, boot="an earlier one").save(folder)
    exit = rig.start().end(attempt).exit
    assert (exit.code, exit.cause) == ((None, "node_failure") if rebooted else (0, "exited"))


def test_a_reload_takes_good_settings_and_refuses_bad_ones(make_rig):
    rig = make_rig()
    attempt = rig.launch("echo up; read x; exit 5", stdin="pipe")
    rig.output(attempt, until_text="up")
    before = (rig.machine.home / "treadle.toml").read_text()
    faults = {"rack = [": "treadle.toml", "health.command = ['/no/such']": "node.health.command"}
    for text, place in (*((before + line, place) for line, place in faults.items()), ("", "node.name")):
        rig.machine.configure(text)
        rig.machine.send("agent", signal.SIGHUP)
        until(lambda place=place: place in rig.log().rpartition("the settings stay as they were")[2])
    rig.machine.configure(f'{before}rack = "/new"')
    rig.machine.send("agent", signal.SIGHUP)
    rig.hear(agent.Hello, lambda hello: hello.node.rack == "/new")
    rig.call(agent.Write, attempt, close=True)
    assert rig.end(attempt).exit.code == 5
    until(lambda: not psutil.Process(rig.machine.daemons["agent"].pid).children(), "its relays to be reaped")


def test_a_unit_runs_this_installation_in_this_home(make_rig):
    machine = make_rig(start=False).machine
    unit = machine.treadle("install", "agent", "--print", env={"TREADLE_HOME": "/srv/50% full"}).stdout.splitlines()
    assert {f"ExecStart={sys.executable} -P -m treadle agent", 'Environment="TREADLE_HOME=/srv/50%% full"'} < {*unit}
    assert "only the manager listens" in machine.treadle("install", "agent", "--print", "--listen=x", code=2).stderr
