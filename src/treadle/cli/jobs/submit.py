"""`run`, `submit` and `resubmit`."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from treadle.cli.jobs.attach import run_attached
from treadle.cli.output import json_option, print_json, warn
from treadle.client import Client
from treadle.client.submission import UNQUOTE, device_counts, split_assignments, submit_request
from treadle.model.errors import InputError
from treadle.model.job import OPTIONS
from treadle.protocol.client import DryRun, Submit
from treadle.protocol.views import Job

Command = TypeVar("Command", bound=Callable[..., Any])

_COMMAND_LAST = {"allow_interspersed_args": False}


def job_options(command: Command) -> Command:
    """Gives a command a flag for each of a job's options. It gets their values by the client's keywords."""
    for keyword, option in reversed(OPTIONS.items()):
        if words := option.flag.split():
            metavar = None if words[-1].startswith("-") else words.pop()
            form: dict[str, Any] = {"metavar": metavar} if metavar else {"is_flag": True}
            if within := option.within:
                form["type"] = int if within.start < 0 else click.IntRange(within[0], within[-1])
            command = click.option(*words, keyword, help=option.help, multiple=option.repeats, **form)(command)
    return command


@click.command(context_settings=_COMMAND_LAST)
@job_options
@click.option("--pty", is_flag=True, help="Give the command a terminal; with no command, run your shell.")
@click.option("--label", is_flag=True, help="Begin each line of output with its task's index.")
@click.argument("command", nargs=-1)
def run(command: tuple[str, ...], pty: bool, label: bool, **options: Any) -> None:
    """Run a command on the cluster, as if it ran here: same folder, variables, input, output and exit code.

    \b
    Examples:
      treadle run --gpus 1 --time 2h -- python train.py
      treadle run --gpus 1 --pty
    """
    if not command and not pty:
        raise click.UsageError("say what to run, as in: treadle run -- python train.py")
    request = request_for(command or (os.environ.get("SHELL") or "sh",), _given(options))
    sys.exit(run_attached(Client(), request, pty=pty, label=label))


@click.command(context_settings=_COMMAND_LAST)
@job_options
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

    given = _given(options)
    assigned, command = split_assignments(command)
    given["env"] = (*given.get("env", ()), *map("=".join, assigned.items()))
    if is_script(command[0]):
        given = merged(read_script(Path(command[0]), parse_directive), given)
    request, client = request_for(command, given), Client()
    if is_batch_script(request.program.script or b""):
        from treadle.cli.jobs.batch import batch_request

        request = batch_request(client.connection, request, given)
    elif _lacks_command(request):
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
@job_options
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
    _announce(Client().resubmit(job, arguments, **_as_keywords(_given(options))), as_json)


def _announce(job: Job, as_json: bool) -> None:
    for warning in job.warnings:
        warn(warning)
    print_json(job) if as_json else click.echo(job.id)


def request_for(command: tuple[str, ...], given: dict[str, Any]) -> Submit:
    request = submit_request(command, **_as_keywords(given))
    if " " in request.program.argv[0] and _lacks_command(request):
        raise InputError(f"no program has this name, spaces and all; {UNQUOTE}", request.program.argv[0])
    return request


def _as_keywords(given: dict[str, Any]) -> dict[str, Any]:
    """`given` has what the flags said. A few keywords take the same in another form."""
    return given | {
        "each": _lines_of(given["each"]) if "each" in given else None,
        "inherit_env": "inherit_env" not in given,  # its flag is --clean-env
        "env": dict(map(_variable, given.get("env", ()))),
        "devices": device_counts(given.get("devices", ())),
    }


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not False and value not in (None, (), "")}


@click.command(add_help_option=False)
@job_options
def _directive(**options: Any) -> dict[str, Any]:
    return _given(options)


def parse_directive(words: list[str]) -> dict[str, Any]:
    try:
        given: dict[str, Any] = _directive.main(words, standalone_mode=False)
    except click.UsageError as misuse:
        raise InputError(misuse.format_message()) from None
    request_for(("true",), given)  # so that a bad value is reported with its line
    return given


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not (equals or name in os.environ):
        raise InputError(f"{text!r} is neither NAME=VALUE nor a variable that is set", place="--env")
    return name, value if equals else os.environ[name]


def _lines_of(path: str) -> list[list[str]]:
    from treadle.config.files import decode

    content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    lines = []
    for number, line in enumerate(decode(content, Path(path)).splitlines(), 1):
        try:
            if line.strip() and not line.lstrip().startswith("#"):
                lines.append(shlex.split(line))
        except ValueError as error:
            raise InputError(str(error).lower(), path, f"line {number}") from None
    if not lines:
        raise InputError("it has no line of arguments", path)
    return lines


def _lacks_command(request: Submit) -> bool:
    from shutil import which

    program = request.program
    name = program.argv[0]
    may_be_made = request.after or request.held
    folders = [str(Path(program.cwd, folder)) for folder in os.get_exec_path(program.env)]
    found = os.access(Path(program.cwd, name), os.F_OK) if "/" in name else which(name, path=os.pathsep.join(folders))
    return not (found or program.script is not None or program.image or may_be_made)
