"""Runs a mixed workload live, and replays the manager's history of it:  python -m benchmarks.live_replay --help"""

import random
import time
from statistics import mean

import click

from tests.live.rig import Cluster
from treadle import replay_trace

SETTINGS = """
[manager]
allow_root = true
[scheduler]
grace = "1s"
[queues.vision]
weight = 2
[queues.speech]
"""
GPUS = '[[node.devices.listed]]\nkind = "gpu"\ncount = 4'
KINDS = (
    {"gpus": 1},
    {"gpus": 2, "priority": 1},
    {"gpus": 4},
    {"gpus": 0.5},
    {"gpus": 1, "tasks": 6, "max_running": 4},
    {"gpus": 2, "tasks": 3, "gang": True},
    {"cpus": 2, "tasks": 3},
)


def run_live(cluster, dice, job_count, task_s):
    jobs = []
    for _ in range(job_count):
        seconds = round(dice.uniform(0.2, 1.8) * task_s, 2)
        options = dice.choice(KINDS) | {"queue": dice.choice(("vision", "speech")), "time": 2 * seconds + 5}
        after = jobs[-1:] if dice.random() < 0.1 else []
        jobs.append(cluster.submit(["sleep", seconds], after=after, **options))
        time.sleep(dice.expovariate(5 / task_s))
    assert {cluster.client.wait(job).state for job in jobs} == {"finished"}


@click.command()
@click.option("--jobs", "job_count", default=80, show_default=True)
@click.option("--task-seconds", "task_s", default=4.0, show_default=True, help="The mean length of a task.")
@click.option("--seed", default=1, show_default=True)
def main(job_count, task_s, seed):
    """Arrays, gangs, shares, priorities and dependencies, in two queues, on three nodes of four GPUs."""
    with Cluster(SETTINGS) as cluster:
        cluster.start().add_nodes(["a", "b", "c"], GPUS)
        run_live(cluster, random.Random(seed), job_count, task_s)
        cluster.head.treadle("history", "past.json")
        jobs = replay_trace(cluster.work / "past.json", conf=cluster.head.home / "treadle.toml").jobs()
    makespan_ms = max(job["recorded_finish_ms"] for job in jobs)
    waits_s = [(job["recorded_start_ms"] - job["submit_ms"]) / 1000 for job in jobs]
    print(f"{len(jobs)} jobs, a makespan of {makespan_ms / 1000:.1f} s, and a mean wait of {mean(waits_s):.1f} s")
    for moment in ("start", "finish"):
        errors = [abs(job[f"{moment}_ms"] - job[f"recorded_{moment}_ms"]) / makespan_ms for job in jobs]
        print(f"error in a job's {moment}, as a part of the makespan: mean {mean(errors):.3%}, worst {max(errors):.3%}")


if __name__ == "__main__":
    main()
