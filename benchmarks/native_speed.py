"""Native mode's speed and memory beside the oracle's, as whole processes:  python -m benchmarks.native_speed --help"""

import random
import subprocess
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from benchmarks.yarn_speed import Cost, measure
from tests.oracle import hadoop, harness, scenarios

QUEUES = ["root.etl.daily", "root.etl.hourly", "root.adhoc", "root.ml"]
STRETCH = 2.7  # of the period in which jobs arrive, which keeps the load that of the `fair` scenario


def write_large(folder, node_count, container_count):
    """Nodes and jobs drawn as in the `fair` family. Returns the number of containers, masters included."""
    dice = random.Random(1)
    cluster = list(islice(scenarios.racks(dice, "fair", node_count), node_count // 5))
    arrivals, total = [], 0
    for job in scenarios.jobs(dice, "fair", QUEUES, scenarios.hosts_of(cluster), container_count):
        arrivals.append(job | {"job.start.ms": int(job["job.start.ms"] * STRETCH)})
        total += len(job["job.tasks"]) + 1
        if total >= container_count:
            break
    harness.save(folder, scenarios.workload_files(cluster, arrivals))
    return total


def replay_cost(treadle, folder):
    cost = measure(
        [treadle, "replay", folder / "jobs.json", "--nodes", folder / "nodes.json", "--out", folder / "ours"]
    )
    assert {row["state"] for row in harness.read_table(folder / "ours" / "jobs.csv")} == {"finished"}
    return cost


def spread(ratios):
    return f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"


@click.command()
@click.option("--treadle", default="treadle", show_default=True, help="The program to time; use a compiled one.")
@click.option("--rounds", default=7, show_default=True, help="Each takes about a minute. Medians are shown.")
def main(treadle, rounds):
    """Times `fair` seed 1 at scale 100 on both, and Treadle on 10,000 nodes and on a tenth of that.

    They take turns, and ratios are taken within a round, since a machine's speed drifts.
    """
    click.echo(subprocess.check_output([treadle, "--version"], text=True), nl=False)
    with TemporaryDirectory() as scratch:
        fair = harness.generate(Path(scratch), "fair", 1, 100)
        tenth, large = Path(scratch, "tenth"), Path(scratch, "large")
        with ProcessPoolExecutor(1) as apart:  # so that its memory is not counted as the replay's
            counts = list(apart.map(write_large, (tenth, large), (1000, 10_000), (100_000, 1_000_000)))
        oracle = hadoop.command([fair], scratch, hadoop.FOR_LONG_RUNS)
        costs = [
            [measure(oracle), *(replay_cost(treadle, each) for each in (fair, tenth, large))] for _ in range(rounds)
        ]
        granted = len(harness.read_table(fair / "hadoop" / "containers.csv"))
    names = ["Hadoop, fair", "Treadle, fair", "Treadle, 1,000 nodes", "Treadle, 10,000 nodes"]
    for name, count, runs in zip(names, (granted, granted, *counts), zip(*costs, strict=True), strict=True):
        cost = Cost(*map(median, zip(*runs, strict=True)))
        click.echo(f"{name:<22}{count:>10,} containers, {cost}; {count / cost.wall_s:,.0f} a second")
    times_s = [[cost.wall_s for cost in each] for each in costs]
    click.echo(f"On fair, times as fast as Hadoop: {spread([each[0] / each[1] for each in times_s])}")
    rates = [counts[1] / each[3] / (granted / each[0]) for each in times_s]
    click.echo(f"On 10,000 nodes, times Hadoop's containers a second: {spread(rates)}")
    click.echo(f"On 10,000 nodes, times as long as on 1,000: {spread([each[3] / each[2] for each in times_s])}")


if __name__ == "__main__":
    main()
