"""How wide a table must be. A report has no script, so it cannot measure that where it is shown."""

import re

from treadle.whatif.document import TextTable

CHARACTER_EM = 0.62  # in a wide font
UNBROKEN_CHARACTERS = 16  # of a name; a longer one may be broken anywhere
MOST_BREAKS = 8  # offered in one name

# These follow from the style sheet.
PADDING_EM = 1.2  # of a cell
PAPER_EM = 68  # between the margins of A4
SCREEN_EM = 79  # in the widest window
SCREEN_EM_PX = 14.4
MARGINS_PX = 110  # around a table on the what-if page, with a scroll bar


def pieces(figure: str) -> list[str]:
    """The parts of a cell between which a line may break. An amount is never split."""
    return re.split(r" (?=[→(])|(?<=,) ", figure) if figure else []


def name_pieces(text: str) -> list[str]:
    """A dotted name, such as a queue's path or a setting, is best broken after a dot."""
    return re.split(r"(?<=\w\.)(?=[^\W\d])", text, maxsplit=MOST_BREAKS)


def column_widths_em(table: TextTable) -> list[float]:
    """What each column needs, with every line broken where it may be."""
    widths = []
    for column, heading in enumerate(table.header):
        texts = [row[column].text for row in table.rows]
        if column < table.text_columns:
            unbroken = [f"{text} "[:UNBROKEN_CHARACTERS] for text in (heading, *texts)]  # letters are wider than digits
        else:
            unbroken = [*heading.split(), *(piece for text in texts for piece in pieces(text))]
        widths.append(round(CHARACTER_EM * max(map(len, unbroken), default=0) + PADDING_EM, 1))
    return widths


def too_narrow_for(width_em: float) -> str:
    """A media query. A container query would be simpler, but with one Firefox can leave a table out of the print."""
    window = f" and (max-width: {SCREEN_EM_PX * width_em + MARGINS_PX:.0f}px)" * (width_em <= SCREEN_EM)
    return f"screen{window}{', print' * (width_em > PAPER_EM)}"
