"""The flags of Hadoop's slsrun.sh, so that its command lines work with `treadle replay`."""

from pathlib import Path
from typing import Any

import click

from treadle.cli.configuring import Command
from treadle.cli.output import warn

_LISTS = ("--tracelocation", "--input-rumen", "--input-sls")
_OPTIONS = (
    *(click.option(flag, hidden=True, default="") for flag in _LISTS),
    click.option("--tracetype", hidden=True, type=click.Choice(["sls", "rumen", "synth"], case_sensitive=False)),
    click.option("--track-jobs", hidden=True),
    click.option("--print-simulation", hidden=True, is_flag=True, expose_value=False),
    click.option(
        "--output-dir",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="As --out, with SLS's jobruntime.csv and realtimetrack.json. The other flags of slsrun.sh work too.",
    ),
)


def sls_options(command: Command) -> Command:
    """Adds `output_dir`, and the options that `translate` takes away again."""
    for option in _OPTIONS:
        command = option(command)
    return command


def translate(options: dict[str, Any]) -> None:
    for flag in _LISTS:
        options["traces"] += tuple(map(Path, filter(None, options.pop(flag[2:].replace("-", "_")).split(","))))
    options["format"] = options.pop("tracetype") or options["format"]
    if options.pop("track_jobs"):
        warn("--track-jobs is not needed: containers.csv has every container of every job")
