"""Replayed waits against recorded ones, with and without --site-limits:  python -m benchmarks.trust LOG..."""

from pathlib import Path
from statistics import correlation

import click
from msgspec.structs import replace

from treadle import load_scenario


def figures(replay):
    """The mean wait, its error, and how well single jobs' waits follow the record."""
    wait = replay.summary.recorded.wait
    rows = [row for row in replay.jobs() if row["start_ms"] is not None and row["recorded_start_ms"] is not None]
    ours, theirs = ([row[name] - row["submit_ms"] for row in rows] for name in ("start_ms", "recorded_start_ms"))
    return f"{wait.replayed.mean_ms / 60_000:.0f} min, {wait.error:+.0%}, {correlation(ours, theirs):.2f}"


@click.command(help=__doc__)
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(logs):
    click.echo("| Log | Recorded | Suggested | Plain replay | Ceilings alone | Pauses alone | `--site-limits` |")
    click.echo("|---" * 7 + "|")
    for log in logs:
        scenario = load_scenario(log)
        plain, found = scenario.run(), scenario.workload.site_limits
        cells = [log.stem, f"{plain.summary.recorded.wait.recorded.mean_ms / 60_000:.0f} min"]
        cells += [f"{len(found.ceilings)} ceilings, {len(found.pauses)} pauses" if found else "nothing", figures(plain)]
        for part in (replace(found, pauses=()), replace(found, ceilings=()), found) if found else ():
            workload = replace(scenario.workload, site_limits=part)
            cells.append(figures(replace(scenario, workload=workload, overrides=("replay.site_limits=true",)).run()))
        click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
