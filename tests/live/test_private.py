"""The life of a private manager."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.live.rig import Private, alive, until
from treadle import Client, TreadleError


def test_two_at_once_share_one_manager(fresh):
    both = [fresh.popen("run", "--cpus", "0.1", "--queue", "any", "sh", "-c", "echo $TREADLE_JOB") for _ in range(2)]
    assert sorted(each.communicate()[0] for each in both) == ["1\n", "2\n"]


def test_killing_the_daemons_loses_no_job_no_exit_code_and_no_output(fresh, tmp_path):
    script = "echo before; until [ -e go ]; do sleep 0.05; done; echo after; exit 9"
    running = fresh.popen("run", "sh", "-c", script)
    assert running.stdout.readline() == "before\n"
    waiting = fresh.client.submit("exit 4", after="1:either")
    running.send_signal(signal.SIGSTOP)  # or it would start another at once
    os.kill(fresh.pid(), signal.SIGKILL)
    (tmp_path / "go").touch()
    assert [job["exit_code"] for job in fresh.json("wait", 1, waiting.id, code=9)] == [9, 4]
    running.send_signal(signal.SIGCONT)
    assert (running.stdout.read(), running.wait()) == ("after\n", 9)
    running.communicate()


def test_python_starts_it_and_it_leaves_when_idle(fresh, monkeypatch):
    fresh.configure('[manager]\nidle = "500ms"')
    monkeypatch.setenv("TREADLE_HOME", str(fresh.home))
    with Client() as client:
        job = client.wait(client.submit(["sh", "-c", "sleep 1; echo hello"]))
        pid = fresh.pid()
        until(lambda: not alive(pid))
        assert client.logs(job) == "hello\n"


def test_down_leaves_tasks_running(fresh):
    assert "No private manager" in fresh.treadle("down").stdout
    fresh.treadle("submit", "sleep", 600)
    pid = fresh.pid()
    assert "1 job unfinished" in fresh.treadle("down").stdout
    until(lambda: not alive(pid))
    assert fresh.json("jobs")[0]["state"] == "running"


def test_what_stops_it_from_starting_is_said_in_one_line(fresh):
    fresh.configure("[manager]\nidel = 3")
    said = fresh.treadle("run", "true", code=1).stderr
    assert all(part in said for part in ("treadle.toml", "line 2", "idel"))
    assert said.count("\n") == 1

    fresh.configure("")
    store = fresh.home / "store.db"
    with closing(sqlite3.connect(store)) as newer:
        newer.executescript("CREATE TABLE version (number); INSERT INTO version VALUES (99)")
    assert "the store has version 99" in fresh.treadle("jobs", code=1).stderr
    store.unlink()


def test_a_home_too_deep_for_a_sockets_name(tmp_path):
    deep = Private(tmp_path / ("x" * 120), tmp_path)
    try:
        assert deep.treadle("run", "echo", "deep").stdout == "deep\n"
    finally:
        deep.close()


def test_why_tries_the_settings_that_it_runs_under(fresh):
    fresh.treadle("submit", "--queue", "any", "--hold", "true")
    answer = fresh.treadle("why", 1).stdout
    assert "treadle release 1" in answer
    assert "edited" not in answer


def test_a_node_with_no_agent_to_vouch_says_what_to_do_and_starts_no_private_manager(tmp_path, monkeypatch):
    (tmp_path / "cluster").touch()
    for name in ("TREADLE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr("treadle.client.connection.RETRY_FOR_S", 0)
    with pytest.raises(TreadleError, match="start one, or use `treadle login`"):
        Client().jobs()
