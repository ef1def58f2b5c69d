"""Starting, reading and stopping, on a node with no isolation."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live.rig import alive, until, written
from treadle.protocol import agent
from treadle.protocol.program import Window

PATH = {"PATH": "/usr/bin:/bin"}
OWN = ("TREADLE_DEVICES", "TREADLE_MARK", "TREADLE_WORK", "TREADLE_SET")


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_arguments_and_variables_arrive_exactly(request, make_rig, shell):
    prefix = []
    if shell != "sh":  # as on Red Hat
        request.getfixturevalue("root")
        prefix = ["unshare", "--mount", "sh", "-c", 'mount --bind /bin/bash /bin/sh && exec "$@"', "sh"]
    rig = make_rig(prefix=prefix)
    odd = 'it\'s "$HOME" `x` \\ \n é *'
    env = PATH | {"ODD": odd, "BASH_FUNC_module%%": "() { :; }", "a.b": "1", "IFS": "x", "OPTIND": "no", "EMPTY": ""}
    env |= {"UID": "7", "at": "home"}
    attempt = rig.launch(("env", "-0"), env=env)
    seen = dict(pair.split("=", 1) for pair in rig.output(attempt).split("\0")[:-1])
    assert {name: seen[name] for name in env} == env
    assert set(seen) - {*env, "SHLVL", "_"} == {"PWD", "OMP_NUM_THREADS", *OWN}
    assert rig.run(("printf", "[%s]", odd, "", "-n"), launch={"arguments": ("own",)})[1] == f"[{odd}][][-n][own]"


def test_a_task_inherits_nothing_of_the_agents(make_rig):
    with Path(__file__).open() as leaked:
        rig = make_rig(start=False, prefix=["nohup"]).start(pass_fds=[leaked.fileno()])
    _, text = rig.run("pwd; umask; ls /proc/$$/fd; grep -E 'Sig(Ign|Blk)' /proc/self/status", umask=0o027)
    *facts, _, blocked, _, ignored = text.split()
    assert facts == [str(rig.work), "0027", "0", "1", "2"]
    assert (int(blocked, 16) | int(ignored, 16)) & (2**31 - 1) == 0


@pytest.mark.parametrize(
    ("argv", "options", "code", "cause"),
    [
        (["nope"], {}, 127, "nope: command not found"),
        (["cd"], {}, 127, "cd: command not found"),
        (["./nope"], {}, 127, "./nope: no such file"),
        (["/etc/passwd"], {}, 126, "/etc/passwd: not an executable file"),
        (["/etc"], {}, 126, "/etc: not an executable file"),
        (["true"], {"cwd": "/no/such"}, 1, "/no/such: no such folder on rig"),
        (["true"], {"launch": {"stdout": "/proc/no/log"}}, 1, "/proc/no/log: cannot write to this file"),
        (["s"], {"script": b"#!/no/python\n"}, 127, "/no/python: no such file"),
    ],
)
def test_what_keeps_a_task_from_starting_is_named(rig, argv, options, code, cause):
    exit, text = rig.run(argv, **options)
    public = cause if code == 1 else cause.rpartition("/")[2]  # of a command, only the program's name
    assert (exit.code, exit.message, exit.cause) == (code, f"could not start: {public}", "not_started")
    assert text == ("" if public == cause else f"treadle: {cause}\n")


@pytest.mark.parametrize(("command", "code"), [("exit 3", 3), ("kill -SEGV $$", 139), ("trap 'exit 4' 15; kill 0", 4)])
def test_exit_codes_are_a_shells(rig, command, code):
    exit, text = rig.run(command)
    assert (exit.code, text) == (code, "")


@pytest.mark.parametrize("first", [b"", b"#!/bin/sh -e\n", b"#! /usr/bin/env sh\r\n"])
def test_a_script_runs_under_its_interpreter(rig, first):
    assert rig.run(("train.sh", "a b"), script=first + b'echo "$1"\n')[1] == "a b\n"


@pytest.mark.parametrize("tasks", ["1", "10000"])
def test_opening_dev_stderr_anew_loses_nothing(rig, tasks):
    launch = {"env": {"TREADLE_TASKS": tasks}}
    assert rig.run("echo a >/dev/stderr; echo b >/dev/stderr", launch=launch)[1] == "a\nb\n"


def test_a_reader_is_told_that_a_task_emptied_its_log(rig):
    attempt = rig.launch("echo first; read x; echo b >$TREADLE_WORK/../stdout", stdin="pipe")
    rig.output(attempt, until_text="first\n")
    rig.call(agent.Write, attempt, close=True)
    rig.end(attempt)
    got = rig.call(agent.Read, attempt, stdout_offset=6)
    assert (got.stdout, 6 + len(got.stdout) + got.stdout_shift) == (b"\n[treadle: the task emptied this log]\n", 0)


def test_a_users_file_is_appended_to_and_each_attempt_reads_its_own_part(rig):
    log = rig.work / "new folder/train.log"
    files = {"stdout": str(log), "stderr": str(log)}
    assert rig.run("echo one; echo two >&2", launch=files)[1] == "one\ntwo\n"
    assert rig.run("echo three", launch=files)[1] == "three\n"
    assert log.read_text() == "one\ntwo\nthree\n"


def test_a_flood_keeps_its_start_and_its_end(rig):
    attempt = rig.launch("echo begin; yes | head -c 20000000; echo end; read x", stdin="pipe")
    log = rig.home / f"containers/{attempt.job}.0.0/stdout"
    until(lambda: log.exists() and log.stat().st_size > 20e6 and log.stat().st_blocks * 512 <= 3 * 2**20)
    rig.call(agent.Write, attempt, close=True)
    kept, _, release_drivers = rig.output(attempt).partition("\n[treadle: ")
    dropped, _, tail = release_drivers.partition(" bytes were dropped (node.logs.limit)]\n")
    assert kept.startswith("begin\n") and tail.endswith("y\nend\n") and "\0" not in kept + tail
    assert len(kept) + int(dropped.replace(",", "")) + len(tail) == 20_000_010


def test_repeated_messages_do_no_harm(rig):
    launch = rig.describe("echo once >>marks; cat", stdin="pipe")
    rig.send(launch, launch)
    for data, offset in ((b"abc", 0), (b"abc", 0), (b"bcde", 1)):
        assert not rig.call(agent.Write, launch.attempt, data=data, offset=offset).error
    rig.call(agent.Write, launch.attempt, close=True)
    rig.end(launch.attempt)
    rig.send(launch, agent.Noted(launch.attempt), agent.Noted(launch.attempt))
    assert rig.output(launch.attempt) == "abcde"
    assert (rig.work / "marks").read_text() == "once\n"


def test_a_stop_that_overtakes_its_launch_wins(rig):
    launch = rig.describe("sleep 600")
    rig.send(launch, agent.Stop(launch.attempt, 600_000))
    assert rig.end(launch.attempt).exit.code in (None, 143)


def test_a_stop_gives_a_program_under_a_shell_its_grace(rig):
    program = "import signal,time; signal.signal(15, lambda *_: (time.sleep(.3), print('saved'), exit())); print('up')"
    attempt = rig.launch(f'{sys.executable} -uc "{program}; time.sleep(600)"; echo never')
    rig.output(attempt, until_text="up\n")
    rig.send(agent.Stop(attempt, 600_000))
    assert rig.output(attempt) == "up\nsaved\n"


def test_what_outstays_the_grace_is_killed(rig):
    attempt = rig.launch("trap '' TERM; echo up; sleep 600")
    rig.output(attempt, until_text="up")
    rig.send(agent.Stop(attempt, 600_000), agent.Stop(attempt, 100))
    assert rig.end(attempt).exit.code == 137


@pytest.mark.parametrize("shell", ["", "trap : EXIT;"])  # with a trap, bash catches the signal only to die of it
def test_a_warning_reaches_python_under_a_shell_once(rig, shell):
    program = "import signal,time; signal.signal(10, lambda *_: (time.sleep(.1), print('saved'))); print('up')"
    attempt = rig.launch(
        ("bash", "-c", f'{shell} {sys.executable} -uc "{program}; time.sleep(600)"; :'), warn_signal=10
    )
    rig.output(attempt, until_text="up\n")
    rig.send(agent.Warn(attempt), agent.Warn(attempt))
    rig.output(attempt, until_text="saved\n")
    rig.send(agent.Stop(attempt, 600_000))
    assert rig.output(attempt) == "up\nsaved\n"


def test_a_port_is_free_and_reported(make_rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        first = taken.getsockname()[1]
        rig = make_rig(f"first_port = {first}\nlast_port = {first}")
        wish = {"port_variables": ("A", "B")}
        assert rig.run("true", launch=wish)[0].message == f"found no free port from {first} to {first}"
    attempt = rig.launch("echo $A $B; sleep 600", launch=wish)
    assert rig.hear(agent.Report, lambda report: report.attempt == attempt).port == first
    rig.output(attempt, until_text=f"{first} {first}")
    assert rig.run("true", launch=wish)[0].cause == "node_failure"


def test_a_terminal_has_a_size_and_takes_ctrl_c(rig):
    attempt = rig.launch(
        "stty size; read x; stty size </dev/tty; exec sleep 600", stdin="terminal", window=Window(10, 20)
    )
    rig.output(attempt, until_text="10 20")
    rig.call(agent.Write, attempt, data=b"\n", window=Window(30, 40))
    rig.output(attempt, until_text="30 40")
    rig.call(agent.Write, attempt, data=b"\x03")
    assert rig.end(attempt).exit.code == 128 + signal.SIGINT


def test_a_process_enters_a_task_and_ends_with_it(rig):
    attempt = rig.launch("echo up; sleep 600", env=PATH | {"WORD": "hello"})
    rig.output(attempt, until_text="up")
    rig.call(agent.StartStep, attempt, 1, ("sh", "-c", "echo $WORD; cat; exit 5"))
    rig.call(agent.Write, attempt, 1, b"there", close=True)
    assert rig.output(attempt, 1) == "hello\nthere"
    assert rig.call(agent.Read, attempt, 1).exit_code == 5
    rig.call(agent.StartStep, attempt, 2, ("nope",))
    assert rig.output(attempt, 2) == "treadle: nope: command not found\n"
    rig.kill_agent()  # the next tells the manager again, which may not have heard
    rig.start()
    ends = {rig.hear(agent.StepEnded, lambda end, step=step: end.step == step).exit for step in (1, 2)}
    assert ends == {agent.Exit(5), agent.Exit(127, cause="not_started")}
    rig.call(agent.StartStep, attempt, 3, ("sh", "-c", "echo $$ >entered; exec sleep 600"))
    pid = written(rig.work / "entered")
    rig.send(agent.Stop(attempt, 0))
    rig.end(attempt)
    assert not alive(pid)
    rig.send(agent.Noted(attempt))
    assert rig.call(agent.Read, attempt, 3).ended
    assert rig.call(agent.StartStep, attempt, 4, ("true",)).error


def test_a_hung_mount_blocks_only_its_tasks(rig, root, needs):
    needs(Path("/dev/fuse").exists(), "FUSE")
    hung = rig.work / "hung"
    earlier = rig.launch("echo written", launch={"stdout": f"{hung}/log"})
    rig.end(earlier)
    with Path("/dev/fuse").open("r+b", buffering=0) as server:  # which never answers
        options = f"fd={server.fileno()},rootmode=40000,user_id=0,group_id=0"
        subprocess.run(
            ["mount", "-i", "-t", "fuse", "-o", options, "hung", hung], pass_fds=[server.fileno()], check=True
        )
        try:
            stuck = [rig.launch("true", cwd=f"{hung}/x"), rig.launch("true", launch={"stdout": f"{hung}/log"})]
            rig.send(agent.Read(0, earlier, 0))
            assert rig.run("echo fine")[1] == "fine\n"
            assert not any(rig.call(agent.Read, attempt).ended for attempt in stuck)
            rig.send(*(agent.Stop(attempt, 0) for attempt in stuck))
            assert [rig.end(attempt).exit.code for attempt in stuck] == [137, 137]
        finally:
            subprocess.run(["umount", "--lazy", "--no-canonicalize", hung], check=True)
    assert rig.hear(agent.Done, lambda answer: answer.call == 0).error
