"""The syntax of slurm.conf and gres.conf, in which `scontrol show` prints too."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from treadle.model.errors import InputError
from treadle.traces.source import Source, opened
from treadle.traces.trace import Trace

MAX_INCLUDES = 100
HEADS = ("nodename", "partitionname", "nodeset")  # each begins a record, whose other keys are about what it names
_PAIR = re.compile(r'(?<!\S)(\w+)\s*=(\s*"[^"]*"|\s+(?!\S*=|\w+\s+=)\S+|\S*)')


class ConfReader:
    """Hands each record of a file and of its includes to `add`, with its keys in lower case.

    In scontrol's listing, a record goes on in indented lines and holds free text. A `strict` reader allows neither.
    """

    def __init__(self, trace: Trace, add: Callable[[dict[str, str]], object], *, strict: bool = False) -> None:
        self.spellings: dict[str, str] = {}  # of the keys, as the file first has them
        self._trace = trace
        self._add = add
        self._strict = strict
        self._includes = 0
        self._cluster = ""

    def read(self, source: Source) -> None:
        keys: dict[str, str] = {}
        place = ""
        for line in _joined(source.lines()):
            pairs = self._pairs(line)
            if not self._strict and _goes_on(keys, line, pairs):
                keys |= {key: value for key, value in pairs.items() if key not in keys}
                continue
            if keys:
                place, source.place = source.place, place
                self._add(keys)
                source.place = place
            keys, place = pairs, source.place
            self._cluster = pairs.get("clustername", self._cluster)
            if included := re.match(r"\s*include\s+(\S+)", line, re.IGNORECASE):
                self._include(source.path, included[1].strip('"').replace("%c", self._cluster.lower()))
            elif self._strict and (rest := _PAIR.sub("", line).strip()):
                raise InputError(f"{rest.split()[0][:40]!r} is not Key=value")

    def _pairs(self, line: str) -> dict[str, str]:
        """Of a key that comes twice, Slurm takes the last value. In a listing, that one is part of some free text."""
        pairs: dict[str, str] = {}
        for key, value in _PAIR.findall(line):
            self.spellings.setdefault(key.lower(), key)
            if self._strict or key.lower() not in pairs:
                pairs[key.lower()] = value.strip().strip('"').strip()
        return pairs

    def _include(self, path: Path, written: str) -> None:
        """A copy of slurm.conf has its includes beside it, whatever their paths on the cluster."""
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise InputError(f"more than the limit of {MAX_INCLUDES} includes; does a file include itself?")
        parts = [part for part in Path(written).parts if part not in ("/", "..")]
        for first in range(len(parts)):
            if found := sorted(filter(Path.is_file, path.parent.glob("/".join(parts[first:]).replace("**", "*")))):
                for file in found:
                    with opened(file, self._trace.settings.max_expansion) as source:
                        self.read(source)
                return
        self._trace.warn(f"{path.name} includes {written}, which is not beside it; any nodes there are left out")


def head_of(keys: dict[str, str]) -> str:
    return next(iter(keys), "")


def _goes_on(record: dict[str, str], line: str, pairs: dict[str, str]) -> bool:
    return head_of(record) in HEADS and line[:1].isspace() and head_of(pairs) not in ("", *HEADS)


def _joined(lines: Iterable[str]) -> Iterator[str]:
    """Without comments, and with a line that ends in a backslash joined to the next. An empty line ends them."""
    begun: list[str] = []
    for line in lines:
        is_listing = "CPUTot=" in line or " OS=" in line
        text = (line if is_listing else re.split(r"(?<!\\)#", line, maxsplit=1)[0].replace("\\#", "#")).rstrip()
        begun.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            yield "".join(begun)
            begun = []
    yield "".join(begun)
    yield ""
