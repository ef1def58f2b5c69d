"""`tokens`, `login` and `audit`."""

import sys

import click

from treadle.cli.output import json_option, local_time, print_json, print_table
from treadle.client import Client
from treadle.client.homes import ticket_file
from treadle.client.submission import duration_ms
from treadle.protocol.client import CreateToken, Describe, ListAudit, ListTokens, RevokeToken
from treadle.words.text import printable


@click.group()
def tokens() -> None:
    """Make, list and revoke tokens. Each is handed out once, in a ticket that also says where the manager is.

    \b
    Example:
      treadle tokens create --expires 30d
    """


@tokens.command()
@click.option("--user", default="", help="For whom, if you are an admin; by default yourself.")
@click.option("--expires", metavar="DURATION", help="By default 90d.")
def create(user: str, expires: str | None) -> None:
    """Print a ticket for `treadle login` or $TREADLE_MANAGER.

    \b
    Example:
      treadle tokens create --user ann
    """
    click.echo(Client().connection.call(CreateToken("user", user, duration_ms("--expires", expires))))


@tokens.command()
@click.option("--expires", metavar="DURATION", help="By default 1d.")
@click.option("--no-vouching", is_flag=True, help="The nodes may not say who their users are; those need tokens.")
def join(expires: str | None, no_vouching: bool) -> None:
    """Print a ticket for `treadle agent --join`. Any number of nodes can use it until it expires.

    \b
    Example:
      treadle tokens join --expires 1h
    """
    click.echo(Client().connection.call(CreateToken("join", "", duration_ms("--expires", expires), not no_vouching)))


@tokens.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List your tokens or, for an admin, everyone's and the nodes' keys.

    \b
    Example:
      treadle tokens list
    """
    found = Client().connection.call(ListTokens())
    rows = (
        (t.id, t.kind, t.name, local_time(t.created_ms), local_time(t.expires_ms) if t.expires_ms else "")
        for t in found
    )
    print_json(found) if as_json else print_table(("ID", "KIND", "NAME", "MADE", "EXPIRES"), rows)


@tokens.command()
@click.argument("token_id", metavar="ID")
def revoke(token_id: str) -> None:
    """End a token, or a node's key.

    \b
    Example:
      treadle tokens revoke 3f9a0c1d22
    """
    Client().connection.call(RevokeToken(token_id))


@click.command()
@click.argument("ticket", required=False)
@click.option("--forget", is_flag=True, help="Delete the saved ticket.")
def login(ticket: str | None, forget: bool) -> None:
    """Check a ticket from `treadle tokens create`, and keep it for later commands. It is asked for if not given.

    \b
    Example:
      treadle login
    """
    file = ticket_file()
    if forget:
        return file.unlink(missing_ok=True)
    ticket = ticket or click.prompt("Ticket", hide_input=sys.stdin.isatty(), err=True)
    cluster = Client(ticket).connection.call(Describe())
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    file.touch(0o600)
    file.write_text(f"{ticket}\n")
    return click.echo(f"Logged in as {printable(cluster.user)}.")


@click.command()
@click.option("--limit", type=click.IntRange(1, 100_000), default=100, show_default=True, help="The latest this many.")
@json_option
def audit(limit: int, as_json: bool) -> None:
    """List the changes that were made, and those refused for want of permission.

    \b
    Example:
      treadle audit --limit 20
    """
    entries = Client().connection.call(ListAudit(limit))
    rows = ((local_time(e.at_ms), e.user, e.via, e.action, e.outcome, e.request) for e in entries)
    print_json(entries) if as_json else print_table(("WHEN", "USER", "VIA", "ACTION", "OUTCOME", "REQUEST"), rows)
