"""The values that a sweep goes through."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice

from treadle.model.errors import InputError

Changes = tuple[str, ...]
Axis = str | Sequence[str] | Mapping[str, Iterable[object]]  # keys that are given together move together

MOST_POINTS = 100_000
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_RANGE = re.compile(rf"(?<![0-9.])({_NUMBER})\.\.({_NUMBER})(?::({_NUMBER}))?")


def read_axis(axis: Axis) -> list[Changes]:
    """From 'key=1,2,4', 'key=10..50:10%', several of those, or a mapping from keys to values."""
    if isinstance(axis, Mapping):
        columns = [(key, _limited(map(str, values), key)) for key, values in axis.items()]
    else:
        columns = [_column(text) for text in ([axis] if isinstance(axis, str) else axis)]
    length = max((len(values) for _, values in columns), default=0)
    if not length or any(len(values) not in (1, length) for _, values in columns):
        counts = " and ".join(f"{key} has {len(values):,}" for key, values in columns)
        raise InputError(f"keys that move together need as many values each, or just one; {counts or 'there is none'}")
    return [tuple(f"{key}={values[step % len(values)]}" for key, values in columns) for step in range(length)]


def _column(text: str) -> tuple[str, list[str]]:
    key, _, listed = map(str.strip, text.partition("="))
    describes_nodes = key == "nodes" and re.search(r"[0-9]\s*x", listed)
    parts = [part.strip() for part in listed.split(";" if ";" in listed or describes_nodes else ",") if part.strip()]
    if not (key and parts):
        raise InputError("write it like KEY=1,2,4 or KEY=10..50:10", text)
    return key, _limited((value for part in parts for value in _spelt_out(part)), text)


def _spelt_out(text: str) -> Iterator[str]:
    match = _RANGE.search(text)
    if not match:
        if re.search(r"[0-9]\S*\s*\.\.\s*[-+]?[0-9]", text):
            raise InputError(
                "a range is FIRST..LAST[:STEP], with any sign before it and unit after: +0..8, 1..4h", text
            )
        yield text
        return
    first, last = Decimal(match[1]), Decimal(match[2])
    step = (
        Decimal(match[3]) if match[3] else Decimal(1).scaleb(min(int(end.as_tuple().exponent) for end in (first, last)))
    )
    if not step:
        raise InputError("the step must be more than 0", text)
    for number in range(int(abs(last - first) / step) + 1):
        value = first + (step * number).copy_sign(last - first)
        yield f"{text[: match.start()]}{value.normalize():f}{text[match.end() :]}"


def _limited(values: Iterable[str], given: str) -> list[str]:
    taken = list(islice(values, MOST_POINTS + 1))
    if len(taken) > MOST_POINTS:
        raise InputError(f"has more than the limit of {MOST_POINTS:,} values", given)
    return taken
