"""simple_slurm: two jobs, the queue, an array, srun outside any job, and cancelling."""

import datetime
from pathlib import Path

from simple_slurm import Slurm
from witness import report, until


def queue():
    slurm.squeue.update_squeue()
    return slurm.squeue.jobs


slurm = Slurm(
    job_name="first", cpus_per_task=2, mem="1G", gres="gpu:1", time=datetime.timedelta(hours=1), nodelist="n2"
)
first = slurm.sbatch("python -m witness > first.part; mv first.part first.json; sleep 600")
second = Slurm(job_name="second", dependency={"afterok": first}, parsable=True).sbatch("true", job_file="second.sh")
until(Path("first.json").exists)
rows = queue()
slurm.scancel.cancel_job(second)
until(lambda: second not in queue())
slurm.scancel.cancel_all()
until(lambda: not queue())

array = Slurm(array=range(3, 6), output=f"array-{Slurm.JOB_ARRAY_ID}.json", wait=True)
array.sbatch("python -m witness")
Slurm(nodes=2, ntasks=2, output="step-%t.json").srun("python -m witness")
report(first=rows[first], second=rows[second])
