"""Slurm's ways of writing hosts, counts and spans of time."""

import re
from collections.abc import Iterator

from treadle.model.errors import InputError
from treadle.model.hostlist import expand
from treadle.traces.rows import milliseconds
from treadle.traces.trace import check_node_count


def hosts(text: str) -> list[str]:
    """'a[01-03,07],b'."""
    names = expand(text)
    check_node_count(len(names))
    return names


def count(text: str) -> int:
    """Without --noconvert, sacct writes 2048 as 2K."""
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d*)?)([KM]?)", text)):
        raise InputError(f"{text!r} is not a count")
    return round(float(match[1]) * {"": 1, "K": 1024, "M": 1024**2}[match[2]])


def span_ms(text: str) -> int:
    """'[DD-][HH:]MM:SS', or seconds."""
    return milliseconds(f"0:{text}" if text.count(":") == 1 else text)


def minutes_ms(text: str) -> int:
    return count(text) * 60_000


def gres(text: str) -> Iterator[tuple[str, str, str]]:
    """'gpu:a100:4(S:0-1),nic' as the name, type and number of each."""
    for item in filter(None, re.sub(r"\([^()]*\)", "", text).split(",")):
        name, *rest = (part for part in item.removeprefix("gres:").split(":") if part != "no_consume")
        number = rest.pop() if rest and re.fullmatch(r"\d+[KMGT]?", rest[-1]) else "1"
        yield name, "".join(rest[:1]), number
