"""The options in a script's #SBATCH lines."""

import re
from collections.abc import Iterator

from treadle.model.errors import InputError
from treadle.slurm.options import BadValue, Options, parse_options

_DIRECTIVE = re.compile("#SBATCH|#SLURM")
_WORD = re.compile(r"""\s*+((?:\\.?|"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|[^\s"'#\\])*+)""", re.ASCII | re.DOTALL)
_QUOTING = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""", re.DOTALL)


def header(script: bytes) -> Iterator[tuple[int, str]]:
    """The lines before the first command, with their numbers."""
    for number, line in enumerate(script.split(b"\n"), 1):
        if line.lstrip()[:1] not in (b"", b"#"):
            return
        yield number, line.decode(errors="replace")


def has_directives(script: bytes) -> bool:
    return any(line.startswith("#SBATCH") for _, line in header(script))


def script_options(script: bytes) -> Options:
    """As in Slurm, the words of all the lines make one command line."""
    words: list[str] = []
    for number, line in header(script):
        if directive := _DIRECTIVE.match(line):
            words += split_words(line[directive.end() :], number)
    options, rest = parse_options("sbatch", [":" if word.lower() in ("hetjob", "packjob") else word for word in words])
    if rest:
        raise BadValue(f"Invalid directive found in batch script: {rest[0]}")
    return options


def split_words(text: str, line_number: int) -> Iterator[str]:
    """Quotes and backslashes protect, and any other '#' begins a comment, even within a word."""
    position = 0
    while (word := _WORD.match(text, position)) and word[1]:
        yield _QUOTING.sub(_unquoted, word[1])
        position = word.end()
    if text[position:].lstrip()[:1] in ("'", '"'):
        raise InputError(f"line {line_number}: Unmatched `{text[position:].lstrip()[0]}` in [{text}]")


def _unquoted(piece: re.Match[str]) -> str:
    return piece[1] if piece[1] is not None else re.sub(r"\\(.)", r"\1", piece[2] or piece[3] or "")
