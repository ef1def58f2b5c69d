"""Small helpers for text: counts, tables, and making users' text safe to show."""

import re
from collections.abc import Container, Iterator, Sequence


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a name cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def natural_order(name: str) -> str:
    """A key by which gpu2 comes before gpu10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def as_cell(text: str) -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    return "'" + text if text and text[0] in "=+-@\t\r" else text


def aligned(rows: Sequence[Sequence[str]], right: Container[int]) -> Iterator[str]:
    """A table's lines. The columns whose indexes are in `right` are set flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = ((str.rjust if index in right else str.ljust)(cell, widths[index]) for index, cell in enumerate(row))
        yield "  ".join(padded).rstrip()
