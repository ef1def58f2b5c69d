"""What becomes of tasks when their agent dies, is paused, or hears nothing."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from msgspec.structs import replace

from tests.live.rig import alive, frozen, until, written
from treadle.protocol import agent
from treadle.protocol.program import Window

KINDS = ["none", "cgroup-v1"]


@pytest.mark.parametrize("isolation", KINDS)
def test_a_new_agent_adopts_what_runs_and_reports_what_ended(make_bench, isolation):
    bench = make_bench(isolation=isolation)
    ending = bench.launch("echo $$ >ending; until [ -e go ]; do sleep .05; done; seq 100000; exit 7")
    reading = bench.launch("echo up; cat", stdin="pipe")
    typing = bench.launch("echo up; read x; echo got $x", stdin="terminal")
    staying = bench.launch("setsid sleep 600 & echo $! >daemon; sleep 600")
    unnoted = bench.launch("nope")
    ending_pid, daemon = written(bench.work / "ending"), written(bench.work / "daemon")
    bench.call(agent.Write, reading, data=b"ab", offset=0)
    bench.output(typing, until_text="up")
    before = bench.end(unnoted).exit
    bench.kill_agent()
    (bench.work / "go").touch()
    until(lambda: not alive(ending_pid))

    assert {report.attempt for report in bench.start().hello.containers} == set(bench.launched)
    assert bench.end(ending).exit.code == 7
    assert bench.output(ending).split() == [str(number) for number in range(1, 100_001)]
    assert replace(bench.end(unnoted).exit, ago_ms=0) == replace(before, ago_ms=0)
    bench.call(agent.Write, reading, data=b"abcd", offset=0, close=True)
    assert bench.output(reading) == "up\nabcd"
    bench.call(agent.Write, typing, data=b"it\n")
    assert "got it" in bench.output(typing)
    bench.send(agent.Stop(staying, 600_000))
    assert bench.end(staying).exit.code == 143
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


def test_an_old_kernel_or_a_python_built_for_one_will_do(make_bench):
    bench = make_bench(start=False)
    (bench.folder / "sitecustomize.py").write_text(LACKING)
    bench.machine.env["PYTHONPATH"] = f"{bench.folder}:{os.environ.get('PYTHONPATH', '')}"
    assert bench.start().run("exit 3")[0].code == 3
    bench.output(bench.launch("stty size </dev/tty", stdin="terminal", window=Window(10, 20)), until_text="10 20")
    attempt = bench.launch("echo up; read x; exit 4", stdin="pipe")
    bench.output(attempt, until_text="up")
    bench.kill_agent()
    bench.start().call(agent.Write, attempt, close=True)
    assert bench.end(attempt).exit.code == 4


def test_a_task_that_went_down_with_its_machine_is_a_node_failure(make_bench):
    bench = make_bench()
    attempt = bench.launch("echo $PPID >wrapper; sleep 600")
    wrapper = int(written(bench.work / "wrapper"))
    bench.kill_agent()
    os.killpg(wrapper, signal.SIGKILL)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as heir:  # of its pid, as it were
        (bench.home / "containers/1.0.0/status").write_text(f"pid {heir.pid}\n")
        (bench.home / "containers/2.0.0").mkdir()  # the agent was cut off before it wrote a record
        exit = bench.start().end(attempt).exit
        assert heir.poll() is None
    assert (exit.code, exit.cause, len(bench.hello.containers)) == (None, "node_failure", 1)


@pytest.mark.parametrize(
    ("isolation", "outage"), [("none", "dead"), ("cgroup-v1", "paused"), ("none", "unanswered"), ("none", "no warden")]
)
def test_tasks_freeze_when_the_lease_ends_and_those_still_wanted_thaw(make_bench, isolation, outage):
    bench = make_bench(isolation=isolation, lease_ms=3000)
    wanted = bench.launch("setsid sleep 600 & echo $$ $! >wanted; until [ -e go ]; do sleep .05; done")
    given_up = bench.launch("echo $$ >given-up; until [ -e go ]; do sleep .05; done; touch twice")
    bench.launch("echo $$ >free; sleep 600", keep_running=True)
    pids = [*written(bench.work / "wanted").split(), written(bench.work / "given-up")]
    free = written(bench.work / "free")
    if outage == "no warden":
        os.kill(int(first := written(bench.home / "warden")), signal.SIGKILL)
        until(lambda: written(bench.home / "warden") != first)
    if outage == "unanswered":
        bench.answers_pings = False
    else:
        bench.machine.send("agent", signal.SIGSTOP if outage == "paused" else signal.SIGKILL)
    until(lambda: all(map(frozen, pids)))
    assert alive(free) and not frozen(free)

    (bench.work / "go").touch()
    bench.kill_agent()
    bench.answers_pings, bench.abandoned = True, (given_up,)
    bench.start()
    assert (bench.end(wanted).exit.code, bench.end(given_up).exit.cause) == (0, "node_failure")
    assert not (bench.work / "twice").exists()


@pytest.mark.parametrize("isolation", KINDS)
def test_programs_that_watch_their_children_do_not_notice_a_freeze(make_bench, isolation):
    bench = make_bench(isolation=isolation, lease_ms=1000)
    (bench.work / "train").write_text("echo $$ >pid$1; until [ -e go ]; do sleep .05; done")
    commands = ["script -qec 'sh train 0' /dev/null", *(f"set -m; sh train {n}; exit $?" for n in (1, 2, 3))]
    attempts = [bench.launch(["bash", "-c", command]) for command in commands]
    pids = [written(bench.work / f"pid{number}") for number in range(4)]
    bench.answers_pings = False
    until(lambda: all(map(frozen, pids)))
    bench.kill_agent()
    bench.answers_pings, bench.lease_ms = True, 600_000
    bench.start().hear(agent.Ping, lambda ping: ping.number > 2)
    (bench.work / "go").touch()
    assert [bench.end(attempt).exit.code for attempt in attempts] == [0] * 4


def test_what_enters_a_task_and_runs_out_of_memory_fails_alone(make_bench):
    bench = make_bench(isolation="cgroup-v1")
    attempt = bench.launch("echo up; until [ -e go ]; do sleep .05; done")
    bench.output(attempt, until_text="up")
    bench.call(agent.StartStep, attempt, 1, ("tail", "/dev/zero"))
    assert bench.hear(agent.StepEnded).exit == agent.Exit(137, cause="out_of_memory")
    (bench.work / "go").touch()
    assert bench.end(attempt).exit.code == 0


def test_the_time_that_a_task_was_frozen_is_not_time_that_it_ran(make_bench):
    bench = make_bench(lease_ms=1000)
    attempt = bench.launch("echo $$ >pid; until [ -e go ]; do sleep .05; done; exit 3")
    pid = written(bench.work / "pid")
    bench.answers_pings = False
    until(lambda: frozen(pid))
    ages_ms = []
    for _ in range(2):
        bench.kill_agent()
        ages_ms.append(bench.start().hello.containers[0].ran_ms)
    assert 0 < ages_ms[0] == ages_ms[1]

    (bench.work / "go").touch()
    bench.kill_agent()
    bench.answers_pings = True
    exit = bench.start().end(attempt).exit
    assert (exit.cause, exit.message) == ("node_failure", "exited with code 3 just after it was thawed")


def test_a_launch_that_waited_out_the_lease_starts_nothing(make_bench):
    bench = make_bench(lease_ms=1000)
    bench.run("true")
    bench.machine.send("agent", signal.SIGSTOP)
    attempt = bench.launch("touch ran")
    time.sleep(1.3)
    bench.heard.clear()
    bench.machine.send("agent", signal.SIGCONT)
    assert attempt not in [report.attempt for report in bench.hear(agent.Hello).containers]
    assert not (bench.work / "ran").exists()


def test_each_warning_is_sent_once_and_only_an_undisturbed_end_says_so(bench):
    attempt = bench.launch("trap 'echo warned' USR1; echo up; until [ -e go ]; do sleep .05; done", warn_signal=10)
    bench.output(attempt, until_text="up")
    for number in (0, 1):
        bench.send(agent.Warn(attempt, number), agent.Warn(attempt, number))
        bench.output(attempt, until_text="warned\n" * (number + 1))
    (bench.work / "go").touch()
    assert not bench.end(attempt).exit.undisturbed
    assert bench.output(attempt).count("warned") == 2
    assert bench.run("true")[0].undisturbed


def test_a_deposed_manager_is_left(make_bench):
    bench = make_bench(start=False)
    bench.epoch = 5
    bench.start().hear(agent.Ping)
    bench.kill_agent()
    bench.epoch = 4
    assert bench.start().hello.epoch == 5
    until(lambda: "another manager has taken over" in bench.log())
    assert not any(isinstance(message, agent.Ping) for message in bench.heard)


def test_a_second_agent_in_one_home_is_refused(bench):
    assert "an agent is running" in bench.machine.treadle("agent", code=1).stderr


def test_a_full_disk_harms_no_running_task(make_bench, root):
    bench = make_bench('reserved_disk = "0M"', start=False)
    bench.home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,mode=711", "treadle", bench.home], check=True)
    try:
        attempt = bench.start().launch("read x; head -c 3000000 /dev/zero && read x", stdin="pipe")
        bench.call(agent.Write, attempt, data=b"\n")
        until(lambda: shutil.disk_usage(bench.home).free == 0)
        refused = bench.end(bench.launch("true")).exit
        assert refused.cause == "node_failure" and "No space left on device" in refused.message
        assert bench.hear(agent.Unfit).reason == "its disk is full"
        bench.call(agent.Write, attempt, data=b"\n")
        exit = bench.end(attempt).exit
        assert (exit.code, exit.message) == (0, "wrote output that its node could not store")
        bench.launched.clear()  # all have ended, and an agent whose home is unmounted loses its link
    finally:
        subprocess.run(["umount", "--lazy", bench.home], check=True)
