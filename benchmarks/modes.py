"""Mean turnaround in native mode against YARN mode, under the same files:  python -m benchmarks.modes --help

Under most of these files Hadoop ignores CPUs, and native mode never does. So each scenario is run twice: as it is, and
with so many CPUs on each node that neither side runs out.
"""

import re
from pathlib import Path
from statistics import geometric_mean, mean
from tempfile import TemporaryDirectory

import click

import treadle
from tests.oracle import harness, scenarios


def turnarounds(folder, mode):
    replay = treadle.replay_trace(folder / "jobs.json", nodes=folder / "nodes.json", conf=folder, mode=mode)
    return {job["job_id"]: job["finish_ms"] - job["submit_ms"] for job in replay.jobs() if job["state"] == "finished"}


def ratio(folder):
    """Over the jobs that YARN mode finishes, all of which native mode must finish too."""
    yarn, native = turnarounds(folder, "yarn"), turnarounds(folder, "native")
    assert yarn.keys() <= native.keys(), f"{folder.name}: native mode does not finish {yarn.keys() - native.keys()}"
    return mean(native[job] for job in yarn) / mean(yarn.values())


def with_spare_cpus(folder):
    nodes = folder / "nodes.json"
    nodes.write_text(re.sub(r'"vcores": \d+', '"vcores": 100', nodes.read_text()))
    return folder


def described(ratios):
    return f"{geometric_mean(ratios):.2f} (worse on {sum(each > 1 for each in ratios)}, at most {max(ratios):.2f})"


@click.command(help=__doc__)
@click.argument("families", nargs=-1, type=click.Choice(list(scenarios.FAMILIES)))
@click.option("--seeds", default=20, show_default=True)
def main(families, seeds):
    for family in families or scenarios.FAMILIES:
        with TemporaryDirectory() as scratch:
            folders = [harness.generate(Path(scratch), family, seed) for seed in range(1, seeds + 1)]
            given = described([ratio(folder) for folder in folders])
            spared = described([ratio(with_spare_cpus(folder)) for folder in folders])
        click.echo(f"{family:<20} as it is {given}; with CPUs to spare {spared}")


if __name__ == "__main__":
    main()
