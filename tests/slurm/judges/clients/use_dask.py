"""dask-jobqueue: `cluster` submits its workers as jobs, and `runner` is every task of one step."""

import sys

from dask_jobqueue.slurm import SLURMCluster, SLURMRunner
from distributed import Client
from witness import LOGIN, place, report, until

QUIET = {"dashboard": False, "dashboard_address": None}


def compute(client, workers):
    client.wait_for_workers(workers)
    squares = client.map(pow, range(10), [2] * 10)
    return {"total": client.submit(sum, squares).result(), "workers": list(client.run(place).values())}


def cluster():
    sizes = {"cores": 8, "processes": 1, "memory": "1GB", "nanny": False}
    with (
        SLURMCluster(**sizes, queue="main", log_directory="logs", scheduler_options=QUIET | {"host": LOGIN}) as slurm,
        Client(slurm) as client,
    ):
        slurm.scale(jobs=2)
        facts = compute(client, 2)
        jobs = [job.job_id for job in slurm.workers.values()]
        slurm.scale(0)
        until(lambda: not slurm.workers)
    report(**facts, jobs=jobs)


def runner():
    here = {"host": place()["host"]}
    with (
        SLURMRunner(scheduler_options=QUIET | here, worker_options=here | {"nthreads": 1}) as slurm,
        Client(slurm) as client,
    ):
        report(**compute(client, slurm.n_workers), client=place())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
