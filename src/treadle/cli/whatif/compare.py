"""`treadle compare`."""

from pathlib import Path
from typing import Any

import click

from treadle.cli.output import json_option, print_json, warn
from treadle.cli.progress import progress_bar
from treadle.cli.whatif.options import WithAnd, report_option, save_report, workers_option
from treadle.cli.whatif.scenario import read_scenario, scenario_options
from treadle.whatif.compare import ComparisonJson
from treadle.whatif.compare import compare as compare_variants
from treadle.whatif.measures import read_goals


@click.command(cls=WithAnd)
@click.option("--with", "variants", metavar="CHANGE", multiple=True, required=True, help="Begin a variant.")
@click.option("--and", "also", metavar="CHANGE", multiple=True, help="Add a change to the variant before it.")
@click.option(
    "--goal", "goals", metavar="GOAL", multiple=True, help="Exit with 1 if a variant misses it, or drops a job."
)
@scenario_options
@workers_option
@report_option
@json_option
def compare(
    variants: list[list[str]],
    goals: tuple[str, ...],
    workers: int | None,
    report: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Replay a trace as it is and with changes, and say who gains and who loses.

    \b
    A CHANGE is one of:
      SETTING=VALUE     as in --set
      conf=PATH         an edited file or folder, in place of its counterpart; none drops all the baseline's
      nodes=12          more or fewer, in the same mix; also +4, -2, '+4 x 512G, 8 gpus, rack=r2, label=gpu',
                        '-2 x rack=old', -node3,node4, or anything that --nodes takes
      move=FROM:TO      one queue's jobs go to another
      load=1.5          jobs arrive this many times as fast
      mode=native       or yarn

    \b
    Examples:
      treadle compare jobs.csv --nodes '8 x 512G, 64 cpus, 8 gpus' --with nodes=+2 --with load=1.5 --and nodes=+4
      treadle compare logs/ --conf now/ --with conf=proposed/ --goal 'p95 wait in each queue <= +10%'
    """
    read_goals(goals)  # before the trace, which may take long
    scenario = read_scenario(**options)
    with progress_bar("Replaying") as progress:
        result = compare_variants(
            scenario, *variants, goals=goals, workers=workers, detailed=bool(report), progress=progress
        )
    baseline = result.outcomes[0].summary
    for warning in baseline.warnings:
        warn(warning)
    for each in result.results:
        for warning in each.warnings:
            warn(f"with {each.variant}: {warning}")
    if as_json:
        print_json(ComparisonJson(result.passed, result.results, baseline))
    else:
        click.echo(str(result))
    save_report(result, report)
    raise click.exceptions.Exit(0 if result.passed else 1)
