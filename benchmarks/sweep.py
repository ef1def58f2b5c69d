"""How much faster a sweep is on more cores, as whole processes:  python -m benchmarks.sweep --help"""

import os
import random
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click


def write_trace(path, job_count):
    """Four queues that keep about 40 nodes busy."""
    dice, submit_s = random.Random(1), 0.0
    with path.open("w") as file:
        file.write("id,submit,user,queue,tasks,duration,memory,cpus\n")
        for number in range(job_count):
            submit_s += dice.expovariate(1 / 12)
            user, size = dice.randrange(20), dice.choice((1, 2, 4))
            tasks, duration_s = dice.randint(1, 20), dice.randint(30, 600)
            file.write(f"{number},{submit_s:.0f},user{user},queue{user % 4},{tasks},{duration_s},{2 * size}G,{size}\n")


def timed(command, cores):
    """Elapsed seconds, and what it printed."""
    started_s = time.perf_counter()
    printed = subprocess.check_output(command, preexec_fn=lambda: os.sched_setaffinity(0, cores))
    return time.perf_counter() - started_s, printed


@click.command()
@click.option("--treadle", default="treadle", show_default=True, help="The program to time; use a compiled one.")
@click.option("--jobs", default=5000, show_default=True)
@click.option("--points", default=16, show_default=True, help="Sizes of cluster to try.")
@click.option("--cores", default=2, show_default=True)
@click.option("--runs", default=9, show_default=True, help="Of each, in turn; the median is shown.")
def main(treadle, jobs, points, cores, runs):
    """Times one sweep confined to one core and to several, and fails unless both print the same."""
    click.echo(subprocess.check_output([treadle, "--version"], text=True), nl=False)
    usable = sorted(os.sched_getaffinity(0))
    if len(usable) < cores:
        raise click.ClickException(f"this machine has {len(usable)} cores")
    with TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        write_trace(trace := Path(scratch, "jobs.csv"), jobs)
        command = [treadle, "sweep", trace, "--nodes", "40 x 64G, 16 cpus", f"--vary=nodes=40..{39 + points}", "--json"]
        rounds = [[timed(command, usable[:count]) for count in (1, cores)] for _ in range(runs)]
    if len({printed for both in rounds for _, printed in both}) > 1:
        raise click.ClickException("the results differ")
    alone_s, together_s = (median(elapsed_s for elapsed_s, _ in side) for side in zip(*rounds, strict=True))
    click.echo(f"{points} replays of {jobs:,} jobs: {alone_s:.2f} s on one core, {together_s:.2f} s on {cores}")
    ratios = [one[0] / several[0] for one, several in rounds]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f} in single rounds"
    click.echo(f"{alone_s / together_s:.2f} times as fast ({spread}), with identical results")


if __name__ == "__main__":
    main()
