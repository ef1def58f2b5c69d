"""`run`, `submit` and `resubmit`, which take a job's options as flags."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from treadle.cli.jobs.options import as_keywords, given_options, lacks_command, request_for
from treadle.cli.jobs.run import RUN_OPTIONS, run_attached
from treadle.cli.output import json_option, print_json, warn
from treadle.client import Client
from treadle.client.submission import split_assignments
from treadle.model.errors import InputError
from treadle.model.job import OPTIONS, Option
from treadle.protocol.client import DryRun
from treadle.protocol.views import Job

Command = TypeVar("Command", bound=Callable[..., Any])

COMMAND_LAST = {"allow_interspersed_args": False}


def flags_for(options: Mapping[str, Option]) -> Callable[[Command], Command]:
    """Gives a command a flag for each option. It gets their values by keyword."""

    def decorate(command: Command) -> Command:
        for keyword, option in reversed(list(options.items())):
            if option.flag:
                form: dict[str, Any] = {"metavar": option.metavar} if option.metavar else {"is_flag": True}
                if within := option.within:
                    form["type"] = int if within.start < 0 else click.IntRange(within[0], within[-1])
                flag = click.option(*option.flags, keyword, help=option.help, multiple=option.repeats, **form)
                command = flag(command)
        return command

    return decorate


@click.command(context_settings=COMMAND_LAST)
@flags_for(RUN_OPTIONS)
@click.argument("command", nargs=-1)
def run(command: tuple[str, ...], **options: Any) -> None:
    """Run a command on the cluster, as if it ran here: same folder, variables, input, output and exit code.

    \b
    Examples:
      treadle run --gpus 1 --time 2h -- python train.py
      treadle run --gpus 1 --pty
    """
    if not command and not options["pty"]:
        raise click.UsageError("say what to run, as in: treadle run -- python train.py")
    sys.exit(run_attached(command or (os.environ.get("SHELL") or "sh",), options))


@click.command(context_settings=COMMAND_LAST)
@flags_for(OPTIONS)
@click.option("--dry-run", is_flag=True, help="Submit nothing, and say whether it would wait, why, and for how long.")
@json_option
@click.argument("command", nargs=-1, required=True)
def submit(command: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any) -> None:
    """Queue a command, or a copy of a script, and print the job's id.

    A script may give options in #TREADLE and #SBATCH lines. Those on the command line win. With #SBATCH lines it
    is a batch job, as under sbatch.

    \b
    Examples:
      treadle submit train.sh --epochs 10
      treadle submit --gpus 1 --each-line settings.txt -- python train.py
    """
    from treadle.cli.jobs.scripts import is_batch_script, is_script, merged, read_script

    given = given_options(options)
    assigned, command = split_assignments(command)
    given["env"] = (*given.get("env", ()), *map("=".join, assigned.items()))
    if is_script(command[0]):
        given = merged(read_script(Path(command[0]), parse_directive), given)
    request, client = request_for(command, given), Client()
    if is_batch_script(request.program.script or b""):
        from treadle.cli.jobs.batch import batch_request

        request = batch_request(client.connection, request, given)
    elif lacks_command(request):
        if client.connection.private_home:  # only then is it sure to run on this very machine
            raise InputError("command not found", command[0])
        warn(f"{command[0]}: command not found here; the job fails unless its node has it")
    if dry_run:
        answer = client.connection.call(DryRun(request))
        print_json(answer) if as_json else click.echo(str(answer))
        return
    _announce(client.connection.submit(request), as_json)


@click.command()
@click.argument("job")
@flags_for(OPTIONS)
@json_option
@click.argument("arguments", nargs=-1)
def resubmit(job: str, arguments: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Submit one of your jobs again from its record, and print the new job's id.

    It keeps its command, copy of the script, folder, variables and options, but not --after or --hold. The options
    given here replace its own, and ARGUMENTS are added to its command.

    \b
    Examples:
      treadle resubmit 12 --memory 32G
      treadle resubmit 12 --env SEED=2 -- --epochs 20
    """
    _announce(Client().resubmit(job, arguments, **as_keywords(given_options(options))), as_json)


def _announce(job: Job, as_json: bool) -> None:
    for warning in job.warnings:
        warn(warning)
    print_json(job) if as_json else click.echo(job.id)


@click.command(add_help_option=False)
@flags_for(OPTIONS)
def _directive(**options: Any) -> dict[str, Any]:
    return given_options(options)


def parse_directive(words: list[str]) -> dict[str, Any]:
    try:
        given: dict[str, Any] = _directive.main(words, standalone_mode=False)
    except click.UsageError as misuse:
        raise InputError(misuse.format_message()) from None
    request_for(("true",), given)  # so that a bad value is reported with its line
    return given
