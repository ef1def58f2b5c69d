"""`treadle replay`, which also takes the flags of Hadoop's slsrun.sh."""

import gc
from pathlib import Path
from typing import Any

import click

from treadle.cli.options import PATH, combined
from treadle.cli.output import json_option, print_json, progress_bar, warn
from treadle.cli.whatif.options import read_scenario, report_option, save_report, scenario_options
from treadle.model.errors import InputError
from treadle.whatif.scenario import no_collection

_LISTS = ("--tracelocation", "--input-rumen", "--input-sls")
# Only --output-dir reaches the command; `_take_sls_options` turns the rest into its own.
sls_options = combined(
    *(click.option(flag, hidden=True, default="") for flag in _LISTS),
    click.option("--tracetype", hidden=True, type=click.Choice(["sls", "rumen", "synth"], case_sensitive=False)),
    click.option("--track-jobs", hidden=True),
    click.option("--print-simulation", hidden=True, is_flag=True, expose_value=False),
    click.option(
        "--output-dir",
        type=PATH,
        metavar="DIR",
        help="As --out, with SLS's jobruntime.csv and realtimetrack.json. The other flags of slsrun.sh work too.",
    ),
)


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
    _take_sls_options(options)
    with no_collection():
        scenario = read_scenario(**options)
        for folder in filter(None, (out, output_dir)):
            _prepare(folder, options["traces"])
        with progress_bar("Replaying") as progress:
            result = scenario.run(lambda done: progress(done, len(scenario.workload.jobs)))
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
    """Makes the folder before the replay, and refuses one where the result `jobs.csv` would overwrite the trace."""
    folder.mkdir(parents=True, exist_ok=True)
    results = folder / "jobs.csv"
    if results.exists() and {folder.resolve(), results.resolve()} & {path.resolve() for path in traces}:
        raise InputError("this is part of the trace, and the results would replace it; name another folder", results)


def _take_sls_options(options: dict[str, Any]) -> None:
    for flag in _LISTS:
        options["traces"] += tuple(map(Path, filter(None, options.pop(flag[2:].replace("-", "_")).split(","))))
    options["format"] = options.pop("tracetype") or options["format"]
    if options.pop("track_jobs"):
        warn("--track-jobs is not needed: containers.csv has every container of every job")
