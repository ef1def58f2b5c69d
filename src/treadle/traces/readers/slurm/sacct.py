"""What `sacct` prints: with bars, in aligned columns, or as a spreadsheet has saved it again."""

import re
from collections.abc import Iterator
from itertools import chain

from treadle.model.errors import InputError
from treadle.traces.intake import Intake
from treadle.traces.readers.slurm.allocations import COLUMNS, HOW, add_rows
from treadle.traces.readers.slurm.bars import Bars
from treadle.traces.rows import Row, Table, name_and_unit
from treadle.traces.source import CUT_OFF, Source

_XDMOD = (
    "JobID|JobIDRaw|Cluster|Partition|QOS|Account|Group|GID|User|UID|Submit|Eligible|Start|End|Elapsed|ExitCode|State"
    "|NNodes|NCPUS|ReqCPUS|ReqMem|ReqTRES|AllocTRES|Timelimit|NodeList|JobName\n"
)
_NO_VALUE = ("", "Unknown", "None", "None assigned", "UNLIMITED", "Partition_Limit", "Partition_limit", "INVALID", "0?")
_NEEDED = {
    "times": ("submit eligible start", "elapsed elapsedraw end"),
    "sizes": ("ncpus alloccpus reqcpus nnodes allocnodes reqnodes alloctres reqtres nodelist",),
}


def read(source: Source, intake: Intake) -> None:
    table = Table(_with_bars(source.lines()), COLUMNS, meanings=_without_spaces, unquoted="|")
    for what, needs in _NEEDED.items():
        if any(set(table.names).isdisjoint(choices.split()) for choices in needs):
            raise InputError(f"it lacks the jobs' {what}; {HOW}")
    intake.pass_over_columns(source.path, table.unknown)
    add_rows(map(_with_values, _rows(table, source, intake)), set(table.names), intake)


def _without_spaces(names: list[str]) -> dict[str, str]:
    return {name: name.replace("_", "") for name in names}


def _with_values(row: Row) -> Row:
    row.cells = {name: cell for name, cell in row.cells.items() if cell not in _NO_VALUE}
    return row


def _rows(table: Table, source: Source, intake: Intake) -> Iterator[Row]:
    if table.delimiter != table.unquoted:
        yield from table
        return
    bars = Bars(table.names)
    wanted = [(index, name) for index, name in enumerate(table.names) if name in COLUMNS]
    for cells in bars.rows(table.lines, "|".join(table.titles), source):
        yield Row({name: cells[index].strip() for index, name in wanted}, table.units)
    if bars.guessed:
        intake.warn(f"rows with a bar that could belong to either of two columns: {bars.guessed:,}; {HOW}")


def _with_bars(lines: Iterator[str]) -> Iterator[str]:
    """A file with no header must have XDMoD's columns."""
    first = next((line for line in lines if line.strip()), "")
    if re.match(r"\s*\d[^|]*(\|[^|]*){3}", first):
        names, cells = _XDMOD.strip().lower().split("|"), first.strip().split("|")
        if len(cells) < len(names) or not Bars(names).fits(cells) or not cells[names.index("submit")]:
            raise InputError(f"no header names its columns; leave out sacct's -n, or {HOW}")
        yield _XDMOD
    for line in chain([first], lines):
        if not re.fullmatch(r" *\w+\+?( +\w+\+?)+\s*", line) or not re.search(r"\b(JobID|Start|End)", line):
            yield line
            if len(re.findall(r"[|,;\t]", line)) > 1:
                break
        elif re.fullmatch(r"(-+ +)+-*\s*", dashes := next(lines, "")):
            yield from _from_aligned(line, dashes, lines)
        else:
            yield from (line, dashes)
    yield from lines


def _from_aligned(header: str, dashes: str, lines: Iterator[str]) -> Iterator[str]:
    """sacct ends a value that is too long for its column with a plus."""
    spans = [slice(*match.span()) for match in re.finditer("-+", dashes)]
    titles = [_whole_title(header[span]) for span in spans]
    needed = [name_and_unit(title)[0] in COLUMNS and title.lower() != "jobname" for title in titles]
    yield "|".join(titles) + "\n"
    for line in lines:
        if not line.strip() or line in (header, dashes):
            continue
        in_place = "\t" not in line and not any(line[span.stop : span.stop + 1].strip() for span in spans)
        parts = [line[span] for span in spans] if in_place else line.split("\t" if "\t" in line else None)
        cells = [part.strip().replace("|", " ") for part in parts]
        if len(cells) < len(titles):
            raise InputError(f"this row is not aligned with the header; {HOW}")
        if not line.endswith("\n") and len(line) < len(dashes.rstrip()) and in_place:
            raise InputError(CUT_OFF)
        for title, cell, is_needed in zip(titles, cells, needed, strict=False):
            if is_needed and cell.endswith("+") and "." not in cells[0]:
                raise InputError(f"aligned columns cut {cell!r} short; {HOW}", place=title)
        yield "|".join(cells) + "\n"


def _whole_title(cut: str) -> str:
    """A title is cut to its column's width, as in TimelimitR."""
    longer = [name for name in COLUMNS if name.startswith(cut.lower())]
    return cut + longer[0][len(cut) :] if len(longer) == 1 else cut.strip()
