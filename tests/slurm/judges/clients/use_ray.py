"""A Ray driver, which runs one task on each of the job's nodes."""

import os

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from witness import place, report, until

ray.init(address="auto")
until(lambda: len(ray.nodes()) == int(os.environ["SLURM_JOB_NUM_NODES"]))
task = ray.remote(num_gpus=1)(place)
pinned = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
tasks = ray.get([task.options(scheduling_strategy=strategy).remote() for strategy in pinned])
report(driver=place(), tasks=tasks, resources=ray.cluster_resources())
