"""Sentences and tables that are worded once, and then printed or put in a report."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from treadle.model.summary import Summary, UnfinishedJobs
from treadle.words.summary import trouble_line, where_replayed
from treadle.words.text import aligned, counted, printable

MOST_TROUBLES = 5


class Phrase(Struct, frozen=True):
    """A line of a paragraph, or a cell of a table."""

    text: str
    tone: str = ""  # good or bad


class TextTable(Struct, frozen=True):
    header: list[str]
    rows: list[list[Phrase]]
    footer: str = ""
    text_columns: int = 1  # the rest hold figures


def replayed(summary: Summary) -> str:
    return f"{counted(summary.jobs, 'job')} {where_replayed(summary)}."


def troubles(found: Sequence[UnfinishedJobs]) -> Iterator[Phrase]:
    for trouble in found[:MOST_TROUBLES]:
        yield Phrase(f"  {trouble_line(trouble)}", "bad")
    if rest := sum(trouble.jobs for trouble in found[MOST_TROUBLES:]):
        yield Phrase(f"  and {rest:,} for other reasons", "bad")


def as_text(parts: Iterable[Sequence[Phrase] | TextTable]) -> str:
    blocks = (
        _lines(part) if isinstance(part, TextTable) else (printable(line.text) for line in part) for part in parts
    )
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def _lines(table: TextTable) -> Iterator[str]:
    yield from aligned(
        [table.header, *([cell.text for cell in row] for row in table.rows)],
        range(table.text_columns, len(table.header)),
    )
    if table.footer:
        yield table.footer
