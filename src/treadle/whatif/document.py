"""Sentences and tables that are worded once, and then printed or put in a report."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from treadle.model.resources import Resources
from treadle.model.summary import Summary, Trouble
from treadle.words.amounts import resources
from treadle.words.text import aligned, counted, printable

MOST_TROUBLES = 5


class Line(Struct, frozen=True):
    text: str
    tone: str = ""  # good or bad


Cell = Line


class Table(Struct, frozen=True):
    header: list[str]
    rows: list[list[Cell]]
    footer: str = ""
    text_columns: int = 1  # the rest hold figures


def replayed(summary: Summary) -> str:
    cluster = f"{counted(summary.nodes, 'node')} ({resources(Resources.of(summary.cluster))})"
    return f"{counted(summary.jobs, 'job')} on {cluster}, in {'YARN' if summary.mode == 'yarn' else 'native'} mode."


def troubles(found: Sequence[Trouble]) -> Iterator[Line]:
    for trouble in found[:MOST_TROUBLES]:
        yield Line(f"  {trouble.jobs:,} {trouble.state}, such as {trouble.example}: {trouble.message}", "bad")
    if rest := sum(trouble.jobs for trouble in found[MOST_TROUBLES:]):
        yield Line(f"  and {rest:,} for other reasons", "bad")


def as_text(parts: Iterable[Sequence[Line] | Table]) -> str:
    blocks = (_lines(part) if isinstance(part, Table) else (printable(line.text) for line in part) for part in parts)
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def _lines(table: Table) -> Iterator[str]:
    yield from aligned([table.header, *([cell.text for cell in row] for row in table.rows)], table.text_columns)
    if table.footer:
        yield table.footer
