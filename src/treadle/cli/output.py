"""How commands print: JSON for programs, tables for people, and warnings and progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import click
import msgspec

from treadle.words.text import aligned, printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
QUIET_S = 0.7
REDRAW_S = 0.1


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    """Prints aligned columns; those whose titles are in `right` are set flush right."""
    lines = [header, *(list(map(str, row)) for row in rows)]
    head, *body = aligned(lines, {index for index, title in enumerate(header) if title in right})
    click.echo("\n".join([click.style(head, bold=True), *body]))


def print_notice(text: str) -> None:
    click.echo(f"treadle: {printable(text)}", err=True)


def warn(message: str) -> None:
    click.echo(f"warning: {printable(message)}", err=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with the amount done and the whole. The bar shows only in a terminal, for long work."""
    due_s = time.monotonic() + QUIET_S if sys.stderr.isatty() else float("inf")
    bar = None

    def advance(done: int, total: int) -> None:
        nonlocal due_s, bar
        if (now_s := time.monotonic()) < due_s:
            return
        due_s = now_s + REDRAW_S
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
            bar.add_task(title)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()


def local_time(ms: int) -> str:
    return f"{datetime.fromtimestamp(ms // 1000):%Y-%m-%d %H:%M:%S}"
