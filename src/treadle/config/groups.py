"""The file that says which groups each user is in."""

import re
from pathlib import Path

from treadle.config.files import decode, read_bytes
from treadle.model.errors import InputError

_USER_LINE = re.compile(r"([\w.@$/\\-]+) *[:=,;\t]([\w.@$/\\&,;\s-]*)")
_GROUP_LINE = re.compile(r"([^:]+):[^:]*:[0-9]+:([^:]*)")  # as in /etc/group
_TITLE = re.compile(r"\b(user|group)(?:s|.?name)?\b")


def read_groups(path: Path) -> dict[str, tuple[str, ...]]:
    """By user, with the primary group first. Lines about one user add up."""
    groups: dict[str, dict[str, None]] = {}
    for number, text in enumerate(decode(read_bytes(path), path).splitlines(), 1):
        line = text.partition("#")[0].replace('"', "").strip().strip(",;")
        if not groups and {*(titles := _TITLE.findall(line.lower()))} == {"user", "group"}:
            if titles[0] != "user" or len(_names(line)) > 2:
                raise InputError("must have two columns, the user and then the group", path, f"line {number}")
        elif found := _GROUP_LINE.fullmatch(line):
            for user in _names(found[2]):
                groups.setdefault(user, {})[found[1]] = None
        elif found := _USER_LINE.fullmatch(line):
            groups.setdefault(found[1], {}).update(dict.fromkeys(_names(found[2])))
        elif line:
            raise InputError("is not a user and their groups; write it like ann: lab, staff", path, f"line {number}")
    if not groups:
        raise InputError("names no user; write a line for each, like ann: lab, staff", path)
    return {user: tuple(names) for user, names in groups.items()}


def _names(text: str) -> list[str]:
    """Spaces part names only where nothing else does, since a group may be called Domain Users."""
    parts = re.split(r"[,;\t]", text.strip())
    return [name for part in (parts if len(parts) > 1 else text.split()) if (name := part.strip())]
