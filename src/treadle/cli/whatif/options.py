"""What the what-if commands share: the options that say what to replay, and the report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from treadle.cli.options import PATH, Command, combined, conf_options
from treadle.cli.output import progress_bar
from treadle.model.errors import InputError
from treadle.model.units import parse_duration_ms
from treadle.whatif.load import load_scenario
from treadle.whatif.scenario import Replay, Scenario

if TYPE_CHECKING:
    from treadle.whatif.compare import Comparison
    from treadle.whatif.sweep import Sweep

trace_options = combined(
    click.argument("traces", nargs=-1, type=PATH),
    click.option(
        "--history", metavar="PERIOD", help="Take this cluster's settings, nodes and jobs of the last PERIOD."
    ),
    click.option("--nodes", metavar="NODES", help="A file of nodes, or a description: '20 x 64G, 16 cpus, 4 gpus'."),
    click.option("--format", metavar="NAME", help="The traces' format, where their content does not tell it."),
    click.option("--from", "start", metavar="TIME", help="Begin at this date, or this long into the trace."),
    click.option("--to", "end", metavar="TIME", help="Leave out the jobs submitted from then on."),
    click.option("--time-zone", metavar="ZONE", help="Of times that name none, such as Europe/Oslo. Default: UTC."),
    click.option("--strict", is_flag=True, help="Stop at a task that cannot be replayed, instead of leaving it out."),
    conf_options,
)
scenario_options = combined(  # the arguments of `read_scenario`, for a command to take as `**options`
    trace_options,
    click.option("--mode", type=click.Choice(["native", "yarn"]), help="Default: yarn if --conf names Hadoop's files."),
    click.option("--remap", is_flag=True, help="Apply queue mappings again, instead of keeping recorded queues."),
    click.option("--move", "moves", metavar="FROM:TO", multiple=True, help="Send one queue's jobs to another."),
    click.option("--site-limits", is_flag=True, help="Apply the ceilings and pauses that the recorded waits suggest."),
)


def _writable(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}")
    return path


def file_option(name: str, metavar: str, help: str) -> Callable[[Command], Command]:
    """For a file that is written last, and so is checked first."""
    kind = click.Path(dir_okay=False, writable=True, path_type=Path)
    return click.option(name, type=kind, metavar=metavar, callback=_writable, help=help)


report_option = file_option("--report", "FILE.html", "Write a report, as one file that works offline.")


def save_report(result: "Replay | Comparison | Sweep", path: Path | None) -> None:
    if path:
        from treadle.whatif.report import write_report

        write_report(result, path)


def read_scenario(
    traces: tuple[Path, ...],
    history: str | None,
    time_zone: str | None,
    overrides: tuple[str, ...],
    remap: bool = False,
    site_limits: bool = False,
    **options: Any,
) -> Scenario:
    if not traces and not history:
        raise click.UsageError("name a trace's file or folder, or a period with --history")
    overrides += (f"replay.time_zone={time_zone}",) * bool(time_zone) + ("replay.remap=true",) * remap
    overrides += ("replay.site_limits=true",) * site_limits
    with _exported(history) as exported, progress_bar("Reading") as progress:
        return load_scenario(*traces, *exported, overrides=overrides, progress=progress, **options)


@contextmanager
def _exported(period: str | None) -> Iterator[list[Path]]:
    """The manager's history, as a file."""
    if period is None:
        yield []
        return
    from tempfile import TemporaryDirectory

    from treadle.client import Client

    period_ms = parse_duration_ms(period)
    with TemporaryDirectory() as folder:
        path = Path(folder, "history")
        with path.open("wb") as file:
            file.writelines(Client().history(period_ms))
        with path.open("rb") as file:
            if not any(line.startswith(b'{"job"') for line in file):
                raise InputError(f"no job ran or waited in the last {period}", place="--history")
        yield [path]
