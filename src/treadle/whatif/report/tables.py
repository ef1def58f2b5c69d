"""How wide a table must be. A report has no script, so it cannot measure that where it is shown."""

import re
from math import ceil

from treadle.whatif.document import TextTable

CHARACTER_EM = 0.62  # in a wide font
PADDING_EM = 1.2  # of a cell, as in the style sheet
UNBROKEN_CHARACTERS = 16  # of a name; a longer one may be broken anywhere


def pieces(figure: str) -> list[str]:
    """The parts of a cell between which a line may break. An amount is never split."""
    return re.split(r" (?=[→(])|(?<=,) ", figure) if figure else []


def column_widths_em(table: TextTable) -> list[int]:
    """What each column needs, with every line broken where it may be."""
    widths = []
    for column, heading in enumerate(table.header):
        texts = [row[column].text for row in table.rows]
        if column < table.text_columns:
            unbroken = [text[:UNBROKEN_CHARACTERS] for text in (heading, *texts)]
        else:
            unbroken = [*heading.split(), *(piece for text in texts for piece in pieces(text))]
        widths.append(ceil(CHARACTER_EM * max(map(len, unbroken), default=0) + PADDING_EM))
    return widths
