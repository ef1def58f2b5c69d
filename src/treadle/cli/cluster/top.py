"""`top`: the overview, for a terminal."""

import time
from contextlib import suppress

import click
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from treadle.cli.output import json_option, print_json
from treadle.client import Client
from treadle.protocol.errors import Unavailable
from treadle.protocol.overview import DeviceGroup, NodeRow, Overview, ReadOverview
from treadle.words.amounts import amount, duration, resources
from treadle.words.cluster import colour_number, device_note, number, plural
from treadle.words.text import counted, printable

REFRESH_S = 2
REST_FACTOR = 20  # a large cluster is asked less often
MARKS = {"free": "o", "held": "#", "idle": "z", "busy": "?", "failed": "X", "booked": "b", "kept": "b"}
KEY = "o free  # held  z held, idle  b booked or kept  ? used outside  X failed  - cannot be used"
STYLES = {"free": "bold green", "failed": "bold red", "closed": "dim", "stranded": "dim"}
COLOURS = ("dodger_blue1", "dark_orange", "medium_purple", "dark_turquoise", "hot_pink", "gold3", "tan", "steel_blue")
MOST_MARKS = 16  # for one run of devices


@click.command()
@click.option("--once", is_flag=True, help="Print every node once, as happens when the output is not a terminal.")
@json_option
def top(once: bool, as_json: bool) -> None:
    """Show each node's devices, who holds them and what waits, until you press Ctrl-C.

    Where the nodes do not all fit on the screen, those with the most free devices come first.

    \b
    Example:
      treadle top
    """
    call, console = Client().connection.call, Console(highlight=False)
    view = call(ReadOverview())
    if as_json:
        return print_json(view)
    if once or not console.is_terminal:
        if not console.is_terminal:
            console.width = 500
        return console.print(draw(view))
    with Live(draw(view, console.height), console=console, screen=True, auto_refresh=False) as live:
        rest_s = 0.0
        with suppress(KeyboardInterrupt):
            while True:
                live.refresh()
                time.sleep(max(REFRESH_S, rest_s))
                began = time.monotonic()
                try:
                    live.update(draw(call(ReadOverview()), console.height))
                    rest_s = REST_FACTOR * min(1, time.monotonic() - began)
                except Unavailable as outage:
                    live.update(Text(printable(str(outage)), "red"))
    return None


def draw(view: Overview, height: int | None = None) -> Group:
    above, below = _summary(view), _waiting(view)
    rows, room = view.rows, max(2, height - len(above) - len(below) - 2) if height else len(view.rows)
    left_out = ""
    if len(rows) > room:
        rows = sorted(rows, key=lambda row: -sum(len(group.ids) for group in row.groups if group.state == "free"))
        rows, left_out = rows[: room - 1], f"and {counted(len(rows) - room + 1, 'more node')}; --once lists them all\n"
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(Text(row.node, "bold"), Text(" ").join(map(_marks, row.groups)), _holders(row))
    for column in table.columns[:2]:
        column.no_wrap = True
    lines: list[Text | Table] = [*above, table, Text(left_out + KEY, "dim"), *below]
    for line in lines:
        if isinstance(line, Text):
            line.no_wrap, line.overflow = True, "ellipsis"
    return Group(*lines)


def _summary(view: Overview) -> list[Text]:
    free = Text.assemble(
        (number(view.free_milli), "bold green" if view.free_milli else "bold"),
        f" of {number(view.total_milli)} {plural(view.resource)} free",
        f", up to {number(view.most_free_milli)} on one node" if view.free_milli else "",
    )
    asked = f" for {amount(view.resource, view.waiting_milli)}" if view.waiting_milli else ""
    jobs = f"{counted(view.running_jobs, 'job')} running, {view.waiting_jobs:,} waiting{asked}"
    jobs += "".join(f", {n:,} {kind}" for n, kind in ((view.deferred_jobs, "deferred"), (view.held_jobs, "held")) if n)
    amounts = {each.user: each.size.amounts().get(view.resource, 0) for each in view.holdings}
    held = (_user(user) + f" {number(milli)}" for user, milli in amounts.items() if milli)
    limit = (
        [Text(f"A new job of yours could not start: {printable(view.own_limit)}.", "yellow")] if view.own_limit else []
    )
    return [free + f". {jobs}.", *limit, Text("Held by ") + (Text(", ").join(held) or "nobody"), Text()]


def _waiting(view: Overview) -> list[Text]:
    now_ms = time.time() * 1000
    lines = [
        Text.assemble(
            f"{job.element or job.id} {printable(job.name)} (",
            _user(job.user),
            f", {duration(max(0, now_ms - job.submit_ms) // 1000 * 1000)}): ",
            (printable(job.message), "dim"),
        )
        for job in view.waiting
    ]
    return [Text(), Text("Waiting longest", "bold"), *lines] if lines else []


def _marks(group: DeviceGroup) -> Text:
    mark, size = MARKS.get(group.state, "-"), len(group.ids)
    style = STYLES.get(group.state) or (_colour(group.holders[0].user) if group.holders else "default")
    return Text(mark * size if size <= MOST_MARKS else f"{size}{mark}", style)


def _holders(row: NodeRow) -> Text:
    parts = [Text(f"{row.state}: {printable(row.note)}".removesuffix(": "), "yellow")] if row.state != "up" else []
    for group in row.groups:
        said = [_user(holder.user) + f":{printable(holder.name)}" for holder in group.holders]
        if group.state not in ("free", "held") and group.note != row.state:
            said.append(Text(f"({printable(device_note(group.state, group.note))})", "yellow"))
        parts += said
    if not row.groups and row.state == "up":
        parts.append(Text(row.obstacle or f"{resources(row.available)} free", "dim"))
    return Text(" ", no_wrap=True, overflow="ellipsis").join(parts)


def _user(name: str) -> Text:
    return Text.assemble((printable(name), _colour(name)))


def _colour(user: str) -> str:
    return COLOURS[colour_number(user, len(COLOURS))]
