"""Finds the commands in the manual and in the help."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from treadle.cli import group

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.M | re.S)


def blocks(page: Path, *languages: str) -> list[tuple[str, str]]:
    found = _FENCE.findall(page.read_text(encoding="utf-8"))
    return [(language, re.sub(f"(?m)^{indent}", "", text)) for indent, language, text in found if language in languages]


def typed(language: str, text: str) -> list[str]:
    """What a reader would type. In a console that is what follows a prompt, and a block with #! is a file."""
    lines = [line.strip() for line in re.sub(r"\\\n\s*", "", text).splitlines()]
    if language == "console":
        return [prompted[1] for line in lines if (prompted := re.match(r"[\w@-]*\$ (.*)", line))]
    return [] if text.startswith("#!") else [line for line in lines if line and not line.startswith("#")]


def mentions(page: Path) -> list[str]:
    """Commands named in passing, which need not be whole."""
    return re.findall(r"`((?:sudo )?treadle [^`]+)`", _FENCE.sub("", page.read_text(encoding="utf-8")))


def simple_commands(line: str) -> Iterator[list[str]]:
    """The words of each command in a line, without redirections or the variables set before it."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words, redirected = [], False
    for word in (*lexer, ";"):
        if word in ("&&", "||", ";", "|", "&", "(", ")"):
            yield from [words] * bool(words)
            words, redirected = [], False
        elif word in ("<", ">", ">>"):
            redirected = True
        elif not redirected and (words or not re.match(r"\w+=", word)):
            words.append(word)


def misuses(line: str) -> list[str]:
    """What click has against the commands and options of each `treadle` in the line. Nothing is opened or run."""
    found = []
    for words in simple_commands(line):
        program, *arguments = words[words[0] == "sudo" :]
        try:
            if Path(program).name == "treadle":
                _parse(click.Context(group.treadle, info_name="treadle", **group.treadle.context_settings), arguments)
        except click.UsageError as error:
            found.append(f"{line}: {error.format_message()}")
    return found


def _parse(context: click.Context, arguments: list[str]) -> None:
    command = context.command
    try:
        rest = command.make_parser(context).parse_args(arguments)[1]
    except click.BadOptionUsage:  # an option that is named without its value
        return
    # COMMAND and ... stand for any.
    if isinstance(command, click.Group) and rest and re.match("[a-z]", rest[0]):
        name, inner, rest = command.resolve_command(context, rest)
        _parse(click.Context(inner, context, name, **inner.context_settings), rest)
    elif rest and not isinstance(command, click.Group):
        raise click.UsageError(f"it takes no {rest[0]}")
