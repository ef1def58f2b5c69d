"""`treadle sweep`."""

import logging
import os
from pathlib import Path
from typing import Any

import click

from treadle.cli.output import json_option, print_json, warn
from treadle.cli.progress import progress_bar
from treadle.cli.whatif.options import WithAnd, file_option, report_option, save_report, workers_option
from treadle.cli.whatif.scenario import read_scenario, scenario_options
from treadle.whatif.measures import read_goals
from treadle.whatif.sweep import SweepJson
from treadle.whatif.sweep import sweep as sweep_values
from treadle.words.text import counted


@click.command(cls=WithAnd)
@click.option("--vary", metavar="KEY=VALUES", multiple=True, help="Try every value. Several of these make a grid.")
@click.option("--find", metavar="KEY=VALUES", multiple=True, help="Search for the first value that meets the goals.")
@click.option("--and", "also", metavar="KEY=VALUES", multiple=True, help="Move this in step with the key before it.")
@click.option("--goal", "goals", metavar="GOAL", multiple=True, help="Such as 'p95 wait in QUEUE < 5m'.")
@scenario_options
@workers_option
@click.option("--dask", metavar="ADDRESS", help="Use this Dask scheduler's workers, instead of local cores.")
@file_option("--out", "FILE.csv", "Write a row of figures for each replay.")
@report_option
@json_option
def sweep(
    vary: list[list[str]],
    find: list[list[str]],
    goals: tuple[str, ...],
    workers: int | None,
    dask: str | None,
    out: Path | None,
    report: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Replay a trace over many settings or cluster sizes, or find the first that meets a goal.

    A KEY is a setting, or one of nodes, load, move, conf and mode, as in `treadle compare`. VALUES are a list (1,2,4),
    or a range (4..32, 0.1..0.5, 10..50:10%, '+0..8 x 512G, 8 gpus'). A rejected or stuck job fails any goal. Exits with
    1 if nothing meets the goals. After an interruption, the same command goes on where it stopped.

    \b
    Examples:
      treadle sweep jobs.csv --nodes nodes.csv --find nodes=1..64 --goal 'p95 wait < 5m'
      treadle sweep logs/ --conf conf/ --vary load=1,1.5,2 --vary nodes=+0..8:4 --out sweep.csv
    """
    if len(find) > 1:
        raise click.UsageError("only one key can be searched; give the others with --vary or --and")
    read_goals(goals)  # before the trace, which may take long
    logging.getLogger("distributed.client").disabled = True  # it tells of a lost scheduler with a traceback
    scenario = read_scenario(**options)
    with progress_bar("Replaying") as progress:
        result = sweep_values(
            scenario,
            *vary,
            find=find[0] if find else None,
            goals=goals,
            workers=workers,
            dask=dask,
            resume=Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "treadle", "sweeps"),
            progress=progress,
        )
    for warning in dict.fromkeys(warning for point in result.points for warning in point.summary.warnings):
        warn(warning)
    if result.resumed:
        click.echo(f"Resumed, with {counted(result.resumed, 'replay')} from an interrupted run.", err=True)
    if as_json:
        print_json(SweepJson(result.passed, [answer.changes for answer in result.answers], result.points))
    else:
        click.echo(str(result))
    if out:
        result.write(out)
    save_report(result, report)
    raise click.exceptions.Exit(0 if result.passed else 1)
