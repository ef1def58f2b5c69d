"""The columns of squeue, sinfo and sacct: formats, widths, sorting, and Slurm's ways of writing amounts and times."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, Self, TypeVar

from msgspec import Struct

from treadle.model.errors import InputError
from treadle.model.resources import MILLI, Resources
from treadle.words.text import natural_order, printable

Row = TypeVar("Row")
WIDEST = 10_000
UNITS = "KMGTP"


class Figure(str):
    """Text that sorts by the number that it stands for."""

    __slots__ = ("number",)
    number: float

    def __new__(cls, text: str, number: float) -> Self:
        figure = super().__new__(cls, text)
        figure.number = number
        return figure


class Field(Struct, Generic[Row], frozen=True):
    """Something that can be shown of a row. `names` are its letter for -o, if it has one, and its long names."""

    names: str
    title: str
    value: Callable[[Row], object]
    width: int = 0  # in sacct and its kin, by default; a negative one is flush left

    @classmethod
    def fixed(cls, names: str, title: str, text: str = "", width: int = 0) -> Self:
        return cls(names, title, lambda _: text, width)

    def rank(self, row: Row) -> tuple[float, str]:
        value = self.value(row)
        if isinstance(value, Figure | int):
            return value.number if isinstance(value, Figure) else value, ""
        return 0, natural_order(str(value))


class OutputColumn(Struct, Generic[Row], frozen=True):
    field: Field[Row]
    width: int = 0  # 0 takes what each value needs
    right: bool = False
    suffix: str = ""

    def cell(self, text: str) -> str:
        fitted = (text.rjust if self.right else text.ljust)(self.width)[: self.width or None]
        return fitted + self.suffix


class Fields(Generic[Row]):
    """All that one listing can show. Each of Slurm's three kinds of format chooses columns from them."""

    def __init__(self, noun: str, *fields: Field[Row]) -> None:
        self.all = fields
        self._noun = noun
        self._by_name = {name: field for field in fields for name in field.names.split()}

    def __getitem__(self, name: str) -> Field[Row]:
        if not (field := self._by_name.get(name if len(name) == 1 else name.lower())):
            raise InputError(f"Invalid {self._noun} format specification: {name}")
        return field

    def by_letters(self, text: str) -> list[OutputColumn[Row]]:
        """A format for -o, such as '%.18i %9P'."""
        if text == "%all":
            text = "|".join(f"%{name}" for name in self._by_name if len(name) == 1)
        prefix, *parts = re.split(r"%(\.?)([0-9]*)(.?)", text.replace("%%", "\0"), flags=re.DOTALL)
        columns = [OutputColumn[Row](Field.fixed("", ""), suffix=prefix.replace("\0", "%"))]
        for dot, width, letter, suffix in zip(*[iter(parts)] * 4, strict=True):
            columns.append(OutputColumn(self[letter or "%"], _width(width), bool(dot), suffix.replace("\0", "%")))
        return columns

    def by_names(self, text: str) -> list[OutputColumn[Row]]:
        """A format for -O, such as 'jobid:.10,name:|,state'."""
        columns = []
        for part in filter(None, text.split(",")):
            name, colon, layout = part.partition(":")
            _, dot, width, suffix = re.split(r"^(\.?)(\d*)", layout, maxsplit=1)
            columns.append(OutputColumn(self[name], _width(width) if colon else 20, bool(dot), suffix))
        return columns

    def by_titles(self, text: str) -> list[OutputColumn[Row]]:
        """A format for sacct, such as 'jobid,state%-20'. The start of a name is enough."""
        columns = []
        for part in text.replace(",", " ").split():
            name, _, width = part.partition("%")
            begun = [field for field in self.all if field.title.lower().startswith(name.lower())]
            exact = [field for field in begun if len(field.title) == len(name)]
            if not name or not (chosen := self.all if name.upper() == "ALL" else exact or begun[:1]):
                raise InputError(f'Invalid field requested: "{name}"')
            for field in chosen:
                size = width or str(field.width)
                columns.append(OutputColumn(field, _width(size.removeprefix("-")), not size.startswith("-"), " "))
        return columns

    def fill(self, template: str, row: Row) -> str:
        """Puts the row's values in place of names in braces."""
        return re.sub(r"\{([\w-]+)\}", lambda name: str(self[name[1]].value(row)), template)

    def sort(self, rows: list[Row], keys: str) -> None:
        """By keys such as 'P,-t', of which the first counts most."""
        for key in reversed(keys.split(",")):
            rows.sort(key=self[key.lstrip("+-")].rank, reverse=key.startswith("-"))


def _width(digits: str) -> int:
    if not re.fullmatch("[0-9]{0,9}", digits) or int(digits or 0) > WIDEST:
        raise InputError(f"a column's width is a number up to {WIDEST:,}, and not {digits[:20]!r}")
    return int(digits or 0)


def _texts(columns: Sequence[OutputColumn[Row]], rows: Iterable[Row], header: bool) -> Iterator[list[str]]:
    if header:
        yield [column.field.title for column in columns]
    for row in rows:
        yield [printable(str(column.field.value(row))) for column in columns]


def print_table(columns: Sequence[OutputColumn[Row]], rows: Iterable[Row], *, header: bool) -> None:
    """As squeue and sinfo do."""
    for texts in _texts(columns, rows, header):
        print("".join(map(OutputColumn.cell, columns, texts)))


def print_report(columns: Sequence[OutputColumn[Row]], rows: Iterable[Row], options: dict[str, str]) -> None:
    """As sacct and its kin do: with bars, or else aligned under dashes, and with a plus where a value is cut."""
    header, bar = "noheader" not in options, options.get("delimiter", "|")
    if "parsable" in options or "parsable2" in options:
        for texts in _texts(columns, rows, header):
            print(bar.join(texts), end="\n" if "parsable2" in options else f"{bar}\n")
        return
    if header:
        print_table(columns, (), header=True)
        print("".join(column.cell("-" * column.width) for column in columns))
    for texts in _texts(columns, rows, header=False):
        print("".join(column.cell(_marked(text, column.width)) for column, text in zip(columns, texts, strict=True)))


def _marked(text: str, width: int) -> str:
    return f"{text[: width - 1]}+" if 0 < width < len(text) else text


def span(ms: int | None, *, padded: bool = False, unlimited: str = "UNLIMITED") -> Figure:
    """'1:05', '2:01:05' or '3-02:01:05'. A `padded` one always has two digits of hours."""
    if ms is None:
        return Figure(unlimited, float("inf"))
    minutes, seconds = divmod(ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    clock = f"{hours:02}:{minutes:02}:{seconds:02}"
    if not days and not padded:
        clock = f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
    return Figure(f"{days}-{clock}" if days else clock, ms)


def moment(ms: int | None, unknown: str = "Unknown") -> Figure:
    """In the local zone, and in the form that SLURM_TIME_FORMAT gives."""
    if ms is None:
        return Figure(unknown, float("inf"))
    form, then = os.environ.get("SLURM_TIME_FORMAT") or "standard", time.localtime(ms // 1000)
    if form == "relative":
        form = "%H:%M:%S" if then[:3] == time.localtime()[:3] else "%-d %b %H:%M"
    elif "%" not in form:
        form = "%Y-%m-%dT%H:%M:%S"
    return Figure(time.strftime(form, then), ms)


def memory(mib: int, unit: str = "") -> Figure:
    """In the unit given, or else in the largest that needs no more than a half: '1000M', '1.50G', '2G'."""
    amount, place = float(mib), UNITS.index("M")
    if unit:
        amount, place = amount * 1024.0 ** (place - UNITS.index(unit)), UNITS.index(unit)
    while not unit and amount >= 1024 and not amount % 512 and place < len(UNITS) - 1:
        amount, place = amount / 1024, place + 1
    return Figure(f"{amount:.{0 if amount.is_integer() else 2}f}{UNITS[place]}" if mib else "0", mib)


def whole(milli: int) -> int:
    """Slurm counts no parts of a CPU or device."""
    return -(-milli // MILLI)


def tres(size: Resources, nodes: int = 0, unit: str = "") -> list[str]:
    """Slurm's trackable resources: 'cpu=4', 'mem=2G', 'node=2', 'gres/gpu=2'."""
    amounts = {"cpu": whole(size.cpu_milli), "mem": size.memory_mib and memory(size.memory_mib, unit), "node": nodes}
    amounts |= {f"gres/{name}": whole(milli) for name, milli in size.named_milli}
    return [f"{name}={amount}" for name, amount in amounts.items() if amount]


def billed_tres(size: Resources, nodes: int = 0) -> str:
    """With what it costs, which is its CPUs, in the order of scontrol and squeue."""
    amounts = [*tres(size, nodes), f"billing={whole(size.cpu_milli)}"]
    return ",".join(sorted(amounts, key=lambda amount: amount.startswith("gres/")))
