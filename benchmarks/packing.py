"""GPU packing on Alibaba's 2023 lists, by the protocol of FGD (Weng et al., ATC 2023)."""

import csv
import json
import random
import subprocess
import time
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import click

FGD = {"default": (95.39, 95.23), "gpuspec33": (94.55, 87.84), "multigpu50": (97.18, 97.09)}  # at 130% and 100%
DEMAND = 1.3


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def demand_milli(pod):
    return int(pod["num_gpu"]) * int(pod["gpu_milli"])


def drawn(pods, capacity_milli, chance):
    """The list shuffled, then grown by draws from itself, or thinned, to 130% of the cluster."""
    chosen = chance.sample(pods, len(pods))
    total = sum(map(demand_milli, chosen))
    if total > DEMAND * capacity_milli:
        while total > DEMAND * capacity_milli:
            total -= demand_milli(chosen.pop(chance.randrange(len(chosen))))
    else:
        while total + int((pod := chance.choice(pods))["gpu_milli"]) <= DEMAND * capacity_milli:
            chosen.append(pod)
            total += demand_milli(pod)
    return [pod | {"name": f"pod-{number}"} for number, pod in enumerate(chosen)]


def checked_readings(pods, nodes, placements):
    """Recounts the placements against the lists. Gives the mean allocation where demand rounds to 130% and 100%."""
    where = {row["task"]: row for row in placements}
    free = {node["sn"]: [int(node["cpu_milli"]), int(node["memory_mib"]), *[1000] * int(node["gpu"])] for node in nodes}
    models = {node["sn"]: node["model"] for node in nodes}
    capacity_milli = sum(int(node["gpu"]) for node in nodes) * 1000
    asked = given = 0
    readings = {130: [], 100: []}
    for pod in pods:
        asked += demand_milli(pod)
        if row := where.get(pod["name"]):
            given += demand_milli(pod)
            room, devices = free[row["node"]], set(filter(None, row["devices"].split("+")))
            room[0] -= int(pod["cpu_milli"])
            room[1] -= int(pod["memory_mib"])
            for device in devices:
                room[2 + int(device)] -= int(pod["gpu_milli"])
            assert min(room) >= 0 and len(devices) == int(pod["num_gpu"]), f"{pod['name']} does not fit"
            assert not pod.get("gpu_spec") or models[row["node"]] in pod["gpu_spec"].split("|")
        readings.get(round(100 * asked / capacity_milli), []).append(100 * given / capacity_milli)
    return mean(readings[130]), mean(readings[100])


def fill_once(treadle, pods, nodes, seed, folder):
    chance = random.Random(seed)
    nodes = chance.sample(nodes, len(nodes))
    pods = drawn(pods, sum(int(node["gpu"]) for node in nodes) * 1000, chance)
    files = [write(folder / "pods.csv", pods), "--nodes", write(folder / "nodes.csv", nodes)]
    started = time.perf_counter()
    reply = json.loads(subprocess.check_output([treadle, "fill", *files, "--out", folder, "--json"]))
    elapsed_s = time.perf_counter() - started
    at_130, at_100 = checked_readings(pods, nodes, read(folder / "placements.csv"))
    assert abs(reply["gpu_allocation_percent"] - at_130) < 0.1
    return at_130, at_100, elapsed_s


@click.command(help=__doc__)
@click.argument("lists", nargs=-1, type=click.Choice(list(FGD)))
@click.option("--data", envvar="TREADLE_TEST_DATA", required=True, type=Path, help="The folder of public data.")
@click.option("--seeds", default=10, show_default=True)
@click.option("--treadle", default="treadle", show_default=True, help="The program to time; use a compiled one.")
def main(lists, data, seeds, treadle):
    source = data / "traces/alibaba-gpu-2023"
    nodes = [node for node in read(source / "openb_node_list_all_node.csv") if int(node["gpu"])]
    for name in lists or FGD:
        pods = read(source / f"openb_pod_list_{name}.csv")
        with TemporaryDirectory() as folder:
            runs = [fill_once(treadle, pods, nodes, seed, Path(folder)) for seed in range(1, seeds + 1)]
        at_130, at_100, elapsed_s = map(mean, zip(*runs, strict=True))
        click.echo(
            f"{name:<11} {at_130:.2f}% at 130% (FGD {FGD[name][0]}), {at_100:.2f}% at 100% (FGD {FGD[name][1]}),"
            f" worst seed {min(runs)[0]:.2f}%, {elapsed_s:.1f} s a run"
        )


if __name__ == "__main__":
    main()
