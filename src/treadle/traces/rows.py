"""Named cells of text, from a table as a spreadsheet or a person saves it, or from the keys of a JSON object."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

from treadle.model.errors import InputError
from treadle.model.resources import Resources
from treadle.model.units import LARGEST, parse_amount, parse_duration_ms
from treadle.traces.source import CUT_OFF

MAX_TITLE_LINES = 50
_UNIT = re.compile(r"(.+?)(?:_in)?_(ms|s|secs?|seconds|mins?|minutes|h|hours|days|[kmgt]i?b|milli)")
_NUMBER = re.compile(r"(\d[\d.,' \xa0\u202f]*?(?:[eE][+-]?\d\d?)?)\s*([A-Za-z]*)")
_ONLY_NUMBERS = re.compile(r"[-0-9. \n]*")
_GUARDED = re.compile(r"'[=+@-]")  # text that was kept from being taken for a formula
_TOTALS = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
_TRUTHS = dict.fromkeys(("true", "yes", "y", "1", "x"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
T = TypeVar("T")
D = TypeVar("D")


@lru_cache(maxsize=1024)
def name_and_unit(title: str) -> tuple[str, str]:
    """'Time limit (min)' and 'time.limit.min' both give ('time_limit', 'min')."""
    name = re.sub(r"[\W_]+", "_", title.lower()).strip("_")
    match = _UNIT.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


def error_at(error: InputError, place: str) -> InputError:
    """The same error, inside a wider place."""
    return InputError(error.cause, place=", ".join(filter(None, (place, error.place))))


_amount = lru_cache(maxsize=1024)(parse_amount)  # sizes repeat


def with_amounts(default: Resources, amounts: Iterable[tuple[str, str, object]]) -> Resources:
    """The default size, changed by these amounts. Each is its place in the file, its resource and its value."""
    size = default.amounts()
    for place, resource, value in amounts:
        try:
            size.update([_amount(resource, str(value))])
        except InputError as error:
            raise error_at(error, place) from None
    return Resources.of(size)


def truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise InputError(f"{text!r} is neither true nor false")
    return _TRUTHS[text.lower()]


def integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,18}(\.0*)?", text):
        raise InputError(f"{text!r} is not a whole number")
    return int(text.partition(".")[0])


def natural(text: str) -> int:
    if not 0 <= (number := integer(text)) <= LARGEST:
        raise InputError(f"{text!r} is {'negative' if number < 0 else 'too large'}")
    return number


def positive(text: str) -> int:
    if not (number := natural(text)):
        raise InputError("it must be at least 1")
    return number


def words(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").replace(";", " ").split())


class Row:
    """One row's cells by column name, without the empty ones."""

    def __init__(self, cells: dict[str, str], units: Mapping[str, str], delimiter: str = "") -> None:
        self.cells = cells
        self.units = units  # of a column's bare numbers
        self.delimiter = delimiter

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> "Row":
        named = [(*name_and_unit(key), value) for key, value in keys.items() if value not in (None, "", [])]
        cells = {
            name: ",".join(map(str, each)) if isinstance(each, list | tuple) else str(each) for name, _, each in named
        }
        return cls(cells, {name: unit for name, unit, _ in named})

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def text(self, name: str, default: str = "") -> str:
        return self.cells.get(name, default)

    def get(self, name: str, parse: Callable[[str], T], default: D) -> T | D:
        return self.need(name, parse) if name in self.cells else default

    def need(self, name: str, parse: Callable[[str], T]) -> T:
        """The parsed cell, which must be there. A number reaches `parse` without separators, and with its unit."""
        try:
            if name not in self.cells:
                raise InputError("this is missing")
            value: T = _parsed(parse, self.cells[name], self.units.get(name, ""), self.delimiter)
            return value
        except InputError as error:
            raise error_at(error, name) from None


@lru_cache(maxsize=1 << 14)  # a column's values repeat
def _parsed(parse: Callable[[str], Any], text: str, unit: str, delimiter: str) -> Any:
    if not text.isdecimal():
        match = _NUMBER.fullmatch(text)
        if not match or parse is words or re.fullmatch(r"\d+\.\d\d?\.\d+", match[1]):
            return parse(text)
        text, unit = _plain(match[1], delimiter), match[2] or unit
    return parse(f"{Decimal(text) / 1000:f}" if unit == "milli" else text + unit)


def _plain(written: str, delimiter: str) -> str:
    """A number without thousands marks. With semicolons between cells, a point may be such a mark."""
    text = re.sub(r"[' \xa0\u202f]", "", written)
    if re.fullmatch(r"[1-9]\d{0,2}[,.]\d{3}" if delimiter == ";" else r"[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"{written!r} can be read two ways; leave out a thousands mark, or end a fraction with a 0")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text):
        return text.replace(",", "")
    if re.fullmatch(r"[1-9]\d{0,2}((\.\d{3})+,\d+|(\.\d{3}){2,})", text):
        text = text.replace(".", "")
    if not re.fullmatch(r"\d+([.,]\d*)?([eE].+)?", text):
        raise InputError(f"{written!r} is not a number")
    return f"{Decimal(text.replace(',', '.')):f}"


def milliseconds(text: str) -> int:
    """As `parse_duration_ms`, but quick on whole seconds."""
    return int(text) * 1000 if text.isdecimal() and len(text) < 12 else parse_duration_ms(text)


class CsvTable:
    """A CSV file's rows. Its header is the first line that, under some separator, has two known columns."""

    def __init__(
        self,
        lines: Iterator[str],
        known: Collection[str],
        aliases: Mapping[str, str] | None = None,
        meanings: Callable[[list[str]], Mapping[str, str]] | None = None,  # aliases that depend on the other columns
        unquoted: str = "",  # a separator with which the format's own writer quotes nothing
    ) -> None:
        self.lines = lines
        for line in islice(self.lines, MAX_TITLE_LINES):
            self.unquoted = "" if line.startswith('"') else unquoted
            for self.delimiter in sorted(",;\t|", key=line.count, reverse=True):
                self.titles = next(self._split([line]), [])
                named = [name_and_unit(title) for title in self.titles]
                renamed = {**(aliases or {}), **(meanings([name for name, _ in named]) if meanings else {})}
                self.names = [renamed.get(name, name) for name, _ in named]
                if sum(name in known for name in self.names) >= 2:
                    self._settle(known, [unit for _, unit in named])
                    return
        raise InputError(f"no header names the columns, such as {', '.join(islice(known, 4))}")

    def _settle(self, known: Collection[str], units: list[str]) -> None:
        self.units = dict(zip(self.names, units, strict=True))
        titled = list(zip(self.names, self.titles, strict=True))
        self.unknown = [title for name, title in titled if title and name not in known]
        for index, (name, title) in enumerate(titled):
            if name in known and name in self.names[:index]:
                raise InputError(
                    f"the columns {self.titles[self.names.index(name)]} and {title} mean the same; keep one"
                )

    def __iter__(self) -> Iterator[Row]:
        for cells in _without_totals(filter(any, self._split(self._watched()))):
            if cells == self.titles:
                continue
            if any(cells[len(self.names) :]):
                raise InputError(
                    f"{len(cells)} cells under {len(self.names)} columns; quote one that holds {self.delimiter!r}"
                )
            if len(cells) < len(self.names) and not self.last_line.endswith("\n"):
                raise InputError(CUT_OFF)
            yield Row(
                {name: cell for name, cell in zip(self.names, cells, strict=False) if cell}, self.units, self.delimiter
            )

    def _watched(self) -> Iterator[str]:
        for line in self.lines:
            self.last_line = line
            yield line

    def _split(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return split_rows(lines, self.delimiter, quoted=self.delimiter != self.unquoted)


def untitled_rows(lines: Iterable[str], names: Sequence[str], surplus: bool = False) -> Iterator[Row]:
    """The rows of a format with no header. Lines above the first that has three numbers are skipped."""
    first = ""
    for line in lines:
        if _ONLY_NUMBERS.fullmatch(line):  # nearly always, so it is kept quick
            delimiter, cells = " ", line.split()
        else:
            delimiter = next((each for each in "\t;|," if each in line), " ")
            cells = next(split_rows([line.strip(" \n").rstrip(delimiter)], delimiter), [])
        if any(cells) and (first or sum(cell.lstrip("-")[:1].isdecimal() for cell in cells) >= 3):
            if len(cells) < len(names) and not line.endswith("\n"):
                raise InputError(CUT_OFF)
            if len(cells) < len(names) or (len(cells) > len(names) and not surplus):
                raise InputError(f"there should be {len(names)} cells, and not {len(cells)}")
            first = cells[0] or "-"
            yield Row(dict(zip(names, cells, strict=False)), {}, delimiter)
    _refuse_totals(first)


def _without_totals(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    """Looks ahead only past a row that may hold totals, so that other errors keep their line."""
    for cells in rows:
        if _TOTALS.fullmatch(cells[0]):
            following = next(rows, [])
            _refuse_totals("" if following else cells[0])
            yield cells
            yield following
        else:
            yield cells


def _refuse_totals(first_cell: str) -> None:
    """Takes the first cell of the last row."""
    if _TOTALS.fullmatch(first_cell):
        raise InputError("the last row holds totals; remove it")


def split_rows(lines: Iterable[str], delimiter: str, quoted: bool = True) -> Iterator[list[str]]:
    try:
        for cells in csv.reader(lines, delimiter=delimiter, quotechar='"' if quoted else None, skipinitialspace=True):
            yield [cell[1:] if _GUARDED.match(cell) else cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{error}; is a quote left open?") from None
