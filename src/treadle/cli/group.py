"""The subcommands of `treadle`. Each is imported only when it runs."""

from importlib import import_module
from typing import TYPE_CHECKING

import click

from treadle import __version__, startup
from treadle.model.errors import InputError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Section -> command -> (module in this package, one line of help). The module has a click command of that name.
COMMANDS = {
    "Run jobs": {
        "run": ("jobs.submit", "Run a command on the cluster, as if it ran here"),
        "submit": ("jobs.submit", "Queue a command or script, and return at once"),
        "jobs": ("jobs.queries", "List jobs"),
        "show": ("jobs.show", "Show what a job ran, and what it used of its ask"),
        "tasks": ("jobs.queries", "List a job's tasks, with what each really used"),
        "logs": ("jobs.queries", "Print a job's output"),
        "why": ("jobs.why", "Say why a job waits, and what would start it"),
        "wait": ("jobs.queries", "Wait for jobs to end"),
        "exec": ("jobs.attach", "Run a command inside a running task"),
        "tunnel": ("jobs.tunnel", "Let ssh, and so an editor, into a running job"),
        "kill": ("jobs.control", "Stop jobs"),
        "hold": ("jobs.control", "Keep waiting jobs from starting"),
        "release": ("jobs.control", "Let held jobs start"),
        "change": ("jobs.control", "Change the priority, queue or limits of jobs"),
        "retry": ("jobs.control", "Run an ended job again"),
        "resubmit": ("jobs.submit", "Submit a job again as a new one, with changes"),
        "notifications": ("jobs.notifications", "Choose what you are told of your jobs, by mail or chat"),
    },
    "Look after a cluster": {
        "web": ("cluster.web", "Open the cluster's web pages, signed in"),
        "top": ("cluster.top", "Watch who holds each device, and what waits"),
        "nodes": ("cluster.nodes", "List nodes"),
        "queues": ("cluster.nodes", "List queues"),
        "usage": ("cluster.usage", "Sum the device-hours and CPU-hours that jobs have held"),
        "projects": ("cluster.usage", "List projects and their budgets"),
        "drain": ("cluster.nodes", "Keep new work off nodes"),
        "resume": ("cluster.nodes", "Let drained nodes take work again"),
        "remove": ("cluster.nodes", "Take nodes out of the cluster"),
        "book": ("cluster.nodes", "Set devices or nodes aside for a period"),
        "attributes": ("cluster.attributes", "Read and write node attributes"),
        "devices": ("cluster.machine", "List this machine's devices"),
        "doctor": ("cluster.machine", "Say what this machine can enforce"),
    },
    "Set up a cluster": {
        "manager": ("setup.daemons", "Run the cluster's manager"),
        "agent": ("setup.daemons", "Run this machine's agent"),
        "install": ("setup.install", "Have systemd run the manager or the agent, at every boot"),
        "tokens": ("setup.access", "Make, list and revoke tokens for users and nodes"),
        "login": ("setup.access", "Use a cluster from another machine"),
        "yarn": ("setup.yarn", "Serve YARN's own clients: Spark, MapReduce, the yarn command, REST"),
        "slurm": ("setup.slurm", "Serve Slurm's own clients: sbatch, srun, squeue and the rest"),
        "reload": ("cluster.nodes", "Have the manager read its settings again"),
        "audit": ("setup.access", "List who changed what"),
        "backup": ("setup.daemons", "Copy the manager's store to a file"),
        "restore": ("setup.daemons", "Fill an empty store from a backup"),
        "completion": ("completion", "Print the script with which your shell completes commands"),
        "down": ("setup.daemons", "Stop your private manager and agent"),
    },
    "Try before you change": {
        "demo": ("cluster.web", "Start a made-up cluster to look around in"),
        "replay": ("whatif.replay", "Run recorded jobs on a virtual clock"),
        "compare": ("whatif.compare", "Replay with changes, and say who gains and who loses"),
        "sweep": ("whatif.compare", "Replay over many values, or find the first that meets a goal"),
        "history": ("cluster.nodes", "Write the cluster's own past as a trace"),
        "collect": ("whatif.collect", "Save a YARN cluster's history for replay, by polling it"),
        "convert": ("whatif.convert", "Write a trace as SLS's JSON or as CSV, without names if you like"),
        "check": ("whatif.check", "Validate a configuration and draw its queues"),
        "fill": ("whatif.fill", "Measure how tightly tasks pack onto nodes"),
    },
}
_MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        startup.import_client_libraries()
        command: click.Command = getattr(import_module(f"{__package__}.{_MODULES[cmd_name]}"), cmd_name)
        if ctx.resilient_parsing:  # for completion
            import_module(f"{__package__}.completion").offer_names(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        """From the table, so that no command need be imported."""
        from click.shell_completion import CompletionItem

        summaries = {name: summary for section in COMMANDS.values() for name, (_, summary) in section.items()}
        names = [CompletionItem(name, help=text) for name, text in summaries.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])


def print_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        source = import_module("treadle.core.scheduler.amount").__file__ or ""
        click.echo(f"treadle {__version__} ({'interpreted' if source.endswith('.py') else 'compiled'})")
        ctx.exit()


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--version", is_flag=True, expose_value=False, callback=print_version, help="Show the version and exit.")
def treadle() -> None:
    """Run jobs on a cluster's accelerators, and replay its history to see what a change would do.

    \b
    Example:
      treadle run --gpus 1 -- python train.py
    """


def invoke(words: list[str]) -> int | None:
    """Returns the exit code."""
    try:
        exit_code: int | None = treadle(words, prog_name="treadle", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as bare:
        click.echo(bare.format_message())
        return 0
    except click.ClickException as misuse:
        raise InputError(misuse.format_message()) from None
    except click.Abort:
        raise KeyboardInterrupt from None
    return exit_code
