"""Slurm's hostlists, such as 'gpu[01-03,07],login', and its lists of counts, such as '4(x2),1'."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, product

from treadle.model.errors import InputError

MOST_HOSTS = 1_000_000


def expand(text: str) -> list[str]:
    names = list(islice(_names(text), MOST_HOSTS + 1))
    if len(names) > MOST_HOSTS:
        raise InputError(f"{text[:60]!r} names over {MOST_HOSTS:,} hosts")
    return names


def _names(text: str) -> Iterator[str]:
    if not re.fullmatch(r"(?:[^\[\]]++|\[[\d,-]++\])*+", text):
        raise InputError(f"{text[:60]!r} is not a list of hosts, such as n[01-04]; is it cut short?")
    for name in re.findall(r"(?:[^,\s\[]|\[[^\]]*\])+", text):
        parts = re.split(r"\[([\d,-]+)\]", name)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        yield from map("".join, product(*choices))


def _numbers(ranges: str) -> list[str]:
    spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
    names = (f"{n:0{len(first)}}" for first, last in spans for n in range(int(first), int(last or first) + 1))
    return list(islice(names, MOST_HOSTS + 1))


def compress(hosts: Iterable[str]) -> str:
    """Keeps their order."""
    parts = []
    for (prefix, numbered), group in groupby(map(_split, hosts), lambda host: (host[0], bool(host[1]))):
        numbers = [number for _, number in group]
        if numbered and len(numbers) > 1:
            parts.append(f"{prefix}[{ranges(numbers)}]")
        else:
            parts += [prefix + number for number in numbers]
    return ",".join(parts)


def _split(host: str) -> tuple[str, str]:
    prefix = host.rstrip("0123456789")
    return (prefix, host[len(prefix) :]) if len(host) - len(prefix) <= 9 else (host, "")


def ranges(numbers: Iterable[str]) -> str:
    """'01-03,07', from numbers that may have leading zeros."""
    spans: list[list[str]] = []
    for number in numbers:
        if spans and number == f"{int(spans[-1][-1]) + 1:0{len(spans[-1][0])}}":
            spans[-1][1:] = [number]
        else:
            spans.append([number])
    return ",".join(map("-".join, spans))


def repeats(counts: Iterable[int]) -> str:
    runs = ((count, len(list(same))) for count, same in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
