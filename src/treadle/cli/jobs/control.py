"""`kill`, `hold`, `release`, `change` and `retry`."""

from time import monotonic

import click

from treadle.cli.jobs.queries import selection_options
from treadle.cli.output import json_option, print_json, warn
from treadle.client import Client
from treadle.client.submission import duration_ms
from treadle.model.notifications import parse_events
from treadle.protocol.client import Change, Kill, Selection
from treadle.words.text import counted

LONGEST_LIST = 20  # of ids
KILL_WAIT_S = 30


@click.command()
@selection_options
@click.option("--no-wait", is_flag=True, help="Return without waiting for the processes to go.")
@json_option
def kill(which: Selection, no_wait: bool, as_json: bool) -> None:
    """Stop jobs: SIGTERM, and after the grace SIGKILL. Without --user, options choose among your own.

    \b
    Examples:
      treadle kill 12 13
      treadle kill --name sweep --state waiting
    """
    client = Client()
    killed = client.connection.call(Kill(which))
    if not no_wait:
        _await_end(client, killed)
    _report("Killed", killed, as_json)


@click.command()
@selection_options
@json_option
def hold(which: Selection, as_json: bool) -> None:
    """Keep jobs' waiting tasks from starting. Those that run go on.

    \b
    Example:
      treadle hold --name sweep
    """
    _report("Held", Client().connection.call(Change(which, held=True)), as_json)


@click.command()
@selection_options
@json_option
def release(which: Selection, as_json: bool) -> None:
    """Let held jobs start.

    \b
    Example:
      treadle release 12
    """
    _report("Released", Client().connection.call(Change(which, held=False)), as_json)


@click.command()
@selection_options
@click.option(
    "--priority", type=int, metavar="N", help="The new priority; larger goes first. An admin's passes others' jobs."
)
@click.option("--queue", metavar="QUEUE", help="The queue to move to.")
@click.option("-A", "--account", metavar="PROJECT", help="The project to charge, for a job that waits.")
@click.option("--time", metavar="DURATION", help="The new time limit of each task.")
@click.option("--idle-limit", metavar="DURATION", help="How long its GPUs may be idle while others wait for them.")
@click.option("--notify", metavar="EVENTS", help="What you are told of, such as end or none.")
@click.option("--mail-to", metavar="ADDRESS", help="Where its mail goes.")
@json_option
def change(
    which: Selection,
    priority: int | None,
    queue: str | None,
    account: str | None,
    time: str | None,
    idle_limit: str | None,
    notify: str | None,
    mail_to: str | None,
    as_json: bool,
) -> None:
    """Change the priority, queue, project, limits or notifications of jobs that have not ended.

    \b
    Example:
      treadle change 12 --time 8h --queue long
    """
    limits_ms = duration_ms("--time", time), duration_ms("--idle-limit", idle_limit)
    events = None if notify is None else parse_events(notify)
    request = Change(which, None, priority, queue, *limits_ms, notify=events, mail_to=mail_to, project=account)
    _report("Changed", Client().connection.call(request), as_json)


@click.command()
@click.argument("job")
@click.option("--failed", is_flag=True, help="Only the tasks that did not succeed.")
@json_option
def retry(job: str, failed: bool, as_json: bool) -> None:
    """Run an ended job again, under the same id.

    \b
    Example:
      treadle retry 12 --failed
    """
    again = Client().retry(job, failed_only=failed)
    count = again.tasks.get("waiting", 0) + again.tasks.get("running", 0)
    print_json(again) if as_json else click.echo(f"Job {again.id} runs {counted(count, 'task')} again.")


def _await_end(client: Client, ids: list[str]) -> None:
    deadline = monotonic() + KILL_WAIT_S
    try:
        running = (
            {job.element or job.id for job in client.jobs(states=["running"], limit=10_000)}
            if len(ids) > LONGEST_LIST
            else ids
        )
        for job in ids:
            if job in running:
                client.wait(job, deadline - monotonic())
    except TimeoutError as error:
        warn(f"{error}; it ends when its grace is over and its nodes can be reached")


def _report(done: str, ids: list[str], as_json: bool) -> None:
    if as_json:
        print_json(ids)
    else:
        listed = f": {' '.join(ids)}" if 0 < len(ids) <= LONGEST_LIST else "."
        click.echo(f"{done} {counted(len(ids), 'job')}{listed}")
