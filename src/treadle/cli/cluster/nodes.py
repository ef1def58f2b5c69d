"""Commands that look at nodes and queues, and look after them."""

import pwd
import time
from collections import Counter
from datetime import datetime
from typing import BinaryIO

import click

from treadle.cli.output import json_option, local_time, print_json, print_table, warn
from treadle.client import Client
from treadle.client.submission import device_counts, devices_milli, duration_ms
from treadle.model.errors import InputError
from treadle.model.nodes import Booking
from treadle.model.resources import MILLI, Resources
from treadle.protocol.client import Book, Drain, ListBookings, Reload, RemoveNodes, Resume, Unbook
from treadle.protocol.views import Node, NodeDevice
from treadle.words.amounts import duration, memory, resources
from treadle.words.text import counted

_nodes_argument = click.argument("names", metavar="NODE...", nargs=-1, required=True)


@click.command()
@click.argument("names", metavar="[NODE]...", nargs=-1)
@click.option("--devices", is_flag=True, help="List each device, with who holds it.")
@json_option
def nodes(names: tuple[str, ...], devices: bool, as_json: bool) -> None:
    """List nodes: what is free on each, the isolation that it gives, and anything amiss.

    \b
    Example:
      treadle nodes --devices
    """
    found = Client().nodes(*names)
    if as_json:
        print_json(found)
    elif devices:
        rows = (
            (
                node.name,
                device.kind,
                device.id,
                device.model,
                device.state(),
                " ".join(device.jobs),
                _device_note(device),
            )
            for node in found
            for device in node.devices
        )
        print_table(("NODE", "KIND", "ID", "MODEL", "STATE", "JOBS", "NOTE"), rows)
    else:
        header = ("NODE", "STATE", "TASKS", "FREE CPUS", "FREE MEMORY", "FREE DEVICES", "ISOLATION", "NOTE")
        print_table(header, map(_node_row, found), right=header[2:5])


@click.command()
@json_option
def queues(as_json: bool) -> None:
    """List queues: what each is owed, may have, holds and waits for.

    \b
    Example:
      treadle queues
    """
    found = Client().queues()
    rows = (
        (q.queue, q.running_jobs, q.waiting_jobs, *map(_or_blank, (q.used, q.waiting, q.guarantee, q.maximum)))
        for q in found
    )
    header = ("QUEUE", "RUNNING", "WAITING", "HOLDS", "ASKS FOR", "GUARANTEE", "MAXIMUM")
    print_json(found) if as_json else print_table(header, rows, right=header[1:3])


@click.command()
@click.argument("file", type=click.File("wb", atomic=True), default="-")
@click.option("--last", metavar="DURATION", help="Only the work done in this period; by default all that are kept.")
def history(file: BinaryIO, last: str | None) -> None:
    """Write the cluster's settings, nodes and jobs as a trace for replay. It holds no command, variable or output.

    \b
    Example:
      treadle history week.json --last 7d && treadle replay week.json
    """
    file.writelines(Client().history(duration_ms("--last", last)))


@click.command()
@_nodes_argument
@click.option("--reason", default="drained by an admin", help="Shown in `treadle nodes`.")
@click.option("--evict", is_flag=True, help="Also warn, stop and requeue what runs there.")
@click.option("--wait", is_flag=True, help="Return only when the nodes are empty.")
def drain(names: tuple[str, ...], reason: str, evict: bool, wait: bool) -> None:
    """Keep new work off nodes until they are resumed, through any reboot. An empty one lets go of its drivers.

    \b
    Example:
      treadle drain gpu3 --reason 'driver upgrade' --wait
    """
    client = Client()
    client.connection.call(Drain(names, reason, evict))
    while (running := sum(node.containers for node in client.nodes(*names))) and wait:
        time.sleep(0.5)
    click.echo(f"Draining; {counted(running, 'task')} still to end." if running else "Drained.")


@click.command()
@_nodes_argument
@click.option("--force", is_flag=True, help="Accept a node that has fewer devices than it had.")
def resume(names: tuple[str, ...], force: bool) -> None:
    """Let drained nodes take work again.

    \b
    Example:
      treadle resume gpu3
    """
    Client().connection.call(Resume(names, force))


@click.command()
@_nodes_argument
@click.option("--force", is_flag=True, help="For a node that you know to be off: try its tasks elsewhere at once.")
def remove(names: tuple[str, ...], force: bool) -> None:
    """Take nodes out of the cluster, and revoke their keys.

    \b
    Example:
      treadle drain gpu3 --wait && treadle remove gpu3
    """
    Client().connection.call(RemoveNodes(names, force))


@click.command()
@click.argument("names", metavar="[NODE]...", nargs=-1)
@click.option("--for", "period", metavar="DURATION", help="How long.")
@click.option("--from", "start", metavar="WHEN", help="'2030-01-31 09:00' in local time, or +2h; by default now.")
@click.option("--user", default="", help="For whom; without one, the nodes are kept empty.")
@click.option("--gpus", metavar="N", help="Only this many GPUs, rather than whole nodes.")
@click.option("--device", "devices", multiple=True, metavar="KIND[=N]", help="Other devices.")
@click.option("--note", default="", help="Shown in the list.")
@click.option("--cancel", metavar="BOOKING", help="Cancel this booking.")
@json_option
def book(
    names: tuple[str, ...],
    period: str | None,
    start: str | None,
    user: str,
    gpus: str | None,
    devices: tuple[str, ...],
    note: str,
    cancel: str | None,
    as_json: bool,
) -> None:
    """Set devices aside for a user, or nodes for maintenance. With no arguments, list the bookings.

    \b
    Examples:
      treadle book --user ann --gpus 8 --from +2d --for 12h
      treadle book gpu1 gpu2 --from '2030-01-31 09:00' --for 3h --note firmware
    """
    call, made = Client().connection.call, None
    if period_ms := duration_ms("--for", period):
        amounts = devices_milli(gpus, device_counts(devices))
        made = call(Book(period_ms, _moment_ms(start) if start else None, names, user, amounts, note)).id
        if user and not _has_account(user):
            warn(f"this machine knows no user {user}; --cancel {made} takes the booking back")
    elif any((names, start, user, gpus, devices, note)):
        raise click.UsageError("say how long, with --for")
    if cancel:
        call(Unbook(cancel))
    bookings = [booking for booking in call(ListBookings()) if made in (None, booking.id)]
    header = ("BOOKING", "FROM", "FOR", "USER", "WHAT", "NODES", "NOTE")
    print_json(bookings) if as_json else print_table(header, map(_booking_row, bookings))


@click.command()
def reload() -> None:
    """Have the manager read its settings again. If anything in them is wrong, nothing changes.

    \b
    Example:
      treadle reload
    """
    for warning in Client().connection.call(Reload()):
        warn(warning)
    click.echo("Reloaded.")


def _has_account(user: str) -> bool:
    try:
        return bool(pwd.getpwnam(user))
    except KeyError:
        return False


def _moment_ms(text: str) -> int:
    if text.startswith("+"):
        return time.time_ns() // 10**6 + (duration_ms("--from", text[1:]) or 0)
    try:
        return int(datetime.fromisoformat(text.strip()).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a time; write it like '2030-01-31 09:00' or +2h", place="--from") from None


def _node_row(node: Node) -> tuple[object, ...]:
    free = dict(node.free.named_milli)
    device_notes = Counter((device.kind, note) for device in node.devices if (note := _device_note(device)))
    notes = [*node.notes(), *(f"{count} {kind} {note}" for (kind, note), count in device_notes.items())]
    return (
        node.name,
        node.state,
        node.containers,
        f"{node.free.cpu_milli / MILLI:g} of {node.total.cpu_milli / MILLI:g}",
        f"{memory(node.free.memory_mib)} of {memory(node.total.memory_mib)}",
        ", ".join(
            f"{free.get(name, 0) / MILLI:g} of {milli / MILLI:g} {name}" for name, milli in node.total.named_milli
        ),
        node.isolation,
        "; ".join(notes),
    )


def _device_note(device: NodeDevice) -> str:
    if device.draining:
        return f"takes no new tasks: {device.status}"
    return {
        "failed": f"failed: {device.status}",
        "idle": f"held, and idle for {duration(device.idle_ms)}",
        "busy": f"used by {device.outside_user}",
    }.get(device.state(), "")


def _booking_row(booking: Booking) -> tuple[object, ...]:
    return (
        booking.id,
        local_time(booking.start_ms),
        duration(booking.end_ms - booking.start_ms),
        booking.user or "(maintenance)",
        _or_blank(booking.devices) or "whole nodes",
        " ".join(booking.nodes),
        booking.note,
    )


def _or_blank(size: Resources) -> str:
    return "" if size == Resources() else resources(size)
