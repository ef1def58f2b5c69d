"""What `sacct` prints: with bars, in aligned columns, or as a spreadsheet has saved it again."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from treadle.model.errors import InputError
from treadle.traces.readers.slurm.accounting import COLUMNS, HOW, add_rows
from treadle.traces.rows import CsvTable, Row, name_and_unit
from treadle.traces.source import CUT_OFF, MAX_ROW_BYTES, Source
from treadle.traces.trace import Trace

_XDMOD = (
    "JobID|JobIDRaw|Cluster|Partition|QOS|Account|Group|GID|User|UID|Submit|Eligible|Start|End|Elapsed|ExitCode|State"
    "|NNodes|NCPUS|ReqCPUS|ReqMem|ReqTRES|AllocTRES|Timelimit|NodeList|JobName\n"
)
_NO_VALUE = ("", "Unknown", "None", "None assigned", "UNLIMITED", "Partition_Limit", "Partition_limit", "INVALID", "0?")
_NEEDED = {
    "times": ("submit eligible start", "elapsed elapsedraw end"),
    "sizes": ("ncpus alloccpus reqcpus nnodes allocnodes reqnodes alloctres reqtres nodelist",),
}
MAX_SURPLUS_BARS = 200  # in one row, outside its last column
MAX_DOUBTFUL_ROWS = 100_000  # that wait for the end of the file
TELLING_CELLS = 4  # a line that has so many of the right forms is a row, however short
_FREE_TEXT = {
    *("jobname", "constraints", "workdir", "submitline", "comment", "admincomment", "systemcomment", "extra"),
    *("stdin", "stdout", "stderr", "container", "licenses", "wckey"),
}
_NAMES = ("user", "partition", "account", "group", "qos", "cluster")
_FORMS = {
    name: re.compile(form)
    for names, form in {
        "jobid jobidraw": r"\d[\w.+\[\],%:-]*",
        "submit eligible start end": r"|Unknown|None|\d.*[:-]\d.*|\d{9,}",
        "elapsed timelimit suspended": r"|[\d:.-]+|UNLIMITED|Partition_[Ll]imit|INVALID",
        "elapsedraw timelimitraw": r"\d*|UNLIMITED|Partition_[Ll]imit|INVALID",
        "nnodes allocnodes reqnodes ncpus alloccpus reqcpus ntasks uid gid priority": r"[\d.]*[KM]?",
        "reqmem": r"[\d.]*[KMGTP?]?[nc]?",
        "alloctres reqtres": r"|\S+=\S*",
        "exitcode": r"|\d+:\d+",
        "state": r"[A-Z_]*( by \d+)?\+?",
        "nodelist": r"None assigned|[\w.,\[\]-]*",
        "constraints": r"|[^|]+(\|[^|]+)*",
        " ".join(_NAMES): r"\S*",
        "": "",  # after the last bar of `sacct -p`
    }.items()
    for name in names.split(" ")
}
_ANY = re.compile(".*", re.DOTALL)


def read(source: Source, trace: Trace) -> None:
    table = CsvTable(_parsable_lines(source.lines()), COLUMNS, meanings=_without_spaces, unquoted="|")
    for what, needs in _NEEDED.items():
        if any(set(table.names).isdisjoint(choices.split()) for choices in needs):
            raise InputError(f"it lacks the jobs' {what}; {HOW}")
    trace.pass_over_columns(source.path, table.unknown)
    add_rows(map(_with_values, _rows(table, source, trace)), set(table.names), trace)


def _without_spaces(names: list[str]) -> dict[str, str]:
    return {name: name.replace("_", "") for name in names}


def _with_values(row: Row) -> Row:
    row.cells = {name: cell for name, cell in row.cells.items() if cell not in _NO_VALUE}
    return row


def _rows(table: CsvTable, source: Source, trace: Trace) -> Iterator[Row]:
    if table.delimiter != table.unquoted:
        yield from table
        return
    parsable = _ParsableRows(table.names)
    wanted = [(index, name) for index, name in enumerate(table.names) if name in COLUMNS]
    for cells in parsable.rows(table.lines, "|".join(table.titles), source):
        yield Row({name: cells[index].strip() for index, name in wanted}, table.units)
    if parsable.guessed:
        trace.warn(f"rows with a bar that could belong to either of two columns: {parsable.guessed:,}; {HOW}")


def _parsable_lines(lines: Iterator[str]) -> Iterator[str]:
    """The file as `sacct -P` would print it. A file with no header must have XDMoD's columns."""
    first = next((line for line in lines if line.strip()), "")
    if re.match(r"\s*\d[^|]*(\|[^|]*){3}", first):
        names, cells = _XDMOD.strip().lower().split("|"), first.strip().split("|")
        if len(cells) < len(names) or not _ParsableRows(names).fits(cells) or not cells[names.index("submit")]:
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


class _ParsableRows:
    """Splits the rows of `sacct --parsable2`, which escapes neither | nor a line break in a job's name or command.

    The other columns have known forms, and those tell where each cell belongs.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.guessed = 0  # rows that could be read more than one way
        self._forms = [_FORMS.get(name, _ANY) for name in names]
        self._free = [index for index, name in enumerate(names) if name in _FREE_TEXT]
        self._ends_free = next(name for name in reversed(names) if name) in _FREE_TEXT
        self._seen: dict[int, set[str]] = {index: set() for index, name in enumerate(names) if name in _NAMES}

    def fits(self, cells: Sequence[str]) -> bool:
        return all(form.fullmatch(cell.strip()) for form, cell in zip(self._forms, cells, strict=False))

    def rows(self, lines: Iterable[str], header: str, source: Source) -> Iterator[list[str]]:
        """A row that can be read two ways comes last, when the users and partitions of the others are known."""
        doubtful: list[tuple[str, str]] = []
        for place, text in self._records(lines, header, source):
            source.place, cells = place, text.removesuffix("\n").split("|")
            if len(cells) < len(self.names):
                cause = f"there should be {len(self.names)} cells, and not {len(cells)}"
                raise InputError(cause if text.endswith("\n") else CUT_OFF)
            if len(cells) == len(self.names):
                for index, seen in self._seen.items():
                    seen.add(cells[index])
                yield cells
            elif len(self._free) > 1 and len(doubtful) < MAX_DOUBTFUL_ROWS:
                doubtful.append((place, text))
            else:
                yield self._aligned(cells)
        for source.place, text in doubtful:
            yield self._aligned(text.removesuffix("\n").split("|"))

    def _records(self, lines: Iterable[str], header: str, source: Source) -> Iterator[tuple[str, str]]:
        place = text = ""
        for line in lines:
            if line.strip() == header:
                continue
            if text and not self._begins_record(line, text):
                if line.partition("|")[0].strip().lower() == header.partition("|")[0].strip().lower():
                    raise InputError("here begins another dump, with other columns; give each as a file of its own")
                if not line.endswith("\n") and text.endswith("\n") and line[:1].isdigit():
                    raise InputError(CUT_OFF)
                text += line
                if len(text) > MAX_ROW_BYTES:
                    raise InputError(f"the row from {place} is over the limit of {MAX_ROW_BYTES >> 20} MiB")
            elif line.strip("| \n"):
                ended, place, text = (place, text), source.place, line
                if ended[1]:
                    yield ended
        if text:
            yield place, text

    def _begins_record(self, line: str, before: str) -> bool:
        whole = before.count("|") >= len(self.names) - 1
        if not self._free or (whole and not self._ends_free and line.count("|") >= len(self.names) - 1):
            return True
        cells, leading = line.split("|"), self._free[0]
        alike = len(cells) > max(1, min(leading, TELLING_CELLS - 1)) and self.fits(cells[:leading])
        if not whole:
            return alike and len(cells) >= len(self.names) and self.fits(cells)
        return alike or (len(cells) == 1 and not self._ends_free and before.count("|") == len(self.names) - 1)

    def _aligned(self, cells: list[str]) -> list[str]:
        """Gives the surplus cells to columns of free text, so that every cell has its column's form."""
        surplus = len(cells) - len(self.names)
        # By the surplus used so far: a score, the number of ways with that score, and the cells of the first.
        best: dict[int, tuple[int, int, list[str]]] = {0: (0, 1, [])}
        for index, form in enumerate(self._forms):
            before, best = best, {}
            for used, (score, ways, row) in before.items():
                for total in self._totals(index, used, surplus):
                    cell = "|".join(cells[index + used : index + total + 1])
                    if not form.fullmatch(cell.strip()):
                        continue
                    gained = score + self._score(index, cell, total - used)
                    if total not in best or gained > best[total][0]:
                        best[total] = gained, ways, [*row, cell]
                    elif gained == best[total][0]:
                        best[total] = gained, best[total][1] + ways, best[total][2]
        if surplus not in best:
            raise InputError(f"{len(cells)} cells under {len(self.names)} columns, and no name or command explains it")
        _, ways, row = best[surplus]
        self.guessed += ways > 1
        return row

    def _totals(self, index: int, used: int, surplus: int) -> Iterable[int]:
        if index not in self._free:
            return (used,)
        return (surplus,) if index == self._free[-1] else range(used, min(surplus, MAX_SURPLUS_BARS) + 1)

    def _score(self, index: int, cell: str, bars: int) -> int:
        """How likely this cell is: better if filled, and best if other rows have it. Constraints often hold a |."""
        if index in self._free:
            return bars * (self.names[index] == "constraints")
        return (MAX_SURPLUS_BARS + 1) * bool(cell) * (1 + (cell in self._seen.get(index, ())))
