"""submitit. The argument names one of the cases below."""

import os
import sys
import time
from pathlib import Path

import submitit
from witness import place, report, until


def work(number):
    if number < 0:
        raise ValueError("a negative number")
    task = submitit.JobEnvironment()
    print(f"task {task.global_rank} squares {number}")
    ranks = [task.global_rank, task.node, task.local_rank]
    return place(square=number**2, id=task.job_id, ranks=ranks, tasks=task.num_tasks, hosts=task.hostnames)


def linger():
    Path(f"started-{submitit.JobEnvironment().job_id}").touch()
    time.sleep(600)


class Training(submitit.helpers.Checkpointable):
    """Runs until it is interrupted, and ends once it is resumed from its checkpoint."""

    def __init__(self):
        self.runs = []

    def __call__(self):
        task = submitit.JobEnvironment()
        self.runs.append(place(id=task.job_id, restarts=os.environ.get("SLURM_RESTART_COUNT")))
        if len(self.runs) == 1:
            Path(f"started-{task.job_id}-{task.global_rank}").touch()
            Path("host").write_text(task.hostname)
            time.sleep(600)
        return self.runs


def executor(**parameters):
    made = submitit.AutoExecutor("logs")
    made.update_parameters(**{"timeout_min": 60, "mem_gb": 1} | parameters)
    return made


def state(job):
    return job.get_info(mode="force").get("State", "UNKNOWN")


def end(job):
    """The state at which submitit takes the job to be over, having asked as often as it can."""
    until(lambda: job.watcher.is_done(job.job_id, mode="force"))
    return job.get_info(mode="cache")["State"].split()[0]


def plain():
    made = executor(gpus_per_node=2, cpus_per_task=2, slurm_partition="main", slurm_comment="a b", slurm_exclude="n1")
    good, bad = made.submit(work, 3), made.submit(work, -1)
    states = [end(good), end(bad)]
    report(cluster=made.cluster, states=states, result=good.result(), log=good.stdout(), error=str(bad.exception()))


def array():
    jobs = executor(slurm_array_parallelism=2).map_array(work, range(4))
    report(states=[end(job) for job in jobs], ids=[job.job_id for job in jobs], results=[job.result() for job in jobs])


def tasks():
    job = executor(nodes=2, tasks_per_node=2, gpus_per_node=2).submit(work, 2)
    report(state=end(job), results=job.results(), logs=[job.task(rank).stdout() for rank in range(4)])


def cancel():
    made = executor(slurm_array_parallelism=1)
    with made.batch():
        jobs = [made.submit(linger) for _ in range(3)]
    until(lambda: Path(f"started-{jobs[0].job_id}").exists() and state(jobs[0]) == "RUNNING")
    seen = [[state(job) for job in jobs]]
    jobs[1].cancel()
    jobs[0].cancel()
    until(lambda: Path(f"started-{jobs[2].job_id}").exists() and state(jobs[2]) == "RUNNING")
    jobs[2].cancel()
    seen.append([end(jobs[0]), state(jobs[1]), end(jobs[2])])
    report(states=seen, started=[Path(f"started-{job.job_id}").exists() for job in jobs])


def resumed(job):
    report(state=end(job), id=job.job_id, runs=job.task(0).result(), log=job.task(0).stderr())


def time_limit():
    resumed(executor(timeout_min=1, slurm_signal_delay_s=40).submit(Training()))


def eviction():
    resumed(executor().submit(Training()))


def preemption_signals():
    made = executor(nodes=2, tasks_per_node=1)
    with made.batch():
        made.submit(work, 1)
        job = made.submit(Training())
    until(lambda: len(list(Path().glob(f"started-{job.job_id}-*"))) == 2)
    job._interrupt()  # what submitit's own tests call
    resumed(job)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
