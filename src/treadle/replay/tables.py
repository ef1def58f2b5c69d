"""A replay's record as three CSV tables."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Final

from treadle.model.resources import MILLI, Resources
from treadle.replay.record import ContainerRow, JobRow, ReplayRecord
from treadle.words.text import as_cell

JOB_COLUMNS: Final = (
    "job_id queue user submit_ms start_ms finish_ms state message type recorded_finish_ms recorded_start_ms name"
)
CONTAINER_COLUMNS: Final = "job_id kind node memory_mib vcores allocated_ms released_ms outcome task resources devices"
QUEUE_COLUMNS: Final = "queue share_memory_mib share_vcores max_memory_mib max_vcores"
_NEEDS_QUOTES: Final = re.compile(r'[,"\r\n]')
Guard = Callable[[str], str]  # applied to each cell that holds a user's text


def table(record: ReplayRecord, name: str, guard: Guard) -> tuple[str, Iterable[list[object]]]:
    """The columns and rows of `jobs`, `containers` or `queues`."""
    cells = TableCells(guard)
    if name == "jobs":
        return JOB_COLUMNS, map(cells.of_job, record.jobs)
    if name == "containers":
        return CONTAINER_COLUMNS, map(cells.of_container, record.containers)
    queues = sorted(record.queues, key=lambda status: status.queue)
    return QUEUE_COLUMNS, [[guard(each.queue), *_sizes(each.guarantee), *_sizes(each.maximum)] for each in queues]


def write_tables(record: ReplayRecord, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("jobs", "containers", "queues"):
        columns, rows = table(record, name, _quoted)
        with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            file.write(",".join(columns.split()) + "\n")
            file.writelines(map(_line, rows))


def _quoted(text: str) -> str:
    text = as_cell(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _line(cells: list[object]) -> str:
    """Of cells whose text is quoted already, which is three times as quick as `write_table`."""
    return ",".join([cell if isinstance(cell, str) else "" if cell is None else str(cell) for cell in cells]) + "\n"


def write_table(path: Path, columns: str, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns.split())
        writer.writerows(rows)


def _count(milli: int) -> object:
    return milli / MILLI if milli % MILLI else milli // MILLI


def _sizes(size: Resources) -> list[object]:
    return [size.memory_mib, _count(size.cpu_milli)]


class TableCells:
    """Names and sizes repeat, so the cell of each is made once."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._texts: dict[str, str] = {}
        self._sizes: dict[Resources, tuple[object, object, str]] = {}

    def _text(self, text: str) -> str:
        cell = self._texts.get(text)
        if cell is None:
            cell = self._texts[text] = self._guard(text)
        return cell

    def of_job(self, job: JobRow) -> list[object]:
        recorded = job.recorded
        spec = recorded.spec
        return [
            self._guard(job.id),
            "" if job.state == "rejected" else self._text(job.queue),
            self._text(spec.user),
            recorded.submit_ms,
            job.start_ms,
            job.finish_ms,
            job.state,
            self._text(job.message),
            self._text(spec.type),
            recorded.recorded_finish_ms,
            recorded.recorded_start_ms,
            self._text(spec.name),
        ]

    def of_container(self, row: ContainerRow) -> list[object]:
        size = row.size
        cells = self._sizes.get(size)
        if cells is None:
            named = " ".join([f"{name}={_count(milli)}" for name, milli in size.named_milli])
            cells = self._sizes[size] = (size.memory_mib, _count(size.cpu_milli), self._guard(named))
        return [
            self._text(row.job.id),
            self._text(row.kind),
            self._text(row.node),
            cells[0],
            cells[1],
            row.allocated_ms,
            row.released_ms if row.released_ms >= 0 else None,
            row.outcome,
            row.task if row.task >= 0 else None,
            cells[2],
            row.devices and self._text(row.devices),
        ]
