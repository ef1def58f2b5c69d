"""`usage` and `projects`."""

import click

from treadle.cli.output import json_option, local_time, print_json, print_table
from treadle.client import Client
from treadle.client.usage import usage_request
from treadle.model.status import ProjectStatus
from treadle.words.usage import project_state, usage_csv, usage_table


@click.command()
@click.option("--from", "start", metavar="DATE", help="The first day or month, in UTC: 2030-01-15 or 2030-01.")
@click.option("--to", "end", metavar="DATE", help="The last day or month, which is included.")
@click.option("--last", metavar="DURATION", help="Only the latest period, such as 7d.")
@click.option("--by", metavar="KEYS", multiple=True, help="Some of month,user,queue,project,gpu-model.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def usage(
    start: str | None, end: str | None, last: str | None, by: tuple[str, ...], as_csv: bool, as_json: bool
) -> None:
    """Sum the device-hours and CPU-hours that jobs have held, by default for all time, and by user and queue.

    \b
    Examples:
      treadle usage --last 30d
      treadle usage --from 2030-01 --to 2030-06 --by month,project --csv
    """
    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    request = usage_request(last, start, end, by)
    spent = Client().connection.call(request)
    if as_json:
        print_json(spent)
    elif as_csv:
        click.echo(usage_csv(spent, request.by).encode(), nl=False)
    else:
        titles, rows = usage_table(spent, request.by)
        header = [title.upper().replace("_", " ") for title in titles]
        cells = ([cell or "-" if isinstance(cell, str) else f"{cell:,.2f}" for cell in row] for row in rows)
        print_table(header, cells, right=header[len(request.by) :])


@click.command()
@json_option
def projects(as_json: bool) -> None:
    """List projects: the GPU-hours that each has used of its budget. A * marks your default.

    \b
    Example:
      treadle projects
    """
    found = Client().projects()
    header = ("PROJECT", "GPU HOURS", "BUDGET", "PERIOD", "RENEWS", "MEMBERS", "NOTE")
    print_json(found) if as_json else print_table(header, map(_row, found), right=header[1:3])


def _row(status: ProjectStatus) -> tuple[str, ...]:
    return (
        status.project + "*" * status.is_default,
        f"{status.spent_gpu_hours:,.2f}",
        "" if status.budget_gpu_hours is None else f"{status.budget_gpu_hours:,.2f}",
        status.period,
        local_time(status.renews_ms) if status.renews_ms else "",
        "everyone" if status.members is None else " ".join(status.members),
        project_state(status),
    )
