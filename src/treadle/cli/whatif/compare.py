"""`compare` and `sweep`."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from treadle.cli.output import json_option, print_json, progress_bar, warn
from treadle.cli.whatif.options import file_option, read_scenario, report_option, save_report, scenario_options
from treadle.whatif.compare import ComparisonJson
from treadle.whatif.compare import compare as compare_variants
from treadle.whatif.measures import read_goals
from treadle.whatif.sweep import SweepJson
from treadle.whatif.sweep import sweep as sweep_values
from treadle.words.text import counted

workers_option = click.option("--workers", type=click.IntRange(1), metavar="N", help="Default: one for each core.")


class WithAnd(click.Command):
    """Supports `--and`. Each use of an option in `LEADERS` gives a list: its value, and each `--and` after it."""

    LEADERS = ("variants", "vary", "find")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, order = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        given: dict[str, Iterator[str]] = {"also": iter(ctx.params.pop("also"))}
        for name in set(self.LEADERS) & set(ctx.params):
            given[name], ctx.params[name] = iter(ctx.params[name]), []
        latest: list[str] | None = None
        for name in (param.name for param in order if param.name in given):
            if name != "also":
                ctx.params[name].append(latest := [])
            elif latest is None:
                raise click.UsageError("--and adds to the option before it, and there is none")
            latest.append(next(given[name]))
        return rest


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
