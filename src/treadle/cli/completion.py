"""Shell completion: the command that sets it up, and the names that it offers."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

import click
from click.shell_completion import CompletionItem, get_completion_class

from treadle.model.errors import TreadleError

SHELLS = ("bash", "zsh", "fish")
MOST_JOBS = 200


@click.command()
@click.argument("shell", type=click.Choice(SHELLS), required=False)
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the script with which a shell completes commands, options, jobs, nodes and queues. By default for $SHELL.

    \b
    Examples:
      treadle completion bash >> ~/.bashrc
      treadle completion zsh >> ~/.zshrc
      treadle completion fish > ~/.config/fish/completions/treadle.fish
    """
    completer = get_completion_class(shell or Path(os.environ.get("SHELL", "")).name)
    if not completer:
        raise click.UsageError(f"name your shell: {', '.join(SHELLS)}")
    click.echo(completer(context.find_root().command, {}, "treadle", "_TREADLE_COMPLETE").source())


def offer_names(command: click.Command) -> None:
    """Gives each parameter its completions, chosen by its name in the help: JOB, NODE, COMMAND and so on."""
    for parameter in command.params:
        called = (parameter.metavar or parameter.name or "").strip("[].").upper()
        if called in ("JOB", "NODE", "HOST", "QUEUE"):
            parameter._custom_shell_complete = partial(_from_manager, called)
        elif called == "COMMAND":
            parameter._custom_shell_complete = lambda _, __, begun: [CompletionItem(begun, "file")]
    for subcommand in getattr(command, "commands", {}).values():
        offer_names(subcommand)


def _from_manager(kind: str, _: click.Context, __: click.Parameter, begun: str) -> list[CompletionItem]:
    """A press of Tab starts no manager, and waits for none to come back."""
    from treadle.client.connection import ManagerConnection
    from treadle.client.homes import find_manager
    from treadle.protocol.client import ListJobs, ListNodes, ListQueues
    from treadle.words.text import printable

    def give_up(error: TreadleError) -> NoReturn:
        raise error

    class Impatient(ManagerConnection):
        def backoff(self, patient: bool, until: float = 0) -> Callable[[TreadleError], None]:
            return give_up

    try:
        call = Impatient(find_manager()[0]).call
        if kind == "JOB":
            names = {job.id: printable(f"{job.name}, {job.state}") for job in call(ListJobs(limit=MOST_JOBS))}
        elif kind == "QUEUE":
            names = {status.queue.removeprefix("root."): "" for status in call(ListQueues())[1:]}
        else:
            names = {node.name: node.state for node in call(ListNodes())}
    except TreadleError:
        return []
    return [CompletionItem(name, help=about or None) for name, about in names.items() if name.startswith(begun)]
