"""What the commands that try changes have in common."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from treadle.cli.configuring import Command

if TYPE_CHECKING:
    from treadle.whatif.compare import Comparison
    from treadle.whatif.scenario import Replay
    from treadle.whatif.sweep import Sweep

workers_option = click.option("--workers", type=click.IntRange(1), metavar="N", help="Default: one for each core.")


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


class WithAnd(click.Command):
    """Hands each option in `LEADERS` over as lists: its own value, then those of each `--and` that follows it."""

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
