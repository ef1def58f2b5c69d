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


def replay_cost(treadle, folder, runs):
    command = [treadle, "replay", folder / "jobs.json", "--nodes", folder / "nodes.json", "--out", folder / "ours"]
    cost = Cost(*map(median, zip(*[measure(command) for _ in range(runs)], strict=True)))
    assert {row["state"] for row in harness.read_table(folder / "ours" / "jobs.csv")} == {"finished"}
    return cost


@click.command()
@click.option("--treadle", default="treadle", show_default=True, help="The program to time; use a compiled one.")
@click.option("--runs", default=3, show_default=True, help="Of Treadle, whose median is shown. Hadoop runs once.")
def main(treadle, runs):
    """Times `fair` seed 1 at scale 100 on both, and then Treadle on 10,000 nodes and on a tenth of that."""
    click.echo(subprocess.check_output([treadle, "--version"], text=True), nl=False)
    with TemporaryDirectory() as scratch:
        folder = harness.generate(Path(scratch), "fair", 1, 100)
        theirs = measure(hadoop.command([folder], scratch, hadoop.FOR_LONG_RUNS))
        ours = replay_cost(treadle, folder, runs)
        their_rate = len(harness.read_table(folder / "hadoop" / "containers.csv")) / theirs.wall_s
        click.echo(f"fair, seed 1, scale 100\n  Hadoop  {theirs}\n  Treadle {ours}")
        click.echo(f"  {theirs.wall_s / ours.wall_s:.1f} times as fast; Hadoop grants {their_rate:,.0f} a second")
        elapsed_s = []
        for node_count in (1000, 10_000):
            folder = Path(scratch, str(node_count))
            with ProcessPoolExecutor(1) as apart:  # so that its memory is not counted as the replay's
                containers = apart.submit(write_large, folder, node_count, node_count * 100).result()
            cost = replay_cost(treadle, folder, runs)
            rate = containers / cost.wall_s
            elapsed_s.append(cost.wall_s)
            click.echo(f"{containers:,} containers on {node_count:,} nodes\n  Treadle {cost}")
            click.echo(f"  {rate:,.0f} a second, {rate / their_rate:.1f} times Hadoop's")
        click.echo(f"The large one took {elapsed_s[1] / elapsed_s[0]:.1f} times as long as the small")


if __name__ == "__main__":
    main()
