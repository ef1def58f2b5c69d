"""The file that says which groups each user is in."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from treadle.config.files import decode, read_bytes
from treadle.model.errors import InputError

_NAME = r"\w.@$/\\-"
_USER_LINE = re.compile(rf"([{_NAME}]+) *[:=,;\t]([&,;\s{_NAME}]*)")
_GROUP_LINE = re.compile(r"([^:]+):[^:]*:[0-9]+:([^:]*)")  # as in /etc/group
_TITLE = re.compile(r"(user|group)(?:s|.?name)?")


def read_groups(path: Path) -> dict[str, tuple[str, ...]]:
    """By user, with the primary group first. Lines about one user add up."""
    groups: dict[str, dict[str, None]] = {}
    for number, text in _lines(path):
        line = text.partition("#")[0].replace('"', "").strip().strip(",;")
        if found := _GROUP_LINE.fullmatch(line):
            for user in _names(found[2]):
                groups.setdefault(user, {})[found[1]] = None
        elif found := _USER_LINE.fullmatch(line):
            groups.setdefault(found[1], {}).update(dict.fromkeys(_names(found[2])))
        elif line:
            raise InputError("is not a user and their groups; write it like ann: lab, staff", path, f"line {number}")
    if not groups:
        raise InputError("names no user; write a line for each, like ann: lab, staff", path)
    return {user: tuple(names) for user, names in groups.items()}


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered. A table whose header names the two columns gives the rows below it, each as `user: groups`."""
    text = normalize("NFC", decode(read_bytes(path), path))
    if max(map(len, text.splitlines()), default=0) > csv.field_size_limit():
        raise InputError(f"has a line of more than {csv.field_size_limit():,} characters", path)
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if not re.fullmatch("sep=.", line)]
    header = next((line for _, line in lines if line.partition("#")[0].strip(",; \t")), "")
    for delimiter in ",;\t:":
        titles = [_TITLE.sub(r"\1", cell.strip(' "').lower()) for cell in header.split(delimiter)]
        if "user" in titles and "group" in titles:
            return ((number, _row(line, delimiter, titles)) for number, line in lines if line != header)
    return iter(lines)


def _row(line: str, delimiter: str, titles: list[str]) -> str:
    cells = next(csv.reader([line.partition("#")[0]], delimiter=delimiter))
    users = [cell.strip() for cell, title in zip(cells, titles, strict=False) if title == "user"]
    names = [cell for at, cell in enumerate(cells) if at >= len(titles) or titles[at] == "group"]
    return f"{','.join(users[:1])}: {','.join(names)}" if "".join(cells).strip() else ""


def _names(text: str) -> list[str]:
    """Spaces part names only where nothing else does, since a group may be called Domain Users."""
    parts = re.split(r"[,;\t]", text.strip())
    return [name for part in (parts if len(parts) > 1 else text.split()) if (name := part.strip())]
