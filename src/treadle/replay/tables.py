"""A replay's record as three CSV tables."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

from treadle.model.resources import MILLI, Resources
from treadle.replay.record import ContainerRow, JobRow, Record

JOB_COLUMNS: Final = "job_id queue user submit_ms start_ms finish_ms state message type recorded_finish_ms"
CONTAINER_COLUMNS: Final = "job_id kind node memory_mib vcores allocated_ms released_ms outcome task resources devices"
QUEUE_COLUMNS: Final = "queue share_memory_mib share_vcores max_memory_mib max_vcores"


def write_tables(record: Record, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_table(folder / "jobs.csv", JOB_COLUMNS, map(_job_cells, record.jobs))
    write_table(folder / "containers.csv", CONTAINER_COLUMNS, map(_container_cells, record.containers))
    by_name = {status.queue: status for status in record.queues}
    rows = [[as_text(name), *_sizes(each.guarantee), *_sizes(each.maximum)] for name, each in sorted(by_name.items())]
    write_table(folder / "queues.csv", QUEUE_COLUMNS, rows)


def write_table(path: Path, columns: str, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns.split())
        writer.writerows(rows)


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    return "'" + cell if cell and cell[0] in "=+-@\t\r" else cell


def _count(milli: int) -> object:
    return milli / MILLI if milli % MILLI else milli // MILLI


def _sizes(size: Resources) -> list[object]:
    return [size.memory_mib, _count(size.cpu_milli)]


def _job_cells(job: JobRow) -> list[object]:
    recorded = job.recorded
    return [
        as_text(recorded.spec.id),
        "" if job.state == "rejected" else as_text(job.queue),
        as_text(recorded.spec.user),
        recorded.submit_ms,
        job.start_ms,
        job.finish_ms,
        job.state,
        as_text(job.message),
        as_text(recorded.spec.type),
        recorded.recorded_finish_ms,
    ]


def _container_cells(row: ContainerRow) -> list[object]:
    return [
        as_text(row.job.recorded.spec.id),
        as_text(row.kind),
        as_text(row.node),
        row.size.memory_mib,
        _count(row.size.cpu_milli),
        row.allocated_ms,
        row.released_ms if row.released_ms >= 0 else None,
        row.outcome,
        row.task if row.task >= 0 else None,
        " ".join([f"{name}={_count(milli)}" for name, milli in row.size.named_milli]),
        as_text(row.devices),
    ]
