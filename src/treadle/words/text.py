"""Keeps users' text as text, wherever it is shown."""


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a name cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_cell(text: str) -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    return "'" + text if text and text[0] in "=+-@\t\r" else text
