"""The rows of `sacct -P`, which escapes neither a bar nor a line break in a job's name, folder or command.

The other columns have known forms, and those tell where each cell belongs.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from treadle.model.errors import InputError
from treadle.traces.source import CUT_OFF, MAX_ROW_BYTES, Source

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


class Bars:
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
        """A filled cell counts, and one that other rows have counts double. Bars are at home in a constraint."""
        if index in self._free:
            return bars * (self.names[index] == "constraints")
        return (MAX_SURPLUS_BARS + 1) * bool(cell) * (1 + (cell in self._seen.get(index, ())))
