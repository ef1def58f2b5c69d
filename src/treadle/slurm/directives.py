"""The options in a script's #SBATCH lines."""

import re
from collections.abc import Iterable, Iterator

from treadle.model.errors import InputError
from treadle.slurm.options import BadValue, Options, layered, parse_options

_WORD = re.compile(r"""\s*+((?:\\\S?|"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|[^\s"'#\\])*+)""", re.ASCII | re.DOTALL)
_QUOTING = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""", re.DOTALL)


def header(script: bytes) -> Iterator[tuple[int, str]]:
    """The lines before the first command, with their numbers."""
    for number, line in enumerate(script.split(b"\n"), 1):
        if line.lstrip()[:1] not in (b"", b"#"):
            return
        yield number, line.decode(errors="replace")


def script_options(script: bytes, *, ignore_pbs: bool = False) -> Options:
    """As in Slurm, the words of all the lines make one command line."""
    words = [
        ":" if word.lower() in ("hetjob", "packjob") else word for word in _words(header(script), "#SBATCH|#SLURM")
    ]
    options, rest = parse_options("sbatch", words)
    if rest:
        raise BadValue(f"Invalid directive found in batch script: {rest[0]}")
    foreign = re.search(rb"^#(PBS|BSUB)", script, re.MULTILINE)
    if not foreign or ignore_pbs or "ignore-pbs" in options:
        return options
    from treadle.slurm.foreign import bsub_options, pbs_options

    lines = enumerate(script.decode(errors="replace").split("\n"), 1)
    read = pbs_options if foreign[1] == b"PBS" else bsub_options
    return layered(read(_words(lines, foreign[0].decode())), options)


def _words(lines: Iterable[tuple[int, str]], marks: str) -> list[str]:
    marked = ((number, line[mark.end() :]) for number, line in lines if (mark := re.match(marks, line)))
    return [word for number, text in marked for word in split_words(text, number)]


def split_words(text: str, line_number: int) -> Iterator[str]:
    """A '#' begins a comment, even within a word, unless quotes or a backslash protect it."""
    position = 0
    while (word := _WORD.match(text, position)) and word[1]:
        if word[1] != "\\":  # which some end each line with, as if for a shell
            yield _QUOTING.sub(_unquoted, word[1])
        position = word.end()
    if text[position:].lstrip()[:1] in ("'", '"'):
        raise InputError(f"line {line_number}: Unmatched `{text[position:].lstrip()[0]}` in [{text}]")


def _unquoted(piece: re.Match[str]) -> str:
    return piece[1] if piece[1] is not None else re.sub(r"\\(.)", r"\1", piece[2] or piece[3] or "")
