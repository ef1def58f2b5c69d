"""A replay's record as three CSV tables."""

import csv
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import repeat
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
Guard = Callable[[str], str]  # applied to each cell that holds a user's text


def table(record: ReplayRecord, name: str, guard: Guard) -> tuple[str, Iterable[Sequence[object]]]:
    """The columns and rows of `jobs`, `containers` or `queues`."""
    if name == "jobs":
        return JOB_COLUMNS, map(_job_cells, record.jobs, repeat(guard))
    if name == "containers":
        return CONTAINER_COLUMNS, map(ContainerCells(guard).of, record.containers)
    queues = sorted(record.queues, key=lambda status: status.queue)
    return QUEUE_COLUMNS, [[guard(each.queue), *_sizes(each.guarantee), *_sizes(each.maximum)] for each in queues]


def write_tables(record: ReplayRecord, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("jobs", "containers", "queues"):
        columns, rows = table(record, name, cache(as_cell))
        write_table(folder / f"{name}.csv", columns, rows)


def write_table(path: Path, columns: str, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns.split())
        writer.writerows(rows)


def _count(milli: int) -> object:
    return milli / MILLI if milli % MILLI else milli // MILLI


def _sizes(size: Resources) -> list[object]:
    return [size.memory_mib, _count(size.cpu_milli)]


def _job_cells(job: JobRow, guard: Guard) -> list[object]:
    recorded = job.recorded
    return [
        guard(recorded.spec.id),
        "" if job.state == "rejected" else guard(job.queue),
        guard(recorded.spec.user),
        recorded.submit_ms,
        job.start_ms,
        job.finish_ms,
        job.state,
        guard(job.message),
        guard(recorded.spec.type),
        recorded.recorded_finish_ms,
        recorded.recorded_start_ms,
        guard(recorded.spec.name),
    ]


class ContainerCells:
    """Sizes repeat, so the cells of each are made once."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.sizes: dict[Resources, tuple[int, object, str]] = {}

    def of(self, row: ContainerRow) -> list[object]:
        guard, size = self.guard, row.size
        cells = self.sizes.get(size)
        if cells is None:
            named = " ".join([f"{name}={_count(milli)}" for name, milli in size.named_milli])
            cells = self.sizes[size] = (size.memory_mib, _count(size.cpu_milli), named)
        return [
            guard(row.job.recorded.spec.id),
            guard(row.kind),
            guard(row.node),
            cells[0],
            cells[1],
            row.allocated_ms,
            row.released_ms if row.released_ms >= 0 else None,
            row.outcome,
            row.task if row.task >= 0 else None,
            cells[2],
            row.devices and guard(row.devices),
        ]
