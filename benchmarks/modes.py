"""Mean turnaround in native mode against YARN mode, under the same files:  python -m benchmarks.modes --help"""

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


@click.command(help=__doc__)
@click.argument("families", nargs=-1, type=click.Choice(list(scenarios.FAMILIES)))
@click.option("--seeds", default=20, show_default=True)
def main(families, seeds):
    for family in families or scenarios.FAMILIES:
        with TemporaryDirectory() as scratch:
            ratios = {seed: ratio(harness.generate(Path(scratch), family, seed)) for seed in range(1, seeds + 1)}
        worse = ", ".join(f"{seed} ({value:.2f})" for seed, value in ratios.items() if value > 1) or "none"
        click.echo(f"{family:<20} {geometric_mean(ratios.values()):.2f} of YARN mode's; seeds that are worse: {worse}")


if __name__ == "__main__":
    main()
