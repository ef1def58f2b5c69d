"""`treadle replay`."""

from pathlib import Path

import click

from treadle.cli.output import json_option, print_json, warn
from treadle.replay.tables import write_tables
from treadle.whatif import scenario

PATH = click.Path(path_type=Path)


@click.command()
@click.argument("traces", nargs=-1, required=True, type=PATH)
@click.option("--nodes")
@click.option("--conf", multiple=True, type=PATH)
@click.option("--set", "overrides", multiple=True)
@click.option("--groups", type=PATH)
@click.option("--mode", type=click.Choice(["native", "yarn"]))
@click.option("--out", type=PATH)
@json_option
def replay(
    traces: tuple[Path, ...],
    nodes: str | None,
    conf: tuple[Path, ...],
    overrides: tuple[str, ...],
    groups: Path | None,
    mode: str | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Run recorded jobs on a virtual clock."""
    settings, workload = scenario.load(traces, nodes, conf, overrides, groups)
    for warning in settings.warnings:
        warn(warning)
    record = scenario.run(settings, workload, mode, lambda _: None)
    if out:
        write_tables(record, out)
    print_json({"jobs": len(record.jobs), "makespan_ms": max((job.finish_ms or 0 for job in record.jobs), default=0)})
