"""`run`, `submit` and their companions, on one machine."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys

import pytest

from tests.live.rig import alive, until, written
from treadle import InputError, Refused


def test_run_behaves_like_the_command(private, tmp_path):
    script = 'pwd; echo "$GREETING $TREADLE_TASK $TREADLE_ATTEMPT"; cat; umask; echo oops >&2; exit 7'
    done = private.treadle("run", "sh", "-c", script, env={"GREETING": "a b"}, input="fed\n", umask=0o027, code=7)
    assert done.stdout == f"{tmp_path}\na b 0 0\nfed\n0027\n"
    assert done.stderr == "oops\n"


def test_much_input_and_output_arrive_whole(private):
    text = "".join(f"{number}\n" for number in range(200_000))
    assert private.treadle("run", "cat", input=text).stdout == text


def test_output_comes_as_it_is_written_and_ctrl_c_stops_the_job(private):
    running = private.popen("run", "sh", "-c", "sleep 600 & echo $!; wait", preexec_fn=lambda: signal.signal(2, 0))
    pid = running.stdout.readline()
    running.send_signal(signal.SIGINT)
    running.communicate()
    assert running.returncode == 130
    assert not alive(pid)


def test_a_killed_client_takes_its_job_with_it(private):
    running = private.popen("run", "sh", "-c", "echo $TREADLE_JOB; exec sleep 600")
    job = running.stdout.readline().strip()
    running.kill()
    running.communicate()
    assert private.client.wait(job).message == "the client that ran it has gone"


def test_tasks_lines_are_kept_whole_and_labelled(private):
    script = "printf a; sleep 0.1; echo b$TREADLE_TASK"
    assert sorted(private.treadle("run", "-n3", "--label", "sh", "-c", script).stdout.splitlines()) == [
        f"{task}: ab{task}" for task in range(3)
    ]


def test_the_second_waits_for_room_and_says_why(private):
    first = private.client.submit("sleep 600", cpus=4)
    second = private.popen("run", "echo", "in")
    assert " waits: " in second.stderr.readline()
    assert private.client.jobs(states=["waiting"])[0].message
    private.client.kill(first)
    assert second.communicate()[0] == "in\n"


def test_submit_wait_logs_jobs(private):
    job = private.treadle(
        "submit", "--name", "\x1b[2Jx", "--retries", 1, "sh", "-c", "echo try $TREADLE_ATTEMPT; exit 3"
    )
    job = job.stdout.strip()
    assert private.json("wait", job, code=3)[0]["state"] == "failed"
    assert private.treadle("logs", job).stdout == "try 0\ntry 1\n"
    last = json.loads(private.treadle("logs", "--json", job).stdout.splitlines()[-1])
    assert last == {"task": 0, "attempt": 1, "stream": "stdout", "text": "try 1\n"}
    assert [(run["attempt"], run["exit_code"]) for run in private.json("tasks", job)] == [(0, 3), (1, 3)]
    assert r"\x1b[2Jx" in private.treadle("jobs", job).stdout
    assert [queue["queue"] for queue in private.json("queues")] == ["root", "root.default", "root.long"]


def test_kill_leaves_no_process(private, tmp_path):
    job = private.client.submit("trap '' TERM; setsid sleep 600 & echo $! $$ > pids; sleep 600", grace="100ms")
    pids = written(tmp_path / "pids").split()
    assert private.json("kill", job.id) == [job.id]
    assert not any(map(alive, pids))
    assert private.client.job(job).state == "killed"


def test_time_limit(private):
    assert "time limit" in private.treadle("run", "--time", "300ms", "sleep", 600, code=143).stderr


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["run", "no-such-command"], 127, "no-such-command: command not found"),
        (["submit", "no-such-command"], 2, "no-such-command: command not found"),
        (["run", "--memory", "-1G", "true"], 2, "--memory: '-1G' is not a size"),
        (["run", "--memory", "9G", "true"], 1, "9 GiB"),
        (["logs", "12x"], 1, "there is no job 12x"),
        (["kill"], 2, "name some jobs"),
    ],
)
def test_bad_input_gets_one_line(private, words, code, cause):
    said = private.treadle(*words, code=code).stderr
    assert cause in said
    assert said.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tasks": 3, "array": "1-2"}, "-n gives 3 and --array gives 2"),
        ({"tasks": 100_001}, "manager.max_tasks"),
        ({"tasks": -1}, "tasks"),
        ({"per_node": 2, "tasks": 2}, "needs --gang"),
        ({"per_node": 2, "tasks": 3, "gang": True}, "3 tasks cannot be laid out with 2 on each node"),
        ({"max_running": 1, "tasks": 2, "gang": True}, "only 1 may run at once"),
        ({"gpus": 1.5}, "neither a share of one nor a whole number"),
        ({"output": "%q.log"}, "%q means nothing"),
        ({"queue": "lnog"}, "lnog"),
        ({"queue": "long", "time": "2h"}, "1 h"),
        ({"after": "999999"}, "there is no job 999999"),
        ({"where": "a = = b"}, "--where"),
        ({"env": {"A": "\0"}}, "env"),
        ({"env": {"A": "\udcff"}}, "not UTF-8"),
        ({"script": b"x" * 2**23}, "the limit is 8"),
    ],
)
def test_a_bad_request_makes_no_job(private, options, cause):
    before = private.client.jobs(limit=1)
    with pytest.raises((InputError, Refused), match=cause):
        private.client.submit("true", **options)
    assert private.client.jobs(limit=1) == before


def test_a_terminal(private):
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "rows", "31", "cols", "97"], stdin=theirs, check=True)
    running = private.popen("run", "--gpus", 1, "--pty", "sh", stdin=theirs)
    os.write(ours, b"stty size; echo gpu=$GPUS; exit 5\n")
    shown = running.communicate()[0]
    assert (running.returncode, "31 97" in shown, "gpu=0" in shown) == (5, True, True)
    os.close(ours)
    os.close(theirs)


def test_exec_enters_the_task(private, tmp_path):
    job = private.client.submit("echo $GPUS > up; sleep 600", gpus=2)
    gpus = written(tmp_path / "up")
    done = private.treadle("exec", job.id, "--", "sh", "-c", "echo $GPUS $TREADLE_JOB; cat; exit 4", input="hi", code=4)
    assert done.stdout == f"{gpus} {job.id}\nhi"
    left = private.popen("exec", job.id, "--", "sh", "-c", "echo in >entered; sleep 600")
    written(tmp_path / "entered")
    private.client.kill(job)
    private.client.wait(job)
    left.wait()
    (run,) = private.client.runs(job)
    assert (run.cause, [step.cause for step in run.steps]) == ("killed", ["exited", "killed"])
    assert (run.steps[0].command, run.steps[0].exit_code) == ("sh -c 'echo $GPUS $TREADLE_JOB; cat; exit 4'", 4)


def test_a_port_is_granted_and_announced(private):
    serve = """if True:
        import os, socket
        server = socket.create_server(("127.0.0.1", int(os.environ["TREADLE_PORT"])))
        print(flush=True)
        server.accept()
    """
    running = private.popen("run", "--port", sys.executable, "-c", serve)
    host, port = next(line for line in running.stderr if "reached at" in line).split()[-1].split(":")
    running.stdout.readline()
    assert host == "127.0.0.1"
    socket.create_connection((host, int(port))).close()
    running.communicate()
    assert running.returncode == 0


def test_a_flood_and_a_stalled_reader_hurt_nobody(private):
    flood = private.client.submit("head -c 100000000 /dev/zero; sleep 600")
    stalled = private.client.output(flood, follow=True)
    next(stalled)
    assert private.treadle("run", "echo", "fine").stdout == "fine\n"
    stalled.close()


def test_devices_are_granted_and_their_health_is_shown(private):
    job = private.client.submit("sleep 600", devices={"nec.com/ve": 1})
    (held,) = private.client.runs(job)[0].devices
    other = 1 - int(held.rpartition("=")[2])
    private.tree.set_vector_engine(other, os_state=1)
    until(lambda: any(not device.healthy for device in private.client.nodes()[0].devices))
    table = private.treadle("nodes").stdout
    assert "0 of 2 nec.com/ve" in table
    assert "1 nec.com/ve failed: OFFLINE" in table
    assert private.client.nodes()[0].isolation in table
    waiting = private.client.submit("true", devices={"nec.com/ve": 1})
    assert waiting.state == "waiting"
    private.tree.set_vector_engine(other, os_state=0)
    assert private.client.wait(waiting).state == "finished"


def test_gpus_bring_their_part_of_the_node(private):
    size = private.client.runs(private.client.wait(private.client.submit("true", gpus=2)))[0].size
    assert (size.memory_mib, size.cpu_milli) == (4096, 2000)


def test_an_attribute_starts_the_job_that_waits_for_it(private):
    client = private.client
    job = client.submit("true", where="colour = red and cuda >= 12.2")
    assert "colour" in job.warnings[0]
    host = client.nodes()[0].name
    private.treadle("attributes", "add", f"{host}:colour=red,cuda(version)=12.10")
    assert client.wait(job).state == "finished"
    assert private.treadle("attributes", "match", "colour").stdout == f"{host}\n"
    assert client.attribute_values("colour") == {"rm.yarn.io/colour": {host: "red"}}
    client.remove_attributes({host: "colour"})
    assert "colour" in client.job(client.submit("true", where="colour = red")).message


def test_a_deleted_working_folder_is_named_as_the_cause(private, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(InputError, match="the current folder has been deleted"):
        private.client.submit("true")


@pytest.mark.parametrize(("image", "setting"), [("x.sif", "apptainer"), ("x", "engine")])
def test_a_job_whose_image_no_node_can_run_tries_each_once(make_cluster, image, setting):
    cluster = make_cluster()
    cluster.add_nodes(["a", "b"], f'[node.images]\n{setting} = "/absent/{"podman" if image == "x" else setting}"')
    job = cluster.client.wait(cluster.submit("true", image=image))
    assert job.state == "failed" and "/absent/" in job.message
    assert sorted(run.node for run in cluster.client.runs(job)) == ["a", "b"]
