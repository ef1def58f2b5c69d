"""Steps. Most share one allocation of three nodes, each with 4 CPUs and 2 GPUs. What is expected was seen in Slurm."""

import hashlib
import os
import pty
import signal
import subprocess

import pytest

from tests.live.rig import ANN, BOB, PATIENCE_S, Private, alive, as_user, until, written
from tests.slurm.lab import outside_any_job
from tests.slurm.rig import TreadleSlurm
from treadle.slurm.install import write_commands

WHERE = "sh -c 'echo $SLURM_PROCID:$SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES'"


@pytest.fixture(scope="module")
def cluster(namespaces):
    with TreadleSlurm() as lab:
        lab.job = lab.out("salloc --no-shell -N3 --mincpus=4 --gres=gpu:2 --mem=1G 2>&1").split()[-1]
        yield lab
        assert not lab.cluster.faults_logged()


@pytest.fixture
def outside(cluster, tmp_path):
    cluster.work = tmp_path
    cluster.env.pop("SLURM_JOB_ID", None)
    return cluster


@pytest.fixture
def job(outside):
    """Commands find the allocation by its id alone."""
    outside.env["SLURM_JOB_ID"] = outside.job
    return outside


def lines(text):
    return sorted(text.splitlines())


def finish(process):
    stdout, stderr = process.communicate(timeout=PATIENCE_S)
    return process.returncode, stdout, stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "0:n1:0,1 1:n2:0,1 2:n3:0,1"),
        ("-N2 -n3 -x n1 --gpus-per-task=1", "0:n2:0 1:n2:1 2:n3:0"),
        ("-n3 -w n3,n1 -m cyclic --gres=none", "0:n1: 1:n3: 2:n1:"),
        ("-N2 -r1 --gpus=3", "0:n2:0,1 1:n3:0"),
    ],
)
def test_tasks_go_to_their_nodes_and_gpus(job, options, expected):
    assert lines(job.out(f"srun {options} {WHERE}")) == expected.split()


def test_a_scripts_step_has_its_variables_functions_and_limits(outside):
    script = """#!/bin/bash
        export OWN=1 MASTER_ADDR=mine; f() { env; ulimit -Ss; umask; }; export -f f; ulimit -Ss 4000; umask 027
        srun -l bash -c '[ $SLURM_PROCID != 3 ] || f'
    """
    outside.out("sbatch -W -N2 --ntasks-per-node=2 --gpus-per-task=1 -o out", input=script)
    *variables, stack, umask = (line.removeprefix("3: ") for line in (outside.work / "out").read_text().splitlines())
    env = dict(line.partition("=")[::2] for line in variables)
    expected = {"NTASKS": "4", "NODEID": "1", "LOCALID": "1", "GTIDS": "2,3", "STEP_ID": "0", "STEP_GPUS": "3"}
    expected |= {"STEP_TASKS_PER_NODE": "2(x2)", "STEP_NODELIST": "n[1-2]", "LAUNCH_NODE_IPADDR": "127.0.0.11"}
    assert {name: env[f"SLURM_{name}"] for name in expected} == expected
    assert [env[name] for name in ("OWN", "MASTER_ADDR", "TREADLE_NODE", "CUDA_VISIBLE_DEVICES")] == [
        "1",
        "mine",
        "n2",
        "3",
    ]
    assert (stack, umask) == ("4000", "0027")


def test_steps_share_out_the_gpus_and_wait_for_room(job):
    hold = "sh -c 'echo $CUDA_VISIBLE_DEVICES >> taken; until [ -e over ]; do sleep 0.05; done'"
    steps = [job.popen(f"srun -n1 -w n2 --exact --gpus=1 {hold}") for _ in range(2)]
    until(lambda: lines(written(job.work / "taken")) == ["0", "1"])
    waiter = job.popen("srun -n1 -w n2 --exact --gpus=1 echo late")
    assert "step creation temporarily disabled" in waiter.stderr.readline()
    assert "Requested nodes are busy" in job.run("srun -I -w n2 true").stderr
    assert job.out(f"srun -n1 --overlap -w n2 {WHERE}") == "0:n2:0,1\n"
    (job.work / "over").touch()
    assert [finish(step)[:2] for step in (*steps, waiter)] == [(0, ""), (0, ""), (0, "late\n")]


@pytest.mark.parametrize(
    ("words", "code", "error"),
    [
        ("-N1 -n3 sh -c 'exit $SLURM_PROCID'", 2, "srun: error: n1: task 2: Exited with exit code 2"),
        ("-N2 sh -c '[ $SLURM_PROCID = 0 ] && exit 200; kill $$'", 143, "srun: error: n2: task 1: Terminated"),
        ("-K -N2 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 99'", 143, "n1: task 0: Exited with exit code 3"),
        ("-N1 nosuch", 2, "execve(): nosuch: No such file or directory"),
        ("-N2 -o no/%t sleep 99", 1, "could not be started"),
        ("-n13 true", 1, "More processors requested than permitted"),
        ("-N1 --gpus=3 true", 1, "Invalid generic resource (gres) specification"),
        ("-N1 -w n1 --gres=gpu:v100:1 true", 1, "Invalid generic resource (gres) specification"),
        ("-N1 --gres=fpga true", 1, "Invalid generic resource (gres) specification"),
        ("-N1 --gpus=v100:1 false", 1, "n3: task 0: Exited with exit code 1"),
        ("-N4 true", 1, "Only allocated 3 nodes asked for 4"),
        ("--mpi=pmix true", 1, "Invalid MPI type 'pmix'"),
        ("--jobid=999 true", 1, "Unable to confirm allocation for job 999: Invalid job id specified"),
    ],
)
def test_failures_are_told_as_in_slurm(job, words, code, error):
    result = job.run(f"srun {words}")
    assert (result.returncode, error in result.stderr, "Traceback" in result.stderr) == (code, True, False), result


def test_a_step_that_cannot_open_its_file_gives_its_room_back(job):
    assert job.run("srun -o no/such true").stderr.endswith("Could not open stdout file: No such file or directory\n")
    job.out("srun --immediate=5 true")


def test_input_and_output_go_where_they_are_sent(job):
    assert lines(job.out("srun -l -N2 cat", input="a\nb")) == ["0: a", "0: b", "1: a", "1: b"]
    assert job.out("srun -N2 -i 1 cat", input="a\n") == "a\n"
    (job.work / "all").write_text("before\n")
    job.out("srun -N2 -o %N-%2t sh -c 'echo $SLURM_PROCID'")
    job.out("srun -N2 -l -o ./all --open-mode=append echo x")
    assert [(job.work / name).read_text() for name in ("n1-00", "n2-01")] == ["0\n", "1\n"]
    assert lines((job.work / "all").read_text()) == ["0: x", "1: x", "before"]


def test_each_rank_can_have_its_own_program(job):
    (job.work / "programs").write_text("# a comment\n1-2 echo %t %o\n* echo 'the rest'\n")
    assert lines(job.out("srun --multi-prog programs")) == ["1 0", "2 1", "the rest"]


def test_a_flood_in_both_directions_loses_nothing(job):
    data = os.urandom(12 * 2**20)
    (job.work / "data").write_bytes(data)
    assert job.out("srun -n1 cat < data | (sleep 1; sha256sum)").split()[0] == hashlib.sha256(data).hexdigest()
    assert job.out("srun -n1 yes | head -1") == "y\n"


def test_a_terminal(job):
    ours, theirs = pty.openpty()
    step = job.popen("srun -n1 --pty sh -c 'read word; stty size < /dev/tty; echo $word > word'", stdin=theirs)
    os.write(ours, b"hello\n")
    code, stdout, _ = finish(step)
    os.close(ours), os.close(theirs)
    assert (code, "0 0" in stdout, written(job.work / "word")) == (0, True, "hello")


def test_signals_reach_the_tasks_once(job):
    task = "trap 'echo got' USR1; echo $SLURM_STEP_ID; while :; do sleep 9 & wait; done"
    step = job.popen(["srun", "-n1", "sh", "-c", task])
    step_id = step.stdout.readline().strip()
    step.send_signal(signal.SIGUSR1)
    assert step.stdout.readline() == "got\n"
    job.out(f"scancel --signal=USR1 {job.job}")
    assert step.stdout.readline() == "got\n"
    job.out(f"scancel {job.job}.{step_id}")
    code, stdout, stderr = finish(step)
    assert (code, stdout, stderr.splitlines()[-1]) == (137, "", "srun: error: n1: task 0: Killed")


def test_a_cancelled_jobs_tasks_keep_their_grace(outside):
    task = "trap 'sleep 0.5; echo saved > saved; exit' TERM; echo up > up; sleep 99 & wait"
    job_id = outside.out(["sbatch", "--parsable", "--wrap", f'srun sh -c "{task}"']).strip()
    written(outside.work / "up")
    outside.out(f"scancel {job_id}")
    outside.cluster.client.wait(job_id)
    assert (outside.work / "saved").exists()


def test_a_step_outlasts_its_daemons_but_not_its_srun(job):
    count = "i=0; until [ -e over ]; do echo $((i += 1)); sleep 0.02; done; echo $i > last; cat"
    step = job.popen(["srun", "-n1", "-w", "n2", "sh", "-c", count], stdin=subprocess.PIPE)
    orphan = job.popen("exec srun -n1 -w n3 sh -c 'echo $$; exec sleep 999'")
    pid, first = orphan.stdout.readline(), os.read(step.stdout.fileno(), 2)
    cluster = job.cluster
    cluster.head.stop("manager", signal.SIGKILL)
    cluster.nodes["n2"].stop("agent", signal.SIGKILL)
    step.stdin.write("typed meanwhile\n")
    cluster.start_manager()
    cluster.nodes["n2"].start("agent")
    (job.work / "over").touch()
    code, rest, _ = finish(step)
    last = int(written(job.work / "last"))
    assert (code, (first.decode() + rest).splitlines()) == (0, [*map(str, range(1, last + 1)), "typed meanwhile"])

    job.out("srun -w n3 --overlap true")
    assert alive(pid)
    orphan.kill()
    finish(orphan)
    until(lambda: not alive(pid))
    job.out("srun true")


def test_salloc_holds_nodes_for_its_command(outside):
    result = outside.run(
        "salloc -N2 -n3 sh -c 'echo $SLURM_JOB_ID $SLURM_TASKS_PER_NODE; srun hostname | sort; exit 3'"
    )
    job_id, *rest = result.stdout.split()
    assert (result.returncode, rest) == (3, ["2,1", "n1", "n1", "n2"])
    assert result.stderr == f"salloc: Granted job allocation {job_id}\nsalloc: Relinquishing job allocation {job_id}\n"
    assert outside.cluster.client.wait(job_id).exit_code == 3


def test_srun_alone_makes_a_job_and_does_not_wait_if_told_so(outside):
    job_id, *rest = outside.out("srun -c2 sh -c 'echo $SLURM_JOB_ID $SLURM_JOB_NAME $SLURM_CPUS_PER_TASK; pwd'").split()
    assert rest == ["sh", "2", str(outside.work)]
    assert outside.cluster.client.wait(job_id).state == "finished"
    refused = outside.run("srun -I --exclusive true")
    assert refused.stderr.endswith("srun: error: Unable to allocate resources: Requested nodes are busy\n")
    assert not outside.cluster.client.jobs(states=["waiting"])


def test_the_job_ends_when_salloc_dies(outside):
    salloc = outside.popen(["salloc", "sh", "-c", "echo $SLURM_JOB_ID; read _"], stdin=subprocess.PIPE)
    job_id = salloc.stdout.readline().strip()
    salloc.kill()
    assert outside.cluster.client.wait(job_id, PATIENCE_S).state == "killed"
    finish(salloc)


def test_only_its_owner_runs_steps_in_a_job(outside):
    outside.work = outside.cluster.work
    job_id = outside.out([*as_user(ANN), "sh", "-c", "salloc --no-shell 2>&1"]).split()[-1]
    refused = outside.run([*as_user(BOB), "srun", f"--jobid={job_id}", "true"])
    outside.cluster.client.kill(job_id)
    assert (refused.returncode, refused.stderr) == (1, f"srun: error: job {job_id} belongs to {ANN}\n")


def test_a_private_manager_has_steps_too(tmp_path):
    machine = Private(tmp_path / "home", tmp_path, '[node]\nresources = "2G, 2 cpus"')
    (commands := tmp_path / "bin").mkdir()
    write_commands(commands)
    env = outside_any_job(machine.env) | {"PATH": f"{commands}:{machine.env['PATH']}"}
    try:
        line = "srun -n2 -l echo alone && salloc -Q -n2 srun -n1 srun --overlap echo nested"
        line += " && salloc -Q sbatch -Q --wrap true"
        output = subprocess.check_output(line, shell=True, env=env, cwd=tmp_path, text=True, timeout=PATIENCE_S)
    finally:
        machine.close()
    assert lines(output) == ["0: alone", "1: alone", "nested"]
