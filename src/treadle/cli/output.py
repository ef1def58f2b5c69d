"""How commands print: JSON for programs, aligned tables for people, warnings on standard error."""

from collections.abc import Iterable, Sequence

import click
import msgspec

from treadle.words.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    """Prints aligned columns; those whose titles are in `right` are set flush right."""
    lines = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{'>' if title in right else '<'}{n}}}" for title, n in zip(header, widths, strict=True))
    head, *body = (layout.format(*line).rstrip() for line in lines)
    click.echo("\n".join([click.style(head, bold=True), *body]))


def warn(message: str) -> None:
    click.echo(f"warning: {printable(message)}", err=True)
