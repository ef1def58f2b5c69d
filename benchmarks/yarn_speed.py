"""YARN mode's speed and memory beside the oracle's, as whole processes:  python -m benchmarks.yarn_speed --help"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click

from tests.oracle import hadoop, harness


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float

    def __str__(self):
        return f"{self.wall_s:7.2f} s elapsed, {self.cpu_s:7.2f} s of CPU, {self.peak_mib:5.0f} MiB at most"


def measure(command):
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{command[0]} failed")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


@click.command()
@click.argument("families", nargs=-1, type=click.Choice(list(harness.FAMILIES)))
@click.option("--seed", default=1, show_default=True)
@click.option("--scale", default=100, show_default=True, help="Multiplies a family's nodes and jobs.")
@click.option("--treadle", default="treadle", show_default=True, help="The program to time; use a compiled one.")
@click.option("--runs", default=3, show_default=True, help="Of Treadle, whose median is shown. Hadoop runs once.")
def main(families, seed, scale, treadle, runs):
    """Times FAMILIES, or else fair and capacity, and fails unless both sides' tables are identical."""
    click.echo(subprocess.check_output([treadle, "--version"], text=True), nl=False)
    differing = 0
    for family in families or ("fair", "capacity"):
        with TemporaryDirectory() as scratch:
            folder = harness.generate(Path(scratch), family, seed, scale)
            theirs = measure(hadoop.command([folder], scratch, hadoop.FOR_LONG_RUNS))
            costs = [measure([treadle, *harness.replay_arguments(folder)]) for _ in range(runs)]
            ours = Cost(*map(median, zip(*costs, strict=True)))
            difference = harness.first_difference(folder)
        click.echo(f"{family}, seed {seed}, scale {scale}: {difference or 'identical'}")
        click.echo(f"  Hadoop  {theirs}\n  Treadle {ours}")
        click.echo(f"  {theirs.wall_s / ours.wall_s:.1f} times as fast; {theirs.cpu_s / ours.cpu_s:.1f} times by CPU")
        differing += bool(difference)
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
