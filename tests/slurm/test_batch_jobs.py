"""Batch jobs on three real nodes, through the manager's own operations."""

import re

import pytest
from msgspec.structs import replace

from tests.live.rig import TREADLE, until, written
from treadle import Refused
from treadle.client.submission import submit_request
from treadle.protocol.batch import BatchJob
from treadle.protocol.client import Requeue, Selection


@pytest.fixture
def client(lab):
    return lab.cluster.client


@pytest.fixture
def sbatch(lab, client):
    def submit(script, batch=BatchJob(), **options):  # noqa: B008
        options = {"chdir": lab.work, "memory": "100M", "output": "%A_%a.out" if batch.elements else "%j.out"} | options
        request = submit_request(["job.sh"], script=f"#!/bin/sh\n{script}".encode(), **options)
        return client.connection.submit(replace(request, batch=batch))

    return submit


def test_the_script_runs_once_and_writes_to_its_file_and_its_log(lab, client, sbatch):
    script = "echo $SLURM_NODELIST $SLURMD_NODENAME $SLURM_TASKS_PER_NODE $SLURM_GPUS_ON_NODE ${RANK-none}; exit 3"
    (lab.work / "out").write_text("from an earlier job\n")
    job = client.wait(sbatch(script, BatchJob((2, 2, 1)), gpus=2, cpus=2, output="out"))
    assert (job.state, job.exit_code) == ("failed", 3)
    assert (lab.work / "out").read_text() == client.logs(job) == "n[1-3] n1 2(x2),1 2 none\n"


def test_each_element_of_an_array_is_a_job_with_names_of_its_own(lab, client, sbatch):
    script = "echo $SLURM_ARRAY_TASK_ID $((SLURM_ARRAY_JOB_ID - SLURM_JOB_ID)); [ $SLURM_ARRAY_TASK_ID != 5 -o -e go ]"
    array = sbatch(script, BatchJob(elements=(1, 5, 7, 9)), hold=True).id
    after = sbatch("true", after=f"{array}:failure")
    client.kill(f"{array}_7")
    client.change(array, held=False)
    assert (client.wait(array).state, client.wait(after).state) == ("failed", "finished")
    assert [client.job(f"{array}_{index}").state for index in (1, 5, 7, 9)] == [
        "finished",
        "failed",
        "killed",
        "finished",
    ]
    assert client.logs(array) == "1 3\n5 2\n9 0\n"
    assert client.logs(array, task=5) == client.logs(f"{array}_5") == (lab.work / f"{array}_5.out").read_text()
    (lab.work / "go").touch()
    client.retry(array, failed_only=True)
    assert client.wait(array).state == "finished"
    assert [len(client.runs(f"{array}_{index}")) for index in (1, 5, 7)] == [1, 2, 1]


def test_elements_wait_for_their_counterparts_and_singletons_for_their_namesakes(client, sbatch):
    first = sbatch("exit $SLURM_ARRAY_TASK_ID", BatchJob(elements=(0, 1)), hold=True, name="same").id
    second = sbatch("true", BatchJob(elements=(0, 1), after_corresponding=(first,))).id
    last = sbatch("true", BatchJob(singleton=True), name="same")
    assert f"{first}_*" in client.job(last).message
    client.change(first, held=False)
    assert [client.wait(f"{second}_{index}").state for index in (0, 1)] == ["finished", "killed"]
    assert client.wait(last).state == "finished"


def test_an_array_that_is_refused_leaves_no_element(client, sbatch):
    before = client.jobs(limit=1)
    with pytest.raises(Refused, match="no node has that much"):
        sbatch("true", BatchJob(elements=(0, 1)), cpus=1000)
    assert client.jobs(limit=1) == before


def test_a_requeued_job_keeps_its_id_and_its_output(lab, client, sbatch):
    job = sbatch('echo "start $SLURM_RESTART_COUNT"; [ "$SLURM_RESTART_COUNT" ] || sleep 600', BatchJob((1, 1)))
    written(lab.work / f"{job.id}.out")
    again = Requeue(Selection((job.id,)), attempt=0)
    client.connection.call(again)
    assert client.wait(job).state == "finished"
    client.connection.call(again)
    assert client.job(job).state == "finished"
    assert (lab.work / f"{job.id}.out").read_text() == "start \nstart 1\n"


def test_a_node_speaks_for_an_admin_only_about_the_job_that_it_runs(lab, client, sbatch):
    other = sbatch("true", hold=True)
    treadle = " ".join(TREADLE)
    asks = (f"kill {other.id}", "submit true", "tokens create", "kill $SLURM_JOB_ID")
    job = sbatch("\n".join(f"{treadle} {ask} 2>&1" for ask in asks) + "\nsleep 600")
    until(lambda: client.job(job).state == "killed")
    assert client.logs(job).count("only about the jobs that it runs") == 3
    assert client.job(other).state == "waiting"


def test_advice_about_an_array_s_last_element_does_not_name_the_whole_array(lab, client, sbatch):
    array = sbatch("true", BatchJob(elements=(1, 2)), hold=True).id
    after = sbatch("true", after=f"{array}_1")
    assert client.job(after).message == f"after job {array}_1"
    answer = lab.out([*TREADLE, "why", f"{array}_2"])
    assert answer.startswith(f"Job {array}_2 ")
    assert f"`treadle release {array}_2`" in answer
    assert "only the array's last element" in lab.run([*TREADLE, "tasks", array]).stderr
    assert lab.out([*TREADLE, "kill", f"{array}_2"], timeout_s=25) == f"Killed 1 job: {array}_2\n"
    assert client.job(f"{array}_1").state == "waiting"


def test_the_output_says_when_time_ran_out(lab, client, sbatch):
    job = client.wait(sbatch("echo begun; sleep 600", BatchJob((1, 1)), time="2s"))
    begun, last = client.logs(job).splitlines()
    assert re.fullmatch(
        rf"slurmstepd-n1: error: \*\*\* JOB {job.id} ON n1 CANCELLED AT \S+ DUE TO TIME LIMIT \*\*\*", last
    )
    assert (lab.work / f"{job.id}.out").read_text() == f"{begun}\n{last}\n"


def test_a_node_that_was_only_held_shows_no_failure(client, sbatch):
    job = client.wait(sbatch("sleep 0.5", BatchJob((1, 1))))
    assert [run.exit_code for run in client.runs(job)] == [0, 0]


def test_a_login_shell_keeps_the_commands_and_its_own_bash_env(lab):
    (lab.work / ".bash_profile").write_text("PATH=/usr/bin:/bin\n")
    (lab.work / "own.sh").write_text("OWN=read\n")
    script = "#!/bin/bash -l\necho $OWN $BASH_ENV\nsrun echo step\n"
    lab.out("sbatch -W -o out", input=script, env={"HOME": str(lab.work), "BASH_ENV": "./own.sh"})
    assert (lab.work / "out").read_text().endswith("read ./own.sh\nstep\n")


def test_the_output_says_when_another_of_its_nodes_was_drained(lab, client, sbatch):
    job = sbatch('echo $SLURM_NODELIST; [ "$SLURM_RESTART_COUNT" ] || sleep 600', BatchJob((1, 1)))
    written(lab.work / f"{job.id}.out")
    second = client.runs(job)[1].node
    lab.out([*TREADLE, "drain", "--evict", second])
    try:
        assert client.wait(job).state == "finished"
    finally:
        lab.out([*TREADLE, "resume", second])
    assert client.logs(job).splitlines()[1].endswith("DUE TO A DRAIN ***")
