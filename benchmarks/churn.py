"""GPU packing while tasks come and go, beside best fit:  python -m benchmarks.churn --help

Tasks are drawn from Alibaba's 2023 lists, stay for a random time, and are dropped if they fit nowhere on arrival.
The figure is the share of the GPUs that is allocated, once the cluster has filled.
"""

import random
from heapq import heappop, heappush
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import click
from msgspec.structs import replace

from benchmarks.packing import FGD, demand_milli, read, write
from treadle.core.decisions import Grant
from treadle.core.engine import Core
from treadle.core.events import Ended, KillJob, NodeUp, SubmitJob
from treadle.model.settings import Settings
from treadle.model.settings.replay import ReplaySettings
from treadle.traces.load import read_tasks

LIFETIMES = 8  # that are played; the first two are not counted


class Native:
    def __init__(self, path, nodes):
        with TemporaryDirectory() as folder:
            workload = read_tasks([path], write(Path(folder, "nodes.csv"), nodes), ReplaySettings())
        self.specs = {job.spec.id: job.spec for job in workload.jobs}
        self.core = Core(Settings(), keep_facts=False)
        self.core.handle(0, [NodeUp(node) for node in workload.nodes])

    def place(self, id, pod):
        decisions = self.core.handle(0, [SubmitJob(replace(self.specs[pod["name"]], id=id))])
        placed = any(isinstance(decision, Grant) for decision in decisions)
        self.core.handle(0, [] if placed else [KillJob(id)])
        return placed

    def release(self, id):
        self.core.handle(0, [Ended(id, 0, 0)])


class BestFit:
    """As in the FGD paper: the node with the fewest cores and GPUs left, and on it the tightest GPUs."""

    def __init__(self, _, nodes):
        self.models = [node["model"] for node in nodes]
        self.free = [[int(node["cpu_milli"]), int(node["memory_mib"]), *[1000] * int(node["gpu"])] for node in nodes]
        self.held = {}

    def place(self, id, pod):
        cpu, memory, count, milli = (int(pod[key]) for key in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
        wanted = pod.get("gpu_spec") and pod["gpu_spec"].split("|")
        fitting = [
            room
            for room, model in zip(self.free, self.models, strict=True)
            if room[0] >= cpu and room[1] >= memory and (not wanted or model in wanted)
            if sum(free >= milli for free in room[2:]) >= count
        ]
        if not fitting:
            return False
        room = min(fitting, key=lambda room: room[0] / 256 + sum(room[2:]) / 16)
        gpus = sorted((index for index in range(2, len(room)) if room[index] >= milli), key=room.__getitem__)[:count]
        self.held[id] = room, {0: cpu, 1: memory} | dict.fromkeys(gpus, milli)
        self._move(*self.held[id], -1)
        return True

    def release(self, id):
        self._move(*self.held.pop(id), 1)

    def _move(self, room, amounts, sign):
        for index, amount in amounts.items():
            room[index] += sign * amount


def allocation(placer, pods, capacity_milli, load, seed):
    chance = random.Random(seed)
    lifetime = load * capacity_milli / mean(map(demand_milli, pods))  # in arrivals
    leaving, held_milli, readings = [], 0, []
    for now in range(int(LIFETIMES * lifetime)):
        while leaving and leaving[0][0] <= now:
            _, id, milli = heappop(leaving)
            placer.release(id)
            held_milli -= milli
        pod, stay = chance.choice(pods), chance.expovariate(1 / lifetime)
        if placer.place(str(now), pod):
            heappush(leaving, (now + stay, str(now), demand_milli(pod)))
            held_milli += demand_milli(pod)
        readings.append(100 * held_milli / capacity_milli)
    return mean(readings[int(2 * lifetime) :])


@click.command(help=__doc__)
@click.option("--data", envvar="TREADLE_TEST_DATA", required=True, type=Path, help="The folder of public data.")
@click.option("--nodes", "node_count", default=100, show_default=True, help="Drawn from those with GPUs.")
@click.option("--load", default=1.1, show_default=True, help="Demand for GPUs, over their number.")
@click.option("--seeds", default=3, show_default=True)
def main(data, node_count, load, seeds):
    source = data / "traces/alibaba-gpu-2023"
    every_node = [node for node in read(source / "openb_node_list_all_node.csv") if int(node["gpu"])]
    for name in FGD:
        path, figures = source / f"openb_pod_list_{name}.csv", {Native: [], BestFit: []}
        for seed in range(1, seeds + 1):
            nodes = random.Random(seed).sample(every_node, node_count)
            capacity_milli = 1000 * sum(int(node["gpu"]) for node in nodes)
            for placer, found in figures.items():
                found.append(allocation(placer(path, nodes), read(path), capacity_milli, load, seed))
        click.echo(f"{name:<11} Treadle {mean(figures[Native]):.1f}%, best fit {mean(figures[BestFit]):.1f}%")


if __name__ == "__main__":
    main()
