"""Batch jobs in `treadle show` and `resubmit`, and what Slurm's own commands give of the same."""

import re
import sys

import pytest

from treadle import InputError

STEPS = f"""\
#!/bin/sh
#SBATCH -n2 -N1 -c2 --mem-per-cpu=200 --gres=gpu:1 -t 5
srun -n1 {sys.executable} -c "import time; held = b'x' * 100 * 2**20; time.sleep(2.6)"
srun -n1 false
"""
SIZES = """\
#!/bin/sh
#SBATCH -n2 -N1 -c2 --mem-per-cpu=200 --array=1-4
echo $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT $SLURM_CPUS_ON_NODE $SLURM_CPUS_PER_TASK \\
    $SLURM_MEM_PER_CPU/$SLURM_MEM_PER_NODE $SLURM_GPUS_ON_NODE/$SLURM_GPUS_PER_TASK
[ $SLURM_ARRAY_TASK_ID != 3 ]
"""


def submitted(lab, script):
    (lab.work / "job.sh").write_text(script)
    job = lab.out("sbatch --parsable job.sh").strip()
    lab.cluster.client.wait(job)
    return job


def test_steps_have_their_own_use_and_the_script_can_be_had_back(lab):
    job = submitted(lab, STEPS)
    report = lab.cluster.client.show(job)
    assert [(step.id, step.exit_code) for step in report.runs[0].steps] == [(0, 0), (1, 1)]
    assert "--mem-per-cpu=200" in report.options and report.stdout == f"{lab.work}/slurm-{job}.out"
    rows = [line.split("|") for line in lab.out(f"sacct -nP -j {job} --units=M -o MaxRSS,TotalCPU").splitlines()]
    assert 100 <= int(rows[2][0].removesuffix("M")) <= int(rows[1][0].removesuffix("M"))
    whole_ms, *parts_ms = (int(cpu[3:].replace(".", "")) for _, cpu in rows)
    assert whole_ms == sum(parts_ms) and all(parts_ms)

    assert re.search(r'(?s)id="steps".*succeeded.*failed.*false', lab.cluster.http(f"/pages/jobs/{job}")[1])
    assert lab.out(f"scontrol write batch_script {job} -") == STEPS
    assert lab.out(f"scontrol write batch_script {job}") == f"batch script for job {job} written to slurm-{job}.sh\n"
    assert (lab.work / f"slurm-{job}.sh").read_text() == STEPS
    assert STEPS in lab.out(f"sacct -B -j {job}")
    assert "Invalid job id" in lab.out("scontrol write batch_script 99999 2>&1 || true")


def test_an_array_is_shown_whole_and_some_of_it_is_submitted_again_with_other_sizes(lab):
    client, array = lab.cluster.client, submitted(lab, SIZES)
    report = client.show(array, limit=1)
    assert (report.job.state, report.job.tasks) == ("failed", {"finished": 3, "failed": 1})
    assert ([job.element for job in report.elements], [run.task for run in report.runs]) == ([f"{array}_3"], [3])
    assert re.search(f"{array}_4 +finished", lab.cluster.head.treadle("show", array).stdout)

    assert f'href="/jobs/{array}_3"' in lab.cluster.http(f"/pages/jobs/{array}")[1]

    def again(**changes):
        job = client.wait(client.resubmit(f"{array}_3", **changes))
        assert "--array=3" in client.show(job).options
        return job.size.memory_mib, client.logs(job).strip()

    assert again() == (800, "3/4 4 2 200/ /")
    assert again(cpus=1) == (400, "3/4 2 1 200/ /")
    assert again(memory="300M", gpus=1) == (600, "3/4 4 2 /600 2/1")
    whole = client.show(client.resubmit(array, hold=True, retries=1, time="1h"))
    assert (whole.job.tasks, whole.options[-3:]) == ({"waiting": 4}, ("--time=60", "--retries", "1"))
    with pytest.raises(InputError, match="--tasks: this cannot be changed for a batch job"):
        client.resubmit(array, tasks=3)
