"""Scripts, arrays, gangs, checkpoints, shares and bookings."""

import sys
from functools import partial
from textwrap import dedent

from tests.live.rig import until

ALL_REDUCE = """
import os, socket, time
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if rank == 0:
    server = socket.create_server(place)
    peers = [server.accept()[0] for _ in range(size - 1)]
    total = sum(peer.recv(1)[0] for peer in peers)
    for peer in peers:
        peer.send(bytes([total]))
else:
    while (peer := socket.socket()).connect_ex(place):
        time.sleep(0.05)
    peer.send(bytes([rank]))
    total = peer.recv(1)[0]
print(rank, os.environ["LOCAL_RANK"], os.environ["NODE_RANK"], total)
"""


def test_a_slurm_script_is_copied_and_feels_at_home(private, tmp_path):
    script = tmp_path / "train.sh"
    text = """\
        #!/bin/bash
        #SBATCH -J sweep --array=3-7:2%2
        #SBATCH --mail-type=END
        #SBATCH -o %x-%3a.out
        #TREADLE --hold --env A=script --env B=script
        echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $A $B "$1"
    """
    script.write_text(dedent(text))
    done = private.treadle("submit", "--env", "B=line", "train.sh", "x y")
    assert done.stderr == ""
    job = done.stdout.strip()
    script.unlink()
    assert len(private.json("release", "--name", "sweep")) == 3
    assert private.client.wait(job).state == "finished"
    assert (tmp_path / "sweep-005.out").read_text() == f"{job} 5 script line x y\n"
    assert private.client.logs(f"{job}_7") == f"{job} 7 script line x y\n"


def test_one_failure_spares_the_rest_and_only_it_is_retried(private, tmp_path):
    (tmp_path / "lines").write_bytes(b"\xef\xbb\xbfa\r\n\r\n'b c'\r\nd\r\n")
    script = 'echo "$0"; [ "$0" != "b c" -o -e fixed ]'
    job = private.treadle("submit", "--each-line", "lines", "-o", "%t.log", "sh", "-c", script).stdout.strip()
    assert private.client.wait(job).tasks == {"done": 2, "failed": 1}
    (tmp_path / "fixed").touch()
    assert private.treadle("retry", job, "--failed").stdout == f"Job {job} runs 1 task again.\n"
    assert private.client.wait(job).tasks == {"done": 3}
    assert [(tmp_path / f"{task}.log").read_text() for task in range(3)] == ["a\n", "b c\nb c\n", "d\n"]


def test_after(private):
    client = private.client
    failed = client.wait(client.submit("false"))
    states = [client.wait(client.submit("true", after=failed.id + on)).state for on in ("", ":failure", ":either")]
    assert states[0] != "finished"
    assert states[1:] == ["finished", "finished"]


def test_change(private):
    job = private.client.submit("true", hold=True)
    private.treadle("change", job.id, "--queue", "long", "--priority", 5, "--time", "30m")
    job = private.client.job(job)
    assert (job.queue, job.priority, job.time_limit_ms, job.held) == ("root.long", 5, 1_800_000, True)


def test_a_preemptible_job_gives_way_and_runs_again(private):
    filler = private.client.submit(
        "echo $TREADLE_ATTEMPT; [ $TREADLE_ATTEMPT = 1 ] || sleep 600", gpus=4, preemptible=True
    )
    until(lambda: private.client.logs(filler))
    assert private.client.wait(private.client.submit("true", gpus=1)).state == "finished"
    assert private.client.wait(filler).state == "finished"
    assert [run.message for run in private.client.runs(filler)] == ["was preempted", ""]


def test_only_a_job_that_ends_in_time_is_backfilled(private):
    submit = partial(private.client.submit, "sleep 600", cpus=0.1, memory="100M")
    submit(gpus=3, time="1h")
    assert submit(gpus=4).state == "waiting"
    assert [submit(gpus=1, time=limit).state for limit in ("2h", "10m")] == ["waiting", "running"]


def test_a_gang_finds_itself_across_nodes(make_cluster, as_root):
    cluster = make_cluster(namespaces=True)
    cluster.add_nodes(["a", "b"])
    job = cluster.submit([sys.executable, "-c", ALL_REDUCE], tasks=4, gang=True, per_node=2)
    assert cluster.client.wait(job).state == "finished"
    assert cluster.client.logs(job) == "0 0 0 6\n1 1 0 6\n2 0 1 6\n3 1 1 6\n"


def test_a_gang_fails_and_retries_as_one(private):
    script = "[ $TREADLE_ATTEMPT = 1 ] && exit 0; [ $RANK = 1 ] && exit 3; sleep 600"
    job = private.client.wait(private.client.submit(script, tasks=2, gang=True, retries=1))
    assert job.state == "finished"
    assert [(run.task, run.attempt) for run in private.client.runs(job)] == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_a_warning_reaches_python_under_a_shell_and_the_job_is_requeued(private, tmp_path):
    program = """\
        import os, signal, sys, time
        if os.environ["TREADLE_ATTEMPT"] == "0":
            signal.signal(signal.SIGUSR1, lambda *_: sys.exit(print("saved")))
            open("up", "w").close()
            time.sleep(600)
        print("resumed")
    """
    (tmp_path / "train.py").write_text(dedent(program))
    job = private.client.submit(f"{sys.executable} train.py; true", signal="USR1@60")
    until((tmp_path / "up").exists)
    node = private.client.nodes()[0].name
    assert private.treadle("drain", node, "--evict", "--wait").stdout == "Drained.\n"
    assert private.client.job(job).state == "waiting"
    private.treadle("resume", node)
    assert private.client.wait(job).state == "finished"
    assert private.client.logs(job) == "saved\nresumed\n"


def test_shares_of_a_gpu(private):
    jobs = [private.client.submit("sleep 600", **share) for share in ({"gpus": 0.25}, {"gpu_memory": "10G"})]
    first, second = (private.client.runs(job)[0] for job in jobs)
    assert first.devices == second.devices
    assert first.size.named_milli == second.size.named_milli == (("gpu", 250),)
    assert private.treadle("jobs", "--state", "running").stdout.count("not enforced") == 2


def test_a_booking_keeps_others_out_until_it_is_cancelled(private):
    (booking,) = private.json("book", "--user", "someone", "--gpus", 4, "--for", "1h")
    job = private.client.submit("true", gpus=1)
    assert job.state == "waiting"
    assert private.json("book", "--cancel", booking["id"]) == []
    assert private.client.wait(job).state == "finished"


def test_usage_sums_what_was_held(private):
    def gpu_hours():
        return sum(spent.device_hours.get("gpu", 0) for spent in private.client.usage())

    before = gpu_hours()
    (run,) = private.client.runs(private.client.wait(private.client.submit("sleep 0.2", gpus=2)))
    assert round((gpu_hours() - before) * 3_600_000) == 2 * (run.finish_ms - run.start_ms)
    assert "GPU HOURS" in private.treadle("usage", "--last", "1h").stdout


def test_a_failed_task_is_named_by_its_index_in_the_array(private):
    job = private.client.submit("[ $TREADLE_TASK != 20 ]", array="10-30:10")
    assert private.client.wait(job).message == "task 20 exited with code 1"


def test_an_attempt_that_heeded_its_warning_says_so(private):
    script = "[ $TREADLE_ATTEMPT = 1 ] && exit; trap 'exit 0' USR1; while :; do sleep 0.05; done"
    done = private.treadle("run", "--time", 4, "--signal", "USR1@2", "--requeue", "sh", "-c", script)
    assert "will run again: was warned of its time limit" in done.stderr
