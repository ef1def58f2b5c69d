"""`treadle replay`."""

from pathlib import Path
from typing import Any

import click

from treadle.cli.output import json_option, print_json, warn
from treadle.cli.scenario import PATH, read_scenario, run_scenario, scenario_options
from treadle.cli.trying import report_option, save_report


@click.command()
@scenario_options
@click.option("--out", type=PATH, metavar="DIR", help="Write jobs.csv, containers.csv and queues.csv there.")
@report_option
@json_option
def replay(out: Path | None, report: Path | None, as_json: bool, **options: Any) -> None:
    """Run recorded jobs on a virtual clock, and say who waited and how well the cluster was used.

    Each of TRACES is a file or a folder, plain or compressed. Its format is told by its content.

    \b
    Examples:
      treadle replay jobs.csv --nodes '8 x 512G, 64 cpus, 8 gpus'
      treadle replay /var/log/hadoop --conf /etc/hadoop/conf --from 2024-03-01 --to 2024-03-02
      treadle replay --history 7d --conf treadle.toml --set queues.root.vision.weight=2
    """
    scenario = read_scenario(**options)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    result = run_scenario(scenario)
    if out:
        result.write(out)
    for warning in result.summary.warnings:
        warn(warning)
    if as_json:
        print_json(result.summary)
    else:
        click.echo(str(result))
    save_report(result, report)
