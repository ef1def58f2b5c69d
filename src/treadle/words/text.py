"""Keeps users' text as text, wherever it is shown."""

import re
from collections.abc import Iterator, Sequence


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


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> Iterator[str]:
    """A table's lines. The columns after those of text hold figures, and are set flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        text = map(str.ljust, row[:text_columns], widths)
        yield "  ".join([*text, *map(str.rjust, row[text_columns:], widths[text_columns:])]).rstrip()
