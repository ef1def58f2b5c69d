"""Shutdowns, reloads and units. tests/vm has the same under a real systemd."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from tests.live.rig import alive, until, written
from treadle.agent.folder import Folder
from treadle.agent.record import Record
from treadle.protocol import agent


def test_at_shutdown_tasks_are_warned_stopped_and_reported_as_node_failures(make_bench):
    bench = make_bench(start=False)
    (bench.folder / "systemctl").write_text("#!/bin/sh\necho stopping; exit 1")  # as no test may stop this machine
    (bench.folder / "systemctl").chmod(0o755)
    bench.start(env={"PATH": f"{bench.folder}:/usr/bin:/bin"})
    saving = "trap 'read x; echo saved >checkpoint; exit 0' USR1; echo up; while :; do sleep .05; done"
    attempts = [bench.launch(saving, warn_signal=signal.SIGUSR1, stdin="pipe"), bench.launch("echo up; sleep 600")]
    for attempt in attempts:
        bench.output(attempt, until_text="up")
    bench.machine.send("agent", signal.SIGTERM)
    bench.hear(agent.Leaving)
    assert bench.end(bench.launch("touch ran")).exit.cause == "node_failure"
    bench.call(agent.Write, attempts[0], close=True)
    exits = [bench.end(attempt).exit for attempt in attempts]
    assert {(exit.cause, exit.message) for exit in exits} == {("node_failure", "was stopped when its node shut down")}
    bench.send(*map(agent.Noted, attempts))
    assert bench.machine.daemons.pop("agent").wait(60) == 0
    assert [path.name for path in bench.work.iterdir()] == ["checkpoint"]


@pytest.mark.parametrize("rebooted", [True, False])
def test_sigterm_to_everything_is_a_node_failure_only_before_a_reboot(make_bench, rebooted):
    bench = make_bench()
    attempt = bench.launch("trap 'exit 0' TERM; echo $PPID >wrapper; sleep 600")
    wrapper = int(written(bench.work / "wrapper"))
    assert bench.machine.stop("agent") == 0 and alive(wrapper)
    until(lambda: len(psutil.Process(wrapper).children(recursive=True)) == 2)
    os.killpg(wrapper, signal.SIGTERM)
    until(lambda: not alive(wrapper))
    if rebooted:
        record = Record.load(folder := Folder(f"{bench.home}/containers/1.0.0"))
        Path(folder / "launch").unlink()
        replace(record, boot="an earlier one").save(folder)
    exit = bench.start().end(attempt).exit
    assert (exit.code, exit.cause) == ((None, "node_failure") if rebooted else (0, "exited"))


def test_a_reload_takes_good_settings_and_refuses_bad_ones(make_bench):
    bench = make_bench()
    attempt = bench.launch("echo up; read x; exit 5", stdin="pipe")
    bench.output(attempt, until_text="up")
    before = (bench.machine.home / "treadle.toml").read_text()
    faults = {"rack = [": "treadle.toml", "health.command = ['/no/such']": "node.health.command"}
    for text, place in (*((before + line, place) for line, place in faults.items()), ("", "node.name")):
        bench.machine.configure(text)
        bench.machine.send("agent", signal.SIGHUP)
        until(lambda place=place: place in bench.log().rpartition("the settings stay as they were")[2])
    bench.machine.configure(f'{before}rack = "/new"')
    bench.machine.send("agent", signal.SIGHUP)
    bench.hear(agent.Hello, lambda hello: hello.node.rack == "/new")
    bench.call(agent.Write, attempt, close=True)
    assert bench.end(attempt).exit.code == 5
    until(lambda: not psutil.Process(bench.machine.daemons["agent"].pid).children(), "its relays to be reaped")


def test_a_unit_runs_this_installation_in_this_home(make_bench):
    machine = make_bench(start=False).machine
    unit = machine.treadle("install", "agent", "--print", env={"TREADLE_HOME": "/srv/50% full"}).stdout.splitlines()
    assert {f"ExecStart={sys.executable} -P -m treadle agent", 'Environment="TREADLE_HOME=/srv/50%% full"'} < {*unit}
    assert "only the manager listens" in machine.treadle("install", "agent", "--print", "--listen=x", code=2).stderr
