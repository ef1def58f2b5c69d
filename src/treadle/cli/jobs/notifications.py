"""`notifications`."""

import time

import click

from treadle.cli.output import json_option, print_json, warn
from treadle.client import Client
from treadle.model.errors import TreadleError
from treadle.protocol.notifications import Subscription
from treadle.words.notifications import NOTHING_SET_UP
from treadle.words.text import counted, printable

TEST_WAIT_S = 35  # a little longer than the manager waits for a server
POLL_S = 0.2


@click.command()
@click.option("--on", metavar="EVENTS", help="Of start, end, failure, limit and idle, with commas; or none.")
@click.option("--mail-to", metavar="ADDRESS", help="Where your mail goes; none for no mail, '' for the site's default.")
@click.option("--chat", metavar="NAME", help="One of the chats that the admin has set up; none, or '' for the default.")
@click.option("--test", is_flag=True, help="Send a message, and wait until it is delivered.")
@json_option
def notifications(on: str | None, mail_to: str | None, chat: str | None, test: bool, as_json: bool) -> None:
    """Show or choose what you are told of all your jobs, and where. A job's --notify takes the place of --on.

    \b
    Example:
      treadle notifications --on failure,limit,idle --mail-to ann@example.org
    """
    client = Client()
    chosen = client.notifications(on=on, mail_to=mail_to, chat=chat, test=test)
    if test:
        chosen = _await_delivery(client, chosen)
    if as_json:
        return print_json(chosen)
    click.echo(f"Told of  {', '.join(chosen.events) or 'nothing'}")
    click.echo(f"Sent to  {printable(', '.join(chosen.sent_to)) or 'nowhere'}")
    if chosen.chats:
        click.echo(f"Chats    {', '.join(chosen.chats)}")
    if chosen.waiting:
        click.echo(f"Waiting  {counted(chosen.waiting, 'message')}")
    if test:
        click.echo("The test was delivered.")
    if chosen.problem or not (chosen.has_mail or chosen.chats):
        warn(chosen.problem or NOTHING_SET_UP)
    return None


def _await_delivery(client: Client, chosen: Subscription) -> Subscription:
    """An earlier problem may have been mended, so only one that outlasts a new attempt counts."""
    if not chosen.sent_to:
        raise TreadleError("the test has nowhere to go; give --mail-to or --chat")
    deadline_s, earlier = time.monotonic() + TEST_WAIT_S, chosen.problem
    while chosen.waiting and chosen.problem in ("", earlier) and time.monotonic() < deadline_s:
        time.sleep(POLL_S)
        chosen = client.notifications()
    if chosen.waiting or chosen.problem:
        raise TreadleError(f"the test was not delivered: {chosen.problem or 'it still waits behind other messages'}")
    return chosen
