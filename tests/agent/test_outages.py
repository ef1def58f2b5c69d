"""What becomes of tasks when their agent dies, is paused, or hears nothing."""

import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from msgspec.structs import replace

from tests.live.rig import alive, frozen, until, written
from treadle.protocol import agent
from treadle.protocol.program import Window

KINDS = ["none", "cgroup-v1"]


def test_output_outlasts_the_starter_of_relays_and_the_agent(make_rig):
    rig = make_rig()
    silent = rig.launch("echo $$ >silent; until [ -e go ]; do sleep .05; done; seq 100000")
    written(rig.work / "silent")
    children = psutil.Process(rig.machine.daemons["agent"].pid).children()
    [starter] = [child for child in children if child.cmdline()[-1].endswith("relay_starter.py")]
    until(lambda: len(starter.children()) == 2, "each stream to have a relay of its own")
    starter.kill()
    until(lambda: not alive(starter.pid))
    newborn = rig.launch("echo $$ >newborn; until [ -e go ]; do sleep .05; done; seq 100000")
    pids = [written(rig.work / name) for name in ("silent", "newborn")]
    rig.kill_agent()
    (rig.work / "go").touch()
    until(lambda: not any(map(alive, pids)))
    rig.start()
    for attempt in (silent, newborn):
        assert (rig.home / f"containers/{attempt.job}.0.0/stdout").read_text().endswith("\n99999\n100000\n")


@pytest.mark.parametrize("isolation", KINDS)
def test_a_new_agent_adopts_what_runs_and_reports_what_ended(make_rig, isolation):
    rig = make_rig(isolation=isolation)
    ending = rig.launch("echo $$ >ending; until [ -e go ]; do sleep .05; done; seq 100000; exit 7")
    reading = rig.launch("echo up; cat", stdin="pipe")
    typing = rig.launch("echo up; read x; echo got $x", stdin="terminal")
    staying = rig.launch("setsid sleep 600 & echo $! >daemon; sleep 600")
    unnoted = rig.launch("nope")
    ending_pid, daemon = written(rig.work / "ending"), written(rig.work / "daemon")
    rig.call(agent.Write, reading, data=b"ab", offset=0)
    rig.output(typing, until_text="up")
    before = rig.end(unnoted).exit
    rig.kill_agent()
    (rig.work / "go").touch()
    until(lambda: not alive(ending_pid))

    assert {report.attempt for report in rig.start().hello.containers} == set(rig.launched)
    assert rig.end(ending).exit.code == 7
    assert rig.output(ending).split() == [str(number) for number in range(1, 100_001)]
    assert replace(rig.end(unnoted).exit, ago_ms=0) == replace(before, ago_ms=0)
    rig.call(agent.Write, reading, data=b"abcd", offset=0, close=True)
    assert rig.output(reading) == "up\nabcd"
    rig.call(agent.Write, typing, data=b"it\n")
    assert "got it" in rig.output(typing)
    rig.send(agent.Stop(staying, 600_000))
    assert rig.end(staying).exit.code == 143
    assert not alive(daemon)


LACKING = """
import os
del os.pidfd_open, os.memfd_create
def posix_spawn(*arguments, setsid=False, real=os.posix_spawn, **options):
    if setsid:
        raise NotImplementedError
    return real(*arguments, **options)
os.posix_spawn = posix_spawn
"""


def test_an_old_kernel_or_a_python_built_for_one_will_do(make_rig):
    rig = make_rig(start=False)
    (rig.folder / "sitecustomize.py").write_text(LACKING)
    rig.machine.env["PYTHONPATH"] = f"{rig.folder}:{os.environ.get('PYTHONPATH', '')}"
    assert rig.start().run("exit 3")[0].code == 3
    rig.output(rig.launch("stty size </dev/tty", stdin="terminal", window=Window(10, 20)), until_text="10 20")
    attempt = rig.launch("echo up; read x; exit 4", stdin="pipe")
    rig.output(attempt, until_text="up")
    rig.kill_agent()
    rig.start().call(agent.Write, attempt, close=True)
    assert rig.end(attempt).exit.code == 4


def test_a_task_that_went_down_with_its_machine_is_a_node_failure(make_rig):
    rig = make_rig()
    attempt = rig.launch("echo $PPID >wrapper; sleep 600")
    wrapper = int(written(rig.work / "wrapper"))
    rig.kill_agent()
    os.killpg(wrapper, signal.SIGKILL)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as heir:  # of its pid, as it were
        (rig.home / "containers/1.0.0/status").write_text(f"pid {heir.pid}\n")
        (rig.home / "containers/2.0.0").mkdir()  # the agent was cut off before it wrote a record
        exit = rig.start().end(attempt).exit
        assert heir.poll() is None
    assert (exit.code, exit.cause, len(rig.hello.containers)) == (None, "node_failure", 1)


@pytest.mark.parametrize(
    ("isolation", "outage"),
    [("none", "dead"), ("cgroup-v1", "paused"), ("none", "unanswered"), ("none", "no watchdog")],
)
def test_tasks_freeze_when_the_lease_ends_and_those_still_wanted_thaw(make_rig, isolation, outage):
    rig = make_rig(isolation=isolation, lease_ms=3000)
    wanted = rig.launch("setsid sleep 600 & echo $$ $! >wanted; until [ -e go ]; do sleep .05; done")
    given_up = rig.launch("echo $$ >given-up; until [ -e go ]; do sleep .05; done; touch twice")
    rig.launch("echo $$ >free; sleep 600", keep_running=True)
    pids = [*written(rig.work / "wanted").split(), written(rig.work / "given-up")]
    free = written(rig.work / "free")
    if outage == "no watchdog":
        os.kill(int(first := written(rig.home / "warden")), signal.SIGKILL)
        until(lambda: written(rig.home / "warden") != first)
    if outage == "unanswered":
        rig.answers_pings = False
    else:
        rig.machine.send("agent", signal.SIGSTOP if outage == "paused" else signal.SIGKILL)
    until(lambda: all(map(frozen, pids)))
    assert alive(free) and not frozen(free)

    (rig.work / "go").touch()
    rig.kill_agent()
    rig.answers_pings, rig.abandoned = True, (given_up,)
    rig.start()
    assert (rig.end(wanted).exit.code, rig.end(given_up).exit.cause) == (0, "node_failure")
    assert not (rig.work / "twice").exists()


@pytest.mark.parametrize("isolation", KINDS)
def test_programs_that_watch_their_children_do_not_notice_a_freeze(make_rig, isolation):
    rig = make_rig(isolation=isolation, lease_ms=1000)
    (rig.work / "train").write_text("echo $$ >pid$1; until [ -e go ]; do sleep .05; done")
    commands = ["script -qec 'sh train 0' /dev/null", *(f"set -m; sh train {n}; exit $?" for n in (1, 2, 3))]
    attempts = [rig.launch(["bash", "-c", command]) for command in commands]
    pids = [written(rig.work / f"pid{number}") for number in range(4)]
    rig.answers_pings = False
    until(lambda: all(map(frozen, pids)))
    rig.kill_agent()
    rig.answers_pings, rig.lease_ms = True, 600_000
    rig.start().hear(agent.Ping, lambda ping: ping.number > 2)
    (rig.work / "go").touch()
    assert [rig.end(attempt).exit.code for attempt in attempts] == [0] * 4


def test_what_enters_a_task_and_runs_out_of_memory_fails_alone(make_rig):
    rig = make_rig(isolation="cgroup-v1")
    attempt = rig.launch("echo up; until [ -e go ]; do sleep .05; done")
    rig.output(attempt, until_text="up")
    rig.call(agent.StartStep, attempt, 1, ("tail", "/dev/zero"))
    assert rig.hear(agent.StepEnded).exit == agent.Exit(137, cause="out_of_memory")
    (rig.work / "go").touch()
    assert rig.end(attempt).exit.code == 0


def test_the_time_that_a_task_was_frozen_is_not_time_that_it_ran(make_rig):
    rig = make_rig(lease_ms=1000)
    attempt = rig.launch("echo $$ >pid; until [ -e go ]; do sleep .05; done; exit 3")
    pid = written(rig.work / "pid")
    rig.answers_pings = False
    until(lambda: frozen(pid))
    ages_ms = []
    for _ in range(2):
        rig.kill_agent()
        ages_ms.append(rig.start().hello.containers[0].ran_ms)
    assert 0 < ages_ms[0] == ages_ms[1]

    (rig.work / "go").touch()
    rig.kill_agent()
    rig.answers_pings = True
    exit = rig.start().end(attempt).exit
    assert (exit.cause, exit.message) == ("node_failure", "exited with code 3 just after it was thawed")


def test_a_launch_that_waited_out_the_lease_starts_nothing(make_rig):
    rig = make_rig(lease_ms=1000)
    rig.run("true")
    rig.machine.send("agent", signal.SIGSTOP)
    attempt = rig.launch("touch ran")
    time.sleep(1.3)
    rig.heard.clear()
    rig.machine.send("agent", signal.SIGCONT)
    assert attempt not in [report.attempt for report in rig.hear(agent.Hello).containers]
    assert not (rig.work / "ran").exists()


def test_each_warning_is_sent_once_and_only_an_undisturbed_end_says_so(rig):
    attempt = rig.launch("trap 'echo warned' USR1; echo up; until [ -e go ]; do sleep .05; done", warn_signal=10)
    rig.output(attempt, until_text="up")
    for number in (0, 1):
        rig.send(agent.Warn(attempt, number), agent.Warn(attempt, number))
        rig.output(attempt, until_text="warned\n" * (number + 1))
    (rig.work / "go").touch()
    assert not rig.end(attempt).exit.undisturbed
    assert rig.output(attempt).count("warned") == 2
    assert rig.run("true")[0].undisturbed


def test_a_deposed_manager_is_left(make_rig):
    rig = make_rig(start=False)
    rig.epoch = 5
    rig.start().hear(agent.Ping)
    rig.kill_agent()
    rig.epoch = 4
    assert rig.start().hello.epoch == 5
    until(lambda: "another manager has taken over" in rig.log())
    assert not any(isinstance(message, agent.Ping) for message in rig.heard)


def test_a_second_agent_in_one_home_is_refused(rig):
    assert "an agent is running" in rig.machine.treadle("agent", code=1).stderr


def test_a_full_disk_harms_no_running_task(make_rig, root):
    rig = make_rig('reserved_disk = "0M"', start=False)
    rig.home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,mode=711", "treadle", rig.home], check=True)
    try:
        attempt = rig.start().launch("read x; head -c 3000000 /dev/zero && read x", stdin="pipe")
        rig.call(agent.Write, attempt, data=b"\n")
        until(lambda: shutil.disk_usage(rig.home).free == 0)
        refused = rig.end(rig.launch("true")).exit
        assert refused.cause == "node_failure" and "No space left on device" in refused.message
        assert rig.hear(agent.Unfit).reason == "its disk is full"
        rig.call(agent.Write, attempt, data=b"\n")
        exit = rig.end(attempt).exit
        assert (exit.code, exit.message) == (0, "wrote output that its node could not store")
        rig.launched.clear()  # all have ended, and an agent whose home is unmounted loses its link
    finally:
        subprocess.run(["umount", "--lazy", rig.home], check=True)
