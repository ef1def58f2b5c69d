"""`treadle why`."""

from typing import Any

import click

from treadle.cli.output import json_option, print_json, progress_bar, warn
from treadle.cli.whatif.options import read_scenario, scenario_options


@click.command()
@click.argument("job")
@click.option("--at", metavar="TIME", help="A date, or this long into the trace. Default: as its longest wait begins.")
@click.option("--try-for", metavar="DURATION", help="In a replay, stop trying remedies after this long. Default: 60s.")
@scenario_options
@json_option
def why(job: str, at: str | None, try_for: str | None, as_json: bool, **options: Any) -> None:
    """Say what keeps a job waiting, when it will start, and which remedies were tried and would start it sooner.

    With TRACES or --history, the job is one of a replay. Otherwise it is one of your cluster's, and nothing is changed.

    \b
    Examples:
      treadle why 42
      treadle why application_1700000000000_0042 logs/ --conf /etc/hadoop/conf --at '2024-03-01 09:30'
    """
    if options["traces"] or options["history"]:
        from treadle.whatif.why import replayed

        scenario = read_scenario(**options)
        settings = scenario.settings()
        for warning in (*settings.warnings, *settings.approximations, *scenario.workload.warnings):
            warn(warning)
        with progress_bar("Replaying") as progress:
            answer = replayed.why(scenario, job, at, progress, try_for or replayed.TRY_FOR)
    elif at or try_for or any(options.values()):
        raise click.UsageError("those options are for a replay; name a trace after the job, or give --history")
    else:
        from treadle.client import Client

        answer = Client().why(job)
    print_json(answer) if as_json else click.echo(str(answer))
