"""`run`. It imports only what the submission needs, and loads the rest while the task starts."""

import os
import signal
import sys
from typing import Any

import click
from msgspec.structs import replace

from treadle.cli.jobs.options import COMMAND_LAST, given_options, job_options, request_for
from treadle.cli.jobs.terminal import ENDING_SIGNALS, has_input, window
from treadle.client.connection import ManagerConnection
from treadle.client.homes import find_manager
from treadle.protocol.submit import Submit


@click.command(context_settings=COMMAND_LAST)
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
    request = request_for(command or (os.environ.get("SHELL") or "sh",), given_options(options))
    request, connection = _attached(request, pty=pty), ManagerConnection(*find_manager())
    job = connection.submit(request)
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)  # until `follow` is there to kill the job
    connection.close()

    from treadle.cli.jobs.attach import follow
    from treadle.client import Client

    sys.exit(follow(Client(), request, job, label=label))


def _attached(request: Submit, *, pty: bool) -> Submit:
    """The request for a job that takes this process's input, and does not outlive it."""
    program = request.program
    if pty:
        program = replace(program, stdin="terminal", window=window())
    elif request.has_one_task and has_input():
        program = replace(program, stdin="pipe")
    return replace(request, program=program, attached=True, keyboard=os.isatty(0))
