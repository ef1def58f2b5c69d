"""How well a workload rebuilt from a log predicts Hadoop on other nodes:  python -m benchmarks.demand --help"""

from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import click

from tests.oracle import hadoop
from tests.traces import logs

FAMILIES = ("capacity", "capacity-preemption", "fair", "fair-drf", "fair-preemption")
MODELS = {
    "log, stages": (logs.as_log, "stages"),
    "same, no sizes": (logs.as_sparse_log, "stages"),
    "log, at-once": (logs.as_log, "at-once"),
    "log, recorded": (logs.as_log, "recorded"),
    "log, elastic": (logs.as_log, "elastic"),
    "/apps, totals": (logs.as_reply, "auto"),
}


@click.command()
@click.option("--first-seed", default=201, show_default=True)
@click.option("--seeds", default=4, show_default=True, help="For each family of scenarios.")
@click.option("--scale", default=3, show_default=True, help="Multiplies a family's nodes and jobs.")
@click.option("--model", "models", multiple=True, type=click.Choice(list(MODELS)), help="Default: all.")
@click.option("--each", is_flag=True, help="Print every scenario's errors too.")
def main(first_seed, seeds, scale, models, each):
    """Prints the error in mean turnaround on 20% fewer, the same and 20% more nodes than the log was written on."""
    with TemporaryDirectory() as scratch:
        cases = [(family, seed) for family in FAMILIES for seed in range(first_seed, first_seed + seeds)]
        trials = [logs.trial(Path(scratch), *case, scale) for case in cases]
        hadoop.ask([folder for folders in trials for folder in folders.values()], remember=True)
        truths = list(map(logs.true_turnarounds_ms, trials))
        click.echo(f"{len(trials)} scenarios; mean size of the error, the largest, and how many are within 10%")
        report("no change assumed", [dict.fromkeys(truth, truth["same"]) for truth in truths], truths)
        for name in models or MODELS:
            predictions = [logs.predicted_turnarounds_ms(folders, *MODELS[name]) for folders in trials]
            report(name, predictions, truths)
            for case, predicted, truth in zip(cases, predictions, truths, strict=True) if each else ():
                click.echo(f"  {case}: " + " ".join(f"{predicted[key] / truth[key] - 1:+.1%}" for key in truth))


def report(name, predictions, truths):
    cells = []
    for change in logs.CHANGES:
        errors = [predicted[change] / truth[change] - 1 for predicted, truth in zip(predictions, truths, strict=True)]
        within = sum(abs(error) <= 0.1 for error in errors)
        cells.append(f"{change} {mean(map(abs, errors)):6.1%} {max(errors, key=abs):+7.1%} {within:3}")
    click.echo(f"{name:<18} " + " | ".join(cells))


if __name__ == "__main__":
    main()
