"""The values that a sweep goes through, and the search for the first of them that meets a goal."""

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
PROBES = 4  # in a round. It does not follow the number of workers, so that they cannot change the answer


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


class Search:
    """Finds the first of `count` values that passes, by trying few. It assumes that all later ones pass too."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._failing = -1
        self._passing = count

    @property
    def found(self) -> int | None:
        return self._passing if self._passing < self._count else None

    def probes(self) -> list[int]:
        """The next to try, in order; none when the search is over."""
        gap = self._passing - self._failing
        if gap <= PROBES + 1:
            return list(range(self._failing + 1, self._passing))
        if self.found is None:  # the last one tells at once whether any will pass
            return [self._failing + (gap - 1) * number // PROBES for number in range(1, PROBES + 1)]
        return [self._failing + gap * number // (PROBES + 1) for number in range(1, PROBES + 1)]

    def learn(self, probe: int, passed: bool) -> None:
        if self._failing < probe < self._passing:
            if passed:
                self._passing = probe
            else:
                self._failing = probe
