"""`treadle convert`."""

from pathlib import Path
from typing import Any

import click

from treadle.cli.options import PATH
from treadle.cli.output import warn
from treadle.cli.whatif.options import read_scenario, trace_options
from treadle.model.errors import InputError
from treadle.traces import writers
from treadle.traces.anonymous import anonymised
from treadle.words.summary import left_out
from treadle.words.text import counted, printable


@click.command()
@trace_options
@click.option("--out", "--output-dir", required=True, type=PATH, metavar="DIR", help="Where to write jobs and nodes.")
@click.option("--as", "form", type=click.Choice(["sls", "csv"]), default="sls", show_default=True, help="For the jobs.")
@click.option("--anonymise", "--anonymize", is_flag=True, help="Replace every name with a number, and drop dates.")
@click.option("--force", is_flag=True, help="Write over files that are there.")
@click.option("--rumen-file", type=PATH, metavar="FILE", help="As for rumen2sls.sh: a trace, with the prefix sls.")
@click.option("--output-prefix", "prefix", metavar="WORD", help="Name the files WORD-jobs and WORD-nodes.")
def convert(
    out: Path, form: str, anonymise: bool, force: bool, rumen_file: Path | None, prefix: str | None, **options: Any
) -> None:
    """Write any trace as SLS's JSON or as a table of jobs, with its nodes beside it.

    \b
    Examples:
      treadle convert resourcemanager.log --out shareable --as csv --anonymise
      treadle convert --rumen-file=trace.json --output-dir=sls
    """
    if rumen_file:
        options["traces"] += (rumen_file,)
    stem = f"{prefix or 'sls'}-" if prefix or rumen_file else ""
    jobs_path, nodes_path = out / f"{stem}jobs.{'csv' if form == 'csv' else 'json'}", out / f"{stem}nodes.json"
    for path in () if force else filter(Path.exists, (jobs_path, nodes_path)):
        raise InputError("this is there already; add --force to write over it", path)
    read = read_scenario(**options).workload
    workload = anonymised(read) if anonymise else read
    out.mkdir(parents=True, exist_ok=True)
    (writers.write_csv if form == "csv" else writers.write_sls)(workload, jobs_path)
    writers.write_nodes(workload, nodes_path)
    lost = workload.warnings * anonymise + writers.unwritten(read)
    for warning in read.warnings + lost + [left_out(read.left_out)] * bool(read.left_out):
        warn(warning)
    jobs, nodes = counted(len(workload.jobs), "job"), counted(len(workload.nodes), "node")
    for line in (f"Wrote {jobs} to {jobs_path} and {nodes} to {nodes_path}.", *read.notes):
        click.echo(printable(line))
