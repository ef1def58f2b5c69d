"""`show`."""

import shlex
from collections.abc import Iterable, Iterator

import click

from treadle.cli.jobs.queries import lasted, size_words
from treadle.cli.output import json_option, local_time, print_json, print_table
from treadle.client import Client
from treadle.model.errors import Refused
from treadle.protocol.job_report import MOST_SHOWN, JobReport
from treadle.protocol.views import Job, Run, StepView
from treadle.words.amounts import duration, memory
from treadle.words.cluster import devices
from treadle.words.consumption import ending, use_lines
from treadle.words.text import aligned, counted, printable

ROWS = 20  # of each table
SCRIPT_LINES = 30
LONGEST_COMMAND = 60  # of a step


@click.command()
@click.argument("job")
@click.option("--script", "only_script", is_flag=True, help="Print only its script, as it was submitted.")
@click.option("-a", "--all", "everything", is_flag=True, help="Cut no table or script short.")
@json_option
def show(job: str, only_script: bool, everything: bool, as_json: bool) -> None:
    """Show all about one of your jobs: what it ran, where, how each attempt ended, and what it used of its ask.

    \b
    Example:
      treadle show 12
    """
    record = Client().show(job, limit=0 if only_script else MOST_SHOWN if everything or as_json else ROWS)
    if only_script:
        if record.script is None:
            raise Refused(f"job {job} ran a command, and has no script")
        click.echo(record.script, nl=False)
    elif as_json:
        print_json(record)
    else:
        _print_record(record, MOST_SHOWN if everything else ROWS)
        if record.script is not None:
            _print_script(record.script, None if everything else SCRIPT_LINES)


def _print_record(record: JobReport, most_rows: int) -> None:
    job = record.job
    name = job.element or job.id
    _print_pairs(f"Job {name}: {job.name}", _facts(record))
    if record.elements:
        click.echo()
        header = ("ELEMENT", "STATE", "TIME", "EXIT", "NOTE")
        print_table(header, map(_element_row, record.elements), right=("TIME", "EXIT"))
        _print_more(sum(job.tasks.values()) - len(record.elements), "element")
    if record.runs:
        click.echo()
        _print_runs(record, most_rows)
    if lines := [line[:2] for line in use_lines(record.used)]:
        click.echo()
        _print_pairs("Used" if len(record.runs) == 1 else "Used, by the attempt that used most", lines)
    if advice := record.suggestions:
        click.echo()
        pairs = [(str(each), each.reason + f" (#SBATCH {each.sbatch})" * bool(each.sbatch)) for each in advice]
        _print_pairs("Suggested", pairs)
        click.echo(f"  To try: treadle resubmit {shlex.quote(name)} {' '.join(map(str, advice))}")


def _facts(record: JobReport) -> Iterator[tuple[str, str]]:
    job = record.job
    exit_code = f", with exit code {job.exit_code}" if job.exit_code else ""
    yield "State", "; ".join(filter(None, (job.shown_state() + exit_code, job.message, *job.warnings)))
    yield "User", job.user
    yield "Queue", job.queue.removeprefix("root.")
    if job.project:
        yield "Project", job.project
    yield "Command", shlex.join(record.command)
    yield "Folder", record.folder
    yield "Output", record.stdout or f"on its nodes; see `treadle logs {job.element or job.id}`"
    if record.stderr != record.stdout:
        yield "Errors", record.stderr
    yield "Options", shlex.join(record.options) or "none"
    counts = ", ".join(f"{count:,} {state}" for state, count in job.tasks.items())
    yield "Elements" if record.elements else "Nodes" if record.batch else "Tasks", counts
    limit = f", for at most {duration(job.time_limit_ms)}" if job.time_limit_ms else ""
    yield "Each asks for", size_words(job.size) + limit
    yield "Submitted", local_time(job.submit_ms)
    if job.start_ms:
        yield "Started", f"{local_time(job.start_ms)}, after {duration(max(0, job.start_ms - job.submit_ms))}"
    if job.finish_ms:
        yield "Ended", local_time(job.finish_ms)


def _element_row(job: Job) -> tuple[object, ...]:
    return job.element, job.shown_state(), lasted(job.start_ms, job.finish_ms), _code(job.exit_code), job.message


def _print_runs(record: JobReport, most_steps: int) -> None:
    first = "INDEX" if record.elements else "TASK"
    header = (first, "ATTEMPT", "NODE", "DEVICES", "TIME", "CPU TIME", "PEAK MEMORY", "EXIT", "END")
    rows = ((run.task, run.attempt, run.node, devices(run.devices), *_outcome(run, run.message)) for run in record.runs)
    print_table(header, rows, right=(*header[:2], *header[4:8]))
    _print_more(record.more_runs, "attempt")
    if steps := [(run, step) for run in record.runs for step in run.steps]:
        chosen = sorted(steps, key=lambda pair: (pair[1].cause, pair[1].exit_code) == ("exited", 0))[:most_steps]
        chosen.sort(key=lambda pair: (pair[1].start_ms, pair[0].task))
        click.echo()
        titles = ("STEP", *header[:3], *header[4:], "COMMAND")
        print_table(titles, (_step_row(*pair) for pair in chosen), right=(*titles[:3], *titles[4:8]))
        _print_more(len(steps) - len(chosen), "step")


def _step_row(run: Run, step: StepView) -> tuple[object, ...]:
    command = step.command if len(step.command) <= LONGEST_COMMAND else f"{step.command[: LONGEST_COMMAND - 3]}..."
    return "exec" if step.id is None else step.id, run.task, run.attempt, run.node, *_outcome(step), command


def _outcome(ran: Run | StepView, message: str = "") -> tuple[str, ...]:
    cpu_ms, peak_mib = ran.usage.cpu_ms, ran.usage.peak_memory_mib
    return (
        lasted(ran.start_ms, ran.finish_ms),
        "" if cpu_ms is None else duration(cpu_ms),
        "" if peak_mib is None else memory(peak_mib),
        _code(ran.exit_code),
        ending(ran.cause, ran.exit_code, message),
    )


def _code(exit_code: int | None) -> str:
    return "" if exit_code is None else str(exit_code)


def _print_script(script: bytes, most_lines: int | None) -> None:
    lines = script.decode(errors="replace").expandtabs().splitlines()
    click.secho("\nScript", bold=True)
    for line in lines[:most_lines]:
        click.echo(f"  {printable(line)}".rstrip())
    if most_lines and len(lines) > most_lines:
        click.echo(f"and {counted(len(lines) - most_lines, 'more line')}; --script prints it whole")


def _print_pairs(title: str, pairs: Iterable[tuple[str, str]]) -> None:
    click.secho(printable(title), bold=True)
    for line in aligned(list(pairs), ()):
        click.echo(f"  {line}")


def _print_more(count: int, noun: str) -> None:
    if count:
        click.echo(f"and {counted(count, f'more {noun}')}; --all lists up to {MOST_SHOWN:,}")
