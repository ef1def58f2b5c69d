"""`treadle replay`."""

import gc
from pathlib import Path
from typing import Any

import click

from treadle.cli.output import json_option, print_json, warn
from treadle.cli.whatif.options import report_option, save_report
from treadle.cli.whatif.scenario import PATH, read_scenario, run_scenario, scenario_options
from treadle.cli.whatif.slsrun import sls_options, translate
from treadle.model.errors import InputError
from treadle.whatif.scenario import no_collection


@click.command()
@scenario_options
@click.option("--out", type=PATH, metavar="DIR", help="Write jobs.csv, containers.csv and queues.csv there.")
@sls_options
@report_option
@json_option
def replay(out: Path | None, output_dir: Path | None, report: Path | None, as_json: bool, **options: Any) -> None:
    """Run recorded jobs on a virtual clock, and say who waited and how well the cluster was used.

    Each of TRACES is a file or a folder, plain or compressed. Its format is told by its content.

    \b
    Examples:
      treadle replay jobs.csv --nodes '8 x 512G, 64 cpus, 8 gpus'
      treadle replay /var/log/hadoop --conf /etc/hadoop/conf --from 2024-03-01 --to 2024-03-02
      treadle replay --history 7d --conf treadle.toml --set queues.root.vision.weight=2
    """
    translate(options)
    with no_collection():
        scenario = read_scenario(**options)
        for folder in filter(None, (out, output_dir)):
            _prepare(folder, options["traces"])
        result = run_scenario(scenario)
        gc.freeze()  # it all stays until the command ends, and need not be looked through then
    if out:
        result.write(out)
    if output_dir:
        result.write(output_dir, sls=True)
    for warning in result.summary.warnings:
        warn(warning)
    if as_json:
        print_json(result.summary)
    else:
        click.echo(str(result))
    save_report(result, report)


def _prepare(folder: Path, traces: tuple[Path, ...]) -> None:
    """Before the replay, so that no work is lost. The table of results has the name that a table of jobs often has."""
    folder.mkdir(parents=True, exist_ok=True)
    results = folder / "jobs.csv"
    if results.exists() and {folder.resolve(), results.resolve()} & {path.resolve() for path in traces}:
        raise InputError("this is part of the trace, and the results would replace it; name another folder", results)
